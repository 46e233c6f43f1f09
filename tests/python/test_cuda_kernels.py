"""Each CUDA template, at its edges. Without a GPU the kernels are only compiled, which needs NVRTC alone."""

import os
import re
import subprocess

import numpy as np
import pytest
from helpers import device_names, make_model, require_device, run_sprat, save_identity, write_case
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx_cases import Builder, ints

import sprat

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


def normal(seed, shape, dtype=np.float16, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape, np.float32) * scale).astype(dtype)


def matmul(batch, m, n, k, *, turn="", weights=False, dtype=np.float16):
    """relu(a @ b + bias), with the operands named in `turn` stored transposed."""
    a, b = normal(1, (batch, m, k), dtype), normal(2, (batch, k, n), dtype, k**-0.5)
    bias = normal(3, n, dtype)
    want = np.maximum(a.astype(np.float32) @ b.astype(np.float32) + bias.astype(np.float32), 0).astype(dtype)
    stored = {name: x.swapaxes(1, 2).copy() if name in turn else x for name, x in (("a", a), ("b", b))}
    nodes = [make_node("Transpose", [x], [x + "2"], perm=[0, 2, 1] if x in turn else [0, 1, 2]) for x in "ab"]
    nodes += [make_node("MatMul", ["a2", "b2"], ["c"]), make_node("Add", ["c", "bias"], ["d"])]
    constants = {"bias": bias} | ({"b": stored.pop("b")} if weights else {})
    return [*nodes, make_node("Relu", ["d"], ["y"])], stored, constants, want


def convolve(x, w, stride, dilation, pads, groups, dtype=np.float32):
    x = np.pad(x.astype(dtype), ((0, 0), (0, 0), pads[::2], pads[1::2]))
    reach = [d * (taps - 1) + 1 for d, taps in zip(dilation, w.shape[2:])]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    parts = zip(np.split(windows, groups, 1), np.split(w.astype(dtype), groups))
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *part, optimize=True) for part in parts], 1)


def conv(shape, outputs, taps=(3, 3), stride=(1, 1), dilation=(1, 1), pads=(1, 1, 1, 1), groups=1, dtype=np.float16):
    x = normal(1, shape, dtype)
    w = normal(2, (outputs, shape[1] // groups, *taps), dtype, (shape[1] / groups * taps[0] * taps[1]) ** -0.5)
    node = make_node("Conv", ["x", "w"], ["y"], strides=stride, dilations=dilation, pads=pads, group=groups)
    return [node], {"x": x}, {"w": w}, convolve(x, w, stride, dilation, pads, groups).astype(dtype)


def conv_of_a_slice():
    """It reads some of the channels and rows of a larger image."""
    nodes, inputs, constants, want = conv((4, 128, 30, 31), 136)
    image = np.pad(inputs["x"], ((0, 0), (8, 16), (3, 2), (0, 0)), constant_values=9).transpose(0, 2, 3, 1).copy()
    before = [
        make_node("Transpose", ["image"], ["whole"], perm=[0, 3, 1, 2]),
        make_node("Slice", ["whole", "starts", "ends", "axes"], ["x"]),
    ]
    bounds = {"starts": ints(8, 3), "ends": ints(136, 33), "axes": ints(1, 2)}
    return before + nodes, {"image": image}, constants | bounds, want


def volume(shape, outputs, taps, stride, dilation, pads):
    """A convolution in three dimensions, of an input that has its channels last."""
    x = normal(1, shape)
    w = normal(2, (outputs, shape[1], *taps), scale=(shape[1] * np.prod(taps)) ** -0.5)
    padded = np.pad(x, ((0, 0), (0, 0), pads[::3], (0, 0), (0, 0)))
    reach = dilation[0] * (taps[0] - 1) + 1
    planar = stride[1:], dilation[1:], pads[1:3] + pads[4:], 1
    want = [
        sum(convolve(padded[:, :, z + tap * dilation[0]], w[:, :, tap], *planar) for tap in range(taps[0]))
        for z in range(0, padded.shape[2] - reach + 1, stride[0])
    ]
    nodes = [
        make_node("Transpose", ["image"], ["x"], perm=[0, 4, 1, 2, 3]),
        make_node("Conv", ["x", "w"], ["y"], strides=stride, dilations=dilation, pads=pads),
    ]
    return nodes, {"image": np.moveaxis(x, 1, 4).copy()}, {"w": w}, np.stack(want, 2).astype(np.float16)


def dense_volume(extra):
    """Its input is stored within a concatenation, after `extra` other channels."""
    _, inputs, constants, want = volume((2, 32, 5, 30, 31), 64, (3, 3, 3), (1, 1, 1), (1, 1, 1), (1,) * 6)
    x = np.moveaxis(inputs["image"], 4, 1)
    nodes = [
        make_node("Transpose", ["image"], ["given"], perm=[0, 4, 1, 2, 3]),
        make_node("Neg", ["given"], ["x"]),
        make_node("Slice", ["given", "zero", "extra", "one"], ["some"]),
        make_node("Conv", ["x", "w"], ["sums"], pads=[1] * 6),
        make_node("Concat", ["some", "x", "sums"], ["all"], axis=1),
        make_node("Abs", ["all"], ["y"]),
    ]
    constants |= {"zero": ints(0), "extra": ints(extra), "one": ints(1)}
    return nodes, inputs, constants, np.abs(np.concatenate([x[:, :extra], x, want], 1))


def residual(m, n, k, activation="Relu"):
    """activation(a @ w + residual) * a scale for each row."""
    a, w, skip, scale = normal(1, (m, k)), normal(2, (k, n), scale=k**-0.5), normal(3, (m, n)), normal(4, (m, 1))
    sums = a.astype(np.float32) @ w.astype(np.float32) + skip
    want = (np.maximum(sums, 0) if activation == "Relu" else np.tanh(sums)) * scale
    nodes = [
        make_node("MatMul", ["a", "w"], ["product"]),
        make_node("Add", ["product", "skip"], ["sums"]),
        make_node(activation, ["sums"], ["active"]),
        make_node("Mul", ["active", "scale"], ["y"]),
    ]
    return nodes, {"a": a, "skip": skip, "scale": scale}, {"w": w}, want.astype(np.float16)


def siblings(count, m, n, k):
    a, weights = normal(1, (m, k)), {f"w{i}": normal(2 + i, (k, n), scale=k**-0.5) for i in range(count)}
    nodes = [make_node("MatMul", ["a", name], [name + "a"]) for name in weights]
    nodes.append(make_node("Concat", [name + "a" for name in weights], ["y"], axis=0))
    want = np.concatenate([a.astype(np.float32) @ w.astype(np.float32) for w in weights.values()])
    return nodes, {"a": a}, weights, want.astype(np.float16)


def mean(shape, axis):
    x = np.abs(normal(1, shape))
    want = x.mean(axis, np.float64, keepdims=True).astype(np.float16)
    return [make_node("ReduceMean", ["x", "axes"], ["y"])], {"x": x}, {"axes": np.array([axis])}, want


def group_norm(batch, side, channels, groups):
    """As PyTorch exports it, on an image that has its channels last."""
    x, scale = normal(1, (batch, side, side, channels)) + normal(2, channels), normal(3, (channels, 1, 1))
    grouped = x.astype(np.float64).reshape(batch, -1, groups, channels // groups)
    want = (grouped - grouped.mean((1, 3), keepdims=True)) / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)
    nodes = [
        make_node("Transpose", ["image"], ["x"], perm=[0, 3, 1, 2]),
        make_node("Reshape", ["x", "in_groups"], ["grouped"]),
        make_node("InstanceNormalization", ["grouped", "ones", "zeros"], ["normal"]),
        make_node("Reshape", ["normal", "in_channels"], ["whole"]),
        make_node("Mul", ["whole", "scale"], ["scaled"]),
        make_node("Transpose", ["scaled"], ["y"], perm=[0, 2, 3, 1]),
    ]
    constants = {"in_groups": ints(batch, groups, -1), "in_channels": ints(batch, channels, side, side), "scale": scale}
    constants |= {"ones": np.ones(groups, np.float16), "zeros": np.zeros(groups, np.float16)}
    return nodes, {"image": x}, constants, (want.reshape(x.shape) * scale.ravel()).astype(np.float16)


def attention(heads, queries, keys, size):
    q, k, v = normal(1, (heads, queries, size)), normal(2, (heads, keys, size)), normal(3, (heads, keys, size))
    mask = np.where(np.tri(queries, keys, dtype=bool), 0, -np.inf).astype(np.float16)
    scores = q.astype(np.float32) @ k.astype(np.float32).swapaxes(1, 2) / 8 + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    nodes = [
        make_node("Transpose", ["k"], ["turned"], perm=[0, 2, 1]),
        make_node("MatMul", ["q", "turned"], ["products"]),
        make_node("Mul", ["products", "scale"], ["scores"]),
        make_node("Add", ["scores", "mask"], ["masked"]),
        make_node("Softmax", ["masked"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    want = (weights / weights.sum(-1, keepdims=True) @ v.astype(np.float32)).astype(np.float16)
    return nodes, {"q": q, "k": k, "v": v}, {"scale": np.float16(1 / 8), "mask": mask}, want


# The case, and a template that its source must use on sm_90 and on sm_80.
CASES = {
    "square": (lambda: matmul(1, 1024, 1024, 512), "Pipeline<", "block_tile<"),
    "turned_a": (lambda: matmul(1, 1000, 1096, 520, turn="a"), "Pipeline<", "block_tile<"),
    "turned_b": (lambda: matmul(1, 2100, 2056, 200, turn="b"), "Pipeline<", "block_tile<"),
    "odd": (lambda: matmul(1, 1023, 1025, 511, turn="ab"), "Pipeline<", "block_tile<"),
    "weights": (lambda: matmul(1, 1500, 770, 513, weights=True), "Pipeline<", "block_tile<"),
    "batched": (lambda: matmul(9, 400, 392, 400), "Pipeline<", "block_tile<"),
    "bfloat16": (lambda: matmul(1, 1024, 1024, 512, dtype=BFLOAT16), "Pipeline<", "block_tile<"),
    "deep": (lambda: matmul(1, 256, 300, 8192, turn="b"), "Pipeline<", "block_tile<"),
    "long_rows": (lambda: mean((3, 250000), 1), "totals0", "totals0"),
    "long_columns": (lambda: mean((90000, 12), 0), "totals0", "totals0"),
    "group_norm": (lambda: group_norm(2, 40, 24, 4), "LOAD_PACK(f16, 2", "LOAD_PACK(f16, 2"),
    "one_row": (lambda: matmul(1, 1, 1100, 1030), "Pipeline<", "WarpTile<"),
    "short_runs": (lambda: matmul(3, 33, 50, 36, turn="b"), "join_packs", "join_packs"),
    "few_rows": (lambda: matmul(1, 17, 1000, 1030, weights=True), "WarpTile<", "WarpTile<"),
    "small_bfloat16": (lambda: matmul(3, 33, 50, 70, dtype=BFLOAT16), "WarpTile<", "WarpTile<"),
    "residual": (lambda: residual(9000, 520, 136), "Pipeline<", "block_tile<"),
    "long_epilogue": (lambda: residual(9000, 262, 136, "Tanh"), "Pipeline<", "WarpTile<"),
    "siblings": (lambda: siblings(5, 2100, 264, 200), ", 4> tiles", "WarpTile<"),
    "large_conv": (lambda: conv((1, 60, 100, 100), 136), "Windows<", "block_tile<"),
    "strided_conv": (lambda: conv((8, 96, 61, 47), 200, (3, 2), (2, 3), pads=(0, 1, 2, 0)), "Windows<", "block_tile<"),
    "dilated_conv": (
        lambda: conv((2, 128, 40, 33), 136, dilation=(12, 2), pads=(12, 2, 12, 2)),
        "Windows<",
        "WarpTile<",
    ),
    "grouped_conv": (lambda: conv((4, 168, 50, 50), 216, groups=3), "Windows<", "block_tile<"),
    "conv_of_a_slice": (conv_of_a_slice, "Windows<", "block_tile<"),
    "volume": (
        lambda: volume((1, 64, 7, 30, 31), 96, (3, 3, 3), (1, 1, 1), (1, 1, 1), (1,) * 6),
        "Slide<7, 3, 1, 1, 1>",
        "WarpTile<",
    ),
    "strided_volume": (
        lambda: volume((3, 48, 12, 50, 41), 72, (4, 2, 3), (2, 2, 1), (2, 1, 2), (3, 0, 2, 1, 1, 0)),
        "Slide<5, 4, 2, 2, 3>",
        "WarpTile<",
    ),
    "dense_volume": (lambda: dense_volume(8), "Slide<5, 3, 1, 1, 1>", "WarpTile<"),
    "unaligned_volume": (lambda: dense_volume(3), "WarpTile<", "WarpTile<"),
    "far_strided_conv": (lambda: conv((2, 96, 300, 300), 256, (4, 4), (9, 9)), "WarpTile<", "WarpTile<"),
    "stem": (lambda: conv((3, 3, 201, 203), 64, (7, 7), (2, 2), pads=(3, 3, 3, 3)), "Resident<", "WarpTile<"),
    "odd_stem": (lambda: conv((4, 3, 200, 200), 50, (5, 3), (1, 1), (2, 3), dtype=BFLOAT16), "Resident<", "WarpTile<"),
    "few_channels": (lambda: conv((3, 24, 150, 149), 40), "Resident<", "WarpTile<"),
    "patches": (lambda: conv((4, 3, 225, 230), 384, (14, 14), (14, 14), pads=(0, 0, 0, 0)), "Weights<", "WarpTile<"),
    "attention": (lambda: attention(2, 77, 300, 40), "all_scores", "all_scores"),
}
TARGETS = ["cuda:sm_90", "cuda:sm_80", "cuda:sm_75"]


def write(folder, case):
    nodes, inputs, constants, want = case
    return write_case(folder, make_model(nodes, inputs, {"y": want}, constants), inputs, {"y": want})


def has_gpu():
    return "cuda:0" in device_names()


def require_target(target):
    require_device("cuda")
    here = next(device.target for device in sprat.devices() if device.name == "cuda:0")
    if int(here[8:]) < int(target[8:]) or (target == "cuda:sm_90" and here != target):
        pytest.skip(f"this GPU cannot run {target}")


def kernel_sources(model, target):
    """Compile for a target, and return the source of its kernels without the prelude."""
    dump = model.parent / target[5:]
    options = ["--device", target, "--no-verify", "--dump", dump]
    result = run_sprat("compile", model, "-o", model.with_suffix(".sprat"), *options, status=None)
    if re.search("needs NVRTC|NVRTC .* cannot compile for", result.stderr):
        pytest.skip(f"no NVRTC for {target}")
    assert result.returncode == 0, result.stderr
    return "".join(path.read_text().partition("INLINE void kernel")[2] for path in dump.glob("*.cu"))


SELDOM_COMPILED = [] if os.environ.get("SPRAT_ALL_NODE_TESTS") else ["volume", "strided_volume", "unaligned_volume"]


@pytest.mark.parametrize("name", [name for name in CASES if name not in SELDOM_COMPILED])
def test_cuda_templates_compile(tmp_path, name):
    make, *templates = CASES[name]
    model = write(tmp_path / "case", make()) / "model.onnx"
    for target, template in zip(TARGETS, templates, strict=False):
        assert template in kernel_sources(model, target)


def test_cuda_kernels_take_at_most_4_kb_of_parameters(tmp_path):
    m = Builder(tmp_path, "cuda")
    x = m.normal_input(1)
    for _ in range(290):
        x = m.Where(m.input(m.normal(1) > 2.5), m.normal_input(1), x)
    source = kernel_sources(m.save(m.model(x)), "cuda:sm_75")
    assert 0 < max(int(number) for number in re.findall(r"\bp(\d+)\b", source)) < 4096 // 8
    if has_gpu():
        m.check(x)


def test_cuda_reductions_fit_an_old_gpus_shared_memory(tmp_path):
    m = Builder(tmp_path, "cuda:sm_61")
    x = m.normal_input(3000, 256, dtype=np.float64)
    for _ in range(8):
        x = m.Sub(x, m.ReduceMax(m.Abs(x), ints(0)))
    source = kernel_sources(m.save(m.model(x)), m.device)
    assert 0 < max(int(offset) for offset in re.findall(r"\(shared \+ (\d+)\)", source)) < 48 << 10
    if has_gpu():
        m.check(x)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_cuda_templates_are_right(tmp_path, name, target):
    require_device("cuda")
    result = run_sprat("check", "--compare", "norm", "--device", target, write(tmp_path, CASES[name][0]()), status=None)
    if "cannot run" in result.stdout + result.stderr:
        pytest.skip(f"this GPU is older than {target}")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("shape", "outputs", "taps", "stride", "groups"),
    [((3, 3, 200, 200), 64, 7, 2, 1), ((9, 3, 400, 400), 32, 3, 4, 1), ((4, 72, 60, 60), 192, 3, 1, 3)],
)
def test_cuda_convolutions_keep_an_infinity_to_its_windows(tmp_path, shape, outputs, taps, stride, groups):
    """Padding the depth with zero weights must not bring in a neighbouring pixel or group."""
    require_device("cuda")
    random = np.random.default_rng(0)
    x = random.integers(0, 3, shape).astype(np.float16)
    x.flat[random.integers(0, x.size, 100)] = np.inf
    w = random.integers(1, 3, (outputs, shape[1] // groups, taps, taps)).astype(np.float16)
    node = make_node("Conv", ["x", "w"], ["y"], strides=[stride] * 2, pads=[1] * 4, group=groups)
    want = convolve(x, w, [stride] * 2, (1, 1), (1, 1, 1, 1), groups).astype(np.float16)
    run_sprat("check", "--device", "cuda", write(tmp_path, ([node], {"x": x}, {"w": w}, want)))


def every_half():
    """A sigmoid and a quotient of each one, infinities and NaN too."""
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        want = np.concatenate([1 / (1 + np.exp(-x.astype(np.float64))), x.astype(np.float64) / 0.375]).astype(
            np.float16
        )
    nodes = [
        make_node("Sigmoid", ["x"], ["a"]),
        make_node("Div", ["x", "by"], ["b"]),
        make_node("Concat", ["a", "b"], ["y"], axis=0),
    ]
    return nodes, {"x": x}, {"by": np.float16(0.375)}, want


def test_cuda_quick_arithmetic_rounds_every_half_well():
    require_device("cuda")
    nodes, inputs, constants, want = every_half()
    (got,) = sprat.compile(make_model(nodes, inputs, {"y": want}, constants).SerializeToString(), "cuda")(
        inputs
    ).values()
    is_number = ~np.isnan(want)
    np.testing.assert_array_equal(np.isnan(got), ~is_number)
    places = got.view(np.int16)[is_number].astype(int) - want.view(np.int16)[is_number]
    assert np.abs(places).max() <= 1
    assert np.count_nonzero(places) < 100


@pytest.mark.parametrize("name", ["residual", "stem"])
def test_cuda_candidates_agree(tmp_path, name):
    """The tuner runs one candidate after another, and says so if it passes over any."""
    require_device("cuda")
    model = write(tmp_path / "case", CASES[name][0]()) / "model.onnx"
    options = ["--device", "cuda", "--no-verify", "--tune", 20, "--set", f"cache={tmp_path}"]
    assert "passed over" not in run_sprat("compile", model, "-o", tmp_path / "model.sprat", *options).stderr
    run_sprat("check", "--compare", "norm", "--device", "cuda", "--set", f"cache={tmp_path}", model.parent)


def test_cuda_writes_a_turned_output_to_host_memory_in_order(tmp_path):
    model = write(tmp_path / "case", conv((1, 8, 40, 40), 16)) / "model.onnx"
    kernel_sources(model, "cuda:sm_80")
    kernels = re.findall(r"^kernel # (\w+)", (model.parent / "sm_80/cuda-kernels.ir").read_text(), re.MULTILINE)
    assert kernels[-2:] == ["conv3x3", "map"]


FAKE_NVRTC = """
int nvrtcVersion(int *major, int *minor) { *major = MAJOR; *minor = MINOR; return 0; }
int nvrtcGetNumSupportedArchs(int *count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int *list) { *list = 777; return 0; }
int nvrtcCompileProgram(void) { return 1; }
int nvrtcGetProgramLogSize(void *program, size_t *size) { *size = 40; return 0; }
int nvrtcGetProgramLog(void *program, char *log) { sprintf(log, "this is %d.%d", MAJOR, MINOR); return 0; }
#define IDLE(name) int nvrtc##name(void) { return 0; }
IDLE(CreateProgram) IDLE(DestroyProgram) IDLE(GetCUBINSize) IDLE(GetCUBIN) IDLE(GetPTXSize) IDLE(GetPTX)
"""


def build_library(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)


@pytest.mark.parametrize(("driver", "taken"), [(13020, "13.1"), (13000, "12.8"), (12040, "12.8")])
def test_cuda_takes_an_nvrtc_that_the_driver_can_run(tmp_path, driver, taken):
    """One is on the library path, and one where pip puts it. No real NVRTC knows their architecture."""
    wheel = tmp_path / "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"
    for folder, major, minor in (tmp_path, 13, 1), (wheel, 12, 8):
        source = f"#include <stdio.h>\nenum {{ MAJOR = {major}, MINOR = {minor} }};{FAKE_NVRTC}"
        build_library(folder / f"libnvrtc.so.{major}", source)
    build_library(tmp_path / "libcuda.so.1", f"int cuDriverGetVersion(int *v) {{ *v = {driver}; return 0; }}")
    model = save_identity(tmp_path / "model.onnx", np.zeros(2, np.float32))
    env = {"LD_LIBRARY_PATH": str(tmp_path), "VIRTUAL_ENV": str(tmp_path / "venv"), "SPRAT_NVRTC": ""}
    result = run_sprat("compile", model, "-o", tmp_path / "a.sprat", "--device", "cuda:sm_777", env=env, status=None)
    assert f"NVRTC failed: this is {taken}" in result.stderr


@pytest.mark.parametrize("rows", [20, 2000])
def test_cuda_tf32_is_close_but_only_when_asked(tmp_path, rows):
    require_device("cuda")
    case = write(tmp_path, matmul(1, rows, 600, 500, weights=True, dtype=np.float32))
    run_sprat("check", "--compare", "norm", "--device", "cuda", "--tolerance", "1e-6", case)
    run_sprat("check", "--compare", "norm", "--device", "cuda", "--tf32", "--tolerance", "1e-3", case)
