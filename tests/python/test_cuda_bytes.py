"""Quantised models on CUDA's integer tensor cores. Without a GPU they are only compiled."""

import os

import numpy as np
import pytest
from onnx import TensorProto
from onnx_cases import Builder
from test_cuda_kernels import TARGETS, convolve, kernel_sources, require_target

import sprat

U8, I8 = np.uint8, np.int8


def any_bytes(m, shape, dtype):
    return m.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def conv(shape, outputs, taps=(3, 3), stride=(1, 1), dilation=(1, 1), pads=(1, 1, 1, 1), groups=1, **more):
    zero, weight_zero = more.get("zero", U8(131)), more.get("weight_zero", I8(0))

    def build(m):
        x, w = any_bytes(m, shape, zero.dtype), any_bytes(m, (outputs, shape[1] // groups, *taps), weight_zero.dtype)
        attributes = {"strides": stride, "dilations": dilation, "pads": pads, "group": groups}
        y = m.ConvInteger(m.input(x), w, m.input(zero) if more.get("given") else zero, weight_zero, **attributes)
        return y, convolve(
            x - np.float64(zero), w - np.float64(weight_zero), stride, dilation, pads, groups, np.float64
        )

    return build


def matmul(rows, columns, depth, zero):
    def build(m):
        x, w = any_bytes(m, (rows, depth), zero.dtype), any_bytes(m, (depth, columns), I8)
        return m.MatMulInteger(m.input(x), w, zero), (x - np.float64(zero)) @ w

    return build


def quantised(x, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(zero.dtype)


def residual(rows, columns, depth, zero):
    """The first scales are powers of two, so the sums are exact, and many are ties."""

    def build(m):
        x, skip = any_bytes(m, (rows, depth), zero.dtype), any_bytes(m, (rows, columns), zero.dtype)
        w = m.integers(-9, 10, depth, columns, dtype=I8)
        unit, middle, last = np.float32([1 / 16, 3 / 4, 0.83])
        units = unit / 2 ** m.integers(0, 3, columns).astype(np.float32)
        y = m.MatMul(m.DequantizeLinear(m.input(x), unit, zero), m.DequantizeLinear(w, units, axis=1))
        y = m.DequantizeLinear(m.QuantizeLinear(y, middle, zero), middle, zero)
        y = m.QuantizeLinear(m.Add(y, m.DequantizeLinear(m.input(skip), middle, zero)), last, zero)
        sums = quantised((x - np.float32(zero)) @ w.astype(np.float32) * unit * units, middle, zero)
        return y, quantised((sums - 2 * np.float32(zero) + skip) * middle, last, zero)

    return build


def requantised(build, scale, zero):
    def requantise(m):
        y, sums = build(m)
        y = m.QuantizeLinear(m.Cast(y, to=TensorProto.FLOAT), np.float32(scale), zero)
        return y, quantised(sums.astype(np.float32), np.float32(scale), zero)

    return requantise


def near_ties(zero):
    def build(m):
        scale = np.float32(0.0371)
        ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * scale
        x = np.concatenate(
            [ties, *(np.nextafter(ties, np.float32(end)) for end in (-99, 99)), np.float32([np.inf, -np.inf])]
        )
        return m.QuantizeLinear(m.input(x), scale, zero), quantised(x, scale, zero)

    return build


# The case, and what its source must have on sm_90 and before.
CASES = {
    "conv": (conv((4, 128, 40, 41), 136), "Pipeline<u8, Windows<", "<u8, "),
    "residual": (residual(9000, 264, 208, I8(-7)), "Pipeline<i8, Matrix<", "<i8, "),
    "stem": (conv((8, 3, 201, 203), 64, (7, 7), (2, 2), pads=(3, 3, 3, 3)), "Resident<u8", "<u8, "),
    "small_stem": (conv((2, 3, 33, 30), 16, stride=(2, 2), pads=(1, 0, 0, 1), zero=I8(9)), "<i8, ", "<i8, "),
    "grey_stem": (conv((3, 1, 46, 50), 32, (5, 6), (4, 2), pads=(2, 2, 0, 2)), "<u8, ", "<u8, "),
    "coded_stem": (requantised(conv((8, 3, 200, 203), 48, stride=(2, 2)), 768, U8(99)), "Spans<i32, 16", "<u8, "),
    "coded_conv": (requantised(conv((4, 128, 40, 41), 208), 3072, I8(-3)), "Spans<i32, 16", "<u8, "),
    "ragged_residual": (residual(9001, 240, 144, U8(77)), "= join_shares(", "<u8, "),
    "even_residual": (residual(9000, 262, 200, U8(128)), "Pipeline<u8, Matrix<", "<u8, "),
    "rectified": (residual(9000, 256, 128, U8(0)), "nearest_u8", "nearest_u8"),
    "matmul": (matmul(1500, 770, 513, U8(255)), "Pipeline<u8", "block_tile<u8"),
    "few_rows": (matmul(3, 1000, 2050, I8(127)), "WarpTile<i8", "WarpTile<i8"),
    "strided": (conv((18, 160, 61, 47), 200, (3, 2), (2, 3), pads=(0, 1, 2, 0), zero=I8(-128)), "Windows<", "<i8, "),
    "dilated": (conv((8, 200, 40, 33), 136, dilation=(12, 2), pads=(12, 2, 12, 2), given=True), "Windows<", "<u8, "),
    "grouped": (conv((6, 288, 50, 50), 216, groups=3, zero=U8(0)), "Windows<", "<u8, "),
    "few_channels": (conv((6, 40, 150, 149), 40, zero=I8(5)), "Resident<i8", "<i8, "),
    "odd_stem": (conv((1, 1, 30, 31), 20, (5, 3), pads=(2, 0, 4, 1)), "WarpTile<u8", "WarpTile<u8"),
    "tiny_image": (conv((2, 20, 2, 3), 9, (5, 5), pads=(2, 2, 2, 2)), "WarpTile<u8", "WarpTile<u8"),
    "weight_zero": (conv((2, 5, 9, 12), 18, weight_zero=U8(9)), "WarpTile<u8", "WarpTile<u8"),
    "paired_rows": (matmul(3000, 144, 24, U8(7)), "<u8, ", "<u8, "),
    "depthwise": (conv((2, 72, 29, 31), 72, groups=72), "dot_u8_i8", "dot_u8_i8"),
    "wide_depthwise": (
        conv((9, 40, 57, 56), 80, (5, 7), (2, 1), (1, 2), (2, 3, 1, 0), 40, zero=I8(-9)),
        "dot_i8_i8",
        "dot_i8_i8",
    ),
    "narrow_groups": (conv((2, 32, 20, 21), 48, groups=4, given=True), "dot_u8_i8", "dot_u8_i8"),
    "odd_groups": (conv((2, 9, 20, 21), 15, (1, 3), groups=3, weight_zero=U8(9)), "dot_u8_i8", "dot_u8_i8"),
    "unsigned_ties": (near_ties(U8(3)), "divide_finite", "divide_finite"),
    "signed_ties": (near_ties(I8(-20)), "divide_finite", "divide_finite"),
}


@pytest.mark.parametrize("name", CASES if os.environ.get("SPRAT_ALL_NODE_TESTS") else ["residual", "stem", "depthwise"])
def test_cuda_bytes_compile(tmp_path, name):
    build, by_wgmma, by_mma = CASES[name]
    m = Builder(tmp_path)
    model = m.save(m.model(build(m)[0]))
    assert by_wgmma in kernel_sources(model, "cuda:sm_90")
    assert by_mma in kernel_sources(model, "cuda:sm_75")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_cuda_bytes_are_exact(name, target):
    require_target(target)
    m = Builder(None)
    y, want = CASES[name][0](m)
    (got,) = sprat.compile(m.model(y).SerializeToString(), target)(m.feeds).values()
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("zero", [U8(0), U8(131), I8(-128), I8(0)], ids=str)
def test_cuda_requantises_to_the_nearest_code(zero):
    require_target("cuda:sm_75")
    m = Builder(None)
    x, w = any_bytes(m, (700, 96), U8), any_bytes(m, (96, 200), I8)
    of_x, of_w, scale = np.float32([0.013, 0.0071, 0.0513])
    y = m.MatMul(m.DequantizeLinear(m.input(x), of_x, U8(120)), m.DequantizeLinear(w, of_w))
    (got,) = sprat.compile(m.model(m.QuantizeLinear(y, scale, zero)).SerializeToString(), "cuda")(m.feeds).values()
    limits = np.iinfo(zero.dtype)
    exact = np.clip((x - 120.0) @ w * float(of_x) * float(of_w) / float(scale) + zero, limits.min, limits.max)
    assert (got.min(), got.max()) == (limits.min, limits.max)
    assert np.abs(got - exact).max() < 0.5001
