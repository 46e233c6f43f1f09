"""`sprat compile` passes right models whose near ties fall otherwise, and still refuses wrong ones."""

import ctypes
import shutil

import numpy as np
import pytest
from helpers import BUILD, run_sprat
from onnx import TensorProto
from onnx_cases import Builder, floats, ints
from test_packed_weights import product

NOTE = "near ties fell otherwise"


def twin_scores(m, rows=300):
    """Each score is computed twice, with its terms in another order. Only rounding tells the two apart."""
    x, w = m.normal_input(rows, 64), m.normal(64, 8)
    backwards = m.Slice(x, ints(-1), ints(-99), ints(1), ints(-1))
    return m.Concat(m.MatMul(x, w), m.MatMul(backwards, w[::-1].copy()), axis=1)


def labels(m):
    return m.ArgMax(twin_scores(m), axis=1)


def best_rows(m):
    _, order = m.TopK(m.Reshape(twin_scores(m, 20), ints(-1)), ints(40), outputs=2)
    return m.MatMul(m.Gather(m.normal(320, 16), order), m.normal(16, 16))


def kept_boxes(m):
    corners = m.random.uniform(0, 40, (1, 320, 2)).astype(np.float32)
    boxes, scores = np.concatenate([corners, corners + 4], 2), m.Reshape(twin_scores(m, 20), ints(1, 1, -1))
    kept = m.NonMaxSuppression(boxes, scores, ints(30), floats(0.3))
    return m.Gather(boxes[0], m.Gather(kept, np.int64(2), axis=1))


def quantised_layers(m):
    """Each layer magnifies the steps that the one before took otherwise."""
    y = m.MatMul(m.normal_input(1000, 64), m.normal(64, 64))
    for _ in range(10):
        q, scale, zero = m.DynamicQuantizeLinear(m.Sin(y), outputs=3)
        sums = m.MatMulInteger(q, m.integers(-7, 8, 64, 64, dtype=np.int8), zero)
        y = m.Mul(m.Cast(sums, to=TensorProto.FLOAT), m.Mul(scale, np.float32(0.15)))
    return y


every_model = pytest.mark.parametrize("make", [labels, best_rows, kept_boxes, quantised_layers])


def compile_model(m, output, *flags, **options):
    artifact = m.folder / "model.sprat"
    return run_sprat("compile", m.save(m.model(output)), "-o", artifact, "--device", m.device, *flags, **options)


@every_model
def test_near_ties_are_no_fault(tmp_path, make):
    m = Builder(tmp_path, "cpu")
    result = compile_model(m, make(m))
    assert NOTE in result.stderr and "verified on cpu" in result.stdout


def test_near_ties_on_each_device(tmp_path, device):
    m = Builder(tmp_path, device)
    assert NOTE in compile_model(m, labels(m)).stderr


def test_near_ties_in_float16(tmp_path):
    m = Builder(tmp_path, "cpu")
    assert (
        NOTE
        in compile_model(m, m.ArgMax(m.MatMul(m.normal_input(9000, 64), m.normal(64, 21)), axis=1), "--fp16").stderr
    )


def test_near_ties_of_a_float16_model(tmp_path):
    m = Builder(tmp_path, "cpu")
    x, weights = m.normal_input(9000, 64, dtype=np.float16), m.normal(64, 21, dtype=np.float16)
    scores = m.Add(m.MatMul(x, weights), weights[0])
    outputs = [m.ArgMax(scores, axis=1), m.TopK(scores, ints(3), outputs=2)[1]]
    assert NOTE in compile_model(m, m.Concat(*outputs, axis=1)).stderr


def miscompiling(folder, right, wrong):
    """The environment in which the C compiler changes some text of every kernel."""
    script = folder / "cc"
    script.write_text(
        f'#!/bin/sh\nfor word; do case $word in *.c) sed -i "s/{right}/{wrong}/" "$word";; esac; done\n'
        f'exec {shutil.which("gcc") or shutil.which("clang")} "$@"\n'
    )
    script.chmod(0o755)
    return {"SPRAT_CC": str(script)}


@every_model
def test_a_wrong_kernel_before_a_tie_is_caught(tmp_path, make):
    """Scaling every score changes no choice, so only the scores themselves can show it."""
    m = Builder(tmp_path, "cpu")
    environment = miscompiling(tmp_path, r"splat_f32(a\([0-9]*\)\[k\])", r"splat_f32(a\1[k] * 1.25f)")
    assert "a value in node" in compile_model(m, make(m), env=environment, status=1).stderr
    assert not (tmp_path / "model.sprat").exists()


def test_a_wrong_kernel_after_a_tie_is_caught(tmp_path):
    m = Builder(tmp_path, "cpu")
    output = m.Mul(best_rows(m), np.float32(1.625))
    assert "output" in compile_model(m, output, env=miscompiling(tmp_path, "1.625f", "1.626f"), status=1).stderr


def test_rows_that_are_rounded_to_bytes_excuse_only_so_much(tmp_path):
    """The layers' gain makes rounding move the result past the usual tolerance."""
    m = Builder(tmp_path, "cpu")
    y = m.normal_input(200, 64)
    for _ in range(5):
        y = m.Sin(m.Mul(product(m, y, 64, 64, level=4), np.float32(10)))
    y = m.Mul(y, np.float32(1.625))
    assert "rounding rows to bytes" in compile_model(m, y).stderr
    assert "differs" in compile_model(m, y, env=miscompiling(tmp_path, "1.625f", "2.5f"), status=1).stderr


def test_the_artifact_itself_is_judged(tmp_path):
    """Compiling again gives right kernels here, which must not excuse an artifact with other weights."""
    library, model = ctypes.CDLL(str(BUILD / "libsprat.so")), ctypes.c_void_p()
    m = Builder(tmp_path, "cpu")
    x, weights = m.normal_input(500, 64), m.normal(64, 21)
    compile_model(m, m.ArgMax(m.MatMul(x, weights), axis=1))
    assert library.sprat_model_load(bytes(tmp_path / "model.sprat"), None, ctypes.byref(model), None) == 0
    statuses = []
    for noise in 0, 0.05:
        other = m.save(m.model(m.ArgMax(m.MatMul(x, weights + noise * m.normal(64, 21)), axis=1)))
        error = ctypes.create_string_buffer(1024)
        statuses.append(library.sprat_verify(model, bytes(other), None, ctypes.c_double(0), None, error))
    library.sprat_model_free(model)
    assert statuses[0] == 0 and statuses[1] != 0 and b"differs from the evaluator's" in error.raw


@pytest.mark.parametrize("flag", ["--input", "--input-dir"])
def test_given_inputs_fill_an_output_that_random_ones_leave_empty(tmp_path, flag):
    m = Builder(tmp_path, "cpu")
    x = m.input(np.arange(12, dtype=np.float32), "x", ["count"])
    output = m.Mul(m.Compress(x, m.Greater(x, np.float32(5))), np.float32(1.625))
    np.save(tmp_path / "x.npy", m.feeds["x"])
    given, wrong = (
        [flag, tmp_path / "x.npy" if flag == "--input" else tmp_path],
        miscompiling(tmp_path, "1.625f", "1.75f"),
    )
    assert "was empty" in compile_model(m, output, "--dim", "count=12", env=wrong).stderr
    assert "verification failed" in compile_model(m, output, *given, env=wrong, status=1).stderr
    assert "empty" not in compile_model(m, output, *given).stderr
    np.testing.assert_array_equal(m.run_file(tmp_path / "model.sprat")[0], np.arange(6, 12) * 1.625)

    variants = ["--variant", "--dim", "count=3", "--variant", "--dim"]
    assert compile_model(m, output, *given, *variants, "count=12").stderr.count("was empty") == 1
    assert "sample's shape, [12]" in compile_model(m, output, *given, *variants, "count=4", status=1).stderr
