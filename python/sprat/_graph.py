"""Expressions, and replaying them into a graph of the C tensor API.

Python keeps its own nodes, so that they are freed as any object is. A C graph lasts for one question or compilation.
"""

import contextlib
import ctypes
import dataclasses
import functools
import operator
import os
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sprat import _core
from sprat._arrays import NAMES, NUMBERS, numpy_dtype
from sprat._hooks import make_error
from sprat.errors import InvalidError, LimitError
from sprat.model import Model, Options

Shape = tuple[int, ...]
_MAX_RANK = 12
_TAKE_THE_GRAPH = ("full", "arange", "call_onnx")


class _Ints(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("at", ctypes.c_int64 * _MAX_RANK))


class _Window(ctypes.Structure):
    _fields_ = tuple((name, _Ints) for name in ("size", "stride", "padding", "dilation"))


class _Named(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("value", ctypes.c_void_p))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_int), ("rank", ctypes.c_int), ("dims", ctypes.c_int64 * _MAX_RANK),
        ("data", ctypes.c_void_p), ("memory", ctypes.c_int),
    )  # fmt: skip


class _Error(ctypes.Structure):
    _fields_ = (("status", ctypes.c_int), ("message", ctypes.c_char * 1020))


def _integer(bits: int) -> Callable[[Any], int]:
    """Saturates, where ctypes would wrap."""
    most = 2 ** (bits - 1) - 1
    return lambda number: max(-most, min(operator.index(number), most))


def _ints(numbers: Sequence[int]) -> _Ints:
    if len(numbers) > _MAX_RANK:
        raise LimitError(f"a tensor has {len(numbers)} axes; the limit is {_MAX_RANK}")
    return _Ints(len(numbers), tuple(map(_integer(64), numbers)))


# A signature's letters: the C type, and how a Python value becomes one.
_LETTERS: dict[str, tuple[Any, Any]] = {
    "-": (None, None),
    "p": (ctypes.c_void_p, lambda pointer: pointer),
    "s": (ctypes.c_char_p, os.fsencode),
    "b": (ctypes.c_bool, bool),
    "i": (ctypes.c_int, _integer(32)),
    "l": (ctypes.c_int64, _integer(64)),
    "d": (ctypes.c_double, float),
    "t": (ctypes.c_int, NUMBERS.__getitem__),
    "I": (_Ints, _ints),
    "W": (_Window, lambda lists: _Window(*map(_ints, lists))),
    "P": (ctypes.c_void_p, lambda values: (ctypes.c_void_p * len(values))(*values)),
    "N": (ctypes.c_void_p, lambda pairs: (_Named * len(pairs))(*(_Named(os.fsencode(k), v) for k, v in pairs))),
}


@functools.cache
def _functions() -> dict[str, tuple[Any, str]]:
    return {
        name: (ctypes.CFUNCTYPE(*(_LETTERS[letter][0] for letter in signature))(address), signature[1:])
        for name, address, signature in _core.graph_functions()
    }


def _call(name: str, *arguments: Any) -> Any:
    function, letters = _functions()[name]
    return function(*(_LETTERS[letter][1](argument) for letter, argument in zip(letters, arguments, strict=True)))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A C function and its arguments, among which are other nodes. A leaf has no function, and has an array unless it
    stands for an argument of a function that is being traced."""

    dtype: str
    shape: Shape
    function: str = ""
    arguments: tuple[Any, ...] = ()
    array: NDArray[Any] | None = None


def leaf(array: NDArray[Any]) -> Node:
    return Node(array.dtype.name, array.shape, array=array)


def substitute(argument: Any, replace: Callable[[Node], Any]) -> Any:
    if isinstance(argument, tuple):
        return tuple(substitute(item, replace) for item in argument)
    return replace(argument) if isinstance(argument, Node) else argument


def in_order(roots: Iterable[Node], known: Collection[Node] = ()) -> Iterator[Node]:
    """Each node that the roots need, after its operands. It does not recurse, since networks are deep."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            substitute(node.arguments, lambda operand: stack.append((operand, False)))


class Graph:
    def __init__(self) -> None:
        self.pointer = _call("graph_create")
        weakref.finalize(self, _call, "graph_free", self.pointer).atexit = False
        self.values: dict[Node, int] = {}

    def call(self, name: str, *arguments: Any) -> Any:
        result, error = _call(name, *arguments), _Error()
        if _call("graph_check", self.pointer, ctypes.addressof(error)):
            raise make_error(error.status, error.message)
        return result

    def add_input(self, name: str, node: Node) -> None:
        self.values[node] = self.call("input", self.pointer, name, node.dtype, node.shape)

    def add_output(self, name: str, node: Node) -> None:
        self.call("output", self.pointer, name, self.value(node))

    def constant(self, array: NDArray[Any]) -> int:
        array = np.require(array, requirements="C")
        tensor = _Tensor(NUMBERS[array.dtype.name], array.ndim, _ints(array.shape).at, array.ctypes.data, 0)
        return int(self.call("constant", self.pointer, ctypes.addressof(tensor)))

    def value(self, root: Node) -> int:
        """Leaves that were not added as inputs become constants."""
        for node in in_order([root], self.values):
            if node.function:
                self.values[node] = self.apply(node.function, node.arguments)
            elif node.array is not None:
                self.values[node] = self.constant(node.array)
            else:
                raise untraced_error()
        return self.values[root]

    def apply(self, function: str, arguments: tuple[Any, ...]) -> int:
        first = (self.pointer,) if function in _TAKE_THE_GRAPH else ()
        return int(self.call(function, *first, *substitute(arguments, self.values.__getitem__)))

    def describe(self, value: int) -> tuple[str, Shape]:
        shape = _call("shape_of", value)
        return NAMES[_call("dtype_of", value)], tuple(shape.at[: shape.count])

    def names_in(self, dictionary: int) -> list[str]:
        names: list[str] = []
        while (name := _call("dict_name", dictionary, len(names))) is not None:
            names.append(os.fsdecode(name))
        return names

    def compile(self, options: Options) -> Model:
        model = object.__new__(Model)
        model._adopt(_core.compile_graph(self.pointer, options), options)
        model._source = None
        return model


def untraced_error() -> InvalidError:
    return InvalidError(
        "a tensor that depends on the arguments or state of a sprat.jit function has no value outside its step"
    )


def _may_set_a_shape(node: Node) -> bool:
    return node.array is not None and node.array.size <= _MAX_RANK


def rehearse(function: str, arguments: tuple[Any, ...]) -> tuple[Graph, int]:
    """Calls a function on stand-ins for its operands, to check them and to learn what it gives."""
    graph = Graph()

    def stand_in(node: Node) -> None:
        if function == "call_onnx" and _may_set_a_shape(node):
            graph.value(node)
        elif node not in graph.values:
            graph.add_input(str(len(graph.values)), node)

    substitute(arguments, stand_in)
    return graph, graph.apply(function, arguments)


def make_node(function: str, arguments: tuple[Any, ...]) -> Node:
    graph, value = rehearse(function, arguments)
    return Node(*graph.describe(value), function, arguments)


_models: dict[str, Model] = {}
_MOST_MODELS = 64


def compute(root: Node) -> NDArray[Any]:
    """The leaves are inputs, so expressions of one form share a model."""
    if root.array is not None:
        return root.array
    if root.function == "full":
        return np.full(root.shape, root.arguments[-1], numpy_dtype(NUMBERS[root.dtype]))
    nodes = list(in_order([root]))
    numbers = {node: number for number, node in enumerate(nodes)}
    leaves = {str(numbers[node]): node for node in nodes if not node.function}
    if any(node.array is None for node in leaves.values()):
        raise untraced_error()
    if any(node.function == "call_onnx" for node in nodes):  # its file may change, and its arguments may set shapes
        large = {name: node for name, node in leaves.items() if not _may_set_a_shape(node)}
        return _run(_compile(root, large), large)
    form = [(n.dtype, n.shape, n.function, substitute(n.arguments, lambda x: [numbers[x]])) for n in nodes]
    key = repr((os.environ.get("SPRAT_DEVICE"), form))
    known = _models.pop(key, None)
    model = _models[key] = known or _compile(root, leaves)
    for oldest in list(_models)[:-_MOST_MODELS]:
        with contextlib.suppress(KeyError):  # another thread took it
            del _models[oldest]
    return _run(model, leaves)


def _compile(root: Node, leaves: dict[str, Node]) -> Model:
    graph = Graph()
    for name, node in leaves.items():
        graph.add_input(name, node)
    graph.add_output("result", root)
    return graph.compile([])


def _run(model: Model, leaves: dict[str, Node]) -> NDArray[Any]:
    return np.asarray(model({name: node.array for name, node in leaves.items()})["result"])
