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


def backward(name, inputs):
    variables = {key: Tensor(inputs[key], requires_grad=True) for key in method_cases.differentiable(name, stored())}
    loss = method_cases.total(results_of(name, inputs | variables), Tensor)
    return {f"{name}/{key}": x for key, x in zip(variables, loss.gradient(*variables.values()))}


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


def plans(step, size):
    """Backward, only the cases for which PyTorch has a gradient."""
    has_gradient = [name for name in CASES if any(f"{name}/{key}" in stored() for key in inputs_of(name))]
    samples = {forward: list(CASES)[step - 1 :: step], backward: has_gradient[step - 1 :: step]}
    return [
        pytest.param(names[i : i + size], direction, id=f"{names[i]}-{direction.__name__}")
        for direction, names in samples.items()
        for i in range(0, len(names), size)
    ]


@pytest.mark.parametrize("varies", [False, True], ids=["fixed", "varying"])
@pytest.mark.parametrize(("names", "direction"), plans(1, 1))
def test_on_the_evaluator(names, direction, varies):
    check(names, direction, "ref", varies)


@pytest.mark.parametrize("varies", [False, True], ids=["fixed", "varying"])
@pytest.mark.parametrize(("names", "direction"), plans(SAMPLE_STEP, CASES_IN_A_PLAN))
def test_on_a_device(device, names, direction, varies):
    check(names, direction, device, varies)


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


@pytest.mark.parametrize(("shape", "rank"), [((9, 7), 7), ((3, 8), 2), ((1, 1), 1), ((4, 4), 0), ((3, 0), 0)])
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_factors_of_any_matrix(shape, rank, scale):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    factors = sprat.jit(lambda x: (*x.qr(), *x.svd()), device="ref")(np.float32(x * scale))
    q, r, u, values, v = (each.numpy() for each in factors)
    for square in (q, u, v):
        np.testing.assert_allclose(square @ square.T, np.eye(len(square)), atol=1e-5)
    np.testing.assert_allclose(values / scale, np.linalg.svd(x, compute_uv=False), atol=5e-5)
    for product in (q @ np.triu(r), u[:, : len(values)] * values @ v[: len(values)]):
        np.testing.assert_allclose(product / scale, x, atol=5e-5)


def test_many_boxes_of_several_classes(device):
    """One class's survivors are those of its boxes alone."""
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 99, (1500, 2))
    boxes = np.float32(np.hstack([corners, corners + rng.integers(9, 30, corners.shape)]))
    boxes[0] = 1e30
    scores, classes = np.float32(rng.permutation(len(boxes))), rng.integers(0, 3, len(boxes))
    kept = sprat.jit(Tensor.nms, device=device)(boxes, scores, 0.3, classes=classes).tolist()
    alone = sprat.jit(Tensor.nms, device="ref")
    members = [np.flatnonzero(classes == each) for each in range(3)]
    wanted = np.hstack([each[alone(boxes[each], scores[each], 0.3).numpy()] for each in members])
    assert kept == sorted(wanted, key=lambda i: -scores[i])


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda x: x.topk(9), "does not have 9 elements"),
        (lambda x: x.unfold(1, 9, 1), "does not fit"),
        (lambda x: x.repeat(-1, 1), "-1 copies"),
        (lambda x: x.pad((1, 1), mode="mirror"), "'mirror'"),
        (lambda x: x.rearrange("a b -> a c"), "every name once"),
        (lambda x: x.cross(x), "3 elements"),
        (lambda x: x[None].diag(), "neither a vector nor a matrix"),
        (lambda x: x[0].svd(), "not a matrix"),
        (lambda x: x.interpolate(), "either a size or a scale_factor"),
        (lambda x: x[None, None].interpolate(2, align_corners=True), "align corners"),
        (lambda x: x[None, None].grid_sample(x), "grid"),
        (lambda x: x.letterbox(4), "channels, height, width"),
        (lambda x: x.nv12_to_rgb(), "uint8"),
        (lambda x: x[:2].byte().nv12_to_rgb(), "two thirds"),
        (lambda x: x.nms(x[0], 0.5), r"\[n, 4\] and \[n\]"),
        (lambda x: nn.LSTM(4, 2)(x, x), "pair"),
        (lambda x: nn.GRU(5, 2)(x), "recurrent"),
        (lambda x: nn.Conv1d(3, 4, 1, groups=2), "groups"),
        (lambda x: Tensor.randint(3, low=2, high=2), "no integer"),
    ],
)
def test_what_cannot_work_is_an_error(action, words):
    with pytest.raises(sprat.InvalidError, match=words):
        action(Tensor.ones(3, 4))
