"""The cases of operators.py. Each is named by its operator, and makes a call from a scale of 1 or 10.

Operators that only compute shapes or constants, or that steer other nodes, have no case.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
RANDOM = np.random.default_rng(0)


@dataclass
class Constant:
    value: Array


@dataclass
class Call:
    operands: tuple[Array | Constant | None, ...]
    outputs: int
    opset: int
    attributes: dict[str, Any]


CASES: dict[str, Callable[[int], Call]] = {}


def case(names: str, make: Callable[[int], Call], label: str = "") -> None:
    CASES.update({f"{name} {label}".strip(): make for name in names.split()})


def call(*operands: Array | Constant | None, outputs: int = 1, opset: int = 21, **attributes: Any) -> Call:
    return Call(operands, outputs, opset, attributes)


def floats(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, np.float32)


def fractions(*shape: int) -> Array:
    return RANDOM.random(shape, np.float32) * np.float32(0.98) + np.float32(0.01)


def below(end: int, *shape: int, dtype: type = np.int64) -> Array:
    return RANDOM.integers(0, end, shape).astype(dtype)


def flags(*shape: int) -> Array:
    return below(2, *shape, dtype=bool)


def weights(*shape: int) -> Constant:
    return Constant(floats(*shape) * np.float32(0.1))


def ints(*values: int) -> Constant:
    return Constant(np.array(values, np.int64))


def reals(*values: float) -> Constant:
    return Constant(np.array(values, np.float32))


def scalar(value: float, dtype: type = np.float32) -> Constant:
    return Constant(np.array(value, dtype))


def image(n: int, channels: int = 32) -> Array:
    """Both sides grow, so that a cost in their square shows."""
    return floats(1, channels, *((40, 40) if n == 1 else (125, 128)))


def rows(n: int) -> Array:
    return floats(128 * n, 384)


def boxes(count: int, side: float) -> Array:
    corners = fractions(count, 2) * np.float32(0.8 * side)
    return np.concatenate([corners, corners + fractions(count, 2) * np.float32(0.2 * side)], 1)


def detections(n: int, classes: int, passing: float) -> Call:
    scores = fractions(1, classes, 8400 * n)
    return call(boxes(8400 * n, 640)[None], scores, ints(100), reals(0.45), reals(0.99 - 0.98 * passing))


def regions(n: int, samples: int) -> Call:
    x = image(n, 64)
    return call(x, boxes(50, x.shape[2]), below(1, 50), output_height=7, output_width=7, sampling_ratio=samples)


def recurrent(gates: int) -> Callable[[int], Call]:
    return lambda n: call(
        floats(20 * n, 1, 64), weights(1, gates * 128, 64), weights(1, gates * 128, 128), hidden_size=128
    )


def deformable(n: int) -> Call:
    x = image(n, 16)
    return call(x, weights(16, 16, 3, 3), floats(1, 18, *x.shape[2:]), pads=[1] * 4)


def unpooling(n: int) -> Call:
    x = image(n, 8)
    return call(x, 4 * np.arange(x.size).reshape(x.shape), kernel_shape=[2, 2], strides=[2, 2])


# Elementwise

case(
    "Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Mish Neg "
    "Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tanh ThresholdedRelu Identity",
    lambda n: call(rows(n)),
)
case("Acos Asin Atanh Log Reciprocal Sqrt Tan", lambda n: call(fractions(128 * n, 384)))
case("Acosh", lambda n: call(1 + fractions(128 * n, 384)))
case("Add Sub Mul Div Max Min Mean Sum Equal Greater GreaterOrEqual Less LessOrEqual", lambda n: call(rows(n), rows(n)))
case("Add", lambda n: call(floats(20000 * n, 3), floats(3)), "narrow")
case("Pow", lambda n: call(fractions(128 * n, 384), rows(n)))
case("Pow", lambda n: call(fractions(128 * n, 384), scalar(0.3)), "constant")
case("Mod", lambda n: call(rows(n), 1 + fractions(128 * n, 384), fmod=1), "float")
case("Mod Div", lambda n: call(below(9999, 50000 * n), 1 + below(99, 50000 * n)), "int64")
case("And Or Xor", lambda n: call(flags(200000 * n), flags(200000 * n)))
case("Not", lambda n: call(flags(200000 * n)))
case("BitwiseAnd BitwiseOr BitwiseXor", lambda n: call(*below(999, 2, 50000 * n, dtype=np.int32)))
case("BitwiseNot", lambda n: call(below(999, 50000 * n, dtype=np.int32)))
case("BitShift", lambda n: call(*below(9, 2, 50000 * n, dtype=np.uint32), direction="LEFT"))
case("Where", lambda n: call(flags(128 * n, 384), rows(n), rows(n)))
case("Clip", lambda n: call(rows(n), scalar(0), scalar(1)))
case("PRelu", lambda n: call(image(n), weights(32, 1, 1)))
case("Cast", lambda n: call(rows(n), to=7), "to int64")
case("Cast", lambda n: call(rows(n), to=10), "to float16")
case("Cast", lambda n: call(below(256, 128 * n, 384, dtype=np.uint8), to=1), "from uint8")
case("QuantizeLinear", lambda n: call(rows(n), scalar(0.25), scalar(128, np.uint8)))
case("DequantizeLinear", lambda n: call(below(256, 128 * n, 384, dtype=np.uint8), scalar(0.1), scalar(9, np.uint8)))
case("DynamicQuantizeLinear", lambda n: call(below(256, 128 * n, 384, dtype=np.float32), outputs=3))

# Movement

case("Transpose", lambda n: call(rows(n)))
case("Transpose", lambda n: call(image(n, 3), perm=[0, 2, 3, 1]), "to channels last")
case("Transpose", lambda n: call(below(256, 100 * n, 200, 3, dtype=np.uint8), perm=[2, 0, 1]), "bytes")
case("Concat", lambda n: call(image(n), image(n), axis=1))
case("Concat", lambda n: call(floats(8400 * n, 4), floats(8400 * n, 1), axis=1), "narrow")
case("Split", lambda n: call(rows(n), outputs=3, axis=1, num_outputs=3))
case("Slice", lambda n: call(image(n), ints(0, 1), ints(999, 999), ints(2, 3), ints(2, 2)))
case("Expand", lambda n: call(floats(128 * n, 1), ints(1, 384)))
case("Tile", lambda n: call(floats(64 * n, 96), ints(2, 4)))
for mode in "constant", "reflect", "edge", "wrap":
    case("Pad", lambda n, mode=mode: call(image(n), ints(0, 0, 2, 2, 0, 0, 2, 2), mode=mode), mode)  # type: ignore[misc]
case("DepthToSpace", lambda n: call(image(n), blocksize=2, mode="CRD"))
case("SpaceToDepth", lambda n: call(floats(1, 3, 128 * n, 128), blocksize=2))
case("Trilu", lambda n: call(floats(n, 200, 200)))
case("ReverseSequence", lambda n: call(floats(50 * n, 8, 128), 1 + below(50 * n, 8)))
case("OneHot", lambda n: call(below(100, 500 * n), ints(100), reals(0, 1)))
case("Col2Im", lambda n: call(floats(1, 8 * 9, 20 * n * 40), ints(20 * n, 40), ints(3, 3), pads=[1] * 4))

# Indexing and selection

case("Gather", lambda n: call(weights(5000, 384), below(5000, 128 * n)), "rows")
case("Gather", lambda n: call(rows(n), below(384, 200), axis=1), "columns")
case("GatherElements", lambda n: call(rows(n), below(384, 128 * n, 384), axis=1))
case("GatherND", lambda n: call(floats(100, 100, 16), below(100, 3000 * n, 2)))
case("ScatterElements", lambda n: call(rows(n), below(384, 128 * n, 100), floats(128 * n, 100), axis=1))
case(
    "ScatterElements",
    lambda n: call(floats(500, 64), below(500, 800 * n, 64), floats(800 * n, 64), reduction="add"),
    "sums",
)
case(
    "ScatterND",
    lambda n: call(floats(2000 * n, 64), RANDOM.permutation(2000 * n)[::2, None].copy(), floats(1000 * n, 64)),
)
case("TopK", lambda n: call(floats(100000 * n), ints(100), outputs=2), "100 of 100,000")
case("TopK", lambda n: call(np.sort(floats(100000 * n)), ints(100), outputs=2), "rising")
case("TopK", lambda n: call(floats(10000 * n), ints(10000 * n), outputs=2), "all")
case("TopK", lambda n: call(floats(32 * n, 1000), ints(5), outputs=2), "5 of 1,000")
case("TopK", lambda n: call(floats(512 * n, 8), ints(2), outputs=2), "2 of 8")
case("TopK", lambda n: call(floats(1000 * n, 80), ints(1), outputs=2), "1 of 80")
case("NonMaxSuppression", lambda n: detections(n, 80, 0.001), "8,400 x 80, 0.1% pass")
case("NonMaxSuppression", lambda n: detections(n, 4, 1), "8,400 x 4, all pass")
case("NonZero", lambda n: call(flags(100 * n, 1000)), "half")
case("NonZero", lambda n: call(fractions(100000 * n) > 0.98), "few")
case("NonZero", lambda n: call(np.maximum(floats(n, 100, 1000) - 2, 0)), "floats")
case("Compress", lambda n: call(floats(8400 * n, 6), flags(8400 * n), axis=0))
case("Compress", lambda n: call(floats(100000 * n), flags(100000 * n)), "flat")
case("Unique", lambda n: call(below(1000, 5000 * n), outputs=4))

# Reductions and norms

REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"
case(REDUCTIONS, lambda n: call(rows(n), ints(1)))
case("ReduceSum ReduceMax", lambda n: call(rows(n), ints(0)), "columns")
case("ReduceSum ReduceMax", lambda n: call(floats(20000 * n, 3), ints(1)), "narrow")
case("ReduceSum", lambda n: call(fractions(128 * n, 384)), "all")
case("ReduceProd ReduceLogSum", lambda n: call(fractions(2000 * n, 24) + 0.5, ints(1)))
case("ArgMax ArgMin", lambda n: call(rows(n), axis=1))
case("ArgMax", lambda n: call(image(n, 21), axis=1), "channels")
case("CumSum", lambda n: call(fractions(128 * n, 384), scalar(1, np.int64)))
case("CumSum", lambda n: call(fractions(128 * n, 384), scalar(0, np.int64)), "columns")
case("Softmax LogSoftmax Hardmax LpNormalization", lambda n: call(rows(n)))
case("Softmax", lambda n: call(floats(1, 16, 4, 840 * n), axis=1), "channels")
case("Softmax", lambda n: call(floats(10000 * n, 2)), "narrow")
case("LayerNormalization", lambda n: call(rows(n), weights(384), weights(384)))
case("RMSNormalization", lambda n: call(rows(n), weights(384), opset=23))
case("InstanceNormalization", lambda n: call(image(n), weights(32), weights(32)))
case("GroupNormalization", lambda n: call(image(n), weights(32), weights(32), num_groups=8))
case("BatchNormalization", lambda n: call(image(n), weights(32), weights(32), weights(32), Constant(fractions(32))))
case("MeanVarianceNormalization GlobalAveragePool GlobalMaxPool GlobalLpPool", lambda n: call(image(n)))
case("LRN", lambda n: call(image(n), size=5))
case("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", lambda n: call(rows(n), below(384, 128 * n)))

# Windows and sampling

case("MaxPool AveragePool LpPool", lambda n: call(image(n), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
case("MaxPool AveragePool", lambda n: call(image(n), kernel_shape=[13, 13], pads=[6] * 4), "13 x 13")
case("MaxPool", lambda n: call(image(n), outputs=2, kernel_shape=[2, 2], strides=[2, 2]), "indices")
case("MaxUnpool", unpooling)
case("Conv", lambda n: call(image(n), weights(32, 32, 3, 3), pads=[1] * 4))
case("Conv", lambda n: call(image(n), weights(32, 1, 3, 3), pads=[1] * 4, group=32), "depthwise")
case("Conv", lambda n: call(image(n), weights(32, 4, 3, 3), pads=[1] * 4, group=8), "groups")
case("Conv", lambda n: call(image(n), weights(1, 32, 3, 3), pads=[1] * 4), "one filter")
case("Conv", lambda n: call(image(n), weights(32, 32, 3, 3), pads=[36] * 4, dilations=[36, 36]), "dilated")
case("Conv", lambda n: call(floats(1, 64, 300 * n), weights(64, 64, 5), pads=[2, 2]), "1D")
case("Conv", lambda n: call(floats(1, 16, 4 * n, 16, 16), weights(16, 16, 3, 3, 3), pads=[1] * 6), "3D")
case("ConvTranspose", lambda n: call(image(n), weights(32, 16, 4, 4), strides=[2, 2], pads=[1] * 4))
case("DeformConv", deformable)
for mode in "nearest", "linear", "cubic":
    case("Resize", lambda n, mode=mode: call(image(n, 8), None, reals(1, 1, 2, 2), mode=mode), mode)  # type: ignore[misc]
case("Resize", lambda n: call(image(n, 8), None, reals(1, 1, 1.7, 1.7)), "nearest, uneven")
case("Resize", lambda n: call(floats(1, 3, 100 * n, 640), None, reals(1, 1, 0.35, 0.35), mode="linear"), "down")
case(
    "Resize",
    lambda n: call(floats(1, 3, 100 * n, 640), None, reals(1, 1, 0.35, 0.35), mode="linear", antialias=1),
    "antialias",
)
case("GridSample", lambda n: call(image(n, 16), fractions(1, 40 * n, 40, 2) * 2 - 1))
case("GridSample", lambda n: call(image(n, 3), fractions(1, 100 * n, 100, 2) * 2 - 1), "3 channels")
case("AffineGrid", lambda n: call(floats(1, 2, 3), ints(1, 3, 100 * n, 200)))
case("RoiAlign", lambda n: regions(n, 2))
case("RoiAlign", lambda n: regions(n, 0), "adaptive")
case(
    "MaxRoiPool",
    lambda n: call((x := image(n, 64)), np.pad(boxes(50, x.shape[2]), ((0, 0), (1, 0))), pooled_shape=[7, 7]),
)

# Products, sequences and signals

case("MatMul Gemm", lambda n: call(rows(n), weights(384, 384)))
case("MatMul", lambda n: call(floats(1, 384), floats(384, 384 * n)), "vector")
case("MatMul", lambda n: call(floats(2000 * n, 4, 4), floats(2000 * n, 4, 4)), "tiny")
case("Einsum", lambda n: call(floats(n, 8, 64, 32), floats(n, 8, 64, 32), equation="bhid,bhjd->bhij"))
case("Det", lambda n: call(floats(500 * n, 3, 3)))
case("Attention", lambda n: call(floats(1, 4, 32 * n, 64), *floats(2, 1, 4, 128, 64), opset=23))
case("RotaryEmbedding", lambda n: call(floats(1, 8, 64 * n, 64), *floats(2, 1, 64 * n, 32), opset=23))
case("RNN", recurrent(1))
case("GRU", recurrent(3))
case("LSTM", recurrent(4))
case("DFT", lambda n: call(floats(20 * n, 512, 1), onesided=1))
case("DFT", lambda n: call(floats(1, 1024 if n == 1 else 8192, 2)), "long")
case("STFT", lambda n: call(floats(1, 8000 * n, 1), scalar(160, np.int64), Constant(fractions(512))))
