"""Shapes that inputs or data decide, control flow, functions, and the options of the importer."""

import json

import numpy as np
import pytest
from helpers import run_sprat
from onnx import AttributeProto, TensorProto, helper
from onnx_cases import Builder, assert_right, floats, ints, on_every_device

INT64_MAX = 2**63 - 1


@pytest.fixture
def m(tmp_path, device):
    return Builder(tmp_path, device)


@pytest.fixture
def ref(tmp_path):
    return Builder(tmp_path)


def compile_error(m, outputs, *flags):
    path = m.save(m.model(*outputs))
    return run_sprat("compile", path, "-o", m.folder / "m.sprat", "--device", "cpu", *flags, status=1).stderr


def test_what_is_not_pinned_is_named_with_its_flag(ref):
    x = ref.input(ref.normal(2, 3), "image", ["batch", None])
    y = ref.Reshape(x, ref.input(ints(3, 2), "sizes"))
    assert "--dim batch=N" in compile_error(ref, [y])
    assert "axis 1 of input 'image'" in compile_error(ref, [y], "--dim", "batch=2")
    assert "no input has a dimension named 'batches'" in compile_error(ref, [y], "--dim", "batches=2")
    assert "[2, 3, 1], but the model declares [batch, ?]" in compile_error(ref, [y], "--shape", "image=2x3x1")
    message = compile_error(ref, [y], "--shape", "image=2x3")
    assert "(Reshape)" in message and "--const sizes=FILE" in message
    ref.check(y)


def test_one_message_lists_every_unknown_operator_that_is_used(ref):
    x = ref.normal_input(2)
    ref.Unused(x)
    branch = ref.subgraph(lambda b: [b.Inner(x)])
    y = ref.If(np.True_, then_branch=branch, else_branch=branch)
    assert "operators: First, a.b.Second, Inner\n" in ref.refusal(ref.Second(ref.First(ref.First(y)), domain="a.b"))


def some_true(m, count=9):
    """An input, other values for it, and the positions where it is positive."""
    v = m.normal(count)
    x = m.input(v)
    others = [{x: y} for y in (-np.abs(v), np.abs(v), -v, floats(1, *[-1] * (count - 1)))]
    return x, others, m.Squeeze(m.NonZero(m.Greater(x, floats(0))), ints(0))


@on_every_device
def test_a_detector_runs_from_an_artifact(m):
    corners = np.abs(m.normal(1, 30, 4))
    boxes, scores = m.input(corners), m.input(m.normal(1, 3, 30))
    kept = m.NonMaxSuppression(boxes, scores, ints(6), floats(0.3), floats(0.5))
    classes, which = (m.Gather(kept, np.int64(column), axis=1) for column in (1, 2))
    found, confidence = m.Gather(m.Squeeze(boxes, ints(0)), which), m.GatherND(scores, kept)
    best, order = m.TopK(confidence, m.Min(m.Shape(confidence), ints(10)), outputs=2)
    columns = [m.Unsqueeze(y, ints(1)) for y in (confidence, m.Cast(classes, to=TensorProto.FLOAT))]
    table = m.Gather(m.Concat(m.Mul(found, floats(640)), *columns, axis=1), order)
    others = [{scores: m.normal(1, 3, 30) + shift} for shift in (-9, -1.5, 2)]
    m.check_artifact([kept, best, m.Unsqueeze(table, ints(0)), m.Transpose(table), m.Shape(found)], others)


@on_every_device
def test_movement_carries_run_time_sizes(m):
    x, others, at = some_true(m)
    rows, count = m.Gather(m.normal_input(9, 2, 3), at), m.Shape(at)
    negative = m.Compress(x, m.Less(x, floats(0)))
    outputs = [
        m.Reshape(rows, ints(-1, 3)),
        m.Reshape(m.Transpose(rows), ints(-1)),
        m.Reshape(rows, m.Concat(ints(3), count, ints(2), axis=0), allowzero=1),
        m.Flatten(rows, axis=2),
        m.Concat(negative, floats(7), m.Gather(x, at), axis=0),
        *m.Split(rows, ints(1, 2), axis=2, outputs=2),
        *[m.Slice(rows, ints(a), ints(b), ints(0), ints(c)) for a, b, c in [(0, 2, 1), (1, -1, 1), (-3, INT64_MAX, 2)]],
        m.Slice(x, ints(0), count),
        m.Expand(floats([1], [2]), count),
        m.Tile(at, ints(2)),
        m.ConstantOfShape(m.Shape(rows)),
        m.Range(np.int64(0), m.Size(rows), np.int64(1)),
        m.ScatterND(x, m.Unsqueeze(at, ints(1)), m.Neg(m.Gather(x, at))),
        m.ScatterElements(x, at, m.Gather(x, at), reduction="add"),
        m.Gather(m.Concat(floats(5), negative, axis=0), ints(-1)),
        m.NonZero(m.Greater(rows, floats(0))),
    ]
    m.check_artifact(outputs, others)


@on_every_device
def test_what_is_forgiven_in_fixed_shapes_is_forgiven_in_run_time_ones(m):
    v, w, chosen = m.normal(9, 2), m.normal(3, 2), np.arange(9) % 3 > 0
    rows, full = m.Compress(m.input(v), m.Greater(m.input(chosen - 0.5), np.float64(0)), axis=0), m.input(w)
    none = m.Compress(m.normal_input(9, 5), m.Greater(m.normal_input(9), floats(99)), axis=0)
    m.expect(
        {
            m.Concat(rows, m.normal(4, 0), full, axis=0): np.vstack([v[chosen], w]),
            m.Concat(none, full, full, axis=1): np.hstack([w, w]),
            m.Concat(full, m.Transpose(none), axis=0): w,
            m.Compress(rows, np.ones(9, bool), axis=0): v[chosen],
            m.Compress(rows, np.ones(18, bool)): v[chosen].ravel(),
        }
    )
    assert "may differ only on axis 0" in m.refusal(m.Concat(rows, m.normal(3, 5), axis=0))


@on_every_device
def test_arithmetic_sees_only_the_true_elements(m):
    x, others, at = some_true(m)
    rows = m.Gather(m.normal_input(9, 4), m.Concat(at, ints(0), axis=0))
    outputs = [
        getattr(m, f"Reduce{name}")(rows, ints(0)) for name in ("Sum", "Mean", "Max", "Min", "Prod", "LogSumExp")
    ]
    outputs += [
        m.ArgMin(rows),
        m.Softmax(rows, axis=0),
        m.CumSum(rows, np.int64(0), reverse=1),
        m.ReduceL2(rows, ints(1)),
    ]
    outputs += [m.MatMul(rows, m.normal(4, 3)), m.Gemm(rows, m.normal(4, 3), m.normal(3))]
    outputs += [m.Sub(m.Unsqueeze(at, ints(1)), at), m.Add(rows, m.Slice(rows, ints(-1), ints(INT64_MAX)))]
    outputs += m.TopK(rows, ints(1), axis=0, largest=0, outputs=2)
    outputs += m.Unique(m.Round(x), sorted=0, outputs=4)
    m.check_artifact(outputs, others, atol=1e-5)


@on_every_device
def test_a_second_stage_runs_on_the_regions_that_were_found(m):
    x, others, at = some_true(m, 5)
    at = m.Concat(at, ints(0), axis=0)
    boxes, images = m.Gather(np.sort(np.abs(m.normal(5, 4))) * 4, at), m.Gather(ints(0, 1, 1, 0, 1), at)
    y = m.RoiAlign(m.normal_input(2, 3, 8, 8), boxes, images, output_height=4, output_width=4, sampling_ratio=2)
    y = m.LayerNormalization(m.MaxPool(m.Conv(y, m.normal(2, 3, 2, 2)), kernel_shape=[2, 1]), m.normal(3))
    stored = m.QuantizeLinear(m.Gather(x, at), np.float32(0.1), np.uint8(9))
    first = m.GatherElements(boxes, m.Unsqueeze(m.Sub(at, at), ints(1)), axis=1)
    m.check_artifact([y, m.DequantizeLinear(stored, np.float32(0.1)), first], others, atol=1e-4)


@on_every_device
def test_padding_copies_the_true_edge(m):
    x, others, at = some_true(m)
    m.check_artifact([m.Pad(m.Gather(x, at), ints(1, 1), mode="edge")], others[1:])


@on_every_device
def test_a_branch_on_the_data_is_decided_at_run_time(m):
    x = m.input(floats(1, 2, 3, 4))
    yes = m.subgraph(lambda b: [b.Neg(x), b.Slice(x, ints(0), ints(1))])
    no = m.subgraph(lambda b: [b.Exp(x), x])
    outputs = m.If(m.Greater(m.ReduceSum(x), floats(0)), then_branch=yes, else_branch=no, outputs=2)
    m.check_artifact(outputs, [{x: floats(-1, -2, 0, 1)}])


@on_every_device
def test_a_branch_that_cannot_run_is_not_imported(m):
    x, rate = m.normal_input(6), m.input(np.int64(16000))
    good, bad = (m.subgraph(lambda b, n=n: [b.Reshape(x, ints(n, -1))]) for n in (2, 4))
    outputs = [m.If(m.Equal(rate, np.int64(16000)), then_branch=good, else_branch=bad)]
    outputs += [m.If(m.Less(m.ReduceMax(x), floats(99)), then_branch=good, else_branch=bad)]
    m.expect({y: m.feeds[x].reshape(2, 3) for y in outputs})


def doubling_loop(m, trips):
    x = m.input(floats(1, 2))

    def body(b, trip, _, v):
        doubled = b.Add(v, v)
        going = b.Less(b.ReduceSum(doubled, keepdims=0), np.float32(40))
        return going, doubled, b.Mul(v, b.Cast(trip, to=TensorProto.FLOAT))

    return x, m.Loop(np.int64(trips), np.True_, x, body=m.subgraph(body, np.int64(0), True, floats(0)), outputs=2)


@on_every_device
def test_a_bounded_loop_stops_at_run_time(m):
    x, outputs = doubling_loop(m, 6)
    m.check_artifact(outputs, [{x: floats(50, 1)}, {x: floats(0, 0.01)}])


@on_every_device
def test_an_unbounded_loop_specialises(m):
    m.check(*doubling_loop(m, INT64_MAX)[1])


@on_every_device
def test_a_loop_over_what_was_found(m):
    x, others, at = some_true(m, 4)

    def body(b, trip, going, total):
        return going, b.Add(b.Add(total, total), b.Gather(x, b.Gather(at, trip)))

    graph = m.subgraph(body, np.int64(0), True, np.float32(0))
    m.check_artifact([m.Loop(m.Size(at), np.True_, np.float32(1), body=graph)], others)


@on_every_device
def test_scan_along_any_axis_and_direction(m):
    def body(b, state, first, second):
        state = b.Add(b.Mul(state, first), second)
        return state, b.Neg(state)

    ways = {
        "scan_input_axes": [1, -1],
        "scan_input_directions": [0, 1],
        "scan_output_axes": [1],
        "scan_output_directions": [1],
    }
    inputs = m.normal_input(2), m.normal_input(2, 3), m.normal_input(2, 3)
    m.check(*m.Scan(*inputs, body=m.subgraph(body, *[floats(0)] * 3), num_scan_inputs=2, outputs=2, **ways))


@on_every_device
def test_sequences_inside_a_model(m):
    x = m.normal_input(5, 2)
    parts = m.SplitToSequence(x, np.int64(2))
    longer, other = m.SequenceInsert(parts, m.Neg(x)), m.SequenceInsert(parts, m.Abs(x))
    sequences = [parts, longer, other, m.SequenceErase(longer, np.int64(-3)), m.SequenceInsert(other, x, np.int64(1))]
    outputs = [m.ConcatFromSequence(s, axis=0) for s in sequences] + [m.SequenceAt(longer, np.int64(-1))]
    m.check(*outputs, m.ConcatFromSequence(m.SequenceConstruct(x, m.Neg(x)), axis=-1, new_axis=1))


def local_function(name, nodes, inputs, opset=21, **more):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["y"], nodes, opsets, **more)


def test_functions_take_attributes_defaults_and_their_own_opset(ref):
    leaky, outer = helper.make_node("LeakyRelu", ["x"], ["t"]), helper.make_node("Inner", ["x"], ["y"], domain="local")
    leaky.attribute.append(AttributeProto(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT))
    outer.attribute.append(AttributeProto(name="slope", ref_attr_name="rate", type=AttributeProto.FLOAT))
    clip, default = helper.make_node("Clip", ["t", "low"], ["y"]), helper.make_attribute("slope", 0.5)
    ref.functions = [
        local_function("Inner", [leaky, clip], ["x", "low"], attribute_protos=[default]),
        local_function("Outer", [outer], ["x"], attributes=["rate"]),
        local_function("Old", [helper.make_node("Softmax", ["x"], ["y"], axis=0)], ["x"], opset=11),
    ]
    v = floats([-4, 2], [1, -8])
    x = ref.input(v)
    ref.expect(
        {
            ref.Inner(x, floats(-3), domain="local"): np.maximum(v, v / 2).clip(-3),
            ref.Outer(x, rate=0.25, domain="local"): np.maximum(v, v / 4),
            ref.Outer(x, domain="local"): np.maximum(v, v / 2),
            ref.Old(x, domain="local"): np.exp(v) / np.exp(v).sum(),
        }
    )


def test_an_inner_tensor_becomes_an_output(ref):
    v = ref.normal(3)
    x = ref.input(v)
    inner, unused = ref.Neg(x), ref.Abs(x)
    path = ref.save(ref.model(ref.Relu(inner)))
    assert_right(ref.run_file(path, "--output", inner, "--output", unused), [(-v).clip(0), -v, np.abs(v)])
    assert "no tensor 'nothing'" in ref.run_file(path, "--output", "nothing", status=1)


def test_a_state_must_match_its_input(ref):
    x = ref.normal_input(3)
    y = ref.Concat(x, x, axis=0)
    assert f"'{y}' is float32 [6], but input '{x}' is float32 [3]" in compile_error(ref, [y], "--state", f"{y}={x}")


def test_narrowing_halves_the_weights_and_keeps_the_ports(tmp_path):
    m = Builder(tmp_path, "cpu")
    hidden = m.MatMul(m.normal_input(4, 256), m.normal(256, 256))
    squares = m.Pow(m.Mul(hidden, floats(100)), floats(2))  # past the range of float16
    model, sizes = m.model(m.MatMul(m.Div(squares, m.ReduceMax(squares)), m.normal(256, 256))), []
    for flags in ([], ["--fp16"]):
        run_sprat("compile", m.save(model), "-o", tmp_path / "m.sprat", "--device", "cpu", *flags)
        sizes.append(json.loads(run_sprat("info", tmp_path / "m.sprat", "--json").stdout)["targets"][0]["weight_bytes"])
    (got,), (want,) = m.run_file(tmp_path / "m.sprat"), m.by_onnxruntime(model)
    assert sizes[1] < 0.55 * sizes[0] and got.dtype == np.float32
    assert np.linalg.norm(got - want) < 5e-3 * np.linalg.norm(want)


def test_sizes_take_the_room_when_their_largest_case_is_too_much(ref):
    v = np.zeros(100_000, np.float32)
    v[[5, 70_000]] = 1
    at = ref.NonZero(ref.input(v))
    ref.check(ref.Sub(at, ref.Transpose(at)))
