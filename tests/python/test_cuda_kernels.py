"""Each CUDA template, at its edges. Without a GPU the kernels are only compiled, which needs NVRTC alone."""

import re

import numpy as np
import pytest
from helpers import device_names, make_model, require_device, run_sprat, write_case
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx_cases import Builder, ints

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


def conv(size, channels, outputs):
    x, w = normal(1, (1, channels, size, size)), normal(2, (outputs, channels, 3, 3), scale=channels**-0.5)
    padded = np.pad(x.astype(np.float32), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    want = np.einsum("nchwij,ocij->nohw", windows, w.astype(np.float32), optimize=True).astype(np.float16)
    return [make_node("Conv", ["x", "w"], ["y"], pads=[1, 1, 1, 1])], {"x": x}, {"w": w}, want


def mean(shape, axis):
    x = np.abs(normal(1, shape))
    want = x.mean(axis, np.float64, keepdims=True).astype(np.float16)
    return [make_node("ReduceMean", ["x", "axes"], ["y"])], {"x": x}, {"axes": np.array([axis])}, want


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
    "one_row": (lambda: matmul(1, 1, 1100, 1030), "Pipeline<", "WarpTile<"),
    "few_rows": (lambda: matmul(1, 17, 1000, 1030, weights=True), "WarpTile<", "WarpTile<"),
    "small_bfloat16": (lambda: matmul(3, 33, 50, 70, dtype=BFLOAT16), "WarpTile<", "WarpTile<"),
    "large_conv": (lambda: conv(100, 60, 136), "block_tile<", "block_tile<"),
    "attention": (lambda: attention(3, 77, 300, 40), "all_scores", "all_scores"),
}
TARGETS = ["cuda:sm_90", "cuda:sm_80", "cuda:sm_75"]


def write(folder, case):
    nodes, inputs, constants, want = case
    return write_case(folder, make_model(nodes, inputs, {"y": want}, constants), inputs, {"y": want})


def has_gpu():
    return "cuda:0" in device_names()


def kernel_sources(model, target):
    """Compile for a target, and return the source of its kernels without the prelude."""
    dump = model.parent / target[5:]
    options = ["--device", target, "--no-verify", "--dump", dump]
    result = run_sprat("compile", model, "-o", model.with_suffix(".sprat"), *options, status=None)
    if re.search("needs NVRTC|NVRTC .* cannot compile for", result.stderr):
        pytest.skip(f"no NVRTC for {target}")
    assert result.returncode == 0, result.stderr
    return "".join(path.read_text().partition("INLINE void kernel")[2] for path in dump.glob("*.cu"))


@pytest.mark.parametrize("name", CASES)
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


@pytest.mark.parametrize("rows", [20, 2000])
def test_cuda_tf32_is_close_but_only_when_asked(tmp_path, rows):
    require_device("cuda")
    case = write(tmp_path, matmul(1, rows, 600, 500, weights=True, dtype=np.float32))
    run_sprat("check", "--compare", "norm", "--device", "cuda", "--tolerance", "1e-6", case)
    run_sprat("check", "--compare", "norm", "--device", "cuda", "--tf32", "--tolerance", "1e-3", case)
