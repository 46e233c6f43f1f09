"""The Vulkan back end: each template and each kind of device, under the validation layers where they are installed.

A software driver takes a second to compile a kernel, so each test joins many cases in one model.
"""

import glob
import json
import math
import os
import re
import subprocess

import numpy as np
import pytest
import test_cuda_kernels as cases
from helpers import BUILD, VALIDATION_ERROR, make_model, require_device, run_sprat
from onnx import TensorProto, helper
from onnx_cases import Builder
from test_opencl import GRAPHS, conv, padded_convolutions

import sprat

THOROUGH = bool(os.environ.get("SPRAT_ALL_VULKAN_TESTS") or os.environ.get("SPRAT_ALL_NODE_TESTS"))
HALF, FLOAT, INT64 = np.float16, TensorProto.FLOAT, TensorProto.INT64

# No subgroups, no float16 and no store narrower than a word. The second has images too.
POOREST, LIKE_ADRENO = "vulkan:gpu,group=32,units=1", "vulkan:adreno630,group=32,subgroup=1,fp16=0"


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.skipif(not THOROUGH, reason="SPRAT_ALL_VULKAN_TESTS is not set"))


def device_facts():
    require_device("vulkan")
    return json.loads(run_sprat("devices", "--device", "vulkan", "--json").stdout)[0]


def describe(m, outputs, target, *flags):
    """Compile for a target, and return what `info` says of the plan, and each kernel's source."""
    artifact, dump = m.folder / "model.sprat", m.folder / m.name()
    model = m.save(m.model(*outputs))
    run_sprat("compile", model, "-o", artifact, "--device", target, "--no-verify", "--dump", dump, *flags)
    plan = json.loads(run_sprat("info", artifact, "--json", "--device", "none").stdout)["targets"][0]
    return plan, [path.read_text().partition("void part0")[2] for path in sorted(dump.glob("vulkan-*.comp"))]


# ---- Templates ----

USUAL = {("vulkan", "attention"), (POOREST, "narrow_types"), (POOREST, "reductions_and_lines")}
USUAL |= {(LIKE_ADRENO, "padded_convolutions"), (LIKE_ADRENO, "joined_convolutions")}


@pytest.mark.parametrize(
    ("target", "graph"),
    [
        (target, graph) if (target, graph.__name__) in USUAL else thorough(target, graph)
        for target in ("vulkan", POOREST, LIKE_ADRENO)
        for graph in GRAPHS
    ],
)
def test_kernels_are_right(target, graph, tmp_path):
    m = Builder(tmp_path, target)
    m.check(*graph(m), atol=1e-5)


FRAGMENT_CASES = {
    "one_row": lambda: cases.matmul(1, 1, 100, 520, weights=True),
    "odd": lambda: cases.matmul(2, 35, 37, 51),
    "turned_a": lambda: cases.matmul(1, 72, 40, 200, turn="a"),
    "turned_b": lambda: cases.matmul(3, 33, 48, 136, turn="b"),
    "many_rounds": lambda: cases.residual(1500, 264, 72),
    "siblings": lambda: cases.siblings(3, 20, 24, 40),
    "stem": lambda: cases.conv((2, 3, 21, 23), 20, (5, 5), (2, 2), pads=(2, 2, 2, 2)),
    "grouped": lambda: cases.conv((1, 36, 9, 10), 48, dilation=(2, 1), groups=3),
    "deep": lambda: cases.conv((1, 256, 5, 5), 32),
}


@pytest.mark.parametrize("name", FRAGMENT_CASES)
def test_cooperative_matrices_are_right(name, tmp_path):
    if "matrices" not in device_facts()["abilities"]:
        pytest.skip("the Vulkan device has no cooperative matrices")
    case = cases.write(tmp_path / "case", FRAGMENT_CASES[name]())
    run_sprat("check", case, "--device", "vulkan", "--compare", "norm", "--tolerance", "1e-3", "--dump", tmp_path)
    assert "MULTIPLY_MATRICES(sums" in "".join(path.read_text() for path in tmp_path.glob("vulkan-*.comp"))


@pytest.mark.parametrize("rows", [1, 21])
def test_a_layer_norm_joins_the_matmul_after_it(rows, tmp_path):
    if "matrices" not in device_facts()["abilities"]:
        pytest.skip("the Vulkan device has no cooperative matrices")
    m = Builder(tmp_path, "vulkan")
    x, scale, w = m.normal(rows, 200, dtype=HALF) + 3, m.normal(200, dtype=HALF), m.normal(200, 20, dtype=HALF) / 16
    y = m.MatMul(m.LayerNormalization(m.input(x), scale), w)
    wide = x.astype(np.float64)
    assert describe(m, [y], device_facts()["target"], "--set", "mapped_bytes=0")[0]["kernels"] == 1
    m.expect({y: ((wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True) * scale @ w).astype(HALF)}, 2e-3)


@pytest.mark.parametrize(
    ("channels", "window"),
    [(24, {"pads": [1, 1, 1, 1]}), (200, {"pads": [2, 0, 1, 3], "strides": [2, 1], "dilations": [1, 2]})],
)
def test_a_depthwise_convolution_joins_the_matmul_after_it(channels, window, tmp_path):
    m = Builder(tmp_path, "vulkan")
    x = conv(m, m.normal_input(2, 8, 5, 3, dtype=HALF), 8, channels, size=1, dtype=HALF)
    x = conv(m, x, channels, channels, dtype=HALF, group=channels, **window)
    y = conv(m, m.Mul(x, m.Sigmoid(x)), channels, 20, size=1, dtype=HALF)
    assert describe(m, [y], "vulkan:nvidia")[0]["kernels"] == describe(m, [y], "vulkan:nvidia,rows=0")[0]["kernels"] - 1
    if "matrices" not in device_facts()["abilities"]:
        pytest.skip("the Vulkan device has no cooperative matrices")
    m.device = device_facts()["target"] + ",units=132"
    m.check(y, atol=1e-2)


def test_fragments_of_sums_are_aligned_beside_a_shared_scalar(tmp_path):
    """A driver may put an array of floats right after the row's one mean, and NVIDIA's GPUs then fault."""
    m = Builder(tmp_path)
    x = m.normal_input(1, 12, dtype=HALF)
    y = m.MatMul(m.Sub(x, m.ReduceMean(x, np.array([1]))), m.normal_input(12, 1, dtype=HALF))
    describe(m, [y], "vulkan:nvidia", "--set", "mapped_bytes=0")
    (source,) = (path.read_text() for path in tmp_path.glob("*/vulkan-*.comp"))
    assert re.search(r"shared f32 shared\d\[1\]", source)
    assert f"shared f32x4 {re.search('#define partials (.*)', source)[1]}[" in source


@pytest.mark.parametrize("shape", ["", ",rows=8,columns=32,depth=16,subgroup=64"])
def test_cooperative_matrices_compile_for_any_shape(shape, tmp_path):
    m = Builder(tmp_path)
    y = conv(m, m.normal_input(1, 3, 9, 9, dtype=HALF), 3, 24, dtype=HALF)
    assert any("MULTIPLY_MATRICES(sums" in source for source in describe(m, [y], "vulkan:rdna3" + shape)[1])


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 131), (np.int8, -7)])
def test_bytes_are_multiplied_four_at_a_time(dtype, zero, tmp_path):
    m = Builder(tmp_path, "vulkan")
    least = np.iinfo(dtype).min
    x, rows = (m.integers(least, least + 256, *shape, dtype=dtype) for shape in ((1, 6, 5, 7), (3, 70)))
    w, columns = (m.integers(-128, 128, *shape, dtype=np.int8) for shape in ((10, 6, 3, 3), (70, 5)))
    outputs = [
        m.ConvInteger(m.input(x), w, m.input(dtype(zero)), pads=[1, 0, 2, 1]),
        m.MatMulInteger(m.input(rows), columns, dtype(zero)),
    ]
    assert "".join(describe(m, outputs, "vulkan:adreno740")[1]).count("_i8(") > 1
    m.check(*outputs, oracle=m.by_reference)


# ---- Arithmetic that GLSL lacks ----

FUNCTIONS = {
    "Sqrt": np.sqrt, "Exp": np.exp, "Log": np.log, "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin,
    "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Asinh": np.arcsinh,
    "Acosh": np.arccosh, "Atanh": np.arctanh, "Round": np.rint, "Floor": np.floor, "Ceil": np.ceil,
    "Erf": np.vectorize(math.erf),
}  # fmt: skip


def wide_range(m, dtype):
    """An odd count, so that a thread takes one element and the kernel is small."""
    most = np.finfo(dtype).maxexp - 2
    sizes = np.concatenate([m.random.uniform(-most, most, 300), m.random.uniform(-12, 7, 1000)])
    x = np.concatenate([2**sizes, 1 + 2.0 ** -np.arange(1, 23), 1 - 2.0 ** -np.arange(1, 23), [0, 0.5, 1, 2.5, np.inf]])
    return np.concatenate([x, -x, [np.nan]]).astype(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@np.errstate(all="ignore")
def test_math_functions_over_the_whole_range(dtype, tolerance, tmp_path):
    m = Builder(tmp_path, "vulkan")
    x = wide_range(m, dtype)
    y = m.random.permutation(np.concatenate([x[::2], m.integers(-70, 70, len(x) // 2).astype(dtype)]))
    a, b, wide = m.input(x), m.input(y), x.astype(np.float64)
    close = {name: (getattr(m, name)(a), function(wide)) for name, function in FUNCTIONS.items()}
    close["Pow"] = m.Pow(a, b), wide**y
    exact = {"Mod": (m.Mod(a, b, fmod=1), np.fmod(x, y))}
    every = close | exact | {"Div": (m.Div(a, b), x / y)}
    got = m.run_file(m.save(m.model(*[output for output, _ in every.values()])))
    for ours, (name, (_, want)) in zip(got, every.items()):
        rtol = 0 if name in exact else 3 * tolerance if name == "Pow" else tolerance
        np.testing.assert_allclose(ours, want.astype(dtype), rtol, 2 * np.finfo(dtype).tiny, err_msg=name)


def test_quotients_and_roots_are_rounded_correctly(tmp_path):
    m = Builder(tmp_path, "vulkan")
    whole, divisors = m.integers(1, 4000, 2, 2001).astype(np.float32)
    a, b = np.concatenate([whole * divisors, m.normal(2000)]), np.concatenate([divisors, m.normal(2000)])
    squares = np.concatenate([whole * whole, np.abs(m.normal(2000))])
    outputs = m.Div(m.input(a), m.input(b)), m.Sqrt(m.input(squares))
    for got, want in zip(m.run_file(m.save(m.model(*outputs))), (a / b, np.sqrt(squares))):
        np.testing.assert_array_equal(got, want)


def test_64_bit_integers_in_pairs_of_words(tmp_path):
    m = Builder(tmp_path, POOREST)
    x, y = m.random.integers(-(2**63), 2**63, (2, 501)) >> m.integers(0, 63, 2, 501)
    y[y == 0] = 7
    u, by = x.view(np.uint64), m.integers(0, 64, 501, dtype=np.uint64)
    a, b, c, d = m.input(x), m.input(y), m.input(u), m.input(by)
    rest, rounded = np.fmod(x, y), x.astype(np.float32)
    expected = {
        m.Sub(m.Mul(a, b), a): x * y - x,
        m.Div(a, b): (x - rest) // y,
        m.Mod(a, b, fmod=1): rest,
        m.Max(a, m.Neg(b)): np.maximum(x, -y),
        m.Less(c, m.Cast(b, to=TensorProto.UINT64)): u < y.view(np.uint64),
        m.BitShift(c, d, direction="LEFT"): u << by,
        m.BitShift(c, d, direction="RIGHT"): u >> by,
        m.Cast(a, to=TensorProto.FLOAT): rounded,
        m.Cast(m.input(rounded / 2), to=TensorProto.INT64): (rounded / 2).astype(np.int64),
    }
    for got, want in zip(m.run_file(m.save(m.model(*expected))), expected.values()):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("target", ["vulkan", POOREST])
@np.errstate(all="ignore")
def test_halves_round_to_nearest(target, tmp_path):
    m = Builder(tmp_path, target)
    halves = np.arange(0, 0x7C01, 7, dtype=np.uint16).view(HALF).astype(np.float32)
    ties = halves + np.spacing(halves.astype(HALF)).astype(np.float32) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [65520, 1e9, -np.inf, np.nan]])
    x = x.astype(np.float32)
    (got,) = m.run_file(m.save(m.model(m.Cast(m.input(x), to=TensorProto.FLOAT16))))
    np.testing.assert_array_equal(got, x.astype(HALF))


# ---- Targets and their limits ----


def test_adreno_has_images_and_its_contractions_no_shared_memory(tmp_path):
    m = Builder(tmp_path)
    outputs = padded_convolutions(m)
    plan, sources = describe(m, outputs, "vulkan:adreno630")
    assert plan["image_reads"] == "".join(sources).count("READ_TEXEL(") > 0
    assert not any("BARRIER" in source for source in sources)
    assert describe(m, outputs, "vulkan:gpu")[0]["image_reads"] == 0


@pytest.mark.parametrize(
    ("target", "extension", "image"),
    [("vulkan:adreno630", "comp", r"uniform \w* ?\w+2D "), ("opencl:adreno", "cl", r"image2d_t p")],
)
def test_no_launch_takes_more_than_16_images(target, extension, image, tmp_path):
    m = Builder(tmp_path)
    heads = [m.Relu(m.MatMul(m.Relu(m.MatMul(m.normal_input(4, 8), m.normal(8, 8))), m.normal(8, 8))) for _ in range(8)]
    describe(m, [m.MatMul(head, m.normal(8, 4)) for head in heads], target)
    text = "".join(path.read_text() for path in tmp_path.glob(f"*/*.{extension}"))
    launches = text.split("#version") if extension == "comp" else re.findall(r"\nvoid kernel\d+\(.*", text)
    assert 8 < max(len(re.findall(image, launch)) for launch in launches) <= 16


def test_a_sum_of_many_inputs_is_split_to_fit_the_bindings(tmp_path):
    m = Builder(tmp_path, POOREST + ",buffers=6")
    outputs = [m.Sum(*[m.normal_input(3) for _ in range(11)])]
    assert describe(m, outputs, m.device)[0]["kernels"] > 2
    m.check(*outputs, atol=1e-5)


def test_a_round_trip_through_float16_rounds(tmp_path):
    m = Builder(tmp_path, "vulkan")
    x = m.normal(64)
    m.expect(
        {m.Sub(m.Cast(m.Cast(m.input(x), to=TensorProto.FLOAT16), to=TensorProto.FLOAT), x): x.astype(HALF) - x}, 0
    )


def test_a_grid_too_long_for_one_axis_is_folded(tmp_path):
    m = Builder(tmp_path, POOREST)
    x = m.integers(-99, 99, 32 * 65536 + 33, dtype=np.int32)
    m.expect({m.Neg(m.input(x)): -x})


@pytest.mark.parametrize("target", ["vulkan", thorough(POOREST)])
def test_loops_that_a_driver_ends_early_give_an_error(target):
    """One thread makes all the updates of one element."""
    require_device("vulkan")
    ports = [helper.make_tensor_value_info(*port) for port in (("i", INT64, ["n", 1]), ("u", FLOAT, ["n"]))]
    node = helper.make_node("ScatterND", ["zero", "i", "u"], ["y"], "tally", reduction="add")
    zero = np.zeros(1, np.float32)
    source = make_model([node], ports, {"y": zero}, {"zero": zero}).SerializeToString()
    model = sprat.compile(source, target, dims={"n": (1, 70000)})
    for n in (70000, 60000):
        try:
            assert model({"i": np.zeros((n, 1), np.int64), "u": np.ones(n, np.float32)})["y"] == n
        except sprat.Error as error:
            assert n > 65535 and "llvmpipe" in device_facts()["description"]
            assert re.search("node 'tally'.* 65,535 trips", str(error))


def test_float64_is_refused_where_there_is_none(tmp_path):
    m = Builder(tmp_path)
    y = m.Exp(m.normal_input(3, dtype=np.float64), name="growth")
    command = ["compile", m.save(m.model(y)), "-o", tmp_path / "model.sprat", "--no-verify", "--device"]
    assert "node 'growth': it computes in float64" in run_sprat(*command, "vulkan:adreno630", status=1).stderr


def test_an_artifact_says_what_the_device_lacks(tmp_path):
    m = Builder(tmp_path, "vulkan")
    y = m.MatMul(m.normal_input(4, 8, dtype=HALF), m.normal(8, 8, dtype=HALF))
    describe(m, [y], "vulkan:nvidia,rows=64,columns=8,depth=64")
    assert re.search(r"kernel0 \(matmul.*needs cooperative ?[mM]atri", m.run_file(tmp_path / "model.sprat", status=1))


def test_auto_passes_a_software_device_over(affine, tmp_path, monkeypatch):
    if "cpu" not in device_facts()["abilities"]:
        pytest.skip("the Vulkan device is a GPU")
    monkeypatch.setenv("VK_DRIVER_FILES", ":".join(glob.glob("/usr/share/vulkan/icd.d/lvp*")))
    assert "vulkan" not in run_sprat("bench", affine.model, "--steps", "1").stdout
    artifact = tmp_path / "model.sprat"
    run_sprat("compile", affine.model, "-o", artifact, "--device", "vulkan:gpu", "--no-verify")
    assert "must be asked for by name" in run_sprat("run", artifact, "--input-dir", affine.data, status=1).stderr


def test_the_pipeline_cache_is_kept_and_a_damaged_one_replaced(affine, tmp_path):
    require_device("vulkan")
    command = ["check", affine.folder, "--device", "vulkan", "--set", f"cache={tmp_path}/cache"]
    run_sprat(*command)
    (kept,) = tmp_path.glob("cache/*.pipelines")
    written = kept.stat().st_ino
    run_sprat(*command)
    assert kept.stat().st_ino == written
    kept.write_bytes(kept.read_bytes()[:-1])
    run_sprat(*command)
    assert kept.stat().st_ino != written


def test_a_tuned_model_is_right(tmp_path):
    require_device("vulkan")
    case = cases.write(tmp_path / "case", cases.matmul(1, 8, 16, 24, weights=True, dtype=np.float32))
    result = run_sprat("check", case, "--device", "vulkan", "--tune", "1", "--set", f"cache={tmp_path}/cache")
    assert any(tmp_path.glob("cache/vulkan-*.tuning")) or re.search("changed nothing|no faster tile", result.stderr)
    assert "passed over" not in result.stderr


def test_priority_is_granted_or_an_error(affine):
    command = ["check", affine.folder, "--device", "vulkan", "--set"]
    offered = "priority" in device_facts()["abilities"]
    assert offered or "no queue priorities" in run_sprat(*command, "priority=low", status=1).stdout
    assert not offered or run_sprat(*command, "priority=low")
    assert "low, normal, high or realtime" in run_sprat(*command, "priority=urgent", status=None).stderr


@pytest.mark.parametrize("name", ["vulkan:fpga", "vulkan:gpu,group=48", "vulkan:gpu,warp=32", "vulkan:gpus"])
def test_a_wrong_target_name_is_an_error(name, affine, tmp_path):
    result = run_sprat("compile", affine.model, "-o", tmp_path / "model.sprat", "--device", name, status=None)
    assert result.returncode != 0 and name in result.stderr


@pytest.mark.parametrize(
    ("target", "first", "count"),
    [("vulkan", 8, 1), thorough(POOREST + ",fp64=1", 20, 10), thorough(LIKE_ADRENO + ",fp64=1", 30, 10)],
)
def test_random_graphs(target, first, count):
    require_device("vulkan")
    command = [BUILD / "tests" / "test_random_graphs", target, str(first), str(count)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and VALIDATION_ERROR not in result.stdout, result.stdout + result.stderr
