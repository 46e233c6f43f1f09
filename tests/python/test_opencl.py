"""Each OpenCL template at its edges, on the device here and under Oclgrind, and what a device's limits change."""

import glob
import json
import re
import subprocess

import numpy as np
import pytest
from helpers import BUILD, require_device, run_sprat
from onnx import TensorProto
from onnx_cases import Builder, ints

HALF = np.float16


def conv(m, x, channels, outputs, size=3, dtype=np.float32, group=1, **attributes):
    weights = m.normal(outputs, channels // group, size, size) / (size * (channels // group) ** 0.5)
    return m.Conv(x, weights.astype(dtype), m.normal(outputs, dtype=dtype), group=group, **attributes)


def padded_convolutions(m):
    x = m.Relu(conv(m, m.normal_input(1, 3, 9, 7), 3, 8, pads=[1, 1, 1, 1]))
    x = m.Tanh(conv(m, x, 8, 8, group=8, pads=[2, 0, 1, 3], dilations=[1, 2]))
    return [conv(m, x, 8, 12, pads=[1, 2, 0, 1], strides=[2, 2])]


def odd_convolutions(m):
    x = m.Relu(conv(m, m.normal_input(2, 2, 5, 5), 2, 4, pads=[1, 1, 1, 1]))
    x = m.Relu(conv(m, x, 4, 6, group=2, pads=[1, 1, 1, 1]))
    return [conv(m, x, 6, 5, size=2, pads=[0, 1, 1, 0])]


def joined_convolutions(m):
    """Two kernels write one image; and a kernel that reads the tensor that it writes cannot have one."""
    x = m.Relu(conv(m, m.normal_input(1, 4, 4, 4), 4, 4, size=1))
    both = m.Concat(conv(m, x, 4, 4, size=1), conv(m, x, 4, 8, pads=[1, 1, 1, 1]), axis=1)
    first = conv(m, both, 12, 4, pads=[1, 1, 1, 1])
    return [conv(m, m.Concat(first, conv(m, first, 4, 4, pads=[1, 1, 1, 1]), axis=1), 8, 4)]


def attention(m):
    x = m.LayerNormalization(m.normal_input(2, 6, 16), m.normal(16), m.normal(16))
    q, k, v = (m.MatMul(x, m.normal(16, 8) / 4) for _ in range(3))
    return [m.MatMul(m.Softmax(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1]))), v)]


def deep_and_odd_matmuls(m):
    counts = m.MatMul(m.input(m.integers(-9, 9, 3, 5, dtype=np.int32)), m.integers(-9, 9, 5, 11, dtype=np.int32))
    deep = m.MatMul(m.normal_input(1, 600), m.normal(600, 4) / 25)
    return [counts, deep, m.MatMul(m.normal_input(7, 5), m.normal_input(5, 19))]


def reductions_and_lines(m):
    x = m.normal_input(3, 700)
    return [m.ReduceMean(x, ints(1)), m.ReduceMax(x, ints(0)), m.CumSum(m.normal_input(3, 9), ints(1))]


def narrow_types(m):
    x = m.normal_input(3, 8, dtype=HALF)
    positive = m.Greater(x, np.zeros((), HALF))
    rounded = m.Cast(m.Cast(m.normal_input(5), to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    return [positive, m.Where(m.input(m.normal(3, 8) > 0), x, m.Neg(x)), rounded]


GRAPHS = [
    padded_convolutions,
    odd_convolutions,
    joined_convolutions,
    attention,
    deep_and_odd_matmuls,
    reductions_and_lines,
    narrow_types,
]


@pytest.fixture
def oclgrind(tmp_path, monkeypatch):
    """Make the simulator the only OpenCL device, and fail if it reports anything."""
    drivers = glob.glob("/usr/lib*/oclgrind/liboclgrind-rt-icd.so")
    if not drivers:
        pytest.skip("Oclgrind is not installed")
    log = tmp_path / "oclgrind.log"
    (tmp_path / "oclgrind.icd").write_text(drivers[0])
    require_device("opencl")  # the list of devices is remembered, and must be the real one
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    monkeypatch.setenv("OCLGRIND_LOG", str(log))
    for check in ("DATA_RACES", "UNIFORM_WRITES", "CHECK_API"):
        monkeypatch.setenv(f"OCLGRIND_{check}", "1")
    yield
    assert log.read_text() == ""


def describe(m, outputs, target, *flags):
    """Compile for a target, which needs no device, and return what `info` says of the plan, and the source."""
    artifact, dump = m.folder / "model.sprat", m.folder / m.name()
    model = m.save(m.model(*outputs))
    run_sprat("compile", model, "-o", artifact, "--device", target, "--no-verify", "--dump", dump, *flags)
    plan = json.loads(run_sprat("info", artifact, "--json", "--device", "none").stdout)["targets"][0]
    return plan, (dump / "opencl-0.cl").read_text()


@pytest.mark.parametrize("target", ["opencl:cpu", "opencl:gpu,units=1,group=32", "opencl:adreno,group=16"])
@pytest.mark.parametrize("graph", GRAPHS)
def test_kernels_are_right_and_oclgrind_is_clean(graph, target, tmp_path, oclgrind):
    m = Builder(tmp_path, target)
    m.check(*graph(m), atol=1e-5)


@pytest.mark.parametrize("flags", [[], ["--images"]])
def test_kernels_are_right_on_the_device(flags, tmp_path):
    m = Builder(tmp_path, "opencl")
    model = m.model(*padded_convolutions(m), *deep_and_odd_matmuls(m))
    m.compare(model, m.run_file(m.save(model), *flags), m.by_onnxruntime(model), 1e-5)


def test_half_images_round_to_nearest(tmp_path, oclgrind):
    m = Builder(tmp_path, "opencl:adreno,group=16")
    x, first, second = m.normal(4, 8, dtype=HALF), np.diag(m.normal(8, dtype=HALF)), np.eye(8, dtype=HALF)
    y = m.MatMul(m.Relu(m.MatMul(m.input(x), first)), second)
    assert "write_imagef" in describe(m, [y], m.device)[1]
    want = np.maximum(x.astype(np.float32) @ first.astype(np.float32), 0).astype(HALF)
    np.testing.assert_array_equal(m.run_file(m.save(m.model(y)))[0], want)


def test_images_are_the_default_only_on_adreno(tmp_path):
    m = Builder(tmp_path)
    outputs = padded_convolutions(m)
    assert describe(m, outputs, "opencl:gpu")[0]["image_reads"] == 0
    assert describe(m, outputs, "opencl:adreno,image=0")[0]["image_reads"] == 0
    assert describe(m, outputs, "opencl:gpu", "--images")[0]["image_reads"] > 0
    plan, source = describe(m, outputs, "opencl:adreno")
    assert plan["image_reads"] == source.count("= read_imagef(") > 0
    assert f"{plan['kernels']} kernels with {plan['image_reads']} image reads" in (
        run_sprat("info", tmp_path / "model.sprat", "--device", "none").stdout
    )


def test_the_sampler_pads_one_image_and_a_batch_needs_guards(tmp_path):
    guarded_read = r"(t\d+) = t\d+ \? \w+ : \(-1\);\n.*read_imagef.*\1\)"
    one, batch = Builder(tmp_path), Builder(tmp_path)
    assert not re.search(guarded_read, describe(one, padded_convolutions(one), "opencl:adreno")[1])
    assert re.search(guarded_read, describe(batch, odd_convolutions(batch), "opencl:adreno")[1])


def test_a_tensor_past_the_image_limit_stays_a_buffer(tmp_path, oclgrind):
    m = Builder(tmp_path, "opencl:adreno,group=16,image=12")
    outputs = padded_convolutions(m)
    assert (
        0
        < describe(m, outputs, m.device)[0]["image_reads"]
        < describe(m, outputs, "opencl:adreno,group=16")[0]["image_reads"]
    )
    m.check(*outputs, atol=1e-5)


def test_little_local_memory_makes_work_groups_smaller(tmp_path, oclgrind):
    m = Builder(tmp_path, "opencl:gpu,local=1024")
    outputs = padded_convolutions(m) + reductions_and_lines(m)
    assert (
        max(int(size) for size in re.findall(r"uint4 room\[(\d+)\]", describe(m, outputs, m.device)[1])) <= 1024 // 16
    )
    m.check(*outputs, atol=1e-5)


def test_a_sum_of_many_inputs_is_split_to_fit_the_arguments(tmp_path, oclgrind):
    m = Builder(tmp_path, "opencl:gpu,group=4,arguments=256")
    outputs = [m.Sum(*[m.normal_input(4) for _ in range(70)])]
    assert all(line.count("port") <= 30 for line in describe(m, outputs, m.device)[1].splitlines())
    m.check(*outputs, atol=1e-5)


def test_a_chain_of_selections_is_split_to_fit_the_arguments(tmp_path, oclgrind):
    m = Builder(tmp_path, "opencl:gpu,group=4,arguments=256")
    x = m.normal_input(4)
    for _ in range(40):
        x = m.Where(m.input(m.normal(4) > 2), m.normal_input(4), x)
    m.check(x)


def test_a_long_sum_keeps_its_digits(tmp_path):
    m = Builder(tmp_path, "opencl")
    x = np.full(3_000_001, 0.1, np.float32)
    total = m.run_file(m.save(m.model(m.ReduceSum(m.input(x)))))[0]
    np.testing.assert_allclose(total, x.sum(dtype=np.float64), 1e-4)


def test_float64_is_refused_where_there_is_none(tmp_path):
    m = Builder(tmp_path)
    y = m.Exp(m.normal_input(3, dtype=np.float64), name="growth")
    command = ["compile", m.save(m.model(y)), "-o", tmp_path / "model.sprat", "--no-verify", "--device"]
    assert "node 'growth': it computes in float64" in run_sprat(*command, "opencl:gpu,fp64=0", status=1).stderr


def test_an_artifact_says_what_the_device_lacks(tmp_path, oclgrind, monkeypatch):
    m = Builder(tmp_path, "opencl")
    describe(m, padded_convolutions(m), "opencl:gpu")
    monkeypatch.setenv("OCLGRIND_MAX_WGSIZE", "32")
    assert "needs 256 items in a work-group, and the device allows 32" in m.run_file(tmp_path / "model.sprat", status=1)
    assert "group=32" in run_sprat("devices").stdout


@pytest.mark.parametrize("name", ["opencl:fpga", "opencl:gpu,group=0", "opencl:gpu,warp=32", "opencl:gpus"])
def test_a_wrong_target_name_is_an_error(name, affine, tmp_path):
    result = run_sprat("compile", affine.model, "-o", tmp_path / "model.sprat", "--device", name, status=None)
    assert result.returncode != 0 and name in result.stderr


def test_an_artifact_with_float64_names_the_kernel_that_needs_it(tmp_path, oclgrind, monkeypatch):
    m = Builder(tmp_path, "opencl")
    narrow = m.MatMul(m.normal_input(2, 3), m.normal(3, 5))
    describe(m, [m.ReduceSum(m.Cast(narrow, to=TensorProto.DOUBLE))], "opencl:gpu")
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-Ucl_khr_fp64")
    monkeypatch.delenv("OCLGRIND_CHECK_API")
    assert re.search(r"(kernel\d) \(.*\1\(\) needs float64", m.run_file(tmp_path / "model.sprat", status=1))


def test_a_build_failure_names_the_kernel_and_shows_the_log(tmp_path, oclgrind, monkeypatch):
    m = Builder(tmp_path, "opencl")
    y = m.Softmax(m.MatMul(m.normal_input(2, 3), m.normal(3, 5)))
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-Dtotals0=0")
    monkeypatch.delenv("OCLGRIND_CHECK_API")
    assert re.search(r"cannot build kernel kernel1 \(reduce 2x5\).*error: expected", m.refusal(y))


def test_a_sample_of_the_shared_cases(shared):
    require_device("opencl")
    models = [shared / "models" / name for name in ("mnist-cntk", "mujoco-g1-policy", "openpilot-dm-0.7.5")]
    run_sprat("check", "--device", "opencl", *models, *sorted((shared / "regressions").glob("*/"))[::5])


@pytest.mark.parametrize(
    "target, first, count",
    [("opencl", 0, 5), ("opencl:gpu,units=1,group=32", 20, 4), ("opencl:adreno,group=16", 39, 1)],
)
def test_random_graphs_whose_sizes_vary(target, first, count):
    """With one unit, every grid is large enough to skip its dead blocks. Images need a graph with no control flow."""
    require_device("opencl")
    command = [BUILD / "tests" / "test_random_graphs", target, str(first), str(count), "varying"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
