"""The CPU's templates and vector functions, on each instruction set that this processor has."""

import json
import math
import os
import platform
import shutil

import numpy as np
import pytest
from cpu_cases import CASES, Model, assert_outputs, run_folder, write_cpu_case
from helpers import run_sprat

import sprat

X86 = platform.machine() == "x86_64"
BUILDS = [(target, "gcc") for target in (["x86-64", "x86-64-v3", "x86-64-v4"] if X86 else ["aarch64"])]
BUILDS = (
    [(target, os.environ["SPRAT_TEST_CC"]) for target, _ in BUILDS]
    if "SPRAT_TEST_CC" in os.environ
    else [*BUILDS, ("", "clang")]
)


@pytest.fixture(params=BUILDS, ids=lambda build: "-".join(filter(None, build)))
def compile_in(request):
    return lambda folder: compile_folder(folder, *request.param)


def compile_folder(folder, target, compiler, *flags):
    """Compiles a folder's model.onnx into m.sprat. A target that cannot run here is still compiled."""
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    options = ["-o", folder / "m.sprat", "--device", f"cpu:{target}" if target else "cpu", "--no-verify", *flags]
    run_sprat("compile", folder / "model.onnx", *options, env={"SPRAT_CC": compiler})
    if json.loads(run_sprat("info", folder / "m.sprat", "--json").stdout).get("cannot_run"):
        pytest.skip(f"compiled, but this processor cannot run {target}")


def summaries(folder):
    profile = json.loads(run_sprat("profile", folder / "m.sprat", "--steps", 1, "--json").stdout)
    return [kernel["summary"] for kernel in profile["kernels"]]


@pytest.mark.parametrize("name", CASES)
def test_templates_are_right_and_give_the_same_bits_on_any_number_of_threads(name, compile_in, tmp_path):
    _, expected = write_cpu_case(name, tmp_path)
    compile_in(tmp_path)
    alone = run_folder(tmp_path, "m.sprat", "--threads", 1)
    assert_outputs(alone, expected)
    for threads in 2, 5:
        shared = run_folder(tmp_path, "m.sprat", "--threads", threads)
        assert [x.tobytes() for x in shared] == [x.tobytes() for x in alone]
    assert any(CASES[name][1] in summary for summary in summaries(tmp_path))


@pytest.mark.skipif(not X86, reason="AMX is Intel's")
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("products", "bytes"))])
def test_amx_multiplies_bytes_exactly(name, tmp_path):
    _, expected = write_cpu_case(name, tmp_path)
    compile_folder(tmp_path, "x86-64-v4+amx", BUILDS[0][1])
    assert_outputs(run_folder(tmp_path, "m.sprat", "--threads", 3), expected)


@pytest.mark.skipif(not X86, reason="AMX is Intel's")
def test_amx_rounds_to_bfloat16_only_when_asked(tmp_path):
    model = Model()
    for rows, depth, columns in (1, 45, 7), (49, 200, 100), (700, 32, 48):
        model.op(
            "Gelu",
            model.op(
                "MatMul", model.input(rows, depth), model.constant(model.values((depth, columns), np.float32, 0.1))
            ),
        )
    for channels, group, stride in (3, 1, 2), (40, 1, 1), (32, 2, 1):
        model.conv(model.input(2, channels, 9, 13), channels, 70, 3, group=group, strides=[stride, stride])
    model.save(tmp_path)
    compile_folder(tmp_path, "x86-64-v4+amx", BUILDS[0][1], "--bf16")
    rounded = run_folder(tmp_path, "m.sprat", "--threads", 3)
    unasked = run_folder(tmp_path, "model.onnx", "--device", "cpu:x86-64-v4+amx")
    assert_outputs(unasked, run_folder(tmp_path, "model.onnx", "--device", "ref"))
    for x in (*model.inputs.values(), *(w for w in model.constants.values() if w.ndim > 1)):
        bits = x.view(np.uint32)
        bits[...] = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    model.save(tmp_path)
    assert_outputs(rounded, run_folder(tmp_path, "model.onnx", "--device", "ref"))


def test_bytes_in_sizes_that_vary():
    model = Model()
    rows, image = model.input(3, 40, 72, dtype=np.uint8), model.input(2, 32, 18, 21, dtype=np.uint8)
    zero = model.given(np.array(99, np.uint8))
    model.op("MatMulInteger", rows, model.constant(model.values((72, 100), np.int8)), zero)
    for group in 1, 32:
        weights = model.constant(model.values((32, 32 // group, 3, 3), np.int8))
        model.op("ConvInteger", image, weights, zero, group=group, pads=[1] * 4)
    proto = model.proto()
    for port, names in zip(proto.graph.input, [("n", "t"), ("m", None, "h", "w")], strict=False):
        for dim, name in zip(port.type.tensor_type.shape.dim, names, strict=False):
            if name:
                dim.dim_param = name
    ranges = {"n": (1, 3), "t": (1, 40), "m": (1, 2), "h": (1, 18), "w": (1, 21)}
    ours, evaluator = (sprat.compile(proto, device, dims=ranges) for device in ("cpu", "ref"))
    for n, t, m, h, w in (3, 40, 2, 18, 21), (2, 19, 2, 5, 14), (1, 1, 1, 1, 1):
        feed = model.inputs | {rows: model.inputs[rows][:n, :t], image: model.inputs[image][:m, :, :h, :w]}
        assert_outputs(ours(feed).values(), evaluator(feed).values())


def test_skipping_zeros_changes_no_bit(compile_in, tmp_path):
    model = Model()
    x, weights = model.values((60, 400), np.float32), model.values((400, 96), np.float32)
    x[3, 5], x[7, 9], x[11] = np.nan, np.inf, -1
    infinite = weights.copy()
    infinite[2, 2] = np.inf  # times zero, this is NaN
    for w in weights, infinite:
        model.op("MatMul", model.op("Relu", model.given(x)), model.constant(w))
        model.op("MatMul", model.given(np.maximum(x, 0)), model.constant(w))
    model.save(tmp_path)
    compile_in(tmp_path)
    results = run_folder(tmp_path, "m.sprat")
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[2], results[3])
    assert np.isnan(results[2][11, 2])
    target = json.loads(run_sprat("info", tmp_path / "m.sprat", "--json").stdout)["targets"][0]["target"]
    assert sum(summary.startswith("sparse") for summary in summaries(tmp_path)) == target.endswith(("v3", "v4"))


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_weights_that_are_exactly_halves_are_stored_so_and_change_no_bit(kind, compile_in, tmp_path):
    def run(weights):
        model = Model()
        model.op("MatMul", model.input(1, 300), model.constant(weights))
        model.save(tmp_path)
        compile_in(tmp_path)
        (plan,) = json.loads(run_sprat("info", tmp_path / "m.sprat", "--json").stdout)["targets"]
        return run_folder(tmp_path, "m.sprat")[0], plan

    exact = Model().values((300, 384), np.float16).astype(np.float32)
    if kind == "bfloat16":
        exact = ((exact * 1e20).view(np.uint32) & 0xFFFF0000).view(np.float32)
    inexact = exact.copy()
    inexact[-1, -1] = 1.0001
    (narrow, plan), (wide, wide_plan) = run(exact), run(inexact)
    np.testing.assert_array_equal(narrow[:, :-1], wide[:, :-1])
    assert (plan["weight_bytes"] < 0.6 * wide_plan["weight_bytes"]) == plan["target"].endswith(("v3", "v4"))


def test_a_scale_inside_an_exponential_costs_only_its_own_rounding(compile_in, tmp_path):
    x = np.concatenate([np.linspace(-300, 300, 20001), [np.inf, -np.inf, np.nan]]).astype(np.float32)
    model = Model()
    model.op("Exp", model.op("Mul", model.given(x), model.constant(np.float32(0.37))))
    model.save(tmp_path)
    compile_in(tmp_path)
    exponent = x.astype(float) * float(np.float32(0.37))
    got, want = run_folder(tmp_path, "m.sprat")[0], np.exp(exponent)
    inside = np.abs(exponent) < 86.9
    assert (np.abs(got / np.where(inside, want, 1) - 1) <= 5e-7 + 2.0**-23 * np.abs(exponent))[inside].all()
    assert (got[exponent < -88] == 0).all() and np.isinf(got[exponent > 88.8]).all() and np.isnan(got[-1])


def test_powers_are_rounded_once(compile_in, tmp_path):
    model = Model()
    special = [0, -0.0, 1, -1, 2, -2, 3, 7, 0.5, 0.3, 10, 1e-30, 3e38, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.repeat(special, len(special)), np.exp(model.values(9000, float, 3))]).astype(np.float32)
    y = np.concatenate([np.tile(special, len(special)), model.values(9000, float, 4)]).astype(np.float32)
    model.op("Pow", model.given(x), model.given(y))
    model.save(tmp_path)
    compile_in(tmp_path)
    with np.errstate(all="ignore"):
        want = x.astype(float) ** y.astype(float)
        want[want > np.finfo(np.float32).max] = np.inf
        want[want < np.finfo(np.float32).min] = -np.inf
    np.testing.assert_allclose(run_folder(tmp_path, "m.sprat")[0], want, rtol=6.2e-8, atol=2e-38)


def test_vector_functions_are_close_everywhere(compile_in, tmp_path):
    sizes = np.concatenate(
        [
            np.geomspace(1e-30, 3e38, 4000),
            np.linspace(0, 100, 20001),
            np.arange(0, 9e4, 7) * np.pi / 2,
            [np.inf, np.nan, 88.72],
        ]
    )
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    functions = {
        "Exp": np.exp,
        "Log": np.log,
        "Tanh": np.tanh,
        "Erf": np.vectorize(math.erf),
        "Sin": np.sin,
        "Cos": np.cos,
        "Atan": np.arctan,
        "Asin": np.arcsin,
        "Acos": np.arccos,
        "Sqrt": np.sqrt,
        "Floor": np.floor,
        "Ceil": np.ceil,
        "Round": np.rint,
        "Relu": lambda x: np.maximum(x, 0),
        "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
        "Softplus": lambda x: np.logaddexp(x, 0),
    }
    model = Model()
    given = model.given(x)
    for kind in functions:
        model.op(kind, given)
    model.op("Max", model.given(np.roll(x, 1)), given)
    model.save(tmp_path)
    compile_in(tmp_path)
    *results, greater = run_folder(tmp_path, "m.sprat")
    np.testing.assert_array_equal(greater, np.maximum(np.roll(x, 1), x))
    for (kind, function), got in zip(functions.items(), results, strict=True):
        with np.errstate(all="ignore"):
            want = function(x.astype(float)).astype(np.float32)
        np.testing.assert_allclose(got, want, rtol=5e-7, atol=2e-38, err_msg=kind)
        if kind in ("Tanh", "Erf"):  # GELU multiplies what is left by x
            assert (np.abs(got[np.abs(x) > 10]) == 1).all()
