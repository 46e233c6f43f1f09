"""Models that reach each of the CPU's templates, and the edges of their tiles. Each gives the evaluator's answers."""

import functools
import os

import numpy as np
import onnx
from byte_cases import products, products_of_crowds, random_products, requantising, squares, stacks
from helpers import make_model, run_sprat
from onnx import helper


class Model:
    """Collects nodes. Whatever no node reads is an output."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.nodes, self.inputs, self.constants = [], {}, {}

    def values(self, shape, dtype, scale=1):
        if np.issubdtype(dtype, np.integer):
            return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return (self.random.standard_normal(shape) * scale).astype(dtype)

    def given(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def input(self, *shape, dtype=np.float32):
        return self.given(self.values(shape, dtype))

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = array
        return name

    def op(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"y{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, channels, columns, taps, group=1, dtype=np.float32, **attributes):
        shape = (columns, channels // group, taps, taps)
        weights = self.values(shape, dtype, np.prod(shape[1:]) ** -0.5)
        attributes.setdefault("pads", [taps // 2] * 4)
        bias = self.constant(self.values(columns, dtype))
        return self.op("Conv", x, self.constant(weights), bias, group=group, **attributes)

    def proto(self):
        read = {name for node in self.nodes for name in node.input}
        outputs = [helper.make_empty_tensor_value_info(n.output[0]) for n in self.nodes if n.output[0] not in read]
        return make_model(self.nodes, self.inputs, outputs, self.constants)

    def save(self, folder):
        """Write model.onnx, and the inputs as input_N.npy."""
        onnx.save(self.proto(), folder / "model.onnx")
        for i, x in enumerate(self.inputs.values()):
            np.save(folder / f"input_{i}.npy", x)


def matmuls(m):
    for rows, depth, columns in (1, 512, 200), (1, 67, 3), (10, 33, 50), (101, 24, 20), (49, 700, 100), (2, 1, 9):
        m.op("MatMul", m.input(rows, depth), m.constant(m.values((depth, columns), np.float32)))
    halves = m.constant(m.values((256, 130), np.float16, 0.1))
    for rows in 1, 23:
        m.op("Gelu", m.op("MatMul", m.input(rows, 256, dtype=np.float16), halves))
    for depth in 40, 700:  # many rows share weights that are stored wide, or widened a panel at a time
        m.op("MatMul", m.input(250, depth, dtype=np.float16), m.constant(m.values((depth, 130), np.float16, 0.1)))
    m.op("MatMul", halves, m.input(130, 7, dtype=np.float16))  # the left operand is copied
    m.op("MatMul", m.input(3, 2, 40), m.input(3, 40, 64))  # the right operand is read in place
    m.op("MatMul", m.input(3, 31, 40), m.op("Transpose", m.input(3, 21, 40), perm=[0, 2, 1]))
    for depth, columns in (44, 21), (1024, 64):  # the left operand is read down its columns, whole or in pieces
        m.op("MatMul", m.op("Transpose", m.input(depth, 29)), m.input(depth, columns))
    for columns in 19, 100:  # a launch packs the right operand first
        m.op("MatMul", m.input(2, 131, 900), m.input(2, 900, columns))
    m.op("MatMul", m.input(2, 9, 70), m.input(70, 1))  # these two are sums along the depth
    m.op("MatMul", m.input(3, 1, 70), m.op("Transpose", m.input(3, 21, 70), perm=[0, 2, 1]))
    for dtype in np.float64, np.int32:
        m.op("MatMul", m.input(13, 9, dtype=dtype), m.input(9, 19, dtype=dtype))


def rectified(m):
    """Left operands with zeros: few and many columns, one slab and several, blocks and strips that overlap."""
    for rows, depth, columns in (301, 96, 24), (49, 968, 160), (203, 264, 113), (9, 64, 80), (57, 520, 45):
        weights = m.constant(m.values((depth, columns), np.float32))
        m.op("Sigmoid", m.op("MatMul", m.op("Relu", m.input(rows, depth)), weights))
    for depth in 72, 1000:  # halves are stored wide, or widened a slab at a time
        x = m.op("Relu", m.input(101, depth, dtype=np.float16))
        m.op("MatMul", x, m.constant(m.values((depth, 96), np.float16, 0.1)))
    for shift in -9, 9:  # empty lists, and full ones of the greatest length
        x = m.op("Relu", m.given(m.values((40, 496), np.float32) + shift))
        m.op("MatMul", x, m.constant(m.values((496, 24), np.float32)))
    x = m.op("Relu", m.conv(m.input(1, 8, 61, 40), 8, 96, 1))
    m.conv(m.op("Relu", m.conv(x, 96, 96, 3, group=96)), 96, 48, 1)  # ends a chain
    m.conv(m.op("Relu", m.input(2, 128, 15, 13)), 128, 80, 1, strides=[2, 2])


def epilogues(m):
    """Functions, which take passes of their own, with values that later passes read again."""
    for columns in 20, 100:
        x = m.op("MatMul", m.input(13, 9), m.constant(m.values((9, columns), np.float32, 0.3)))
        gated = m.op("Mul", m.op("Mish", x), m.op("Gelu", m.op("Add", x, m.input(13, columns)), approximate="tanh"))
        m.op("Where", m.op("Less", x, m.input(columns)), gated, m.op("Pow", m.constant(np.float32(1.5)), x))


def convolutions(m):
    m.conv(m.input(1, 3, 29, 31), 3, 20, 7, strides=[2, 2])
    m.conv(m.input(2, 20, 9, 11), 20, 17, 3, strides=[2, 1], pads=[0, 1, 2, 1])
    m.conv(m.input(1, 32, 8, 9), 32, 24, 3, group=2, dilations=[2, 2])
    m.conv(m.input(1, 40, 5, 5), 40, 8, 1, strides=[2, 2], pads=[1, 1, 1, 1])
    m.conv(m.input(2, 12, 6, 21), 12, 1, 5, strides=[2, 1], dilations=[1, 2], pads=[1, 3, 2, 0])  # taps as columns
    x, infinite = m.input(1, 16, 5, 20), m.values((8, 16, 3, 3), np.float32)
    m.conv(x, 16, 20, 3, dilations=[5, 9], pads=[5, 9, 5, 9])  # some taps see only padding, always or at times
    infinite[0, 0, 0, 0] = np.inf  # times the padding, this is NaN
    m.op("IsNaN", m.op("Conv", x, m.constant(infinite), dilations=[5, 1], pads=[5, 0, 5, 0]))
    for group in 1, 20:  # the scales move into the weights
        sums = m.op(
            "Conv", m.input(1, 20, 5, 6), m.constant(m.values((40, 20 // group, 2, 2), np.float32)), group=group
        )
        m.op("Mul", sums, m.constant(m.values((40, 1, 1), np.float32)))


def depthwise(m):
    for channels, columns, taps, stride in (20, 20, 3, 1), (3, 3, 5, 2), (18, 36, 7, 2), (9, 36, 3, 1), (8, 8, 13, 1):
        m.conv(m.input(2, channels, 7, 19), channels, columns, taps, group=channels, strides=[stride, stride])
    for channels, taps, height, width, stride in (40, 7, 35, 32, 1), (21, 9, 20, 45, 2), (48, 5, 23, 10, 1):  # in bands
        m.conv(m.input(2, channels, height, width), channels, channels, taps, group=channels, strides=[stride, stride])
    m.conv(m.conv(m.input(1, 16, 250, 30), 16, 16, 7, group=16, pads=[6, 0, 1, 4]), 16, 8, 1)
    m.op("Tanh", m.conv(m.input(1, 24, 6, 5), 24, 24, 3, group=12, dilations=[1, 2]))


def winograd(m):
    m.conv(m.input(1, 96, 21, 26), 96, 90, 3)  # on AVX-512, one thread does several blocks in a pass
    m.op("Relu", m.conv(m.input(2, 35, 14, 13), 35, 44, 3))
    m.op("Sigmoid", m.conv(m.input(1, 32, 110, 90), 32, 32, 3, pads=[0, 2, 1, 0]))
    weights = m.constant(m.values((17, 28, 3, 3), np.float32, 0.1))
    m.op("Atan", m.op("Conv", m.input(1, 28, 9, 34), weights, pads=[1] * 4))  # each lane of the bare sums, on its own
    m.conv(m.input(1, 128, 8, 7), 128, 64, 3)  # squares of 2x2
    m.conv(m.input(1, 48, 16, 16, dtype=np.float16), 48, 48, 3, dtype=np.float16)


def chains(m):
    for stride in 1, 2:
        x = m.op("Relu", m.conv(m.input(1, 8, 150, 37), 8, 40, 1))
        m.conv(m.op("Relu", m.conv(x, 40, 40, 3, group=40, strides=[stride, stride])), 40, 12, 1)
    m.conv(m.op("Neg", m.input(1, 21, 101, 53)), 21, 9, 3, strides=[2, 2])  # a transposing map leads
    weights = m.op("Softmax", m.op("MatMul", m.input(13, 90, 8), m.input(13, 8, 101)))
    m.op("MatMul", weights, m.input(13, 101, 10))


def maps(m):
    for shape in (37, 50), (5, 300), (3, 41):
        m.op("Transpose", m.op("Neg", m.input(*shape)))
        m.op("Softmax", m.input(*shape))
        m.op("ReduceSum", m.input(*shape, dtype=np.int32), m.constant(np.array([1])))
    m.op("AveragePool", m.input(1, 3, 9, 20), kernel_shape=[5, 7], pads=[2, 3, 2, 3])
    m.op("Transpose", m.input(1100, 19))  # in stretches
    m.op("Concat", m.input(40001, dtype=np.uint8), m.input(17000, dtype=np.uint8), axis=0)
    for dtype in np.float32, np.uint8:
        x = m.input(1, 5, 20, 45, dtype=dtype)
        m.op("MaxPool", x, kernel_shape=[7, 9], pads=[3, 4, 3, 4])
        for step in 2, -1, 3:
            bounds = [-1, -99] if step < 0 else [1, 99]
            part = m.op("Slice", x, *(m.constant(np.array([n])) for n in (*bounds, 3, step)))
            m.op("Pad", part, m.constant(np.array([0, 0, 1, 2, 0, 0, 0, 3])))


def norms(m):
    """Group norms of images whose channels lie last, as PyTorch exports them."""
    x = m.conv(m.input(2, 4, 64, 66), 4, 32, 1)
    for groups in 1, 8:
        grouped = m.op("Reshape", x, m.constant(np.array([0, groups, -1])))
        y = m.op("InstanceNormalization", grouped, *(m.constant(m.values(groups, np.float32)) for _ in range(2)))
        m.conv(m.op("Reshape", y, m.op("Shape", x)), 32, 3, 1)


def packed(m):
    """Whole numbers with 127 in each stretch round to themselves, so rows that become bytes give exact sums too."""
    for rows, depth, columns, bits, level in (1, 96, 40, 4, 4), (15, 64, 37, 8, 4), (9, 160, 33, 2, 0):
        x, blocks = m.values((rows, depth), np.int8).clip(-127).astype(np.float32), depth // 32
        x[:, ::32] = 127
        weights = m.values((columns, blocks, 4 * bits), np.uint8), m.values((columns, blocks), np.float32)
        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": 32, "accuracy_level": level}
        m.op("MatMulNBits", m.given(x), *map(m.constant, weights), domain="com.microsoft", **sizes)


def attention(m):
    for queries in 1, 50:
        scores = m.op("MatMul", m.given(m.values((2, queries, 20), np.float32, 0.3)), m.input(2, 20, 150))
        m.op("MatMul", m.op("Softmax", m.op("Add", scores, m.input(150))), m.input(2, 150, 24))


# What builds each case, and text that the summary of some kernel has if the case reached its template.
CASES = {
    "matmuls": (matmuls, "panels for"),
    "rectified": (rectified, " | depthwise3x3"),
    "epilogues": (epilogues, "matmul 13x100x9"),
    "convolutions": (convolutions, "conv7x7"),
    "depthwise": (depthwise, "depthwise"),
    "winograd": (winograd, "conv3x3"),
    "chains": (chains, " | depthwise3x3"),
    "products": (products, "bytes conv3x3"),
    "crowds": (products_of_crowds, "bytes matmul"),
    "stacks": (stacks, "bytes depthwise"),
    "squares": (squares, "bytes conv3x3"),
    "requantising": (requantising, "bytes depthwise"),
    "packed": (packed, "rows for matmul"),
    "attention": (attention, "splits of attention"),
    "norms": (norms, "reduce 16x4"),
    "maps": (maps, "reduce"),
}
for seed in range(*map(int, os.environ.get("SPRAT_BYTE_SEEDS", "0:0").split(":"))):
    CASES[f"bytes{seed}"] = functools.partial(random_products, seed=seed), ""


def run_folder(folder, model, *options):
    run_sprat("run", folder / model, "--input-dir", folder, "--output-dir", folder / "out", *options)
    return [np.load(folder / f"out/output_{i}.npy") for i in range(len(list((folder / "out").iterdir())))]


def write_cpu_case(name, folder):
    """Write a case's model and inputs. Returns the inputs and the right outputs."""
    model = Model()
    CASES[name][0](model)
    model.save(folder)
    return list(model.inputs.values()), run_folder(folder, "model.onnx", "--device", "ref")


def assert_outputs(outputs, expected):
    """Each element on its own, since one wrong corner of a tile hides in a norm."""
    for i, (got, want) in enumerate(zip(outputs, expected, strict=True)):
        tolerance = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-13}.get(want.dtype.name, 0)
        scale = np.sqrt(np.mean(want.astype(float) ** 2))
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale, err_msg=f"output {i}")
