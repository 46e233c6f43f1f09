"""If, Loop, Scan and recurrent layers as control flow, against ONNX Runtime."""

import numpy as np
import pytest
from helpers import require_device, run_sprat
from onnx_cases import Builder, floats, ints, on_every_device

import sprat

ENDLESS = np.int64(2**63 - 1)


@pytest.fixture
def m(tmp_path, device):
    return Builder(tmp_path, device)


def compiled(m, *outputs, **options):
    if m.device != "ref":
        require_device(m.device)
    return sprat.compile(m.save(m.model(*outputs)), device=m.device, **options)


def counting_loop(m, stop, trips):
    """Halves x and stacks it, until the trip's number reaches `stop`."""
    weights = m.normal(6, 6) / 3

    def body(b, trip, _, x):
        x = b.Tanh(b.MatMul(x, weights))
        return b.Less(trip, stop), x, x

    return m.Loop(
        trips, np.True_, m.normal_input(2, 6), body=m.subgraph(body, np.int64(0), True, floats([0])), outputs=2
    )


@on_every_device
def test_a_loop_stops_when_its_data_says(m):
    stop = m.Cast(m.input(np.float32(1), "stop"), to=7)
    m.check_artifact(
        counting_loop(m, stop, np.int64(1000)), [{"stop": np.float32(n)} for n in (-1, 40, 5000)], atol=1e-5
    )


@pytest.mark.parametrize("device", ["cpu"])
def test_a_plan_does_not_grow_with_the_trips(m):
    def kernels(steps):
        own = Builder(m.folder, "cpu")
        y = own.LSTM(own.normal_input(steps, 1, 4), own.normal(1, 32, 4), own.normal(1, 32, 8), hidden_size=8)
        return compiled(own, y).plans[0].kernels

    assert kernels(10000) == kernels(200) < 20


@on_every_device
@pytest.mark.parametrize("layer", ["RNN", "GRU", "LSTM"])
def test_long_recurrent_layers(m, layer):
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[layer] * 5
    weights = m.normal(2, width, 3) / 2, m.normal(2, width, 5) / 4, m.normal(2, 2 * width)
    lengths = m.input(np.array([150, 31], np.int32))
    make = getattr(m, layer)
    m.check(
        *make(m.normal_input(150, 2, 3), *weights, lengths, hidden_size=5, direction="bidirectional", outputs=2),
        atol=1e-5,
    )


@on_every_device
def test_a_carried_value_grows_within_the_room(m):
    def body(b, trip, _, so_far):
        return b.Less(b.Cast(trip, to=1), "stop"), b.Concat(so_far, b.ReduceSum(so_far), axis=0)

    m.input(np.float32(2), "stop")
    y = m.Loop(ENDLESS, np.True_, m.normal_input(2), body=m.subgraph(body, np.int64(0), True, floats(0)))
    m.check_artifact([y], [{"stop": np.float32(n)} for n in (0, 9)], "--room", "12")
    m.feeds["stop"] = np.array(10, np.float32)
    if m.device != "ref":
        assert "needs room for 13" in m.run_file(m.folder / "model.sprat", status=1)
    m.feeds["stop"] = np.array(90, np.float32)
    m.check(y)


@on_every_device
def test_a_value_that_doubles_is_not_taken_to_grow_evenly(m):
    body = m.subgraph(lambda b, _, going, x: [going, b.Concat(x, b.Neg(x), axis=0)], np.int64(0), True, floats(0))
    trips = m.Cast(m.Clip(m.input(np.float32(1), "trips"), np.float32(0), np.float32(4)), to=7)
    y = m.Loop(trips, None, m.normal_input(3), body=body)
    m.check_artifact([y], [{"trips": np.float32(n)} for n in (0, 4)], "--room", "48")


@on_every_device
def test_a_scan_of_any_length_in_both_directions(m):
    body = m.subgraph(lambda b, total, x, y: [b.Add(total, b.Mul(x, y))] * 2, floats(0), floats(0), floats(0))
    x = m.input(m.normal(7, 3), "x", ["time", 3])
    outputs = m.Scan(
        m.normal_input(3),
        x,
        x,
        body=body,
        num_scan_inputs=2,
        scan_input_directions=[0, 1],
        scan_output_axes=[1],
        outputs=2,
    )
    m.check_artifact(outputs, [{"x": m.normal(n, 3)} for n in (1, 20)], "--dim", "time=1..20", atol=1e-5)


@on_every_device
def test_loops_nest_and_hold_branches(m):
    def inner(b, trip, going, x):
        odd = b.Equal(b.Mod(trip, np.int64(2)), np.int64(1))
        arms = {
            "then_branch": b.subgraph(lambda a: [a.Sin(x)]),
            "else_branch": b.subgraph(lambda a: [a.Add(x, "bias")]),
        }
        return going, b.If(odd, **arms)

    def outer(b, trip, going, x):
        return going, b.Loop(trip, None, x, body=b.subgraph(inner, np.int64(0), True, floats(0)))

    m.input(m.normal(20000), "bias")
    trips = m.Cast(m.input(np.float32(4), "trips"), to=7)
    y = m.Loop(trips, None, m.normal_input(20000), body=m.subgraph(outer, np.int64(0), True, floats(0)))
    m.check_artifact([y], [{"trips": np.float32(n)} for n in (0, 1, 6)], atol=1e-4)


@on_every_device
def test_branches_of_two_ranks_that_meet_again(m):
    rows = m.Compress(m.normal_input(5, 4), m.Greater(m.input(floats(1, 0, 0, 0, 0), "keep"), np.float32(0)), axis=0)
    is_one = m.Equal(m.Gather(m.Shape(rows), np.int64(0)), np.int64(1))
    squeezed = m.If(
        is_one, then_branch=m.subgraph(lambda b: [b.Squeeze(rows, ints(0))]), else_branch=m.subgraph(lambda _: [rows])
    )
    y = m.Reshape(m.MatMul(squeezed, m.normal(4, 2)), ints(-1, 2))
    m.check_artifact([y], [{"keep": floats(1, 1, 0, 1, 0)}, {"keep": np.ones(5, np.float32)}], atol=1e-5)


@on_every_device
def test_a_branch_that_cannot_run_fails_only_the_step_that_takes_it(m):
    x = m.normal_input(6)
    y = m.If(
        m.Greater(m.input(np.float32(-1), "sign"), np.float32(0)),
        then_branch=m.subgraph(lambda b: [b.Reshape(x, ints(7))]),
        else_branch=m.subgraph(lambda b: [b.Neg(x)]),
    )
    m.expect({y: -m.feeds[x]})
    m.feeds["sign"] = np.float32(1)
    assert "a branch that cannot run" in m.refusal(y)


@on_every_device
def test_a_loop_that_never_ends_fails_its_step(m):
    body = m.subgraph(lambda b, _, __, x: [b.Equal(x, x), b.Neg(x)], np.int64(0), True, np.float32(0))
    y = m.Loop(None, np.True_, m.input(np.float32(1)), body=body)
    assert "limit of 50 loop trips" in m.refusal(y, flags=["--set", "max_loop_trips=50"])


@on_every_device
def test_random_numbers_are_fresh_at_each_step_and_trip_and_restart_on_reset(m):
    body = m.subgraph(lambda b, _, going: [going, b.RandomUniform(shape=[4], seed=3.0)], np.int64(0), True)
    y = m.Add(m.Loop(np.int64(600), None, body=body), m.input(np.float32(0), "zero"))
    model = compiled(m, y)
    steps = [model(m.feeds)[y].copy() for _ in range(3)]
    rows = np.concatenate(steps)
    assert len(np.unique(rows, axis=0)) == len(rows) == 1800
    assert abs(rows.mean() - 0.5) < 0.02
    model.reset()
    np.testing.assert_array_equal([model(m.feeds)[y].copy() for _ in range(3)], steps)


@on_every_device
def test_a_loop_that_needs_room_gets_it_when_opened_and_asks_for_it_when_compiled(m):
    def body(b, _, __, x):
        longer = b.Concat(x, b.Mul(b.Slice(x, ints(-1), ints(ENDLESS)), floats(2)), axis=0)
        return b.Less(b.ReduceMax(longer, keepdims=0), np.float32(100)), longer

    growing = m.subgraph(body, np.int64(0), True, floats(0))
    growing.input[2].type.tensor_type.ClearField("shape")
    y = m.Loop(ENDLESS, np.True_, m.input(floats(1)), body=growing)
    np.testing.assert_array_equal(compiled(m, y)(m.feeds)[y], 2.0 ** np.arange(8))
    result = run_sprat("compile", m.save(m.model(y)), "-o", m.folder / "m.sprat", "--device", "cpu", status=1)
    assert "--room" in result.stderr
