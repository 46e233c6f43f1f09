"""GPU kernels under tests/emulator, behind the fake drivers. None of this needs a GPU or its compiler."""

import functools
import os
import subprocess

import numpy as np
import pytest
from helpers import BUILD, read_pb, require_device, run_sprat
from onnx.helper import make_node
from test_cuda_kernels import BFLOAT16, attention, conv, convolve, group_norm, matmul, mean, normal, write

RANDOM_GRAPHS = os.environ.get("SPRAT_EMULATED_GRAPHS", "4")


@functools.cache
def has_host_compiler():
    return not subprocess.run(["g++", "-fsyntax-only", "-xc++", "-"], input=b"_Float16 x;").returncode


def emulating(target):
    """The environment in which a GPU of this target, such as cuda:sm_80, seems to be here."""
    if not has_host_compiler():
        pytest.skip("the emulator needs g++ 12")
    fakes = str(BUILD / "tests/fakes")
    if target.startswith("metal"):
        return {"LD_PRELOAD": f"{fakes}/libMetal.so", "SPRAT_FIND_LEAKS": "1"}
    path = os.pathsep.join(filter(None, [fakes, os.environ.get("LD_LIBRARY_PATH")]))
    return {"LD_LIBRARY_PATH": path, "SPRAT_EMULATED": target.partition(":")[2], "SPRAT_NVRTC": "", "SPRAT_HIPRTC": ""}


def check(target, case, *flags, status=0, device=None, **env):
    arguments = ["check", "--compare", "norm", "--device", device or target, *flags, case]
    result = run_sprat(*arguments, env=emulating(target) | env, status=status)
    return result.stdout + result.stderr


def softmax_of_a_product():
    """It has a matrix instruction, a barrier and a shuffle."""
    a, w = normal(1, (20, 72)), normal(2, (72, 200), scale=0.2)
    powers = np.exp(a.astype(np.float32) @ w.astype(np.float32))
    nodes = [make_node("MatMul", ["a", "w"], ["scores"]), make_node("Softmax", ["scores"], ["y"])]
    return nodes, {"a": a}, {"w": w}, (powers / powers.sum(1, keepdims=True)).astype(np.float16)


def byte_depthwise():
    random = np.random.default_rng(0)
    x, w = random.integers(0, 256, (1, 8, 9, 11), np.uint8), random.integers(-128, 128, (8, 1, 5, 3), np.int8)
    want = convolve(x - 131.0, w, (1, 1), (1, 1), (2, 1, 2, 1), 8).astype(np.int32)
    node = make_node("ConvInteger", ["x", "w", "zero"], ["y"], pads=[2, 1, 2, 1], group=8)
    return [node], {"x": x}, {"w": w, "zero": np.uint8(131)}, want


CASES = {
    "softmax": softmax_of_a_product,
    "weights": lambda: matmul(1, 17, 100, 300, weights=True),
    "turned": lambda: matmul(2, 70, 50, 90, turn="ab"),
    "bfloat16": lambda: matmul(3, 33, 50, 70, dtype=BFLOAT16),
    "float32": lambda: matmul(1, 20, 60, 50, weights=True, dtype=np.float32),
    "large": lambda: matmul(1, 500, 260, 520),
    "deep": lambda: matmul(1, 8, 8, 2048),
    "conv": lambda: conv((2, 20, 13, 15), 36, stride=(2, 1)),
    "depthwise": lambda: conv((1, 24, 13, 15), 24, groups=24),
    "attention": lambda: attention(2, 37, 70, 40),
    "long_attention": lambda: attention(1, 100, 600, 32),
    "short_runs": lambda: matmul(3, 33, 50, 36, turn="b"),
    "group_norm": lambda: group_norm(1, 40, 24, 4),
    "byte_depthwise": byte_depthwise,
    "long_rows": lambda: mean((3, 25000), 1),
}
KERNELS = [
    *[("cuda:sm_87", name) for name in CASES if name not in ("long_attention", "deep")],
    ("cuda:sm_80", "long_attention"),
    ("cuda:sm_61", "conv"),
    ("cuda:sm_75", "turned"),
    ("cuda:sm_90", "weights"),
    *[("hip:gfx942", name) for name in ("softmax", "turned", "conv", "attention", "long_rows", "deep")],
    *[(target, name) for target in ("hip:gfx1100", "hip:gfx1201") for name in ("weights", "turned")],
    *[("metal:apple7", name) for name in ("softmax", "turned", "conv", "attention")],
]
DIALECTS = ["cuda:sm_80", "hip:gfx1100", "metal:apple7"]


@pytest.mark.parametrize(("target", "name"), KERNELS)
def test_templates_are_right(target, name, tmp_path):
    check(target, write(tmp_path, CASES[name]()))


def test_tf32_is_close(tmp_path):
    case = write(tmp_path, CASES["float32"]())
    check("cuda:sm_80", case, "--tf32", "--tolerance", "1e-3")
    check("cuda:sm_80", case, "--tf32", "--tolerance", "1e-5", status=1)


@pytest.mark.parametrize("target", DIALECTS)
@pytest.mark.parametrize("name", ["mnist-cntk", "kws-int8-qlinear", "silero-vad"])
def test_small_models_are_right(target, name, shared):
    check(target, shared / "models" / name)


@pytest.mark.parametrize("target", DIALECTS)
def test_random_graphs(target):
    first = 100 * DIALECTS.index(target)
    command = [BUILD / "tests/test_random_graphs", target, str(first), RANDOM_GRAPHS]
    result = subprocess.run(command, env=os.environ | emulating(target), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


# A pattern in the prelude, and what takes its place.
NO_BARRIER = r"(#define BARRIER\(\)).*", r"\1"
NO_SWAP = r"(T SHUFFLE_XOR\(T x, i32 mask\) \{)", r"\1 return x;"
MUTATIONS = {
    "cuda-multiply": ("cuda:sm_80", r"asm\(MMA\(\"m16n8k16\".*", ""),
    "cuda-operands": ("cuda:sm_80", r"\{%4, %5, %6, %7\}", "{%4, %6, %5, %7}"),
    "cuda-barrier": ("cuda:sm_80", *NO_BARRIER),
    "cuda-swap": ("cuda:sm_80", *NO_SWAP),
    "hip-multiply": ("hip:gfx1100", r"(#define MULTIPLY_ADD\(.*?\)).*", r"\1 sum"),
    "hip-layout": (
        "hip:gfx1201",
        "ROWS_BETWEEN_SUMS = 1, ROWS_BETWEEN_LANES = 8",
        "ROWS_BETWEEN_SUMS = 2, ROWS_BETWEEN_LANES = 1",
    ),
    "hip-barrier": ("hip:gfx942", *NO_BARRIER),
    "hip-swap": ("hip:gfx942", *NO_SWAP),
    "metal-multiply": ("metal:apple7", r"(#define MULTIPLY_MATRICES\(.*?\)).*", r"\1"),
    "metal-barrier": ("metal:apple7", *NO_BARRIER),
    "metal-swap": ("metal:apple7", *NO_SWAP),
}


def check_mutated(folder, target, pattern, replacement):
    case = write(folder, softmax_of_a_product())
    return check(target, case, "--set", "cache=", status=1, SPRAT_MUTATION=f"{pattern}\n{replacement}")


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_broken_dialect_gives_a_wrong_answer(name, tmp_path):
    """Where there is a self-test, that must be what finds it."""
    sign = "is past" if name.startswith("cuda") else "failed its self-test"
    assert sign in check_mutated(tmp_path, *MUTATIONS[name])


def test_auto_says_why_it_leaves_a_device_that_fails_its_self_test(affine):
    said = check("hip:gfx1100", affine.folder, "--set", "cache=", device="auto", SPRAT_MUTATION="\n".join(NO_SWAP))
    assert "not using hip: " in said and "hip:0 failed its self-test: shuffles gave" in said


def test_a_barrier_that_some_threads_miss_is_a_fault(tmp_path):
    said = check_mutated(tmp_path, "cuda:sm_80", NO_BARRIER[0], r"\1 if (threadIdx.x < 32) __syncthreads()")
    assert "only some of the warps reached a barrier" in said


@pytest.mark.parametrize("target", ["cuda:sm_75", "cuda:sm_80"])
@pytest.mark.parametrize("name", CASES)
def test_the_emulator_agrees_with_a_real_gpu(target, name, tmp_path):
    """Tensor cores round their sums in a way of their own, so a few results differ in their last place."""
    require_device("cuda")
    case, results = write(tmp_path / "case", CASES[name]()), []
    for folder, env in (tmp_path / "real", {}), (tmp_path / "emulated", emulating(target)):
        ports = ["--input-dir", case / "test_data_set_0", "--output-dir", folder, "--format", "pb"]
        run_sprat("run", case / "model.onnx", "--device", target, *ports, env=env)
        results.append(read_pb(folder / "output_0.pb"))
    real, emulated = (result.astype(np.float64) for result in results)
    print(f"{target} {name}: {np.mean(real == emulated):.2%} are the same")
    if results[0].dtype == np.float32:
        np.testing.assert_allclose(emulated, real, atol=2e-6)
    else:
        assert np.mean(real == emulated) > 0.99
        np.testing.assert_allclose(emulated, real, rtol=2**-7, atol=1e-3)
