"""The layers that random ONNX graphs are made of. Each takes the graph and a tensor, and adds a node or a few."""

import contextlib
import math

import numpy as np
from onnx import helper
from onnx_cases import floats, ints
from random_onnx import MOST_ELEMENTS, Graph, Unfit

SIZES = [1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 96, 130]
MOST_PRODUCTS = 4e7
LAYERS = []


def layer(weight, kinds="f", ranks=range(7)):
    def register(function):
        LAYERS.append((function, weight, kinds, ranks))
        return function

    return register


def first_shape(g, rank):
    while True:
        shape = [g.choice(SIZES) for _ in range(rank)]
        shape[0] = g.choice([1, 1, 1, 2, 3]) if rank > 2 else shape[0]
        if math.prod(shape) <= MOST_ELEMENTS / 4:
            return shape


def random_graph(seed):
    """The graph, and the inner tensors that are outputs as well.

    Each graph favours a few layers. That makes long runs of one kind, which are what gets fused."""
    g = Graph(seed)
    dtype = g.choice([np.float32, np.float32, np.float16])
    favoured = g.choices(LAYERS, [weight for _, weight, _, _ in LAYERS], k=g.randint(0, 5))
    shape = first_shape(g, g.choice([1, 2, 2, 3, 3, 3, 4, 4, 4, 5]))
    if g.chance(0.3):
        side = g.choice([7, 8, 13, 14, 16, 19, 28, 32])
        shape = [g.choice([1, 1, 1, 2]), g.choice([3, 16, 24, 32, 40, 64]), side, g.choice([side, side + 3, 2 * side])]
        favoured += [
            each for each in LAYERS if each[0] in (conv, residual, inverted_residual, activation, gate, outliers)
        ]
    g.input(g.normal(shape, dtype))
    length = g.randint(3, 30)
    for _ in range(4 * length):
        values = g.tame_values()
        x = values[-1] if g.chance(0.75) else g.choice(values)
        layers = favoured if favoured and g.chance(0.6) else LAYERS
        fitting = [(add, weight) for add, weight, kinds, ranks in layers if x.dtype.kind in kinds and x.rank in ranks]
        if fitting and len(g.nodes) < length:
            with contextlib.suppress(Unfit):
                g.choices(*zip(*fitting))[0](g, x)
    return g, [name for name in g.values if g.chance(0.1)]


# ---- Parts ----


def any_axis(g, x):
    return g.randrange(-x.rank if g.opset >= 11 else 0, x.rank)


def some_axes(g, x):
    axes = g.sample(range(x.rank), g.randint(1, x.rank))
    return [axis - x.rank if g.opset >= 11 and g.chance(0.3) else axis for axis in axes]


def with_lists(g, operator, x, since, outputs=1, attributes=None, **lists):
    """Add a node whose lists were attributes before one opset, and are inputs from then on."""
    add = getattr(g, operator)
    if g.opset < since:
        return add(x, outputs=outputs, **lists, **(attributes or {}))
    return add(x, *[ints(*values) for values in lists.values()], outputs=outputs, **(attributes or {}))


def data(g, shape, dtype, scale=1):
    kind = np.dtype(dtype).kind
    if kind == "f":
        return g.normal(shape, dtype, scale)
    return g.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape, dtype)


def weights(g, shape, dtype, depth=1):
    array = data(g, shape, dtype, depth**-0.5)
    return g.input(array) if g.chance(0.15) else array


def broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1]))


def partner(g, x, dtype=None):
    """Something that broadcasts with x: an earlier tensor, a constant or a new input."""
    dtype = dtype or x.dtype
    earlier = [y for y in g.tame_values() if y.dtype == dtype and broadcasts(x.shape, y.shape)]
    earlier = [y for y in earlier if math.prod(np.broadcast_shapes(x.shape, y.shape)) <= MOST_ELEMENTS]
    if earlier and g.chance(0.55):
        return g.choice(earlier)
    shape = [1 if g.chance(0.4) else size if size > 1 else g.choice([1, 1, 3]) for size in x.shape]
    return weights(g, shape[g.randint(0, x.rank) :], dtype)


def divisor(g, size):
    return g.choice([n for n in range(1, size + 1) if size % n == 0])


def window(g, x, dilates=True):
    axes = x.rank - 2
    size, stride = g.choice([1, 1, 2, 3, 3, 3, 5, 7]), g.choice([1, 1, 1, 2, 2, 3])
    kernel = [size if g.chance(0.85) else g.randint(1, 4) for _ in range(axes)]
    attributes = {"kernel_shape": kernel, "strides": [stride if g.chance(0.9) else 1 for _ in range(axes)]}
    if dilates and g.chance(0.15):
        attributes["dilations"] = [g.randint(1, 3) for _ in range(axes)]
    elif g.chance(0.15) and all(k >= s for k, s in zip(kernel, attributes["strides"])):
        return attributes | {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER"])}
    pads = [k // 2 for k in kernel] * 2 if g.chance(0.6) else [g.randrange(k) for k in kernel * 2]
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, attributes.get("dilations", [1] * axes))]
    if any(x.shape[2 + i] + pads[i] + pads[axes + i] < reach[i] for i in range(axes)):
        raise Unfit("the window is larger than the input")
    return attributes | {"pads": pads}


def filters(g, x):
    """A convolution's attributes, and the shape of its weights."""
    channels, attributes = x.shape[1], window(g, x)
    groups = g.choice([1, 1, 1, channels, channels, divisor(g, channels)])
    each = g.choice(SIZES) if groups == 1 else g.choice([1, 1, 1, 2, 3, 8])
    if x.array.size * math.prod(attributes["kernel_shape"]) * each > MOST_PRODUCTS:
        raise Unfit("too slow for the evaluator")
    return attributes | {"group": groups}, [groups * each, channels // groups, *attributes["kernel_shape"]]


# ---- Elementwise ----


@layer(10)
def activation(g, x):
    plain = "Relu Relu Relu Sigmoid Tanh Erf Exp Abs Neg Softplus Softsign HardSwish Mish Selu Sin Cos Identity"
    if g.chance(0.7):
        return getattr(g, g.choice(plain.split()))(x)
    if g.opset >= 20 and g.chance(0.4):
        return g.Gelu(x, approximate=g.choice(["none", "tanh"]))
    return getattr(g, g.choice(["LeakyRelu", "Elu", "HardSigmoid", "Celu"]))(x, alpha=g.uniform(0.1, 1.5))


@layer(2)
def function_of_a_positive(g, x):
    positive = g.Add(g.Abs(x), x.dtype.type(0.5))
    if g.chance(0.3):
        return g.Div(partner(g, x), positive)
    return getattr(g, g.choice(["Sqrt", "Log", "Reciprocal"]))(positive)


@layer(1)
def power(g, x):
    g.Pow(x, x.dtype.type(g.choice([0, 1, 2, 2, 3, 4, 0.5, -1])))


@layer(1)
def rounding(g, x):
    getattr(g, g.choice(["Floor", "Ceil", "Round", "Sign"]))(x)


@layer(2)
def clip(g, x):
    low, high = g.choice([(0, 6), (-1, 1), (0.25, None), (None, 0.5)])
    if g.opset < 11:
        return g.Clip(x, min=None if low is None else float(low), max=None if high is None else float(high))
    return g.Clip(x, *[None if bound is None else x.dtype.type(bound) for bound in (low, high)])


@layer(12, "fi")
def arithmetic(g, x):
    operands = [x, partner(g, x)]
    g.shuffle(operands)
    getattr(g, g.choice(["Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Sum", "Mean"]))(*operands)


@layer(2, "iu")
def integer_division(g, x):
    by = x.dtype.type(g.choice([1, 2, 3, 7, 8] + [-2, -3] * (x.dtype.kind == "i")))
    g.Div(x, by) if g.chance(0.5) else g.Mod(x, by, fmod=g.randrange(2))


@layer(1, ranks=range(2, 6))
def prelu(g, x):
    g.PRelu(x, weights(g, [x.shape[1]] + [1] * (x.rank - 2), x.dtype))


@layer(2, "fi")
def select(g, x):
    condition = getattr(g, g.choice(["Greater", "Less", "Equal"]))(x, partner(g, x))
    if g.chance(0.3):
        condition = getattr(g, g.choice(["And", "Or", "Xor"]))(g.Not(condition), partner(g, condition))
    g.Where(condition, x, partner(g, condition, x.dtype))


@layer(2, "fiub")
def cast(g, x):
    g.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(g.choice(["f4", "f4", "f4", "f2", "f2", "i4", "i8"]))))


# ---- Products and windows ----


@layer(16, ranks=[3, 4, 4, 5])
def conv(g, x):
    attributes, shape = filters(g, x)
    bias = weights(g, shape[:1], x.dtype) if g.chance(0.7) else None
    return g.Conv(x, weights(g, shape, x.dtype, math.prod(shape[1:])), bias, **attributes)


@layer(4, ranks=[4])
def inverted_residual(g, x):
    channels, wide, size, stride = x.shape[1], g.choice(SIZES), g.choice([3, 3, 5, 7]), g.choice([1, 1, 2])
    y = g.Relu(g.Conv(x, weights(g, [wide, channels, 1, 1], x.dtype, channels), data(g, [wide], x.dtype)))
    taps = weights(g, [wide, 1, size, size], x.dtype, size * size)
    y = activation(g, g.Conv(y, taps, group=wide, pads=[size // 2] * 4, strides=[stride] * 2))
    y = g.Conv(y, weights(g, [channels, wide, 1, 1], x.dtype, wide))
    if stride == 1:
        g.Add(x, y)


@layer(4, ranks=[4])
def residual(g, x):
    channels = x.shape[1]
    if x.array.size * 9 * channels > MOST_PRODUCTS:
        raise Unfit("too slow for the evaluator")
    taps = data(g, [channels, channels, 3, 3], x.dtype, (9 * channels) ** -0.5)
    y = g.Conv(x, taps, data(g, [channels], x.dtype), pads=[1] * 4)
    g.Relu(g.Add(y, x) if g.chance(0.7) else y)


@layer(2, ranks=[4])
def gate(g, x):
    channels = x.shape[1]
    y = g.Conv(g.GlobalAveragePool(x), data(g, [channels, channels, 1, 1], x.dtype)) if g.chance(0.6) else x
    g.Mul(x, g.Sigmoid(y))


@layer(2, ranks=range(1, 5))
def einsum(g, x):
    sizes = dict(zip("abcd", x.shape)) | {"y": g.choice(SIZES[:12]), "z": g.choice(SIZES[:12])}
    left, right = "abcd"[: x.rank], "".join(g.sample(list(sizes), g.randint(1, 3)))
    letters = sorted({*left, *right})
    result = "".join(g.sample(letters, g.randint(max(len(letters) - 2, 0), len(letters))))
    other = weights(g, [sizes[letter] for letter in right], x.dtype, sizes[left[-1]])
    g.Einsum(x, other, equation=f"{left},{right}->{result}")


@layer(2, ranks=[3, 4])
def conv_transpose(g, x):
    attributes, shape = filters(g, x)
    attributes.pop("auto_pad", None)
    attributes["output_padding"] = [g.randrange(stride) for stride in attributes["strides"]]
    taps = weights(g, [x.shape[1], shape[0] // attributes["group"], *shape[2:]], x.dtype, math.prod(shape[1:]))
    g.ConvTranspose(x, taps, data(g, shape[:1], x.dtype) if g.chance(0.5) else None, **attributes)


@layer(4, ranks=[3, 4, 5])
def pool(g, x):
    if g.chance(0.25):
        return g.GlobalAveragePool(x) if g.chance(0.7) else g.GlobalMaxPool(x)
    attributes = window(g, x, dilates=False)
    if g.opset >= 19 and "pads" in attributes and g.chance(0.3):
        attributes["ceil_mode"] = 1
    if g.chance(0.5):
        return g.MaxPool(x, **attributes)
    return g.AveragePool(x, count_include_pad=g.randrange(2), **attributes)


@layer(10, ranks=range(1, 6))
def matmul(g, x):
    on_the_left = x.rank == 1 or g.chance(0.8)
    depth = x.shape[-1 if on_the_left else -2]
    batch = [g.choice([1, size]) for size in x.shape[:-2]] if g.chance(0.25) else []
    matrix = [depth, g.choice(SIZES)][:: 1 if on_the_left else -1]
    other = weights(g, batch + matrix if g.chance(0.93) else [depth], x.dtype, depth)
    g.MatMul(x, other) if on_the_left else g.MatMul(other, x)


@layer(5, ranks=range(2, 6))
def gemm(g, x):
    x = x if x.rank == 2 else g.Flatten(x, axis=g.randrange(x.rank))
    flip_a, flip_b, columns = int(g.chance(0.2)), g.randrange(2), g.choice(SIZES)
    rows, depth = x.shape[:: -1 if flip_a else 1]
    b = weights(g, [depth, columns][:: -1 if flip_b else 1], x.dtype, depth)
    c = weights(g, g.choice([[columns], [columns], [rows, 1], [rows, columns], []]), x.dtype)
    g.Gemm(x, b, c, transA=flip_a, transB=flip_b, alpha=g.choice([1.0, 1.0, 0.5]), beta=g.choice([1.0, 1.0, -2.0]))


@layer(3, ranks=[3])
def attention(g, x):
    batch, length, width = x.shape
    heads = divisor(g, width)

    def project(order):
        y = g.MatMul(x, weights(g, [width, width], x.dtype, width))
        return g.Transpose(g.Reshape(y, ints(batch, length, heads, -1)), perm=order)

    scores = g.Mul(g.MatMul(project([0, 2, 1, 3]), project([0, 2, 3, 1])), x.dtype.type((width / heads) ** -0.5 / 2))
    if g.chance(0.5):
        scores = g.Add(scores, np.triu(np.full((length, length), -30, x.dtype), 1))
    mixed = g.MatMul(g.Softmax(scores, axis=3), project([0, 2, 1, 3]))
    g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), ints(0, 0, -1))


@layer(1, ranks=[3])
def recurrent(g, x):
    operator, gates = g.choice([("LSTM", 4), ("GRU", 3)])
    direction, hidden = g.choice(["forward", "reverse", "bidirectional"]), g.choice(SIZES[:16])
    rows = [1 + (direction == "bidirectional"), gates * hidden]
    w, r = (data(g, [*rows, depth], x.dtype, depth**-0.5) for depth in (x.shape[2], hidden))
    if x.shape[0] > 4:
        raise Unfit("too slow to compile")
    bias = data(g, [rows[0], 2 * rows[1]], x.dtype)
    getattr(g, operator)(x, w, r, bias, hidden_size=hidden, direction=direction, outputs=2)


# ---- Reductions ----


@layer(5, "fi", range(1, 7))
def reduce(g, x):
    kinds = ["Sum", "Sum", "Max", "Min"] + ["Mean", "Mean", "L1", "L2", "SumSquare", "LogSumExp"] * (
        x.dtype.kind == "f"
    )
    kind = g.choice(kinds)
    keep = {"keepdims": int(g.chance(0.7))}
    with_lists(g, "Reduce" + kind, x, 13 if kind == "Sum" else 18, attributes=keep, axes=some_axes(g, x))


@layer(3, ranks=range(1, 7))
def softmax(g, x):
    getattr(g, g.choice(["Softmax", "Softmax", "LogSoftmax"]))(x, axis=any_axis(g, x))


@layer(6, ranks=range(2, 6))
def normalise(g, x):
    kind = g.choice(["batch", "instance", "layer", "layer"])
    scale, bias, mean, spread = (data(g, [x.shape[1]], x.dtype) for _ in range(4))
    if kind == "batch":
        return g.BatchNormalization(x, scale, bias, mean, np.abs(spread) + x.dtype.type(0.5))
    if kind == "instance" and math.prod(x.shape[2:]) > 1:  # ONNX Runtime loses digits of a lone element
        return g.InstanceNormalization(x, scale, bias, epsilon=1e-2)
    axis = g.choice([x.rank - 1, g.randrange(1, x.rank)])
    if g.opset >= 17 and g.chance(0.7):
        scale, bias = (data(g, x.shape[axis:], x.dtype) for _ in range(2))
        return g.LayerNormalization(x, scale, bias if g.chance(0.7) else None, axis=axis, epsilon=1e-2)
    centred = g.Sub(x, with_lists(g, "ReduceMean", x, 18, axes=[axis]))
    variance = with_lists(g, "ReduceMean", g.Mul(centred, centred), 18, axes=[axis])
    return g.Div(centred, g.Sqrt(g.Add(variance, x.dtype.type(1e-2))))


@layer(2, "fi", range(1, 7))
def ordered(g, x):
    axis, kind = any_axis(g, x), g.choice(["ArgMax", "ArgMin", "TopK", "CumSum"])
    if kind == "TopK":
        return g.TopK(x, ints(g.randint(1, x.shape[axis])), axis=axis, largest=g.randrange(2), outputs=2)
    if kind == "CumSum":
        return g.CumSum(x, np.int64(axis), exclusive=g.randrange(2), reverse=g.randrange(2))
    return getattr(g, kind)(x, axis=axis, keepdims=g.randrange(2))


# ---- Movement ----


@layer(5, "fiub", range(2, 7))
def transpose(g, x):
    g.Transpose(x, perm=g.sample(range(x.rank), x.rank))


@layer(5, "fiub")
def reshape(g, x):
    kept = g.randint(0, min(x.rank, 3))
    shape, rest = [g.choice([0, size]) for size in x.shape[:kept]], math.prod(x.shape[kept:])
    for _ in range(g.randint(0, 4 - kept)):
        shape.append(divisor(g, rest))
        rest //= shape[-1]
    g.Reshape(x, ints(*shape, g.choice([-1, rest])))


@layer(1, "fiub", range(1, 6))
def reshape_by_a_computed_shape(g, x):
    first = g.Gather(g.Shape(x), ints(g.randrange(x.rank)))
    g.Reshape(x, g.Concat(first, ints(-1), axis=0))


@layer(2, "fiub", range(6))
def unit_axis(g, x):
    if 1 in x.shape and g.chance(0.6):
        return with_lists(g, "Squeeze", x, 13, axes=[x.shape.index(1)])
    return with_lists(g, "Unsqueeze", x, 13, axes=[g.randint(0, x.rank)])


@layer(4, "fiub", range(1, 7))
def slice_(g, x):
    axes = some_axes(g, x)[:2]
    spans = [sorted(g.sample(range(x.shape[axis] + 1), 2)) for axis in axes]
    lists = {
        "starts": [start for start, _ in spans],
        "ends": [g.choice([end, 2**62]) for _, end in spans],
        "axes": axes,
    }
    if g.opset >= 10:
        lists["steps"] = [g.choice([1, 1, 2, 3]) for _ in axes]
        if g.chance(0.2):
            lists["starts"][0], lists["ends"][0], lists["steps"][0] = spans[0][1] - 1, -(2**62), -lists["steps"][0]
    with_lists(g, "Slice", x, 10, **lists)


@layer(2, "fiub", range(1, 7))
def split(g, x):
    axis = any_axis(g, x)
    cuts = sorted({0, x.shape[axis], x.shape[axis] // 2, g.randrange(x.shape[axis])})
    with_lists(g, "Split", x, 13, len(cuts) - 1, {"axis": axis}, split=np.diff(cuts).tolist())


@layer(4, "fiub", range(1, 7))
def concat(g, x):
    axis = any_axis(g, x)

    def resized(y, size):
        return [size if i == axis % x.rank else n for i, n in enumerate(y.shape)]

    fitting = [y for y in g.tame_values() if (y.dtype, y.rank, resized(y, 0)) == (x.dtype, x.rank, resized(x, 0))]
    parts = [x, *g.choices(fitting, k=g.randint(1, 2))]
    if g.chance(0.3):
        parts.append(weights(g, resized(x, g.randint(1, 5)), x.dtype))
    g.shuffle(parts)
    g.Concat(*parts, axis=axis)


@layer(3, ranks=range(1, 6))
def pad(g, x):
    mode = g.choice(["constant", "constant", "reflect", "edge"])
    pads = [
        g.randrange(min(size, 4)) if i >= x.rank - 2 or g.chance(0.2) else 0 for i, size in [*enumerate(x.shape)] * 2
    ]
    fill = g.choice([0.0, 0.0, 1.5])
    g.Pad(x, mode=mode, pads=pads, value=fill) if g.opset < 11 else g.Pad(x, ints(*pads), x.dtype.type(fill), mode=mode)


@layer(2, "fiub", range(1, 6))
def repeat(g, x):
    if g.chance(0.5):
        return g.Tile(x, ints(*[g.choice([1, 1, 2, 3]) for _ in x.shape]))
    return g.Expand(x, ints(*[g.choice([1, 2, 5] if size == 1 else [1, size]) for size in x.shape]))


@layer(3, "fiub", range(1, 6))
def index(g, x):
    axis, kind = any_axis(g, x), g.choice(["Gather", "Gather", "GatherElements", "ScatterElements", "GatherND"])
    size, place = x.shape[axis], g.choice([g.input, np.asarray])
    lowest = -size if g.opset >= 11 else 0
    if kind == "Gather":
        return g.Gather(x, place(g.integers(lowest, size, g.choice([[], [1], [5], [2, 3]]))), axis=axis)
    if kind == "GatherND":
        return g.GatherND(x, place(g.integers(0, x.shape[:2], [3, len(x.shape[:2])])))
    if kind == "GatherElements":
        return g.GatherElements(x, place(g.integers(lowest, size, x.shape)), axis=axis)
    distinct = g.arrays.random(x.shape).argsort(axis).take(range(g.randint(1, size)), axis)
    return g.ScatterElements(x, place(distinct), weights(g, distinct.shape, x.dtype), axis=axis)


@layer(1, ranks=[4])
def shuffle_pixels(g, x):
    if x.shape[1] % 4:
        return g.SpaceToDepth(x, blocksize=2)
    return g.DepthToSpace(x, blocksize=2, mode=g.choice(["DCR", "CRD"]) if g.opset >= 11 else None)


@layer(1, ranks=range(2, 6))
def triangle(g, x):
    g.Trilu(x, np.int64(g.randint(-2, 2)), upper=g.randrange(2))


@layer(2, ranks=[4])
def resize(g, x):
    mode = g.choice(["nearest", "linear", "linear", "cubic"])
    if g.opset < 11:
        return g.Upsample(x, floats(1, 1, 2, g.randint(1, 3)), mode=mode.replace("cubic", "linear"))
    if mode == "nearest":  # other scales put samples on ties
        scales = floats(1, 1, *g.choices([0.5, 1, 2, 2, 4], k=2))
        return g.Resize(x, floats(), scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    sizes = ints(*x.shape[:2], *[g.randint(2, 2 * size + 1) for size in x.shape[2:]])
    corners = g.choice(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
    unused = floats() if g.opset < 13 else None
    return g.Resize(x, unused, unused, sizes, mode=mode, coordinate_transformation_mode=corners)


# ---- Quantised ----


def quantise(g, x, exact=False):
    """The integers, their scale and their zero point. Some values saturate."""
    scale = max(float(np.abs(x.array).max()), 1e-2) / g.uniform(100, 140)
    scale = x.dtype.type(2.0 ** round(math.log2(scale)) if exact else scale)
    zero = g.choice([np.uint8(0), np.uint8(128), np.uint8(g.randrange(256)), np.int8(0), np.int8(g.randint(-128, 127))])
    return g.QuantizeLinear(x, scale, zero), scale, zero


def contraction(g, x):
    """A convolution or a product: its name, attributes, 7-bit weights and their output axis.

    ONNX Runtime's sums of pairs saturate on 8-bit weights with AVX2."""
    if x.rank in (3, 4) and g.chance(0.7):
        attributes, shape = filters(g, x)
        return "Conv", attributes, g.integers(-63, 64, shape, np.int8), 0
    return "MatMul", {}, g.integers(-63, 64, [x.shape[-1], g.choice(SIZES)], np.int8), 1


@layer(4, ranks=range(2, 5))
def quantised_by_pairs(g, x):
    y = g.DequantizeLinear(*quantise(g, x))
    operator, attributes, w, axis = contraction(g, x)
    shape = [w.shape[axis]] if g.opset >= 13 and g.chance(0.6) else []
    scale = np.asarray(g.arrays.uniform(0.5, 2, shape) / 40 * (w.size / w.shape[axis]) ** -0.5, x.dtype)
    w = g.DequantizeLinear(w, scale, g.integers(0, g.choice([1, 1, 3]), shape, np.int8), axis=axis if shape else None)
    y = getattr(g, operator)(y, w, **attributes)
    g.DequantizeLinear(*quantise(g, g.Relu(y) if g.chance(0.5) else y))


@layer(3, ranks=range(2, 5))
def quantised_operator(g, x):
    q, scale, zero = quantise(g, x, exact=True)
    operator, attributes, w, axis = contraction(g, x)
    w_zero, shrink = np.int8(g.choice([0, 0, -2])), 2.0 ** round(math.log2(w.size / w.shape[axis]) / 2)
    if g.chance(0.4):
        sums = getattr(g, operator + "Integer")(q, w // 8, zero, w_zero, **attributes)
        return g.Mul(g.Cast(sums, to=1), np.float32(scale / 4 / shrink))
    bias = [g.integers(-999, 999, w.shape[:1], np.int32)] * (operator == "Conv")
    w_scale = np.float32(1 / 32 / shrink)
    y = getattr(g, "QLinear" + operator)(q, scale, zero, w, w_scale, w_zero, scale, zero, *bias, **attributes)
    return g.DequantizeLinear(y, scale, zero)


@layer(1, ranks=range(1, 5))
def quantised_dynamically(g, x):
    q, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    sums = g.MatMulInteger(q, g.integers(-7, 8, [x.shape[-1], g.choice(SIZES)], np.int8), zero)
    g.Mul(g.Cast(sums, to=1), g.Mul(scale, np.float32(0.05)))


# ---- Wild values ----


@layer(4, ranks=range(1, 6))
def masked_softmax(g, x):
    axis = g.randrange(x.rank) if g.opset >= 13 else x.rank - 1
    shape = [size if i == axis or g.chance(0.7) else 1 for i, size in enumerate(x.shape)]
    mask = (g.arrays.random(shape) < 0.7) & (g.arrays.random(shape) < 0.8).take([0], axis)  # some rows keep nothing
    fill = x.dtype.type(g.choice([-1e10, -1e20, -1e30, -3e38]) if x.dtype == np.float32 else -6e4)
    with g.wild("masks"):
        if x.dtype == np.float32 and g.chance(0.3):
            y = g.Add(x, g.Mul(g.Cast(g.Not(g.input(mask)), to=1), fill))
        else:
            y = g.Where(g.input(mask) if g.chance(0.7) else mask, x, fill)
        if g.chance(0.7):
            y = (
                g.Mul(y, x.dtype.type(g.uniform(0.6, 1)))
                if g.chance(0.7)
                else g.Div(y, x.dtype.type(g.uniform(1, 1.5)))
            )
        g.Softmax(y, axis=axis)


@layer(4, ranks=range(2, 6))
def outliers(g, x):
    """A few elements are spoilt. They pass through some sums, and then whatever they have reached is cleared."""
    value = x.dtype.type(g.choice([np.nan, np.nan, 1e9, -1e9, 1e25]) if x.dtype == np.float32 else np.nan)
    spoilt = np.zeros(x.shape, bool)
    spoilt.flat[g.arrays.integers(0, spoilt.size, g.randint(1, 3))] = True
    with g.wild("outliers"):
        y = g.Where(g.input(spoilt), value, x)
        for _ in range(g.randint(1, 2)):
            y = mix(g, y)
        g.Where(g.Less(g.Abs(y), x.dtype.type(20)), y, x.dtype.type(0))


def mix(g, x):
    if x.rank == 4 and x.array.size * 9 * x.shape[1] <= MOST_PRODUCTS and g.chance(0.6):
        return g.Conv(x, data(g, [x.shape[1], x.shape[1], 3, 3], x.dtype, (9 * x.shape[1]) ** -0.5), pads=[1] * 4)
    if x.rank > 2 and g.chance(0.6):
        return conv(g, x) if g.chance(0.7) else g.AveragePool(x, **window(g, x, dilates=False))
    if g.chance(0.3):
        return g.Softmax(x, axis=x.rank - 1)
    return g.MatMul(x, weights(g, [x.shape[-1], g.choice(SIZES)], x.dtype, x.shape[-1]))
