"""Values that C leaves undefined, or that point outside a tensor, have the outcomes in docs/reliability.md."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_cases import Builder, ints, on_every_device

pytestmark = on_every_device
INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
LENGTH = 37  # whole vectors and a tail


@pytest.fixture
def m(tmp_path, device):
    return Builder(tmp_path, device)


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def test_division_by_zero_and_overflow(m):
    expected = {}
    for dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pairs = [(7, 0), (0, 0), (low, 0), (high, 0), (high, 2), (9, 4), *[(low, -1), (-9, 4)] * (low < 0)]
        pairs = (pairs * LENGTH)[:LENGTH]
        x, y = (m.input(np.array(side, dtype)) for side in zip(*pairs))
        quotients = [b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in pairs]
        expected[m.Div(x, y)] = wrapped(quotients, dtype)
        expected[m.Mod(x, y)] = wrapped([b and a % b for a, b in pairs], dtype)
        expected[m.Mod(x, y, fmod=1)] = wrapped([b and a - q * b for (a, b), q in zip(pairs, quotients)], dtype)
        expected[m.Add(m.Mul(x, x), x)] = wrapped([a * a + a for a, _ in pairs], dtype)
        expected[m.Less(m.Add(x, dtype(1)), x)] = np.array([a == high for a, _ in pairs])
        expected[m.Div(x, dtype(0))] = expected[m.Mod(x, dtype(0))] = np.zeros(LENGTH, dtype)
        if low:
            expected[m.Div(x, dtype(-1))] = wrapped([-a for a, _ in pairs], dtype)
    m.expect(expected)


def test_narrow_negation_wraps_before_it_is_widened(m):
    values = ([-(2**15), -128, 128, 5] * LENGTH)[:LENGTH]
    x, expected = m.input(np.array(values, np.int16)), {}
    for negated in (m.Neg(x), m.Sub(np.int16(0), x), m.Mul(x, np.int16(-1))):
        expected[m.Cast(negated, to=TensorProto.INT32)] = wrapped([-a for a in values], np.int16).astype(np.int32)
        byte = m.Cast(m.Cast(negated, to=TensorProto.INT8), to=TensorProto.INT16)
        expected[byte] = wrapped([-a for a in values], np.int8).astype(np.int16)
    m.expect(expected)


def test_negation_survives_a_chain_of_minimums(m):
    expected = {}
    for stored, dtype in [(np.int32, np.int32), (np.int8, np.int32), (np.int8, np.int64)]:
        values = m.integers(-99, 99, 3, LENGTH, 8, dtype=stored)
        to, wide = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), values.astype(dtype)

        def negated(i, to=to, values=values):
            return m.Neg(m.Cast(m.input(values[i]), to=to))

        def lesser(a, b):
            return m.Where(m.Less(a, b), a, b)

        expected[m.ReduceMin(negated(0), ints(1), keepdims=0)] = (-wide[0]).min(1)
        expected[m.Max(negated(0), negated(1), negated(2))] = (-wide).max(0)
        expected[m.Max(m.Abs(negated(0)), negated(1))] = np.maximum(abs(wide[0]), -wide[1])
        expected[m.Min(negated(0), dtype(50), negated(1), dtype(40))] = np.minimum((-wide[:2]).min(0), 40)
        expected[lesser(lesser(negated(0), negated(1)), negated(2))] = (-wide).min(0)
    m.expect(expected)


def test_long_shifts(m):
    expected = {}
    for dtype in (np.uint8, np.uint16, np.uint32, np.uint64):
        high, bits = np.iinfo(dtype).max, np.iinfo(dtype).bits
        counts = ([0, bits - 1, bits, bits + 1, 32, 64, 255] * LENGTH)[:LENGTH]
        x, by = m.input(np.full(LENGTH, high, dtype)), m.input(np.array(counts, dtype))
        expected[m.BitShift(x, by, direction="LEFT")] = wrapped([high << n for n in counts], dtype)
        expected[m.BitShift(x, by, direction="RIGHT")] = wrapped([high >> n for n in counts], dtype)
    m.expect(expected)


def test_casts_saturate(m):
    values = np.resize(np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 2**31, 2**32, 2**63, -1.5, 300.5]), LENGTH)
    x, expected = m.input(values), {}
    for dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        nearest = [0 if np.isnan(v) else int(min(max(v, low), high)) for v in values.tolist()]
        expected[m.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))] = np.array(nearest, dtype)
    m.expect(expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_indices_stay_inside_when_fused_into_other_kernels(m, dtype):
    limits, table, w = np.iinfo(dtype), m.normal(5, 24), m.normal(24, 24)
    wild = np.array([5, -6, limits.max, limits.min, 2**30, -(2**30), limits.max // 2 + 2, -1, 2], dtype)
    rows, indices, updates = table[[4, 0, 4, 0, 4, 0, 4, 4, 2]], m.input(wild), m.normal(9, 24)
    spread, added = m.input(np.repeat(wild[:, None], 24, 1)), table.copy()
    added[[4, 2]] += updates[7:]
    expected = {m.ScatterElements(m.input(table), spread, updates, reduction="add"): added}
    for x in (m.constant(table), m.input(table)):
        expected[m.MatMul(m.Gather(x, indices), w)] = rows @ w
        expected[m.ReduceSum(m.GatherElements(x, spread), ints(1))] = rows.sum(1, keepdims=True)
        expected[m.Gather(m.Transpose(m.Neg(x)), indices, axis=1)] = -rows.T
    m.expect(expected, atol=2e-5)


def test_coordinates_that_are_not_finite_stay_inside(m):
    """Their results are not specified, but those of the sound coordinates beside them are."""
    image = m.normal(1, 2, 3, 3)
    wild = np.float32([0, np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31)])
    x, grid = m.input(image), m.input(np.stack(np.meshgrid(wild, wild), -1)[None])
    kinds = [("linear", "zeros"), ("nearest", "border"), ("linear", "reflection")]
    outputs = [m.GridSample(x, grid, mode=mode, padding_mode=padding) for mode, padding in kinds]
    for y in m.run_file(m.save(m.model(*outputs))):
        np.testing.assert_allclose(y[0, :, 0, 0], image[0, :, 1, 1], atol=1e-6)
