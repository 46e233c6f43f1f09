"""A GPU's plans for nested ranges: which there are, that they share their weights, and that each is right."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import make_model, require_device, run_sprat
from onnx import TensorProto, helper
from onnx.helper import make_node as node

import sprat


def port(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def attention(width):
    """Its second product's depth is the sequence."""
    nodes = [
        node("MatMul", ["x", "w"], ["q"]),
        node("Transpose", ["x"], ["keys"], perm=[0, 2, 1]),
        node("MatMul", ["q", "keys"], ["scores"]),
        node("Softmax", ["scores"], ["shares"]),
        node("MatMul", ["shares", "x"], ["y"]),
    ]
    ports = [[port(name, "batch", "n", width)] for name in "xy"]
    return make_model(nodes, *ports, {"w": normal(width, width) / width})


def convolutions(width):
    nodes = [
        node("Conv", ["x", "first"], ["inner"], pads=[1, 1, 1, 1], strides=[2, 2]),
        node("Conv", ["inner", "second"], ["y"], pads=[1, 1, 1, 1]),
    ]
    weights = {"first": normal(width, 3, 3, 3) / 5, "second": normal(width, width, 3, 3) / width}
    return make_model(nodes, [port("x", "batch", 3, "h", "w")], [port("y", "batch", width, None, None)], weights)


def decoder():
    """It attends to all that it has been fed. The mask grows with the state, but is no part of it."""
    nodes = [
        node("Concat", ["past", "x"], ["present"], axis=1),
        node("Transpose", ["present"], ["keys"], perm=[0, 2, 1]),
        node("MatMul", ["x", "keys"], ["scores"]),
        node("Mul", ["scores", "mask"], ["masked"]),
        node("Softmax", ["masked"], ["shares"]),
        node("MatMul", ["shares", "present"], ["y"]),
    ]
    inputs = [port("x", 2, "new", 8), port("past", 2, "old", 8), port("mask", "total")]
    return make_model(nodes, inputs, [port("y", 2, "new", 8), port("present", 2, "total", 8)])


def compile_file(model, folder, target, *flags):
    """Return the largest shapes of each plan's inputs, and the artifact's size."""
    onnx.save(model, folder / "m.onnx")
    artifact = folder / "m.sprat"
    result = run_sprat(
        "compile", folder / "m.onnx", "-o", artifact, "--device", target, "--no-verify", *flags, status=None
    )
    if "needs NVRTC" in result.stderr:
        pytest.skip("there is no NVRTC")
    assert result.returncode == 0, result.stderr
    plans = json.loads(run_sprat("info", artifact, "--json", "--device", "none").stdout)["targets"]
    return [[tuple(shape) for shape in plan["input_shapes"]] for plan in plans], artifact.stat().st_size


def check(model, peer, tolerance, **inputs):
    want = peer.run(["y"], inputs)[0]
    got = model(**{name: value for name, value in inputs.items() if name != "past"})["y"]
    assert got.shape == want.shape and np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def test_ranges_are_cut_to_quarters_only_for_a_gpu(tmp_path):
    flags = ["--dim", "batch=1..8", "--dim", "n=1..512"]
    plans, _ = compile_file(attention(8), tmp_path, "opencl:gpu", *flags)
    assert [plan[0][:2] for plan in plans] == [(1, 16), (1, 32), (1, 128), (1, 512), (8, 32), (8, 128), (8, 512)]
    assert len(compile_file(attention(8), tmp_path, "opencl:cpu", *flags)[0]) == 1


def test_a_state_and_its_mask_keep_their_ranges(tmp_path):
    flags = ["--dim", "new=1..256", "--dim", "old=0..500", "--dim", "total=1..500", "--state", "present=past"]
    plans, _ = compile_file(decoder(), tmp_path, "opencl:gpu", *flags)
    assert plans == [[(2, new, 8), (2, 500, 8), (500,)] for new in (1, 16, 64, 256)]


def test_ranges_that_the_model_refuses_are_left_out(tmp_path):
    nodes = [node("Conv", ["x", "w"], ["y"])]
    model = make_model(nodes, [port("x", 1, 1, "n")], [port("y", 1, 1, None)], {"w": normal(1, 1, 100)})
    assert compile_file(model, tmp_path, "opencl:gpu", "--dim", "n=1..512")[0] == [[(1, 1, 128)], [(1, 1, 512)]]


def test_cuda_stores_the_weights_once(tmp_path):
    """By themselves, the plans would pad this depth differently, split it, or pack it for wgmma."""
    weights = normal(4160, 1024)
    model = make_model(
        [node("MatMul", ["x", "w"], ["y"])], [port("x", "n", 4160)], [port("y", "n", 1024)], {"w": weights}
    )
    plans, size = compile_file(model, tmp_path, "cuda:sm_90", "--dim", "n=1..2048", "--fp16")
    assert len(plans) == 4 and size < 1.1 * weights.nbytes / 2


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("most", [320, 2048])
def test_attention_is_right_in_every_plan_on_cuda(fp16, most):
    require_device("cuda")
    data = attention(128).SerializeToString()
    model, peer = (
        sprat.compile(data, "cuda", dims={"batch": (1, 8), "n": (1, most)}, fp16=fp16),
        onnxruntime.InferenceSession(data),
    )
    for batch in (8, 3, 1):
        for largest in (most, most // 4, most // 16):
            model(x=np.full((batch, largest, 128), np.nan, np.float32))  # for the next steps to find in what is dead
            for n in (largest // 4 + 3, largest - 1, largest):
                check(model, peer, 3e-3 if fp16 else 1e-5, x=normal(batch, n, 128))


@pytest.mark.parametrize("fp16", [False, True])
def test_convolutions_are_right_in_every_plan_on_cuda(fp16):
    require_device("cuda")
    data, dims = convolutions(128).SerializeToString(), {"batch": (1, 2), "h": (2, 200), "w": (2, 240)}
    model, peer = sprat.compile(data, "cuda", dims=dims, fp16=fp16), onnxruntime.InferenceSession(data)
    for batch in (2, 1):
        for h, w in ((200, 240), (199, 7), (100, 120), (61, 99), (50, 60), (3, 41), (25, 30), (2, 2)):
            check(model, peer, 3e-3 if fp16 else 1e-5, x=normal(batch, 3, h, w))


@pytest.mark.parametrize("target", ["opencl:gpu,units=1,group=16", "cuda"])
def test_a_state_grows_while_steps_change_plans(target):
    require_device(target)
    data, dims = decoder().SerializeToString(), {"new": (1, 4), "old": (0, 40), "total": (1, 40)}
    model, peer = sprat.compile(data, target, dims=dims, state={"present": "past"}), onnxruntime.InferenceSession(data)
    assert len(model.plans) == 2
    past = normal(2, 0, 8)
    for step, new in enumerate([4, 1, 1, 3, 1, 2, 4, 1]):
        x = normal(2, new, 8) / (step + 1)
        check(model, peer, 1e-5, x=x, past=past, mask=normal(past.shape[1] + new))
        past = np.concatenate([past, x], 1)
    np.testing.assert_array_equal(model.state["past"], past)


@pytest.mark.parametrize("target", ["opencl:gpu,units=1,group=16", "cuda"])
def test_long_lines_stop_at_their_true_length(target):
    """Threads share a scan of this length, and a sum takes several rounds."""
    require_device(target)
    nodes = [
        node("CumSum", ["x", "axis"], ["running"]),
        node("ReduceMax", ["running", "axes"], ["peak"]),
        node("Sub", ["running", "peak"], ["y"]),
    ]
    constants = {"axis": np.array(1), "axes": np.array([1])}
    data = make_model(nodes, [port("x", 3, "n")], [port("y", 3, "n")], constants).SerializeToString()
    model, peer = sprat.compile(data, target, dims={"n": (600, 2400)}), onnxruntime.InferenceSession(data)
    model(x=np.full((3, 2400), np.nan, np.float32))
    for n in (601, 1777, 2400, 600):
        check(model, peer, 1e-5, x=normal(3, n))
