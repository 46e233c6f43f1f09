"""An armed step gives what an ordinary one would, whatever happens while it waits."""

import copy
import time

import numpy as np
import pytest
from helpers import require_device
from onnx_cases import Builder

import sprat


def accumulator(device, size=64, **options):
    """Adds x to a state, and gives twice the sum."""
    require_device(device)
    m = Builder(None)
    zeros = np.zeros(size, np.float32)
    total = m.Add(m.input(zeros, "x"), m.input(zeros, "total"))
    model = m.model(m.Add(total, total), total).SerializeToString()
    return sprat.compile(model, device, state={total: "total"}, **options)


def step(model, value):
    (y,) = model(x=np.full(model.inputs["x"].shape, value, np.float32)).values()
    assert y.min() == y.max()
    return y[0] / 2


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("cpu", {}),
        ("cuda", {}),
        ("cuda", {"wait": "block"}),
        ("cuda", {"exclusive": True}),
        ("cuda", {"size": 1 << 19}),
    ],
)
def test_armed_steps_read_their_inputs_late_and_count_once(device, options):
    model, total = accumulator(device, **options), 0
    for i in range(200):
        for _ in range(i % 3):
            model.arm(1 if i % 2 else (1 + i) * 1e-6)  # the short ones give up about when the step comes
        total += i
        assert step(model, i) == total


def test_cuda_lets_an_armed_step_go():
    model = accumulator("cuda")
    assert step(model, 1) == 1
    model.arm(0.001)
    time.sleep(0.02)
    assert step(model, 2) == 3
    model.arm(1)
    assert model.state["total"][0] == 3
    model.arm(1)
    model.state = {"total": np.full(64, 10, np.float32)}
    assert step(model, 4) == 14
    model.arm(1)
    model.reset()
    assert step(model, 5) == 5
    other = copy.copy(model)
    assert step(other, 0) == 5
    model.arm(1)
    assert step(other, 7) == 12
    assert step(model, 6) == 11
    model.arm(1)
    del model
    assert step(other, 1) == 13


def test_cuda_refuses_to_arm_a_step_that_the_host_steers():
    require_device("cuda")
    m = Builder(None)
    model = m.model(m.Relu(m.input(np.zeros(4, np.float32), "x", ["n"]))).SerializeToString()
    model = sprat.compile(model, "cuda", dims={"n": (1, 9)})
    model(x=np.ones(4, np.float32))
    with pytest.raises(sprat.UnsupportedError, match="cannot be armed"):
        model.arm(0.1)


@pytest.mark.parametrize("patience", [0, 1.5, float("nan")])
def test_an_armed_step_waits_a_second_at_most(patience):
    with pytest.raises(sprat.InvalidError, match="at most 1"):
        accumulator("cpu").arm(patience)
