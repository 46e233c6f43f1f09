"""A random ONNX graph under construction, with ONNX Runtime's value for each of its tensors.

Each node is run as it is added. Beside its true values it gets two sets that carry made-up rounding errors, equal and
opposite, and larger than real ones. A node is kept only if the three results agree within half the tolerance. So no
graph divides by nearly zero or rounds a near tie, and any difference past the tolerance is a fault.

Masks, outliers and NaN are wild values. Only the layers that make them read them, since ONNX leaves open what many
operators do with NaN.
"""

import contextlib
import random
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from helpers import make_model
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

REFUSALS = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.NotImplemented, errors.RuntimeException)
TOLERANCES = {"float32": 1e-4, "float16": 1e-2}  # as a share of the tensor's largest value
ROUNDING_ERRORS = {"float32": 1e-6, "float16": 6e-4}
MOST_ELEMENTS = 150000
LEAST_WILD = 3e4

# These round nothing. QLinear operators are given scales that are powers of two.
EXACT = set(
    """Abs And ArgMax ArgMin Cast Ceil Clip Concat ConvInteger DepthToSpace Equal Expand Flatten Floor Gather
    GatherElements GatherND GlobalMaxPool Greater Identity Less MatMulInteger Max MaxPool Min Neg Not Or Pad QLinearConv
    QLinearMatMul ReduceMax ReduceMin Relu Reshape Round ScatterElements ScatterND Shape Sign Slice SpaceToDepth Split
    Squeeze Tile TopK Transpose Trilu Unsqueeze Where Xor""".split()  # noqa: SIM905
)


class Unfit(Exception):
    """The node is not valid, or its result would hang on rounding."""


def is_tame(array):
    return np.abs(array.astype(float)) < LEAST_WILD


@dataclass(eq=False)
class Value:
    name: str
    array: np.ndarray
    shaken: list
    tolerance: float = 0

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim

    @property
    def dtype(self):
        return self.array.dtype

    def difference(self, got, want=None, share=1):
        """Why `got` is not this tensor's value, or `want`, within a share of the tolerance. None if it is."""
        want = self.array if want is None else want
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"got {got.dtype} {got.shape}, want {want.dtype} {want.shape}"
        ours, theirs = got.astype(float), want.astype(float)
        with np.errstate(invalid="ignore"):
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            apart = np.where(is_same, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf))
        tame, wild = (np.abs(theirs[among]).max(initial=0) for among in (is_tame(want), np.isfinite(theirs)))
        excess = apart - share * self.tolerance * np.where(is_tame(want), tame, wild)
        at = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        return f"at {at} of {want.shape} got {got[at]}, want {want[at]}" if excess[at] > 0 else None


class Graph(random.Random):
    """Nodes are added by calls such as `g.Conv(x, weights, group=2)`. An array becomes a constant."""

    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)
        self.opset = self.choice([9, 11, 12, 13, 14, 17, 18, 19, 20, 21, 22])
        self.nodes, self.values, self.constants = [], {}, {}
        self.wildness = None

    @contextlib.contextmanager
    def wild(self, kind):
        """Lets the nodes that are added meanwhile give wild values: "masks" or "outliers"."""
        self.wildness = kind
        try:
            yield
        finally:
            self.wildness = None

    def tame_values(self):
        return [x for x in self.values.values() if is_tame(x.array).all()]

    def chance(self, probability):
        return self.random() < probability

    def normal(self, shape, dtype, scale=1):
        return np.asarray(self.arrays.standard_normal(shape) * scale).astype(dtype)

    def integers(self, low, high, shape, dtype=np.int64):
        return np.asarray(self.arrays.integers(low, high, shape)).astype(dtype)

    def input(self, array):
        value = Value(f"t{len(self.values)}", array, [array, array])
        self.values[value.name] = value
        return value

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(array)
        return name

    def shake(self, pair, floor=0):
        """The two arrays, with equal and opposite errors."""
        if pair[0].dtype.kind != "f":
            return pair
        errors = self.arrays.choice([-1, 1], pair[0].shape) * ROUNDING_ERRORS[pair[0].dtype.name]
        if self.wildness == "masks":  # equal ones are rounded alike, so a wholly masked row stays even
            errors = errors * is_tame(pair[0])
        return [np.asarray(x + side * errors * (np.abs(x) + floor)).astype(x.dtype) for x, side in zip(pair, (1, -1))]

    def run(self, node, sources):
        """The node's true outputs, and for each the shaken pair."""
        exact = node.op_type in EXACT
        true = {x.name: x.array for x in sources}
        pairs = {x.name: x.shaken if exact else self.shake(x.shaken) for x in sources}
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        model = make_model([node], true, outputs, self.constants_of([node]), self.opset)
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            results = session.run(None, true)
            sides = [session.run(None, {name: pair[side] for name, pair in pairs.items()}) for side in (0, 1)]
        except REFUSALS as error:
            raise Unfit(str(error)) from None
        if not all(0 < y.size <= MOST_ELEMENTS and (self.wildness or is_tame(y).all()) for y in results):
            raise Unfit("empty, too large or not finite")
        narrows = node.op_type == "Cast" and results[0].dtype == np.float16
        return results, [pair if exact and not narrows else self.shake(pair, floor=0.1) for pair in zip(*sides)]

    def __getattr__(self, operator):
        def add_node(*inputs, outputs=1, **attributes):
            sources = [x for x in inputs if isinstance(x, Value)]
            given = [x.name if isinstance(x, Value) else "" if x is None else self.constant(x) for x in inputs]
            while given and not given[-1]:
                given.pop()
            names = [f"t{len(self.values) + i}" for i in range(outputs)]
            node = helper.make_node(operator, given, names, **attributes)
            with np.errstate(all="ignore"):
                results = [Value(*fields) for fields in zip(names, *self.run(node, sources))]
                for y in results:
                    types = [x.dtype.name for x in (y, *sources)]
                    tolerances = [x.tolerance for x in sources] + [TOLERANCES.get(name, 0) for name in types]
                    y.tolerance = max(tolerances) if y.dtype.kind == "f" else 0
                    if any(y.difference(shaken, share=0.5) for shaken in y.shaken):
                        raise Unfit("it hangs on rounding")
            self.nodes.append(node)
            self.values |= {y.name: y for y in results}
            return results if outputs > 1 else results[0]

        return add_node

    def constants_of(self, nodes):
        return {name: self.constants[name] for node in nodes for name in node.input if name in self.constants}

    def model(self, nodes, exposed=()) -> onnx.ModelProto:
        """Some nodes as a model. What they only read is an input. What they only write, or expose, is an output."""
        read = [name for node in nodes for name in node.input if name in self.values]
        written = [name for node in nodes for name in node.output]
        inputs = {name: self.values[name].array for name in read if name not in written}
        outputs = {name: self.values[name].array for name in written if name not in read or name in exposed}
        return make_model(nodes, inputs, outputs, self.constants_of(nodes), self.opset)
