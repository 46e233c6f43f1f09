"""Quantised models that reach each way of multiplying bytes, and the edges of each. Most outputs are exact."""

import numpy as np

U8, I8 = np.uint8, np.int8


def number(m, value, dtype):
    return m.constant(np.array(value, dtype))


def weights(m, shape, bound, dtype=I8):
    """Up to 64 keeps two products within int16, as 127 does on Arm. The first column is all at the bound."""
    values = m.random.integers(-bound, min(bound, 127), shape, endpoint=True)
    (values if len(shape) > 2 else values.T)[0] = -bound
    return m.constant((values + 128 * (dtype == U8)).astype(dtype))


def codes(m, *shape, dtype=U8):
    """A third are at each end of the range."""
    info = np.iinfo(dtype)
    ends = m.random.choice(np.array([info.min, info.max], dtype), shape)
    return m.given(np.where(m.random.random(shape) < 2 / 3, ends, m.values(shape, dtype)))


def crowded_codes(m, shape, zero, spread, dtype=U8):
    """As a network's are: near the zero point, but for one in 200."""
    info = np.iinfo(dtype)
    near = m.random.normal(zero, spread, shape).clip(info.min, info.max).astype(dtype)
    return m.given(np.where(m.random.random(shape) < 0.005, m.values(shape, dtype), near))


def products_of_crowds(m):
    """Without VNNI these are tamed, for one step, two or four. Weights of seven bits allow larger sums."""
    for zero, spread, dtype, bound in (0, 9, U8, 128), (3, 35, U8, 127), (-9, 26, I8, 128), (250, 20, U8, 64):
        x = crowded_codes(m, (36, 528), zero, spread, dtype)
        m.op("MatMulInteger", x, weights(m, (528, 128), bound), m.given(np.array(zero, dtype)))
    x = crowded_codes(m, (1, 20, 9, 23), 7, 9)
    m.op("ConvInteger", x, weights(m, (16, 20, 3, 2), 128), number(m, 7, U8), pads=[1] * 4, strides=[1, 2])


def products(m):
    for bound, dtype, zero in (64, U8, 255), (65, I8, -128), (128, U8, 3):
        m.op("MatMulInteger", codes(m, 5, 45, dtype=dtype), weights(m, (45, 21), bound), number(m, zero, dtype))
    m.op("ConvInteger", codes(m, 1, 64, 4, 5), weights(m, (16, 64, 3, 3), 127), number(m, 3, U8), pads=[1] * 4)
    m.op("MatMulInteger", codes(m, 1, 2048), weights(m, (2048, 3), 128))
    w_zero = m.constant(m.values(20, U8))  # the codes' own sums come into it
    m.op("MatMulInteger", codes(m, 3, 24), weights(m, (24, 20), 128, U8), m.given(np.array(77, U8)), w_zero)
    for channels, group in (3, 1), (24, 2):
        x, w = codes(m, 2, channels, 4, 9), weights(m, (18, channels // group, 3, 5), 128)
        m.op("ConvInteger", x, w, number(m, 131, U8), group=group, pads=[1, 2, 3, 0], strides=[1, 2])
    x = m.op("DequantizeLinear", codes(m, 2, 20), number(m, 0.1, np.float32), number(m, 9, U8))
    scales = m.constant(m.values(20, np.float32))  # along the depth, so they cannot leave the sum
    m.op("MatMul", x, m.op("DequantizeLinear", weights(m, (20, 8), 127), scales, axis=0))


def stacks(m):
    for bound, dtype, taps, attributes in [
        (64, U8, (3, 3), {"pads": [1] * 4}),
        (127, I8, (3, 3), {"pads": [0, 0, 1, 1], "strides": [2, 2]}),
        (128, U8, (5, 2), {"pads": [6, 3, 2, 1], "dilations": [1, 2]}),
    ]:
        x, w = codes(m, 2, 19, 6, 9, dtype=dtype), weights(m, (19, 1, *taps), bound)
        m.op("ConvInteger", x, w, m.given(np.array(101, dtype)), group=19, **attributes)


def squares(m):
    """Winograd in whole numbers, with every code and weight at the end of its range in some filter."""
    for channels, side, bound in (72, 26, 128), (130, 7, 127):
        x = codes(m, 1, channels, side, side + 1)
        m.inputs[x][..., :6, :6] = 255
        m.op("ConvInteger", x, weights(m, (40, channels, 3, 3), bound), number(m, 0, U8), pads=[1, 0, 1, 2])


def requantising(m):
    """Scales are small multiples of powers of two, so ties are many, and floats hold everything exactly."""

    def through(x, scale, zero, dtype=U8):
        parameters = number(m, scale, np.float32), number(m, zero, dtype)
        return m.op("DequantizeLinear", m.op("QuantizeLinear", x, *parameters), *parameters)

    def conv(x, columns, channels, **attributes):
        scales = m.constant(2 ** m.random.integers(-9, -7, columns).astype(np.float32))
        w = m.op("DequantizeLinear", weights(m, (columns, channels, 3, 3), 127), scales, axis=0)
        return m.op("Conv", x, w, m.constant(np.arange(columns, dtype=np.float32) / 4), pads=[1] * 4, **attributes)

    wild = m.values((1, 3, 8, 6), np.float32, 3)
    wild.flat[:4] = np.inf, -np.inf, 1e30, -1e30
    for dtype, zero in (U8, 127), (I8, -4):
        x = through(m.given(wild), 1 / 16, zero, dtype)
        y = through(
            m.op("Clip", conv(x, 16, 3), number(m, -2, np.float32), number(m, 6, np.float32)), 1 / 16, zero, dtype
        )
        z = through(conv(y, 16, 1, group=16), 1 / 8, zero - 1, dtype)
        z = through(m.op("Add", y, z), 1 / 4, zero, dtype)
        gate = through(m.op("Sigmoid", z), 1 / 255, 0)
        z = through(m.op("Mul", z, gate), 0.043, 7)
        pooled = through(m.op("MaxPool", z, kernel_shape=[3, 3], pads=[1] * 4), 0.043, 7)
        joined = through(m.op("Concat", pooled, y, z, axis=1), 3 / 32, zero, dtype)
        part = m.op("Slice", joined, *(number(m, [n], np.int64) for n in (5, 30, 1)))
        m.op("Neg", through(m.op("Pad", part, number(m, [0, 0, 1, 0, 0, 0, 0, 2], np.int64)), 1 / 8, 2))


def random_products(m, seed):
    """Shapes of every kind, for the sweep that $SPRAT_BYTE_SEEDS turns on."""
    m.random = np.random.default_rng(seed)

    def pick(*values):
        return values[m.random.integers(len(values))]

    def some_codes(shape, centre, spread, dtype):
        return crowded_codes(m, shape, centre, spread, dtype) if spread else codes(m, *shape, dtype=dtype)

    for _ in range(4):
        dtype, w_type, bound = pick(U8, I8), pick(I8, I8, U8), pick(64, 127, 128)
        zeros = [pick(m.constant, m.constant, m.given)(m.values((), dtype))]
        zeros.append(number(m, 128 * (w_type == U8) + pick(0, 0, 0, 5), w_type))
        channels, columns = pick(1, 3, 8, 16, 20, 32, 64, 72, 128, 200), pick(1, 7, 16, 24, 40, 64, 100)
        centre, spread = int((m.constants | m.inputs)[zeros[0]]), pick(0, 0, 4, 15, 30)
        if pick(True, False, False):
            x = some_codes((*pick((), (3,)), pick(1, 2, 13, 32, 49, 150), channels), centre, spread, dtype)
            m.op("MatMulInteger", x, weights(m, (channels, columns), bound, w_type), *zeros)
            continue
        group, taps = pick(1, 1, 1, 2, pick(8, 19, 48)), pick((1, 1), (3, 3), (3, 3), (3, 3), (5, 2), (1, 7))
        if group > 2:
            channels = columns = 1
        x = some_codes((pick(1, 2), group * channels, pick(9, 14, 21), pick(13, 14, 30)), centre, spread, dtype)
        w = weights(m, (group * columns, channels, *taps), bound, w_type)
        window = {key: pick([1, 1], [1, 1], [1, 1], [2, 2], [1, 2]) for key in ("strides", "dilations")}
        m.op("ConvInteger", x, w, *zeros, group=group, pads=pick([0] * 4, [1] * 4, [2, 0, 1, 3]), **window)
