"""Kinds of fault that users have reported against other engines. Each test covers one whole kind."""

import ml_dtypes
import numpy as np
import pytest
from helpers import require_device, run_sprat
from onnx import TensorProto
from onnx_cases import Builder, combinations, floats, ints, on_every_device

pytestmark = on_every_device

SUMS = 2e-5  # float32 sums of a few dozen products of unit size, in any order
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


@pytest.fixture
def m(tmp_path, device):
    return Builder(tmp_path, device)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_activations_of_large_inputs_stay_finite(m, dtype):
    v = np.array([-6e4, -1e3, -100, -89, -20, -1, 0, 1, 20, 45, 89, 100, 1e3, 6e4], dtype)
    x, w = m.input(v), v.astype(np.float64)
    softplus, sigmoid = np.logaddexp(0, w), (1 + np.tanh(w / 2)) / 2
    log_sum = np.logaddexp.reduce(w - w.max())
    expected = {
        m.Softplus(x): softplus,
        m.Tanh(x): np.tanh(w),
        m.Sigmoid(x): sigmoid,
        m.Mish(x): w * np.tanh(softplus),
        m.Gelu(x, approximate="tanh"): w / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (w + 0.044715 * w**3))),
        m.Elu(x): np.where(w < 0, np.expm1(w.clip(max=0)), w),
        m.Celu(x, alpha=2.0): np.where(w < 0, 2 * np.expm1(w.clip(max=0) / 2), w),
        m.QuickGelu(x, alpha=1.0, domain="com.microsoft"): w * sigmoid,
        m.Softmax(x): np.exp(w - w.max() - log_sum),
        m.ReduceLogSumExp(x): np.array([w.max() + log_sum]),
    }
    m.expect({name: y.astype(dtype) for name, y in expected.items()})


def test_average_pool_divides_by_the_taps_that_count(m):
    x = m.normal_input(1, 2, 7, 6)
    ways = combinations(
        ceil_mode=[0, 1], count_include_pad=[0, 1], pads=[[0] * 4, [1] * 4, [2, 0, 0, 1]], strides=[[2, 2], [3, 4]]
    )
    m.check(*[m.AveragePool(x, kernel_shape=[3, 3], **way) for way in ways])


@pytest.mark.parametrize(
    ("to", "dtype"),
    [
        (TensorProto.FLOAT16, np.float16),
        (TensorProto.BFLOAT16, ml_dtypes.bfloat16),
        (TensorProto.FLOAT8E4M3FN, ml_dtypes.float8_e4m3fn),
        (TensorProto.INT8, np.int8),
        (TensorProto.BOOL, bool),
    ],
)
def test_a_cast_there_and_back_still_rounds(m, to, dtype):
    v = np.append(m.normal(40) * 9, floats(0))
    rounded = v.astype(dtype).astype(np.float32)
    x = m.input(v)
    back, folded = (m.Cast(m.Cast(source, to=to), to=TensorProto.FLOAT) for source in (x, v))
    summed = m.MatMul(m.Sub(back, x), np.eye(41, dtype=np.float32))
    m.expect({m.Sub(back, x): rounded - v, m.Sub(folded, x): rounded - v, summed: rounded - v}, atol=0)


def test_padding_is_not_passed_through_the_function_before_it(m):
    x, y = (m.input(np.abs(m.normal(1, 2, 3, 5)) + 0.5) for _ in range(2))
    outputs = []
    for function in (m.Log, m.Reciprocal, m.Exp, m.Sigmoid, lambda t: m.Div(y, t)):
        outputs += [m.Concat(function(x), y, function(y), axis=axis) for axis in (1, 3)]
        outputs += [m.Pad(function(x), ints(0, 0, 1, 2, 0, 1, 0, 1))]
        outputs += [m.Conv(function(x), m.normal(3, 2, 3, 3), pads=[1] * 4)]
        outputs += [m.AveragePool(function(x), kernel_shape=[2, 2], pads=[1] * 4, count_include_pad=1)]
    m.check(*outputs, atol=SUMS)


def test_same_padding_allows_for_dilation(m):
    image, weights = m.normal(1, 2, 9, 8), m.normal(3, 2, 3, 2)
    x, automatic, explicit = m.input(image), [], []
    for way in combinations(
        auto_pad=["SAME_UPPER", "SAME_LOWER"], dilations=[[2, 3], [1, 2]], strides=[[1, 1], [2, 3]]
    ):
        sizes = zip(image.shape[2:], weights.shape[2:], way["strides"], way["dilations"], strict=True)
        total = np.array([max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in sizes])
        halves = [total // 2, total - total // 2][:: 1 if way["auto_pad"] == "SAME_UPPER" else -1]
        automatic += [m.Conv(x, weights, **way), m.MaxPool(x, kernel_shape=[3, 2], **way)]
        explicit.append((way | {"auto_pad": "NOTSET"}, np.concatenate(halves)))
    plain = Builder(m.folder)
    x, outputs = plain.input(image), []
    for way, pads in explicit:
        padded = plain.Pad(x, pads, floats(-np.inf), ints(2, 3))
        outputs += [
            plain.Conv(x, weights, pads=pads.tolist(), **way),
            plain.MaxPool(padded, kernel_shape=[3, 2], **way),
        ]
    m.expect(dict(zip(automatic, plain.by_onnxruntime(plain.model(*outputs)), strict=True)), atol=SUMS)


def test_empty_tensors_go_through_every_kind_of_operator(m):
    v = m.normal(2, 5)
    x, none = m.input(v), m.input(m.normal(2, 0))
    first, empty, last = m.Split(x, ints(2, 0, 3), axis=1, outputs=3)
    nothing = np.zeros((2, 0), np.float32)
    m.expect(
        {
            empty: nothing,
            m.Concat(empty, last, none, first, empty, axis=1): np.roll(v, 3, 1),
            m.Concat(empty, none, axis=1): nothing,
            m.Concat(x, floats(), axis=0): v,
            m.Relu(m.Slice(x, ints(3), ints(1), ints(1))): nothing,
            m.Gather(x, ints(), axis=1): nothing,
            m.Softmax(none): nothing,
            m.Reshape(none, ints(-1, 3)): np.zeros((0, 3), np.float32),
            m.ReduceSum(empty, ints(1)): np.zeros((2, 1), np.float32),
            m.ReduceMax(empty, ints(1)): np.full((2, 1), -np.inf, np.float32),
            m.MatMul(none, m.Transpose(empty)): np.zeros((2, 2), np.float32),
            m.Pad(none, ints(0, 1, 0, 0), floats(7)): np.full((2, 1), 7, np.float32),
        }
    )


def test_every_link_of_a_fusable_chain_can_be_an_output(m):
    image, rows = m.normal_input(1, 3, 6, 6), m.normal_input(5, 8)
    outputs = []
    for head in (m.Conv(image, m.normal(4, 3, 3, 3), m.normal(4)), m.MatMul(rows, m.normal(8, 6)), m.ReduceSum(rows)):
        scaled = m.Mul(head, floats(0.5))
        outputs += [head, scaled, m.Relu(scaled), m.Transpose(scaled), m.Softmax(scaled)]
    m.check(*outputs, atol=SUMS)


def test_batch_norm_after_a_grouped_transposed_conv(m):
    x, outputs = m.normal_input(2, 4, 3, 4), []
    for way in combinations(group=[1, 2, 4], strides=[[1, 1], [2, 3]]):
        channels = 2 * way["group"]
        y = m.ConvTranspose(x, m.normal(4, 2, 3, 2), m.normal(channels), **way)
        outputs.append(m.BatchNormalization(y, *m.normal(3, channels), np.abs(m.normal(channels)) + 0.5))
    m.check(*outputs, atol=SUMS)


@pytest.mark.parametrize("linear_before_reset", [0, 1])
def test_gru_with_and_without_each_optional_input(m, linear_before_reset):
    x, outputs = m.normal_input(3, 5, 4), []
    for way in combinations(bias=[None, m.normal(2, 18)], state=[None, m.normal_input(2, 5, 3)]):
        inputs = x, m.normal(2, 9, 4), m.normal(2, 9, 3), way["bias"], None, way["state"]
        outputs += m.GRU(
            *inputs, hidden_size=3, direction="bidirectional", linear_before_reset=linear_before_reset, outputs=2
        )
    m.check(*outputs, atol=SUMS)


def test_transposes_around_products_are_taken_as_written(m):
    a, b, cube = m.normal_input(4, 4), m.normal(4, 4), m.normal_input(4, 4, 4)
    ways = combinations(perm=[[0, 1], [1, 0]], transA=[0, 1], transB=[0, 1])
    outputs = [
        m.Gemm(m.Transpose(a, perm=w["perm"]), m.Transpose(b, perm=w["perm"]), transA=w["transA"], transB=w["transB"])
        for w in ways
    ]
    outputs += [m.MatMul(m.Transpose(cube, perm=perm), cube) for perm in ([0, 1, 2], [0, 2, 1], [1, 0, 2], [2, 0, 1])]
    m.check(*outputs, atol=SUMS)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_division_truncates_and_remainders_take_the_right_sign(m, dtype):
    a = np.array([-127, -9, -8, -7, -1, 0, 1, 7, 8, 9, 127], dtype)
    x, expected = m.input(a), {}
    for divisor in (1, -1, 2, 4, -4, 3, -3):
        b = np.array([divisor], dtype)
        for y in (b, m.input(b)):
            expected |= {m.Div(x, y): (a - np.fmod(a, b)) // b, m.Mod(x, y): a % b, m.Mod(x, y, fmod=1): np.fmod(a, b)}
    zero = m.input(np.zeros(1, dtype))
    m.expect(expected | {m.Div(x, zero): 0 * a, m.Mod(x, zero): 0 * a})


def test_float16_statistics_do_not_overflow(m):
    v = (m.normal(1, 2, 2048) * 300 + 1000).astype(np.float16)
    x, w, ones = m.input(v), v.astype(np.float64), np.ones(2048, np.float16)
    standard = (w - w.mean(-1, keepdims=True)) / w.std(-1, keepdims=True)
    expected = {
        m.LayerNormalization(x, ones): standard,
        m.InstanceNormalization(x, ones[:2], 0 * ones[:2]): standard,
        m.GroupNormalization(x, ones[:2], 0 * ones[:2], num_groups=1): (w - w.mean()) / w.std(),
        m.SimplifiedLayerNormalization(x, ones): w / np.sqrt((w * w).mean(-1, keepdims=True)),
        m.ReduceMean(x, ints(2)): w.mean(-1, keepdims=True),
        m.ReduceL2(x, ints(2)): np.linalg.norm(w, axis=-1, keepdims=True),
        m.GlobalAveragePool(x): w.mean(-1, keepdims=True),
        m.AveragePool(x, kernel_shape=[1024], strides=[1024]): w.reshape(1, 2, 2, 1024).mean(-1),
    }
    m.expect({name: y.astype(np.float16) for name, y in expected.items()})


def test_graphs_that_only_look_like_layer_norm(m):
    x, outputs = m.normal_input(6, 6), []
    for way in combinations(mean_axis=[0, 1], variance_axis=[0, 1], keepdims=[0, 1]):
        centred = m.Sub(x, m.ReduceMean(x, ints(way["mean_axis"]), keepdims=way["keepdims"]))
        variance = m.ReduceMean(m.Pow(centred, floats(2)), ints(way["variance_axis"]), keepdims=way["keepdims"])
        outputs.append(m.Mul(m.Div(centred, m.Sqrt(m.Add(variance, floats(1e-5)))), m.normal(6)))
    m.check(*outputs)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_negative_indices_count_from_the_end(m, dtype):
    x, outputs = m.normal_input(4, 5), []
    rows, coordinates = np.array([[-1, 0, -4, 2, -2]], dtype), np.array([[-1, -5], [0, -1], [-3, 2]], np.int64)
    for give in (m.input, m.constant):
        outputs += [m.Gather(x, give(rows), axis=axis) for axis in (0, 1)]
        outputs += [m.Gather(x, give(np.array(v, dtype))) for v in (-1, [-2, -1], [-1, 0, 1])]
        outputs += [m.GatherElements(x, give(rows)), m.ScatterElements(x, give(rows), m.normal(1, 5))]
        outputs += [m.GatherND(x, give(coordinates)), m.ScatterND(x, give(coordinates), m.normal(3))]
        outputs += [m.OneHot(give(rows.astype(np.int64)), ints(4), floats(0, 1))]
    m.check(*outputs)


def test_an_output_may_be_an_input_a_constant_or_another_output(m):
    v, w = m.normal(2, 3), m.normal(300)
    x, weights = m.input(v), m.constant(w)
    negated = m.Neg(x)
    m.expect(
        {
            x: v,
            weights: w,
            m.Identity(x): v,
            m.Identity(weights): w,
            m.Neg(weights): -w,
            negated: -v,
            m.Identity(negated): -v,
            m.Neg(x): -v,
            m.Reshape(negated, ints(6)): -v.ravel(),
            m.Shape(x): ints(2, 3),
        }
    )


def test_explicit_padding_is_not_a_pools_own(m):
    x, outputs = m.input(-np.abs(m.normal(1, 2, 5, 5)) - 1), []
    for mode, value in (("constant", 0), ("constant", -1.5), ("reflect", 0), ("edge", 0)):
        padded = m.Pad(x, ints(0, 0, 1, 1, 0, 0, 1, 1), floats(value), mode=mode)
        for pads in ([0] * 4, [1] * 4):
            outputs += [pool(padded, kernel_shape=[3, 3], pads=pads) for pool in (m.MaxPool, m.AveragePool)]
            outputs += [m.Conv(padded, m.normal(2, 2, 3, 3), pads=pads)]
    m.check(*outputs, atol=SUMS)


def test_powers_of_negative_bases_and_zero(m):
    v = floats(-3, -1, -0.5, 0, 0.5, 2, -np.inf, np.inf)
    x, whole, expected = m.input(v), ints(-3, -1, 0, 2, 7), {}
    with np.errstate(all="ignore"):
        for exponent in (0, 1, 2, 3, 4, 5, -1, -2, -3, 0.5, 1.5):
            want = np.array([np.float_power(base, exponent) for base in v], np.float32)
            want[6] = np.inf if exponent == 0.5 else want[6]
            expected |= {m.Pow(x, e): want for e in (floats(exponent), m.input(floats(exponent)))}
        expected[m.Pow(x, m.input(ints(3)))] = v**3
    expected |= {m.Pow(m.input(whole), e): whole**5 for e in (ints(5), m.input(ints(5)))}
    m.expect(expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_quantising_rounds_to_even_before_the_zero_point(m, dtype):
    v = floats(-1e9, -200.5, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 3.5, 126.5, 254.5, 1e9)
    x, limits, expected = m.input(v * 0.25), np.iinfo(dtype), {}
    for zero in (0, 1, 3, 127):
        want = (np.rint(v) + zero).clip(limits.min, limits.max)
        stored = m.QuantizeLinear(x, np.float32(0.25), dtype(zero))
        expected[stored] = want.astype(dtype)
        expected[m.DequantizeLinear(stored, np.float32(0.25), dtype(zero))] = (want - zero) * np.float32(0.25)
    m.expect(expected)


def test_reductions_over_no_axes(m):
    v = np.abs(m.normal(2, 3)) + 0.5
    x, expected = m.input(v), {}
    each = {"Sum": v, "Mean": v, "Max": v, "Min": v, "Prod": v, "L1": v, "L2": v, "LogSumExp": v}
    for name, want in (each | {"SumSquare": v * v, "LogSum": np.log(v)}).items():
        for axes in (None, ints(), m.input(ints())):
            expected[getattr(m, "Reduce" + name)(x, axes, noop_with_empty_axes=1, keepdims=0)] = want
    m.expect(expected | {m.ReduceSum(x, axes, keepdims=0): v.sum() for axes in (None, ints())})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_in_every_coordinate_mode(m, mode):
    x = m.normal_input(1, 2, 5, 6)
    maps = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
    targets = [(None, ints(1, 2, 1, 1)), (None, ints(1, 2, 8, 4)), (floats(1, 1, 2, 0.5), None)]
    outputs = [
        m.Resize(x, None, *target, mode=mode, coordinate_transformation_mode=name)
        for name in maps
        for target in targets
    ]
    m.check(*outputs, atol=SUMS)


def test_slices_that_go_backwards_or_start_outside(m):
    v = m.normal(3, 7)
    x, expected = m.input(v), {}
    for way in combinations(
        start=[-1, 3, 100, INT64_MAX], end=[INT64_MIN, -100, -1, 0, 2], step=[-1, -3, INT64_MIN, 2]
    ):
        start, end, step = way.values()
        expected[m.Slice(x, ints(start), ints(end), ints(-1), ints(step))] = v[:, start:end:step]
    expected[m.Slice(x, ints(-100), ints(INT64_MIN), ints(1), ints(-1))] = v[:, :1]  # clamped, unlike Python's
    m.expect(expected)


@pytest.mark.parametrize("opset", [7, 11, 12, 13])
def test_softmax_has_its_own_opsets_meaning(m, opset):
    m.opset = opset
    x, ways = m.normal_input(2, 3, 4), [{}, {"axis": 0}, {"axis": 1}, {"axis": 2}]
    m.check(*[operator(x, **way) for operator in (m.Softmax, m.LogSoftmax, m.Hardmax) for way in ways])


def test_the_shared_regressions(shared, device):
    if device != "ref":
        require_device(device)
    run_sprat("check", "--device", device, *sorted((shared / "regressions").glob("*/")))
