"""Tensor's methods and the layers beside PyTorch's answers, from the table in method_cases.py.

Every case runs on the evaluator. A device gets a sample of them, unless $SPRAT_ALL_METHODS is set.
"""

import functools
import io
import lzma
import os

import method_cases
import numpy as np
import pytest
from method_cases import AXES, CASES, GROUPS, SIZES, inputs_of

import sprat
from sprat import Tensor, nn

SAMPLE_STEP = 1 if os.environ.get("SPRAT_ALL_METHODS") else 16
CASES_IN_A_PLAN = 16


@functools.cache
def stored():
    return dict(np.load(io.BytesIO(lzma.decompress(method_cases.ANSWERS.read_bytes()))))


def with_weights(layer, weights):
    vars(layer).update(weights)
    return layer


def results_of(name, inputs):
    return method_cases.run(CASES[name][0], inputs, Tensor, nn, with_weights)


def forward(name, inputs):
    return {f"{name}/{i}": x for i, x in enumerate(results_of(name, inputs))}


def assert_same(got, want, key):
    got = np.asarray(got)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), key
    tolerance = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-7}.get(want.dtype.name, 0)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 4, err_msg=key)


def check(names, direction, device, varies):
    """All the cases are one step."""
    inputs = {key: stored()[key] for name in names for key in inputs_of(name)}
    shapes = {key: [axis if axis in SIZES else None for axis in AXES[key]] for key in inputs}
    dims = {axis: (1, SIZES[axis] + 3) for axes in shapes.values() for axis in axes if axis}
    ranges = {"shapes": {f"given.{key}": axes for key, axes in shapes.items()}, "dims": dims} if varies else {}

    @sprat.jit(device=device, room=16, **ranges)
    def step(given):
        return {key: x for name in names for key, x in direction(name, given).items()}

    got = step(inputs)
    is_result = direction is forward
    wanted = [
        key for key in stored() for name in names if key.startswith(f"{name}/") and key[-1].isdigit() == is_result
    ]
    assert sorted(got) == sorted(wanted)
    for key in wanted:
        assert_same(got[key], stored()[key], key)


@pytest.mark.parametrize("varies", [False, True], ids=["fixed", "varying"])
@pytest.mark.parametrize("name", CASES)
def test_forward(name, varies):
    check([name], forward, "ref", varies)


def plans():
    sample = list(CASES)[SAMPLE_STEP - 1 :: SAMPLE_STEP]
    return [sample[i : i + CASES_IN_A_PLAN] for i in range(0, len(sample), CASES_IN_A_PLAN)]


@pytest.mark.parametrize("varies", [False, True], ids=["fixed", "varying"])
@pytest.mark.parametrize("names", plans(), ids=lambda names: names[0])
def test_forward_on_a_device(device, names, varies):
    check(names, forward, device, varies)


@pytest.mark.parametrize("group", GROUPS)
def test_outside_a_traced_function(group, monkeypatch):
    monkeypatch.setenv("SPRAT_DEVICE", "ref")
    for name in GROUPS[group]:
        for key, x in forward(name, {key: Tensor(stored()[key]) for key in inputs_of(name)}).items():
            assert_same(x, stored()[key], key)


def test_the_stored_answers_are_pytorchs():
    pytest.importorskip("torchvision")
    answers = method_cases.pytorch_answers({key: stored()[key] for key in AXES})
    assert sorted([*AXES, *answers]) == sorted(stored())
    for key, answer in answers.items():
        assert_same(answer, stored()[key], key)
