"""The attributes, opsets and domains that ONNX's node tests leave out, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import Builder, combinations, floats, ints, on_every_device

pytestmark = on_every_device

SUMS = 2e-5  # float32 sums of a few dozen products of unit size, in any order
MICROSOFT = {"domain": "com.microsoft"}


@pytest.fixture
def m(tmp_path, device):
    return Builder(tmp_path, device)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_of_each_rank(m, rank):
    x, outputs = m.normal_input(2, 4, *[7, 6, 5][:rank]), []
    for stride, dilation, group, before, after in [(1, 1, 1, 0, 0), (2, 1, 2, 1, 0), (1, 2, 4, 0, 2), (3, 2, 1, 2, 3)]:
        way = {"strides": [stride] * rank, "dilations": [dilation] * rank, "pads": [before] * rank + [after] * rank}
        taps = [3, 2, 1][:rank]
        outputs.append(m.Conv(x, m.normal(8, 4 // group, *taps), m.normal(8), group=group, **way))
        weights, extra = m.normal(4, 3, *taps), [stride - 1] * rank
        outputs.append(m.ConvTranspose(x, weights, m.normal(3 * group), group=group, output_padding=extra, **way))
    m.check(*outputs, atol=SUMS)


def test_transposed_convolutions_that_choose_their_padding(m):
    x, weights = m.normal_input(1, 2, 4, 5), m.normal(2, 3, 3, 4)
    ways = combinations(auto_pad=["SAME_UPPER", "SAME_LOWER", "VALID"], strides=[[1, 1], [2, 3]])
    ways += combinations(output_shape=[[8, 11], [9, 9], [10, 13]], strides=[[2, 2]], auto_pad=["NOTSET", "SAME_UPPER"])
    m.check(*[m.ConvTranspose(x, weights, **way) for way in ways], atol=SUMS)


def test_pools(m):
    x, outputs = m.normal_input(2, 2, 7, 8), []
    for way in combinations(
        ceil_mode=[0, 1], dilations=[[1, 1], [2, 1]], pads=[[0] * 4, [1, 0, 1, 2]], strides=[[2, 3]]
    ):
        outputs += m.MaxPool(x, kernel_shape=[2, 3], storage_order=way["ceil_mode"], outputs=2, **way)
        outputs += [m.AveragePool(x, kernel_shape=[2, 3], **way), m.LpPool(x, kernel_shape=[2, 3], p=3, **way)]
    small = m.input(m.integers(-128, 128, 1, 2, 5, 5, dtype=np.int8))
    outputs += [m.GlobalLpPool(x, p=3), m.LRN(x, size=3), m.MaxPool(small, kernel_shape=[3, 3], pads=[1] * 4)]
    m.check(*outputs)


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_recurrent_layers(m, operator, gates, direction):
    d, is_lstm = 2 if direction == "bidirectional" else 1, operator == "LSTM"
    inputs = [m.normal_input(3, 3, 2), m.normal(d, gates * 4, 2), m.normal(d, gates * 4, 4), m.normal(d, gates * 8)]
    inputs += [m.input(np.array([3, 1, 2], np.int32)), m.normal_input(d, 3, 4)]
    inputs += [m.normal_input(d, 3, 4), m.normal(d, 12)] * is_lstm
    names = ["HardSigmoid", "Softsign", "Tanh", "Sigmoid", "Softsign", "Tanh"][: d * {1: 1, 3: 2, 4: 3}[gates]]
    ways = [{}, {"activations": names, "activation_alpha": [0.3], "activation_beta": [0.4]}]
    ways += [{"clip": 0.7}] + [{"input_forget": 1}] * is_lstm
    layer = getattr(m, operator)
    results = [layer(*inputs, hidden_size=4, direction=direction, outputs=2 + is_lstm, **way) for way in ways]
    m.check(*[y for result in results for y in result], atol=SUMS)


def test_einsum(m):
    cases = {
        "bhid,bhjd->bhij": [(2, 3, 4, 5), (2, 3, 6, 5)],
        "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
        "...ij,...jk": [(2, 1, 3, 4), (1, 5, 4, 2)],
        "iij,jk->ki": [(3, 3, 2), (2, 4)],
        "ab,cd->dabc": [(2, 3), (1, 4)],
        "abc,cba->": [(2, 3, 4), (4, 3, 2)],
        "bA , Ab -> b": [(2, 3), (3, 2)],
        "ba": [(2, 3)],
    }
    expected = {}
    for equation, shapes in cases.items():
        arrays = [m.normal(*shape) for shape in shapes]
        expected[m.Einsum(*map(m.input, arrays), equation=equation)] = np.einsum(equation, *arrays)
    m.expect(expected, atol=SUMS)


def test_determinants_that_need_pivoting(m):
    v = m.normal(3, 5, 5)
    v[1, 0, 0], v[2, :, 1] = 0, 0
    m.expect({m.Det(m.input(v)): np.linalg.det(v)})


@pytest.mark.parametrize("length", [12, 13, 1030, 2048])
def test_fourier_transforms(m, length):
    v = m.normal(2, length, 2) / length**0.5
    x, real, z = m.input(v), m.input(v[..., :1]), v[..., 0] + 1j * v[..., 1].astype(np.float64)
    expected = {
        m.DFT(x): np.fft.fft(z),
        m.DFT(x, np.int64(length - 2), inverse=1): np.fft.ifft(z, length - 2),
        m.DFT(real, np.int64(length + 2), onesided=1): np.fft.rfft(z.real, length + 2),
    }
    expected = {name: np.stack([y.real, y.imag], -1) for name, y in expected.items()}
    expected[m.DFT(x, np.int64(length), inverse=1, onesided=1)] = np.fft.irfft(z, length)[..., None]
    m.expect({name: y.astype(np.float32) for name, y in expected.items()}, atol=4e-6)


def test_the_lowest_and_highest_frequencies_of_a_real_signal_are_real(m):
    spectrum = m.STFT(m.normal_input(1, 60, 1), np.int64(5), m.normal(20))
    m.expect({m.Gather(m.Gather(spectrum, np.int64(1), axis=3), ints(0, 10), axis=2): np.zeros((1, 9, 2), "f")}, atol=0)


def test_resize_options(m):
    x, wide = m.normal_input(1, 2, 10, 9), m.normal_input(1, 1, 3, 120)
    ways = combinations(
        nearest_mode=["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"],
        coordinate_transformation_mode=["asymmetric", "half_pixel"],
    )
    outputs = [
        m.Resize(x, None, scales, **way) for way in ways for scales in (floats(1, 1, 2, 3), floats(1, 1, 0.7, 1 / 3))
    ]
    outputs += [
        m.Resize(wide, None, None, ints(1, 1, 3, 7), mode=mode, antialias=1, exclude_outside=1)
        for mode in ("linear", "cubic")
    ]
    m.check(*outputs, atol=SUMS)


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_the_forms_that_old_opsets_had(m, opset):
    m.opset = opset
    x, scales = m.normal_input(1, 4, 5, 6), [1.0, 1.0, 2.0, 1.5]
    outputs = [
        m.Clip(x, min=-0.5),
        m.Clip(m.input(floats(np.inf, -np.inf))),
        m.Pad(x, pads=[0, 0, 1, -1, 0, 0, -2, 2], value=3.0),
        m.Squeeze(m.Unsqueeze(x, axes=[0, 3]), axes=[1]),
        m.ReduceMean(x, axes=[1, 3], keepdims=0),
        m.Dropout(x, ratio=0.3),
        *m.Split(x, axis=2, split=[1, 4], outputs=2),
    ]
    for mode in ("nearest", "linear"):
        if opset == 7:
            outputs.append(m.Upsample(x, scales=scales, mode=mode))
        elif opset == 9:
            outputs.append(m.Upsample(x, floats(*scales), mode=mode))
        else:
            outputs.append(m.Resize(x, floats(1, 1, 0.7, 1.5), mode=mode))
    if opset < 10:
        outputs += [m.Slice(x, starts=[1, -3], ends=[99, -1], axes=[3, 1]), *m.TopK(x, k=2, axis=2, outputs=2)]
    if opset == 7:
        outputs.append(m.BatchNormalization(x, *np.abs(m.normal(4, 4, 5, 6)), spatial=0))
    m.check(*outputs)


def test_pads_of_a_large_input(m):
    v = m.normal(30, 40, 4)
    x, amounts = m.input(v), [(0, 0), (2, 5), (3, 1)]
    pads = ints(*np.transpose(amounts).flat)
    m.expect({m.Pad(x, pads, mode=mode): np.pad(v, amounts, mode) for mode in ("reflect", "edge", "wrap")})


def test_pads_wider_than_the_input(m):
    v = m.normal(2, 3)
    x = m.input(v)
    expected = {
        m.Pad(x, ints(0, 7, 3, 5), mode=mode): np.pad(v, [(0, 3), (7, 5)], mode) for mode in ("reflect", "edge", "wrap")
    }
    expected[m.Pad(x, ints(0, -4, 0, 3), m.input(floats(5)))] = np.full((2, 2), 5, np.float32)
    m.expect(expected)


def test_scatters_and_gathers_with_constant_patterns(m):
    x = m.normal_input(3, 6, 2)
    grid = np.stack(np.meshgrid(*map(np.arange, (3, 6, 2)), indexing="ij"), -1)
    parts = [grid, grid[1:2], grid[:, 2:5], grid[:, :, 1:], grid[:, ::2], grid[:2, 1:3], grid[:, ::-1]]
    outputs = [m.ScatterND(x, part, m.normal_input(*part.shape[:-1])) for part in parts]
    outputs += [m.GatherND(x, part) for part in parts]
    outputs += [m.Gather(x, np.array(v), axis=1) for v in ([4, 2, 0], [[0, 1], [2, 3]], [1, 1], [0, 1, 3])]
    outputs += [m.ScatterElements(x, m.input(m.integers(0, 6, 2, 4, 1)), m.normal(2, 4, 1), axis=1, reduction="add")]
    m.check(*outputs)


def test_indices_out_of_range_are_clamped_or_dropped(m):
    v, wild = m.normal(4), ints(4, -5, 2**32 + 1, -(2**63), 1)
    x, indices = m.input(v), m.input(wild)
    written = np.where(np.arange(4) == 1, 5, v)
    m.expect(
        {
            m.Gather(x, indices): v[[3, 0, 3, 0, 1]],
            m.GatherND(x, m.Unsqueeze(indices, ints(1))): v[[3, 0, 3, 0, 1]],
            m.ScatterElements(x, indices, floats(1, 2, 3, 4, 5)): written,
            m.ScatterND(x, m.Unsqueeze(indices, ints(1)), floats(1, 2, 3, 4, 5)): written,
        }
    )
    assert "index 4 is out of range" in m.refusal(m.Gather(x, wild))


def test_sampling_at_computed_places(m):
    x, grid = m.normal_input(2, 3, 6, 7), m.input(m.normal(2, 4, 5, 2) * 1.5)
    ways = combinations(
        mode=["linear", "nearest", "cubic"], padding_mode=["zeros", "border", "reflection"], align_corners=[0, 1]
    )
    m.check(*[m.GridSample(x, grid, **way) for way in ways], atol=SUMS)


def test_regions(m):
    x = m.normal_input(2, 3, 9, 11)
    corners = floats([0, 0, 21, 17], [3.3, 2.1, 9.7, 14.2], [-9, -7, 40.5, 33], [5.1, 5.2, 5.4, 5.9])
    boxes, images = m.input(corners), m.input(ints(1, 0, 1, 0))
    ways = combinations(sampling_ratio=[0, 2], coordinate_transformation_mode=["half_pixel", "output_half_pixel"])
    ways.append({"mode": "max", "sampling_ratio": 3})
    outputs = [m.RoiAlign(x, boxes, images, output_height=2, output_width=3, spatial_scale=0.5, **way) for way in ways]
    rows = m.input(np.column_stack([floats(1, 0, 1, 0), corners]))
    m.check(*outputs, m.MaxRoiPool(x, rows, pooled_shape=[2, 3], spatial_scale=0.5), atol=SUMS)


def test_regions_of_many_sizes(m):
    """Some are empty, some lie outside, and one is far larger than the image."""
    x, corners = m.normal_input(2, 3, 30, 41), np.random.default_rng(0).uniform(-15, 60, (30, 4)).astype(np.float32)
    corners[0] = -900, -700, 1000, 1200
    images = np.arange(30) % 2
    pooled = m.MaxRoiPool(x, m.input(np.column_stack([images, corners]).astype(np.float32)), pooled_shape=[3, 2])
    upright = np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4)  # ONNX Runtime's RoiAlign takes no others
    m.check(pooled, m.RoiAlign(x, m.input(upright), m.input(images), output_height=3, output_width=2), atol=SUMS)


def test_columns_fold_back_into_images(m):
    outputs = []
    for sizes, taps, strides, dilations, pads in [
        ((9, 20), (3, 3), (1, 1), (1, 1), (1, 1, 1, 1)),
        ((11, 13), (3, 4), (2, 3), (1, 1), (0, 2, 1, 0)),
        ((12, 14), (2, 3), (1, 2), (4, 3), (3, 0, 0, 1)),
        ((5, 7, 9), (2, 1, 2), (1, 3, 4), (1, 1, 1), (0, 0, 0, 1, 0, 0)),
    ]:
        padded = np.add(sizes, np.reshape(pads, (2, -1)).sum(0))
        positions = (padded - np.multiply(dilations, np.subtract(taps, 1)) - 1) // strides + 1
        x = m.normal_input(2, 2 * np.prod(taps), positions.prod())
        outputs.append(m.Col2Im(x, ints(*sizes), ints(*taps), strides=strides, dilations=dilations, pads=pads))
    m.check(*outputs, atol=SUMS)


def test_deformable_convolution(m):
    x, offsets, mask = m.normal_input(2, 4, 6, 5), m.normal_input(2, 24, 4, 3), m.normal_input(2, 12, 4, 3)
    way = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [2, 0, 1, 0]}
    m.check(m.DeformConv(x, m.normal(6, 2, 3, 2), offsets, m.normal(6), mask, **way), oracle=m.by_reference, atol=SUMS)


@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
)
def test_every_code_of_a_narrow_float_and_every_tie_between_two(m, name):
    m.opset, dtype = 24, np.dtype(getattr(ml_dtypes, name))
    codes = np.arange(16 if "float4" in name else 256, dtype=np.uint8).view(dtype)
    values = np.unique(codes.astype(np.float32)[np.isfinite(codes.astype(np.float32))])
    ties = (values[1:] + values[:-1]) / 2
    v = np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), floats(1e9, -np.inf)])
    to, x = helper.np_dtype_to_tensor_dtype(dtype), m.input(v)
    m.expect(
        {
            m.Cast(m.input(codes), to=TensorProto.FLOAT): codes.astype(np.float32),
            m.Cast(x, to=to, saturate=0): v.astype(dtype),
            m.Cast(x, to=to): numpy_helper.saturate_cast(v, dtype),
        }
    )


def quantised_input(m, *shape):
    return [m.input(m.integers(0, 256, *shape, dtype=np.uint8)), np.float32(0.0213), np.uint8(121)]


def test_integer_products_are_exact_however_deep(m):
    outputs = []
    for depth, low in ((7, 0), (300, 0), (3000, 250)):
        a, b = m.input(m.integers(low, 256, 3, depth, dtype=np.uint8)), m.integers(low, 256, depth, 5, dtype=np.uint8)
        outputs += [
            m.MatMulInteger(a, weights, np.uint8(1), m.integers(0, 3, 5, dtype=np.uint8)) for weights in (b, m.input(b))
        ]
    image = quantised_input(m, 1, 4, 6, 6)
    weights = [m.integers(0, 256, 6, 2, 3, 3, dtype=np.uint8), np.abs(m.normal(6)) / 90, np.full(6, 127, np.uint8)]
    bias = m.integers(-999, 999, 6, dtype=np.int32)
    outputs.append(m.QLinearConv(*image, *weights, np.float32(0.11), np.uint8(100), bias, group=2, pads=[1] * 4))
    m.check(*outputs)


def test_the_qlinear_family(m):
    a, b, out = quantised_input(m, 2, 3, 4, 4), quantised_input(m, 2, 3, 4, 4), [np.float32(0.0371), np.uint8(99)]
    rows, columns = quantised_input(m, 3, 8), [m.integers(0, 256, 5, 8, dtype=np.uint8), np.float32(0.004), np.uint8(3)]
    bias, fine = m.integers(-99, 99, 5, dtype=np.int32), [np.float32(1 / 256), np.uint8(0)]
    m.check(
        m.QLinearAdd(*a, *b, *out, **MICROSOFT),
        m.QLinearMul(*a, *b, *out, **MICROSOFT),
        m.QLinearSigmoid(*a, *fine, **MICROSOFT),
        m.QLinearLeakyRelu(*a, *out, alpha=0.2, **MICROSOFT),
        m.QLinearSoftmax(*a, *fine, axis=1, opset=13, **MICROSOFT),
        m.QLinearConcat(*out, *a, *b, axis=1, **MICROSOFT),
        m.QLinearWhere(m.input(m.normal(2, 3, 4, 4) > 0), *a, *b, *out, **MICROSOFT),
        *[m.QLinearGlobalAveragePool(*a, *out, channels_last=last, **MICROSOFT) for last in (0, 1)],
        m.QLinearAveragePool(*a, *out, kernel_shape=[2, 2], strides=[2, 2], **MICROSOFT),
        m.QGemm(*rows, *columns, bias, *out, transB=1, alpha=0.5, **MICROSOFT),
        m.QGemm(*rows, *columns, bias, transB=1, **MICROSOFT),
    )


def test_a_quantised_mean(m):
    stored, scale, zero = quantised_input(m, 2, 3, 5)
    mean = (m.feeds[stored] - np.float64(zero)).mean((0, 2)) * scale
    y = m.QLinearReduceMean(stored, scale, zero, np.float32(0.01), np.uint8(99), axes=[0, -1], keepdims=0, **MICROSOFT)
    m.expect({y: (np.rint(mean / 0.01) + 99).clip(0, 255).astype(np.uint8)})


def test_products_with_quantised_weights(m):
    x, weights, scales = m.normal_input(2, 3, 40), m.integers(0, 256, 40, 6, dtype=np.uint8), np.abs(m.normal(6)) / 200
    zeros, bias = m.integers(120, 130, 6, dtype=np.uint8), m.normal(6)
    stored, scale, zero = m.DynamicQuantizeLinear(x, outputs=3)
    outputs = [
        m.DynamicQuantizeMatMul(x, weights, scales, zeros, bias, **MICROSOFT),
        m.MatMulIntegerToFloat(stored, weights, scale, scales, zero, zeros, bias, **MICROSOFT),
    ]
    for bits, zero_points in ((4, None), (4, m.integers(0, 256, 12, dtype=np.uint8)), (4, m.normal(18) + 8), (8, None)):
        packed, sizes = m.integers(0, 256, 6, 3, 2 * bits, dtype=np.uint8), {"K": 40, "N": 6, "block_size": 16}
        outputs.append(
            m.MatMulNBits(x, packed, m.normal(18) / 2**bits, zero_points, None, bias, bits=bits, **sizes, **MICROSOFT)
        )
    m.check(*outputs, atol=SUMS)


def test_fused_operators(m):
    image, x, skip = m.normal_input(1, 3, 5, 5), m.normal_input(2, 3, 8), m.normal_input(2, 3, 8)
    conv = [image, m.normal(4, 3, 3, 3), m.normal(4)]
    activations = {"Relu": [0.0], "LeakyRelu": [0.1], "Clip": [-1.0, 2.0], "HardSigmoid": [0.3, 0.4]}
    outputs = [
        m.FusedConv(*conv, activation=name, activation_params=p, **MICROSOFT)
        for name, p in activations.items()
        if name != "Relu"
    ]
    outputs += [
        m.FusedConv(*conv, m.normal_input(1, 4, 3, 3), activation="Relu", **MICROSOFT),
        m.FusedGemm(
            m.normal_input(3, 4),
            m.normal(5, 4),
            m.normal(5),
            transB=1,
            activation="LeakyRelu",
            activation_alpha=0.2,
            **MICROSOFT,
        ),
        m.FusedMatMul(x, skip, transB=1, alpha=0.25, **MICROSOFT),
        m.FusedMatMul(x, m.normal(3, 2, 4), transA=1, transBatchA=1, **MICROSOFT),
        *[operator(x, **MICROSOFT) for operator in (m.Gelu, m.FastGelu, m.QuickGelu)],
        *[operator(x, m.normal(8), **MICROSOFT) for operator in (m.BiasGelu, m.FastGelu)],
        *m.SkipLayerNormalization(x, skip, *m.normal(3, 8), outputs=4, **MICROSOFT)[::3],
        m.SkipSimplifiedLayerNormalization(x, skip, *m.normal(2, 8), **MICROSOFT),
    ]
    m.check(*outputs, atol=SUMS)


def test_a_transformer_that_onnxruntime_optimised(m):
    tokens, mask = (
        m.input(m.integers(0, 9, 2, 5, dtype=np.int32)),
        m.input(np.array([[1] * 5, [1, 1, 1, 0, 0]], np.int32)),
    )
    tables = m.normal(9, 8), m.normal(7, 8), m.normal(2, 8)
    x, lengths = m.EmbedLayerNormalization(tokens, mask, *tables, *m.normal(2, 8), mask, outputs=2, **MICROSOFT)
    weights, bias, heads = m.normal(8, 24) / 3, m.normal(24), {"num_heads": 2, **MICROSOFT}
    outputs = [x, lengths, *[m.Attention(x, weights, bias, given, **heads) for given in (None, mask, lengths)]]
    outputs += m.Attention(x, weights, bias, None, m.normal_input(2, 2, 2, 3, 4), unidirectional=1, outputs=2, **heads)
    outputs += [m.MultiHeadAttention(x, m.Neg(x), x, bias, mask, m.normal(1, 2, 5, 5), **heads)]
    outputs += m.MultiHeadAttention(
        x, x, x, None, None, None, *m.normal(2, 2, 2, 3, 4), unidirectional=1, outputs=3, **heads
    )
    m.check(*outputs, atol=SUMS)


def test_retired_operators(m):
    m.opset = 8
    x = m.normal_input(1, 2, 5, 6)
    m.check(
        *[operator(x, alpha=0.5, beta=3.0) for operator in (m.Affine, m.ScaledTanh, m.ParametricSoftplus)],
        m.Scale(x, scale=0.3),
        m.ImageScaler(x, scale=0.3, bias=[1.0, -2.0]),
        m.Crop(x, border=[1, 2, 3, 0]),
        m.Crop(x, border=[1, 2, 0, 0], scale=[2, 4]),
        m.DynamicSlice(x, ints(1), ints(-1), ints(3)),
    )


def test_a_soft_cap_does_not_undo_a_mask(m):
    m.opset = 23
    qkv, allowed = [m.normal_input(1, 2, 4, 8) for _ in range(3)], np.tri(4, dtype=bool)
    masks = [allowed, *[np.where(allowed, 0, low).astype(np.float32) for low in (-np.inf, -3e38, -1e4)]]
    outputs = [m.Attention(*qkv, softcap=2.0, is_causal=1), *[m.Attention(*qkv, mask, softcap=2.0) for mask in masks]]
    q, k, v = (m.feeds[name] for name in qkv)
    weights = np.exp(2 * np.tanh(q @ k.swapaxes(2, 3) / 8**0.5 / 2)) * allowed
    m.expect(dict.fromkeys(outputs, (weights / weights.sum(-1, keepdims=True) @ v).astype(np.float32)))


@pytest.mark.parametrize(("count", "past", "room"), [(4, 0, 0), (1, 3, 3), (2, 3, 3), (1, 3, 6)])
def test_a_decoder_that_onnxruntime_optimised(m, count, past, room):
    q, k, v, tables = m.normal_input(1, count, 64), *(m.normal_input(1, count, 32) for _ in range(2)), m.normal(2, 9, 8)
    caches = [m.input(np.pad(m.normal(1, 2, past, 16), [(0, 0), (0, 0), (0, room - past), (0, 0)])) for _ in range(2)]
    rest = [*caches, m.input(np.array([past + count - 1], np.int32)), np.int32(past + count)]
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **MICROSOFT}
    m.check(
        *m.GroupQueryAttention(q, k, v, *rest, local_window_size=2, softcap=3.0, **heads),
        *m.GroupQueryAttention(m.Concat(q, k, v, axis=2), None, None, *rest, *tables, do_rotary=1, **heads),
        m.RotaryEmbedding(q, ints(past), *tables, interleaved=1, **MICROSOFT),
        m.RotaryEmbedding(q, m.integers(0, 9, 1, count), *tables, num_heads=2, rotary_embedding_dim=16, **MICROSOFT),
        atol=SUMS,
    )


@pytest.mark.parametrize(("batch", "count", "past", "room"), [(1, 9, 0, 4), (2, 1, 2, 4), (2, 1, 9, 6), (1, 5, 8, 6)])
def test_a_cache_that_slides(m, batch, count, past, room):
    """The outputs' last rows may hold anything, so a second step stands for them."""
    caches, outputs = [m.normal_input(batch, 2, room, 16) for _ in range(2)], []
    way = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 4, "sliding_window_cache": 1, **MICROSOFT}
    for new, total in (count, past + count), (1, past + count + 1):
        last = m.input(total - 1 - np.arange(batch, dtype=np.int32))
        x = m.normal_input(batch, new, 128)
        y, *caches = m.GroupQueryAttention(x, None, None, *caches, last, np.int32(total), outputs=3, **way)
        outputs.append(y)
    m.check(*outputs, atol=SUMS)


def test_grouped_attention_normalises_queries_and_keys(m):
    """ONNX Runtime does that only on GPUs, so it gets the steps apart."""
    (q, k, v), weights = (m.normal_input(1, 3, width) for width in (64, 32, 32)), m.normal(2, 16)
    rest = [None, None, m.input(np.array([2], np.int32)), np.int32(3), *m.normal(2, 9, 8)]
    way = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3, **MICROSOFT}
    normed = []
    for name, weight, epsilon in zip((q, k), weights, (0.5, 0.1)):
        x = m.feeds[name].reshape(1, 3, -1, 16)
        normed.append((x / np.sqrt(np.square(x).mean(-1, keepdims=True) + epsilon) * weight).reshape(1, 3, -1))
    want = m.by_onnxruntime(m.model(*m.GroupQueryAttention(*normed, v, *rest, **way)))
    got = m.GroupQueryAttention(q, k, v, *rest, *[None] * 5, *weights, qk_norm_epsilon=0.5, k_norm_epsilon=0.1, **way)
    m.expect(dict(zip(got, want)), atol=SUMS)


def test_an_lstm_with_quantised_weights_is_the_lstm_of_their_values(m):
    x, stored = m.normal_input(3, 2, 5), [m.integers(0, 256, 2, depth, 16, dtype=np.uint8) for depth in (5, 4)]
    scales, zeros = np.abs(m.normal(2, 16)) / 200, np.full((2, 16), 125, np.uint8)
    way = {"hidden_size": 4, "direction": "bidirectional"}
    plain = m.LSTM(
        x, *[(w.swapaxes(1, 2) - zeros[..., None].astype(np.float32)) * scales[..., None] for w in stored], **way
    )
    quantised = m.DynamicQuantizeLSTM(x, *stored, *[None] * 5, scales, zeros, scales, zeros, **way, **MICROSOFT)
    model = m.model(plain, quantised)
    want, noisy = m.by_onnxruntime(model)
    m.expect({quantised: want}, atol=SUMS)
    assert np.linalg.norm(noisy - want) < 5e-2 * np.linalg.norm(want)


def test_float_ranges_that_end_near_a_step(m):
    ranges = [(0, 0.3, 0.1), (0, 0.6, 0.1), (-0.3, 0.3, 0.1), (0, 1, 0.1), (-0.3, 1.2, 0.1), (5, 0.6, -0.2)]
    m.check(*[m.Range(*map(dtype, bounds)) for bounds in ranges for dtype in (np.float32, np.float64)])


def test_ranges_of_large_integers_are_exact(m):
    ranges = [(2**62, 2**62 + 5, 2), (3, -(2**62), -(2**61)), (5, 1, 1)]
    m.expect({m.Range(*map(np.int64, bounds)): ints(*range(*bounds)) for bounds in ranges})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_by_scales_that_give_no_whole_size(m, mode):
    x, region = m.normal_input(1, 2, 7, 7), floats(0, 0, 0.1, 0.2, 1, 1, 0.9, 0.7)
    maps = ["align_corners", "half_pixel", "pytorch_half_pixel", "asymmetric", "tf_crop_and_resize"]
    outputs = [
        m.Resize(x, region, floats(1, 1, *scales), mode=mode, coordinate_transformation_mode=name)
        for name in maps
        for scales in ((1.5, 1.5), (0.6, 2.3), (0.2, 0.75))
    ]
    m.check(*outputs, atol=SUMS)


def test_attention_caps_before_it_masks_and_gives_zeros_to_a_query_that_sees_nothing(m):
    m.opset = 23
    qkv, allowed = [m.normal_input(2, 2, 4, 8) for _ in range(3)], np.tri(4, k=-1, dtype=bool)
    masks = [m.normal(4, 4) * 5, allowed, np.where(allowed, m.normal(4, 4), -np.inf)]
    m.check(*[m.Attention(*qkv, m.input(mask), softcap=2.0) for mask in masks], oracle=m.by_reference, atol=SUMS)
    m.check(m.Attention(*qkv, masks[0], softcap=2.0), atol=SUMS)


def test_grouped_products_with_few_rows_and_with_many(m):
    m.opset, weights, bias = 29, m.normal(6, 5, 4), m.normal(6, 4)
    choices = {rows: m.input(m.integers(0, 6, rows, 2)) for rows in (1, 9)}
    outputs = [m.GroupedMatMul(m.normal_input(rows, 5), weights, chosen, bias) for rows, chosen in choices.items()]
    m.check(*outputs, oracle=m.by_reference, atol=SUMS)


def test_a_running_log_sum_exp_keeps_small_prefixes(m):
    m.opset, v = 29, floats([-np.inf, -2000, -1999, 0, 1, 3000, np.inf, 1], [5, 4, np.nan, 1, 2, 3, 4, 5])
    with np.errstate(invalid="ignore"):
        m.expect({m.LogCumSumExp(m.input(v), axis=1): np.logaddexp.accumulate(v, 1)})


def test_the_hamming_window_of_each_opset(m):
    for m.opset, alpha in ((17, 25 / 46), (29, 0.54)):
        want = alpha - (1 - alpha) * np.cos(np.arange(8) * np.pi / 4)
        m.expect({m.HammingWindow(np.int64(8)): want.astype(np.float32)})


def test_log_softmax_of_a_nearly_certain_class_is_not_zero(m):
    v = floats([0, -18, -18], [-25, 3, -np.inf], [2, 2, -1])
    shifted = v.astype(np.float64) - v.max(1, keepdims=True)
    want = shifted - np.logaddexp.reduce(shifted, 1, keepdims=True)
    m.expect({m.LogSoftmax(m.input(v)): want.astype(np.float32)}, atol=0)
