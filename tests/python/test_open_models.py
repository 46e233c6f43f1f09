"""Ranges given as options, and those that a model with open sizes finds for itself."""

import copy
import json
import threading
import time

import numpy as np
import onnx
import pytest
from helpers import make_model, require_device, run_sprat
from onnx import TensorProto, helper

import sprat

node = helper.make_node
WEIGHTS = np.random.default_rng(0).standard_normal((512, 512)).astype(np.float32)


def port(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def ones(*shape):
    return np.ones(shape, np.float32)


def layer():
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    return make_model(nodes, [port("x", ["batch", "n", 512])], [port("y", ["batch", "n", 512])], {"w": WEIGHTS})


def check_layer(model, batch, n):
    x = np.random.default_rng(n).standard_normal((batch, n, 512)).astype(np.float32)
    np.testing.assert_allclose(model(x=x)["y"], x @ WEIGHTS, atol=1e-3)


def decoder():
    """Two caches, named as exporters name them. `y` sums all that has been fed."""
    nodes, inputs, outputs = [], [port("x", ["batch", "new", 2])], [port("y", ["batch", 1, 2])]
    for layer_name in ("0.key", "10.key"):
        past, present = f"past_key_values.{layer_name}", f"present.{layer_name}"
        nodes.append(node("Concat", [past, "x" if layer_name == "0.key" else "minus"], [present], axis=1))
        inputs.append(port(past, ["batch", "past", 2]))
        outputs.append(port(present, ["batch", "past + new", 2]))
    nodes = [node("Neg", ["x"], ["minus"]), *nodes, node("ReduceSum", ["present.0.key", "axes"], ["y"])]
    return make_model(nodes, inputs, outputs, {"axes": np.array([1])})


def counting():
    """`y` counts up to a number that data decides, and `next` counts the steps."""
    nodes = [
        node("ReduceSum", ["x"], ["total"], keepdims=0),
        node("Range", ["zero", "total", "one"], ["y"]),
        node("Add", ["steps", "one"], ["next"]),
    ]
    constants = {"zero": np.float32(0), "one": np.float32(1)}
    return make_model(nodes, [port("x", [100]), port("steps", [1])], [port("y", [None]), port("next", [1])], constants)


@pytest.fixture(params=["ref", "cpu", "cuda", "vulkan", "opencl"])
def device(request):
    if request.param != "ref":
        require_device(request.param)
    return request.param


# ---- Ranges that are given ----


def test_an_artifact_takes_its_ranges_and_names_them_otherwise(tmp_path):
    onnx.save(layer(), source := tmp_path / "m.onnx")
    artifact = tmp_path / "m.sprat"
    flags = ["--device", "cpu", "--dim", "batch=1..3", "--dim", "n=2..4000"]
    assert "verified on cpu" in run_sprat("compile", source, "-o", artifact, *flags).stdout
    assert "x float32[1..3, 2..4000, 512]" in run_sprat("info", artifact).stdout
    assert json.loads(run_sprat("info", artifact, "--json").stdout)["targets"][0]["least_input_shapes"] == [[1, 2, 512]]
    run_sprat("bench", artifact, "--steps", 2, "--dim", "n=7")
    run_sprat("profile", artifact, "--steps", 2, "--shape", "x=2x9x512")
    assert "2..4000 on axis 1, got 1" in run_sprat("bench", artifact, "--dim", "n=1", status=1).stderr
    assert "has a range" in run_sprat("export", source, "-o", tmp_path / "c", *flags[2:], status=1).stderr
    model = sprat.load(artifact)
    for batch, n in (1, 2), (3, 77), (2, 5):
        check_layer(model, batch, n)
    with pytest.raises(sprat.InvalidError, match=r"input 'x' to have a size in 1\.\.3 on axis 0, got 4"):
        check_layer(model, 4, 2)


def test_a_given_range_holds_while_other_sizes_are_open():
    model = sprat.compile(layer().SerializeToString(), "cpu", dims={"n": (1, 40)})
    for n in 3, 40, 1:
        check_layer(model, 1, n)
    with pytest.raises(sprat.InvalidError, match=r"1\.\.40 on axis 1, got 41"):
        check_layer(model, 1, 41)
    assert len(model.plans) == 1


@pytest.mark.parametrize("dims", [{}, {"batch": 1, "new": (1, 8), "past": (0, 400)}], ids=["open", "ranges"])
def test_a_cache_is_paired_by_prefix_and_grows(device, dims):
    model = sprat.compile(decoder().SerializeToString(), device, dims=dims, state={"present": "past"})
    for _ in range(2):
        fed = np.zeros((1, 0, 2), np.float32)
        for step, new in enumerate([5] + [1] * 299):
            x = ones(1, new, 2) * step
            fed = np.concatenate([fed, x], 1)
            np.testing.assert_array_equal(model(x=x)["y"], fed.sum(1, keepdims=True))
        np.testing.assert_array_equal(model.state["past_key_values.10.key"], -fed)
        model.reset()
    assert len(model.plans) <= 3


def test_a_growing_state_is_timed_at_one_size(tmp_path):
    onnx.save(decoder(), source := tmp_path / "m.onnx")
    flags = ["--device", "cpu", "--state", "present=past", "--dim", "batch=1", "--dim", "new=1", "--dim", "past=0..4"]
    run_sprat("compile", source, "-o", tmp_path / "m.sprat", *flags)
    run_sprat("bench", tmp_path / "m.sprat", "--steps", 20, "--dim", "past=3")
    run_sprat("profile", tmp_path / "m.sprat", "--steps", 20)


# ---- Ranges that are found ----


@pytest.mark.parametrize("order", ["rising", "shuffled"])
def test_any_sizes_take_few_compilations(order):
    nodes = [node("Neg", ["x"], ["y"])]
    model = make_model(nodes, [port("x", ["n", 3, "h", "w"])], [port("y", ["n", 3, "h", "w"])])
    model = sprat.compile(model.SerializeToString(), "ref")
    shapes = [(1 + i // 8, 3, round(16 * 1.18**i), round(16 * 1.18 ** (i // 2 * 2))) for i in range(24)]
    if order == "shuffled":
        np.random.default_rng(1).shuffle(shapes)
    for shape in shapes:
        assert model(x=ones(*shape))["y"].shape == shape
    assert len(model.plans) <= 6


def test_only_the_sizes_that_move_get_ranges(device, tmp_path):
    model = sprat.compile(layer().SerializeToString(), device)
    for n in 9, 9, 30, 1, 200:
        check_layer(model, 2, n)
    assert len(model.plans) == 2
    if device != "ref":
        model.save(tmp_path / "m.sprat")
        (plan,) = json.loads(run_sprat("info", tmp_path / "m.sprat", "--json").stdout)["targets"]
        assert plan["least_input_shapes"] == [[2, 1, 512]] and plan["input_shapes"][0][0] == 2


def test_ranges_tighten_to_stay_within_the_limits():
    model = sprat.compile(layer().SerializeToString(), "ref", max_tensor_bytes=WEIGHTS.nbytes)
    for n in 300, 400, 350, 7:
        check_layer(model, 1, n)
    assert len(model.plans) == 2


def test_sizes_that_broadcast_fall_back_and_wrong_ones_teach_nothing():
    model = make_model([node("Add", ["a", "b"], ["y"])], [port("a", ["m"]), port("b", ["n"])], [port("y", [None])])
    model = sprat.compile(model.SerializeToString(), "ref")
    for m, n in (2, 2), (3, 3), (5, 1), (1, 4), (6, 6):
        np.testing.assert_array_equal(model(a=ones(m), b=ones(n))["y"], 2 * ones(max(m, n)))
    with pytest.raises(sprat.InvalidError, match="Add"):
        model(a=ones(3), b=ones(4))
    compilations = len(model.plans)
    for m in range(1, 100):
        assert model(a=ones(m), b=ones(m))["y"].shape == (m,)
    assert len(model.plans) == compilations


def resident_bytes():
    with open("/proc/self/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))


def test_superseded_plans_give_their_memory_back():
    weights = np.random.default_rng(0).standard_normal((2048, 2048)).astype(np.float32)
    model = make_model([node("MatMul", ["x", "w"], ["y"])], [port("x", ["n", 2048])], [port("y", None)], {"w": weights})
    model = sprat.compile(model.SerializeToString(), "cpu")
    model(x=ones(1, 2048))
    before = resident_bytes()
    for n in 2, 300, 1:
        np.testing.assert_allclose(model(x=ones(n, 2048))["y"][-1], weights.sum(0), atol=1e-2)
    assert len(model.plans) == 3 and resident_bytes() - before < weights.nbytes * 0.9


def test_compiling_stalls_no_other_thread(tmp_path, monkeypatch):
    (slow := tmp_path / "cc").write_text(
        f"#!/bin/sh\nif [ -e {tmp_path}/hold ]; then touch {tmp_path}/held; fi\n"
        f'while [ -e {tmp_path}/hold ]; do sleep 0.02; done\nexec cc "$@"\n'
    )
    slow.chmod(0o755)
    monkeypatch.setenv("SPRAT_CC", str(slow))
    model = sprat.compile(layer().SerializeToString(), "cpu", cache="")
    for n in 3, 4:
        check_layer(model, 1, n)
    (tmp_path / "hold").touch()
    thread = threading.Thread(target=check_layer, args=(copy.copy(model), 2, 3))
    thread.start()
    release = threading.Timer(30, (tmp_path / "hold").unlink)
    release.start()
    while thread.is_alive() and not (tmp_path / "held").exists():
        time.sleep(0.01)
    for n in range(1, 20):
        check_layer(model, 1, n)
    assert thread.is_alive()
    release.cancel()
    (tmp_path / "hold").unlink()
    thread.join()


# ---- Sizes that data decides ----


def test_a_value_that_moves_becomes_a_size(device):
    nodes = [node("Slice", ["x", "start", "end"], ["y"])]
    inputs = [port("x", [50]), port("start", [1], TensorProto.INT64), port("end", [1], TensorProto.INT64)]
    model = sprat.compile(make_model(nodes, inputs, [port("y", [None])]).SerializeToString(), device)
    x = np.arange(50, dtype=np.float32)
    for start in range(20):
        np.testing.assert_array_equal(model(x=x, start=[start], end=[2 * start + 3])["y"], x[start : 2 * start + 3])
    assert len(model.plans) <= 2


@pytest.mark.parametrize("room", [None, 8])
def test_room_grows_by_itself_and_the_state_is_kept(device, room):
    model = sprat.compile(counting().SerializeToString(), device, state={"next": "steps"}, room=room)
    for count in 3, 5000, 0, 70, 6000:
        np.testing.assert_array_equal(model(x=np.float32([count] + [0] * 99))["y"], np.arange(count))
    assert model.state["steps"] == 5 and len(model.plans) == 2


def test_an_artifact_says_how_much_room_it_lacks(tmp_path):
    onnx.save(counting(), tmp_path / "m.onnx")
    run_sprat("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.sprat", "--device", "cpu", "--room", 64)
    model = sprat.load(tmp_path / "m.sprat")
    with pytest.raises(sprat.LimitError, match="100"):
        model(x=ones(100), steps=ones(1))
    assert model(x=ones(100) / 2, steps=ones(1))["y"].shape == (50,)
