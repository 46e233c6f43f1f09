"""Shapes, slices and selections: compiled once, and run beside ONNX Runtime at several sizes, 0 and 1 among them."""

import itertools
import json

import numpy as np
import pytest
from helpers import run_sprat
from onnx import TensorProto
from onnx_cases import Builder, assert_right, floats, ints

import sprat

END = 2**63 - 1
SIZES = (7, 0, 1, 2, 5)


@pytest.fixture(params=["ref", "cpu"])
def m(tmp_path, request):
    return Builder(tmp_path, request.param)


def rows(m, *rest):
    """An input whose first axis is n."""
    return m.input(m.normal(1, *rest), shape=["n", *rest])


def compile_once(m, outputs, least=0, **options):
    """The CPU runs an artifact, which cannot fall back on compiling for the sizes that it meets."""
    varying = [port.name for port in m.declared if any(dim.dim_param for dim in port.type.tensor_type.shape.dim)]
    model = m.model(*outputs)
    compiled = sprat.compile(m.save(model), m.device, dims={"n": (least, max(SIZES))} if varying else {}, **options)
    if m.device == "cpu":
        compiled.save(m.folder / "model.sprat")
        compiled = sprat.load(m.folder / "model.sprat", "cpu")
    return model, compiled, varying


def run(compiled, feeds):
    return list(compiled(feeds).values())


def check(m, outputs, least=0, values=({},), **options):
    model, compiled, varying = compile_once(m, outputs, least, **options)
    for n, given in itertools.product([n for n in SIZES if n >= least] if varying else [None], values):
        m.feeds |= {name: m.normal(n, *m.feeds[name].shape[1:]) for name in varying} | given
        m.compare(model, run(compiled, m.feeds), m.by_onnxruntime(model), 1e-5)


def failure(m, output, feeds, **options):
    _, compiled, _ = compile_once(m, [output], **options)
    with pytest.raises(sprat.Error) as raised:
        compiled(m.feeds | feeds)
    return str(raised.value)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_an_axis_that_varies(m, step):
    x = rows(m, 2)
    ends = itertools.product((0, 2, -1, -3, 99), (0, 3, -2, 99, -END))
    check(m, [m.Slice(x, ints(a), ints(b), ints(0), ints(step)) for a, b in ends])


def test_slices_from_data(m):
    x, start, end = rows(m, 2), m.input(ints(0)), m.input(ints(0))
    outputs = [m.Slice(x, start, end, ints(0), ints(step)) for step in (1, 3, -1, -2)]
    outputs += [m.Slice(x, start, m.Add(start, ints(2))), m.Slice(m.normal(20), ints(0), m.Shape(x, end=1))]
    places = (-9, -2, -1, 0, 1, 4, 99)
    check(m, outputs, values=[{start: ints(a), end: ints(b)} for a, b in itertools.product(places, places)])


def test_slices_have_tight_and_plain_sizes(tmp_path):
    m = Builder(tmp_path)
    x, p = rows(m), m.input(ints(0))
    bounded = {3: m.Slice(m.normal_input(99), p, m.Add(p, ints(3))), 2: m.Slice(x, ints(-2), ints(END))}
    excess = [m.Max(m.Sub(m.Shape(part), ints(most)), ints(0)) for most, part in bounded.items()]
    parts = m.Slice(m.normal(99), ints(0), m.Shape(x)), m.Slice(x, ints(0), ints(END))
    excess += [m.Sub(m.Shape(part), m.Shape(x)) for part in parts]
    outputs = [m.ConstantOfShape(size) for size in excess]
    run_sprat("compile", m.save(m.model(*outputs)), "--dim", "n=0..7", "--device", "cpu", "-o", tmp_path / "m.sprat")
    ports = json.loads(run_sprat("info", tmp_path / "m.sprat", "--json").stdout)["outputs"]
    assert [port["shape"] for port in ports] == [[0]] * 4


def test_reshaping(m):
    x = rows(m, 2, 3)
    n, turned = m.Shape(x, end=1), m.Transpose(x)
    outputs = [m.Reshape(x, ints(*shape)) for shape in [(-1,), (-1, 3), (0, 6), (3, -1, 2)]]
    outputs += [m.Reshape(turned, m.Concat(n, ints(6), axis=0), allowzero=1), m.Reshape(turned, ints(0, -1))]
    outputs += [m.Flatten(turned, axis=axis) for axis in range(4)]
    check(m, [*outputs, m.Shape(turned), m.Size(x), m.Unsqueeze(x, ints(1)), m.Concat(x, x, m.normal(1, 2, 3), axis=0)])


def test_reshaping_by_data(m):
    x, shape = rows(m, 6), m.input(ints(0, 0))
    shapes = [(0, -1), (-1, 2), (3, -1), (0, 6), (-1, 0), (1, -1)]
    check(m, [m.Reshape(x, shape)], least=1, values=[{shape: ints(*s)} for s in shapes], room=64)
    assert "reshape" in failure(m, m.Reshape(x, shape), {shape: ints(5, 1)}, room=64)


def test_expanding_broadcasts_both_ways(m):
    x, shape = rows(m, 1), m.input(ints(1, 1))
    y = m.Expand(x, shape)
    _, compiled, _ = compile_once(m, [y], room=8)
    for n, asked in [(1, (5, 2)), (4, (1, 3)), (4, (4, 1)), (1, (1, 1)), (0, (1, 2)), (3, (3, 0)), (1, (0, 2))]:
        v = m.normal(n, 1)
        assert_right(run(compiled, {x: v, shape: ints(*asked)})[0], v * np.ones(asked, np.float32))
    assert "4 and 3 do not broadcast" in failure(m, y, {x: m.normal(4, 1), shape: ints(3, 1)}, room=8)


def test_making_tensors(m):
    x, k = rows(m, 3), m.input(ints(1))
    n, scalar = m.Gather(m.Shape(x), np.int64(0)), m.Squeeze(k)
    real = m.Cast(n, to=TensorProto.FLOAT)
    outputs = [m.Range(np.int64(1), n, np.int64(2)), m.Range(n, scalar, np.int64(-1)), m.Range(scalar, n, np.int64(1))]
    outputs += [m.Range(np.float32(0), real, np.float32(step)) for step in (1, 0.3)]
    outputs += [m.ConstantOfShape(m.Concat(k, m.Shape(x), axis=0)), m.Tile(x, m.Concat(k, k, axis=0))]
    outputs += [m.OneHot(ints(0, -1, 2), m.Add(n, np.int64(1)), floats(2, 5)), m.EyeLike(x), m.Trilu(x, scalar)]
    check(m, outputs, values=[{k: ints(count)} for count in (3, 0, 1)], room=16)
    assert "cannot be -2" in failure(m, m.ConstantOfShape(k), {k: ints(-2)}, room=16)


def test_splitting(m):
    x = rows(m, 2)
    twice, sizes = m.Concat(x, m.Neg(x), axis=0), m.input(ints(1, 1))
    outputs = m.Split(twice, m.Concat(m.Shape(x, end=1), m.Shape(x, end=1), axis=0), outputs=2)
    outputs += m.Split(m.Concat(twice, x, m.normal(5, 2), axis=0), num_outputs=3, outputs=3)
    outputs += m.Split(x, sizes, axis=1, outputs=2)
    check(m, outputs, values=[{sizes: ints(a, 2 - a)} for a in range(3)], room=8)
    assert "add up to 3, but the axis has 2" in failure(m, outputs[-1], {sizes: ints(2, 1)}, room=8)


def test_padding(m):
    x, pads = rows(m, 3), m.input(ints(0, 0, 0, 0))
    outputs = [m.Pad(x, ints(2, 0, 1, 1), np.float32(7)), m.Pad(x, pads, m.input(np.float32(3)))]
    outputs += [m.CenterCropPad(x, ints(4, 2))]
    check(m, outputs, values=[{pads: ints(*p)} for p in [(0, 0, 0, 0), (2, -1, 1, 2), (0, 1, 3, -2)]], least=1, room=16)
    check(m, [m.Pad(x, ints(2, 0, 1, 1))])
    outputs = [m.Pad(x, p, mode=mode) for mode in ("reflect", "edge", "wrap") for p in (pads, ints(1, 0, 1, 2))]
    outputs += [m.Pad(x, ints(-1, 0, after, 0)) for after in (-1, 2)]
    check(m, outputs, values=[{pads: ints(*p)} for p in [(1, 2, 0, 1), (0, 0, 1, 0)]], least=2, room=16)


def test_indexing(m):
    x, at = rows(m, 3), m.input(ints(0, -1))
    outputs = [
        m.Gather(x, i) for i in (np.int64(-1), ints(0, 1), ints(-1, -2), ints(1, -1, 0), ints([0, 1], [1, 0]), at)
    ]
    pairs, column = m.Reshape(m.Concat(at, ints(1, -2), axis=0), ints(2, 2)), m.Unsqueeze(at, ints(1))
    outputs += [m.GatherND(x, pairs), m.GatherElements(x, pairs), m.ScatterElements(x, column, m.normal(2, 1))]
    outputs += [m.ScatterND(x, i, m.normal(2, 3)) for i in (column, ints([0], [1]))]
    check(m, outputs, least=2)
    assert "index 3 is out of range for an axis of size 2" in failure(m, m.Gather(x, ints(3)), {x: m.normal(2, 3)})
    assert "axis of size 0" in failure(m, m.Gather(x, at), {x: m.normal(0, 3)})


def test_selecting(m):
    x, k = rows(m, 3), m.input(ints(0))
    first = m.Gather(x, np.int64(0), axis=1)
    outputs = [m.NonZero(m.Greater(x, floats(0))), m.Compress(x, m.Less(first, floats(0.3)), axis=0)]
    outputs += m.TopK(first, m.Min(k, m.Shape(first)), outputs=2)
    outputs += [y for order in (0, 1) for y in m.Unique(m.Round(m.Abs(x)), sorted=order, outputs=4)]
    check(m, outputs, values=[{k: ints(count)} for count in (0, 1, 4)])
    assert "cannot take 2 elements where there are 1" in failure(
        m, m.TopK(x, k, axis=0, outputs=2)[0], {k: ints(2), x: m.normal(1, 3)}
    )


def test_suppressing_boxes_whose_number_varies(m):
    boxes, scores = m.Unsqueeze(rows(m, 4), ints(0)), m.Unsqueeze(m.Transpose(rows(m, 2)), ints(0))
    limit = m.input(ints(0))
    outputs = [m.NonMaxSuppression(boxes, scores, most, floats(0.2), floats(-0.5)) for most in (ints(3), limit)]
    check(m, outputs, values=[{limit: ints(count)} for count in (0, 2, END)])


def test_squeezing_without_axes(m):
    x = rows(m, 1)
    at = m.Squeeze(m.NonZero(m.Greater(m.Reshape(x, ints(-1)), floats(-99))))
    check(m, [m.Reshape(m.Gather(m.normal(7, 2), at), ints(-1, 2))])
    check(m, [m.Squeeze(x)], least=2)
    assert "name the axes" in failure(m, m.Squeeze(x), {x: m.normal(1, 1)})


def test_a_shape_is_not_given_where_its_tensor_would_have_failed(m):
    x, y = m.normal_input(3, 1), m.normal_input(3, 1)
    kept = [m.Compress(each, m.Greater(m.Reshape(each, ints(-1)), floats(0)), axis=0) for each in (x, y)]
    one, three = floats([1], [-1], [-1]), floats([1], [1], [1])
    assert "name the axes" in failure(m, m.Shape(m.Squeeze(kept[0])), {x: one})
    assert "must be equal" in failure(m, m.Shape(m.Add(*kept)), {x: one, y: three})


def test_sequences_whose_items_the_data_sizes(m):
    x, counts = m.normal_input(5, 2), m.input(ints(2, 3))
    parts = m.SplitToSequence(x, counts)
    first, second = (m.SequenceAt(parts, np.int64(i)) for i in range(2))
    repeated = m.Expand(m.normal(1, 2), m.Concat(m.Slice(counts, ints(0), ints(1)), ints(2), axis=0))
    joined = m.ConcatFromSequence(m.SequenceConstruct(second, repeated, first), axis=0)
    check(m, [first, second, joined], values=[{counts: ints(a, 5 - a)} for a in (2, 0, 1, 5)], room=8)


def test_frames_from_durations(m):
    durations = m.Ceil(m.Exp(rows(m)))
    frames = m.Range(np.float32(0), m.ReduceSum(durations, keepdims=0), np.float32(1))
    path = m.Less(m.Unsqueeze(frames, ints(1)), m.CumSum(durations, np.int64(0)))
    check(m, [m.MatMul(m.Cast(path, to=TensorProto.FLOAT), rows(m, 2))], least=1, room=64)


def test_what_was_found_is_attended_to_and_padded_to_a_fixed_length(m):
    x = m.normal_input(6, 4)
    kept = m.Compress(x, m.Greater(m.ReduceMax(x, ints(1), keepdims=0), floats(1)), axis=0)
    mixed = m.MatMul(m.Softmax(m.MatMul(kept, m.Transpose(kept))), kept)
    pads = m.Concat(ints(0, 0), m.Sub(ints(6), m.Shape(kept, end=1)), ints(0), axis=0)
    check(m, [m.Pad(mixed, pads)], values=[{x: m.normal(6, 4) + shift} for shift in (9, 0, -0.5, -9)])


@pytest.mark.parametrize("way", ["TensorScatter", "ScatterND"])
def test_a_stretch_of_a_state_is_written_in_place(m, way):
    m.opset, want = 24, np.zeros((2, 9, 3), np.float32)
    cache, new, p = m.input(want), m.normal_input(2, 2, 3), m.input(ints(0))
    if way == "TensorScatter":
        written = m.TensorScatter(cache, new, m.Concat(p, p, axis=0))
    else:
        written = m.ScatterND(cache, m.Add(ints([[0, 0], [0, 1]], [[1, 0], [1, 1]]), m.Mul(p, ints(0, 1))), new)
    _, compiled, _ = compile_once(m, [written, m.Neg(written)], state={written: cache})
    for place in (0, 7, 3, 4):
        want[:, place : place + 2] = value = m.normal(2, 2, 3)
        assert_right(run(compiled, {new: value, p: ints(place)})[-1], -want)
    with pytest.raises(sprat.Error, match="2 elements from 8 do not fit"):
        compiled({new: value, p: ints(8)})


def test_a_model_is_not_run_to_learn_a_constant(tmp_path):
    m = Builder(tmp_path)
    frame = m.normal_input(64, 64)
    message = m.refusal(m.Unsqueeze(frame, m.Cast(m.Greater(m.ReduceMax(frame, keepdims=0), floats(0)), to=7)))
    assert "(Unsqueeze)" in message and "computes from its data" in message and "--const" not in message
