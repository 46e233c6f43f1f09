"""The runtime library as a C program sees it, and the ways from ONNX to a model that only the compiler's API has."""

import copy
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from helpers import BUILD, ROOT, make_model, run_sprat, save_identity, write_case
from onnx import TensorProto, helper

import sprat

WEIGHTS = np.random.default_rng(0).standard_normal((256, 256)).astype(np.float32)


def floats(name, shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def layer(rows="rows"):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["product"]), helper.make_node("Sigmoid", ["product"], ["y"])]
    return make_model(nodes, [floats("x", [rows, 256])], [floats("y", [rows, 256])], {"w": WEIGHTS})


def check_layer(model, rows):
    x = np.random.default_rng(rows).standard_normal((rows, 256)).astype(np.float32) / 16
    np.testing.assert_allclose(model(x=x)["y"], 1 / (1 + np.exp(-x @ WEIGHTS)), atol=1e-5)


def exported(library):
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", BUILD / library], text=True)
    return {line.split()[-1] for line in listing.splitlines() if line.split()[-2] == "T"}


def declared(*headers):
    return {name for path in headers for name in re.findall(r"SPRAT_API [^;]*?\b(sprat_\w+)\(", path.read_text())}


def test_the_libraries_export_their_headers_and_nothing_else():
    folder = ROOT / "include/sprat"
    assert exported("libsprat-rt.so") == declared(folder / "types.h", folder / "runtime.h")
    assert exported("libsprat.so") == declared(*folder.glob("*.h"))


def test_exported_symbols_are_never_withdrawn():
    """A new public function is added to the list. No line is ever taken from it."""
    assert exported("libsprat.so") == set((ROOT / "tests/data/exported-symbols.txt").read_text().split())


def test_the_runtime_is_small(tmp_path):
    if b"__asan_init" in (BUILD / "libsprat-rt.so").read_bytes():
        pytest.skip("this build has sanitizers")
    subprocess.check_call(["strip", "-o", tmp_path / "stripped.so", BUILD / "libsprat-rt.so"])
    assert (tmp_path / "stripped.so").stat().st_size < 300_000


def test_the_example_runs_with_the_runtime_alone(tmp_path):
    onnx.save(layer(2), tmp_path / "m.onnx")
    run_sprat("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.sprat", "--device", "cpu")
    example = BUILD / "example-run"
    printed = subprocess.check_output([example, tmp_path / "m.sprat"], env={"PATH": ""}, text=True)
    assert printed == "y: 2048 bytes of float32, starting with 0.5, from cpu\n"
    refused = subprocess.run([example, tmp_path / "m.onnx"], capture_output=True, text=True)
    assert refused.returncode == 1 and "not a sprat artifact" in refused.stderr


@pytest.mark.parametrize("device", ["cpu", "ref"])
def test_more_shapes_than_a_session_keeps_from_several_threads(device):
    """No range spans two ranks, so each set of ranks has a plan."""
    nodes = [helper.make_node("Add", ["a", "b"], ["y"])]
    inputs = [floats("a", None), floats("b", None)]
    model = sprat.compile(make_model(nodes, inputs, [floats("y", None)]).SerializeToString(), device)

    def count_up(twin):
        for n in [*range(36), 0, 35]:
            a, b = np.full([1] * (n % 6), n, np.float32), np.ones([1] * (n // 6), np.float32)
            np.testing.assert_array_equal(twin(a=a, b=b)["y"], a + b, strict=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(count_up, [copy.copy(model) for _ in range(3)]))
    assert [plan.variant for plan in model.plans][:36] == list(range(36))


def test_variants_made_on_demand_are_saved_with_one_copy_of_the_weights(tmp_path):
    model = sprat.compile(layer().SerializeToString(), "cpu")
    with pytest.raises(sprat.UnpinnedError, match="no plan to save"):
        model.save(tmp_path / "m.sprat")
    for rows in (48, 96, 48):
        check_layer(model, rows)
    model.save(tmp_path / "m.sprat")
    assert (tmp_path / "m.sprat").stat().st_size < 1.5 * WEIGHTS.nbytes
    saved = sprat.load(tmp_path / "m.sprat")
    assert saved.inputs["x"].shape == ("rows", 256)
    check_layer(saved, 96)
    with pytest.raises(sprat.InvalidError, match=r"a size in 1\.\.\d+ on axis 0, got 5000"):
        check_layer(saved, 5000)


@pytest.mark.parametrize("device", ["cpu", "ref"])
def test_a_value_that_sets_a_shape_is_compiled_for_and_other_values_are_not(device):
    inputs = [floats("x", [6]), helper.make_tensor_value_info("shape", TensorProto.INT64, [2])]
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["y"])]
    model = sprat.compile(make_model(nodes, inputs, [floats("y", [None, None])]).SerializeToString(), device)
    for step, shape in enumerate([(2, 3), (3, 2), (2, 3)]):
        x = np.arange(6, dtype=np.float32) + step
        np.testing.assert_array_equal(model(x=x, shape=np.array(shape))["y"], x.reshape(shape))
        with pytest.raises(sprat.InvalidError, match="Reshape"):
            model(x=x, shape=np.array([4, 4]))
    assert len(model.plans) == 2


@pytest.mark.parametrize("declared", [TensorProto.UNDEFINED, TensorProto.INT64])
def test_an_output_of_a_model_with_open_sizes_has_the_type_that_is_computed(declared):
    output = helper.make_tensor_value_info("y", declared, None)
    proto = make_model([helper.make_node("Neg", ["x"], ["y"])], [floats("x", ["n"])], [output])
    model, x = sprat.compile(proto.SerializeToString(), "ref"), np.arange(10000, dtype=np.float32)
    np.testing.assert_array_equal(model(x=x)["y"], -x, strict=True)
    model.bind(y=np.zeros(10000, np.int64))
    with pytest.raises(sprat.InvalidError, match="expected type float32, got int64"):
        model(x=x)


def test_a_state_and_an_inner_output_of_a_model_with_open_sizes():
    nodes = [
        helper.make_node("ReduceSum", ["x"], ["sum"]),
        helper.make_node("Add", ["total", "sum"], ["next"]),
        helper.make_node("Neg", ["next"], ["y"]),
    ]
    source = make_model(nodes, [floats("x", ["n"]), floats("total", [1])], [floats("y", [1]), floats("next", [1])])
    model = sprat.compile(source.SerializeToString(), "cpu", state={"next": "total"}, outputs=["sum"])
    results = [model(x=np.ones(n, np.float32)) for n in (2, 3, 2)]
    assert [(result["sum"][0], result["y"][0]) for result in results] == [(2, -2), (3, -5), (2, -7)]
    model.reset()
    assert model(x=np.ones(4, np.float32))["y"] == -4


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
@pytest.mark.parametrize("processor, target", [("Nehalem", "cpu:x86-64"), ("Haswell", "cpu:x86-64-v3")])
def test_an_older_processor_takes_its_own_target_or_refuses(tmp_path, processor, target):
    if b"__asan_init" in (BUILD / "sprat").read_bytes():
        pytest.skip("AddressSanitizer does not run under qemu")
    onnx.save(layer(2), tmp_path / "m.onnx")

    def bench(*targets):
        devices = [word for name in targets for word in ("--device", name)]
        run_sprat("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.sprat", "--no-verify", *devices)
        command = ["qemu-x86_64", "-cpu", processor, BUILD / "sprat", "bench", tmp_path / "m.sprat", "--json"]
        return subprocess.run([*command, "--seconds", "0.01"], capture_output=True, text=True)

    assert f'"target": "{target}"' in bench("cpu:x86-64-v4", "cpu:x86-64", "cpu:x86-64-v3").stdout
    refused = bench("cpu:x86-64-v4")
    assert refused.returncode == 1 and f"needs cpu:x86-64-v4; cpu: the device here is {target}" in refused.stderr


on_first_devices = pytest.mark.parametrize("device", ["cpu", "cuda", "opencl"], indirect=True)


@on_first_devices
def test_a_version_1_artifact_still_runs(device):
    """The file was written by sprat 0.1.0, and is never written again. Its `total` is a state that sums `x`."""
    model = sprat.load(ROOT / "tests/data/version-1.sprat", device)
    assert model.metadata == {"purpose": "a sample"}
    assert [plan.target for plan in model.plans] == ["cpu:x86-64", "cpu:aarch64", "cuda:sm_75", "opencl:gpu"]
    x = np.float32([[1, 0], [2, 3]])
    for total in (0, 6):
        results = model(x=x)
        np.testing.assert_array_equal(results["y"], x @ [[1, 2, 3], [4, 5, 6]] + total)
        np.testing.assert_array_equal(results["where"], np.nonzero(x))


@on_first_devices
def test_a_version_2_artifact_still_runs(device):
    """Nor is this one written again. It appends 1 to 4 rows to a state, and doubles 1 until it reaches their most."""
    model = sprat.load(ROOT / "tests/data/version-2.sprat", device)
    rows = np.float32([[1, 0], [2, 3], [0, 40]])
    for start, end, doubled in (0, 2, 4), (2, 3, 64):
        results = model(x=rows[start:end])
        np.testing.assert_array_equal(results["total"], rows[:end].sum(0))
        np.testing.assert_array_equal(results["where"], np.nonzero(rows[start:end]))
        assert results["doubled"] == doubled


def test_verifying_and_tracing_notice_a_wrong_answer(tmp_path):
    """Narrowing to float16 stands in for a faulty kernel."""
    x = np.random.default_rng(1).standard_normal((2, 256)).astype(np.float32)
    nodes = [
        helper.make_node("Abs", ["x"], ["size"], name="innocent"),
        helper.make_node("MatMul", ["size", "w"], ["product"], name="guilty"),
        helper.make_node("Neg", ["product"], ["y"], name="misled"),
    ]
    ports = {"x": x}, {"y": -np.abs(x) @ WEIGHTS}
    case = write_case(tmp_path, make_model(nodes, *ports, {"w": WEIGHTS}), *ports)
    strict = "--device", "cpu", "--fp16", "--tolerance", "1e-5"
    refused = run_sprat("compile", case / "model.onnx", "-o", tmp_path / "m.sprat", *strict, status=1)
    assert "output 'y' differs from the evaluator's" in refused.stderr
    traced = run_sprat("check", case, "--trace", *strict, status=1)
    assert "node 'guilty' (MatMul) output 'product' is the first to depart" in traced.stdout + traced.stderr


@pytest.mark.parametrize(
    ("declared", "kept", "lost"),
    [
        (np.float32, [np.float16([0.1, -np.inf]), np.uint8([0, 255]), np.int16([-32768, 7]), np.bool_([1, 0])], []),
        (
            np.float32,
            [np.int32([2**24, -5]), np.uint64([2**63, 1])],
            [np.int32([0, 2**31 - 1]), np.uint64([0, 2**64 - 1])],
        ),
        (np.float64, [np.float32([0.1, 3e38]), np.uint32([2**32 - 1, 0])], [np.int64([2**53 + 1, 0])]),
        (np.float16, [np.int8([-128, 127]), np.int16([2048, -3])], [np.int16([2049, 0]), np.int32([-(2**31), 0])]),
        (
            np.int64,
            [np.int32([-1, 9]), np.bool_([0, 1]), np.uint64([3, 4])],
            [np.uint64([2**63, 0]), np.float32([1, 2])],
        ),
        (np.uint32, [np.int8([0, 127])], [np.int8([-1, 0]), np.int32([-1, 0])]),
        (np.bool_, [np.int64([0, 1]), np.uint8([1, 1])], [np.int64([0, 2])]),
    ],
)
def test_inputs_convert_where_nothing_is_lost(tmp_path, declared, kept, lost):
    model = sprat.compile(save_identity(tmp_path / "model.onnx", np.zeros(2, declared)), "ref")
    for x in kept:
        np.testing.assert_array_equal(model(x=x)["y"], x.astype(declared), strict=True)
    for x in lost:
        with pytest.raises(sprat.InvalidError, match=f"expected type {np.dtype(declared)}, got {x.dtype}"):
            model(x=x)
