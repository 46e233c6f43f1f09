"""ONNX's own node tests, through `sprat run`. Each is right, or is refused and listed in refused_node_tests.txt, or
has a stored answer that is unsound for a reason given here, and is then judged in another way.

Compiled devices take every 16th case, unless $SPRAT_ALL_NODE_TESTS is set. $SPRAT_NODE_CASES may name a folder that
node_cases.py filled elsewhere, and then an older onnx will do.
"""

import functools
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import read_pb
from node_cases import SUITE, saved_cases
from onnx_cases import assert_right, read_outputs, run_folder

LISTED = Path(__file__).with_name("refused_node_tests.txt").read_text().splitlines()
REFUSALS = dict(line.split(maxsplit=1) for line in LISTED if line and not line.startswith("#"))

CASES = saved_cases()
STEP = 1 if os.environ.get("SPRAT_ALL_NODE_TESTS") else 16
COMPILED = ("cpu", "cuda", "vulkan", "opencl")
RUNS = [("ref", case) for case in CASES] + [(d, case) for d in COMPILED for case in CASES[::STEP]]


def judge_narrow_cast(inputs, got, stored):
    """A cast of a float that the integer type cannot hold is undefined."""
    x, bits = inputs[0], int(stored[0].dtype.name[-1])
    low = 0 if stored[0].dtype.name.startswith("u") else -(2 ** (bits - 1))
    held = (x >= low) & (x < low + 2**bits)
    assert got[0].shape == x.shape and held.any() and not held.all()
    assert_right(got[0][held], stored[0][held])


def judge_bernoulli(inputs, got, stored):
    """The stored numbers are those that NumPy's generator happens to draw."""
    assert (got[0].dtype, got[0].shape) == (stored[0].dtype, stored[0].shape)
    assert set(got[0].flat) <= {0, 1}


def judge_dropout(inputs, got, stored):
    """The stored mask is the one that NumPy's generator happens to draw."""
    x, ratio, _ = inputs
    kept = got[0] != 0
    assert abs(kept.mean() - (1 - ratio)) < 0.2
    for ours, want in zip(got, [x * kept / (1 - ratio), kept][: len(stored)], strict=True):
        assert_right(ours, want)


def judge_partial_windows(inputs, got, stored):
    """The stored means count the tap by which ceil_mode's last window overhangs, though there is no padding."""
    want = stored[0].copy()
    for axis in (2, 3, 4):
        np.moveaxis(want, axis, 0)[-1] *= 5 / 4
    assert_right(got[0], want)


def judge_expanded_log_softmax(inputs, got, stored):
    """The stored answer is LogSoftmax's own. Its expansion gives 0 if it rounds a sum of 1.00009 to float16."""
    assert_right(got[0], np.where((got[0] == 0) & (np.abs(stored[0]) < 2**-11), 0, stored[0]).astype(np.float16))


def judge_attention(inputs, got, stored, causal):
    """The stored answer is rounded to bfloat16 after every step, and can be two places from the true one."""
    q, k, v, *padding = (x.astype(np.float64) for x in inputs)
    scores, key, first_query = q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5, np.arange(k.shape[2]), 0
    if padding:
        bias, counts = padding[0], padding[1].reshape(-1, 1, 1, 1)
        scores[..., : bias.shape[-1]] += bias
        scores, first_query = np.where(key < counts, scores, -np.inf), counts - q.shape[2]
    weights = np.exp(scores) * (key <= first_query + np.arange(q.shape[2])[:, None] if causal else 1)
    assert_right(got[0], (weights / weights.sum(3, keepdims=True).clip(1e-30) @ v).astype(stored[0].dtype))


UNSOUND = {
    r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?": judge_narrow_cast,
    r"test_bernoulli.*": judge_bernoulli,
    r"test_training_dropout(_default)?(_mask)?": judge_dropout,
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": judge_partial_windows,
    r"test_logsoftmax_small_log_probability_float16_.*_expanded(_ver18)?": judge_expanded_log_softmax,
    r"test_attention_4d_causal(_bf16|_bf16_expanded|_padded_kv_bf16)": functools.partial(judge_attention, causal=True),
    r"test_attention_4d_padded_kv_bf16": functools.partial(judge_attention, causal=False),
}
JUDGES = {case: how for case in CASES for pattern, how in UNSOUND.items() if re.fullmatch(pattern, case)}


def judge(case, results):
    model, data = SUITE / case / "model.onnx", SUITE / case / "test_data_set_0"
    graph = onnx.load(model).graph
    outputs, stored = read_outputs(results, graph), read_outputs(data, graph)
    if case in JUDGES:
        JUDGES[case]([read_pb(data / f"input_{i}.pb") for i in range(len(graph.input))], outputs, stored)
        return
    for got, want in zip(outputs, stored, strict=True):
        assert_right(got, want, 1e-6 * (np.abs(want).max() if case.startswith(("test_dft", "test_stft")) else 1))


def test_the_suite_is_whole_and_few_cases_are_set_aside():
    assert set(REFUSALS) <= set(CASES)
    assert (len(CASES), len(REFUSALS), len(JUDGES)) == (2228, 50, 45)


@pytest.mark.parametrize(("kind", "case"), RUNS)
def test_node(kind, case, tmp_path):
    model, data = SUITE / case / "model.onnx", SUITE / case / "test_data_set_0"
    if case in REFUSALS:
        assert REFUSALS[case] in run_folder(model, data, tmp_path, kind, status=1).stderr
        assert not any(tmp_path.iterdir())
        return
    run_folder(model, data, tmp_path, kind)
    judge(case, tmp_path)
