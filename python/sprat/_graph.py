"""Expressions, and replaying them into a graph of the C tensor API.

Python keeps its own nodes, so that they are freed as any object is. A C graph lasts for one question or compilation.
"""

import abc
import contextlib
import contextvars
import dataclasses
import itertools
import operator
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sprat import _core
from sprat._arrays import NUMBERS, Held, name_of, numpy_dtype, readable_on
from sprat.errors import Error, InvalidError
from sprat.model import Model, Options

if TYPE_CHECKING:
    from sprat._trace import Trace

Shape = tuple[int, ...]
Ranges = tuple[tuple[int, int, str | None], ...]  # for each axis: the least size, the most, and a name
END = 2**63 - 1
_MAX_RANK = 12
_TAKE_THE_GRAPH = ("full", "arange", "call_onnx", "loop_begin")
_GIVE_LISTS = ("branch", "loop_end", "gradient")  # their last argument is the length
_READ_SIZES = (
    "arange_by", "reshape_by", "expand_by", "slice_by", "with_slice", "call_onnx", "pad_by", "tile",
    "repeat", "interpolate_by", "affine_grid", "nms", "top",
)  # fmt: skip


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A C function and its arguments, among which are other nodes. A leaf has no function, and has an array unless it
    stands for an argument of a function that is being traced. The shape has None for a size that varies.

    Three functions are Python's own: "item" picks from a list, and "same" and "captured" give their first argument.
    One that has been computed, and keeps its history for a gradient, is "same" with an array.
    """

    dtype: str
    shape: tuple[Any, ...]
    function: str = ""
    arguments: tuple[Any, ...] = ()
    array: Held | None = None
    ranges: Ranges | None = None  # of an argument or a state
    serial: int = dataclasses.field(default_factory=itertools.count().__next__, init=False)
    tracks: bool = dataclasses.field(default=False, init=False)  # a gradient can pass from it to a variable
    device: str = dataclasses.field(default="auto", init=False)  # that it, or else its latest operand, was moved to

    def __post_init__(self) -> None:
        moved = [x for x in _operands(self.arguments) if x.device != "auto"]
        if self.function == "to" or moved:
            device = self.arguments[1] if self.function == "to" else max(moved, key=lambda x: x.serial).device
            object.__setattr__(self, "device", device)
        if self.function == "variable" or (self.passes_gradients and any(x.tracks for x in _operands(self.arguments))):
            object.__setattr__(self, "tracks", True)

    @property
    def passes_gradients(self) -> bool:
        return self.function not in ("", "detach") and ("float" in self.dtype or not self.dtype)

    def with_arguments(self, arguments: tuple[Any, ...]) -> "Node":
        return dataclasses.replace(self, arguments=arguments)


def varying_shape(ranges: Ranges) -> tuple[int | None, ...]:
    return tuple(least if least == most else None for least, most, _ in ranges)


def constant(number: float, dtype: str) -> Node:
    return leaf(np.array(max(-END, min(number, END)) if dtype == "int64" else number, dtype))


def leaf(array: Held) -> Node:
    return Node(name_of(array.dtype), array.shape, array=array)


def substitute(argument: Any, replace: Callable[[Node], Any]) -> Any:
    if isinstance(argument, tuple):
        return tuple(substitute(item, replace) for item in argument)
    return replace(argument) if isinstance(argument, Node) else argument


def in_order(
    roots: Iterable[Node], known: Collection[Node] = (), is_leaf: Callable[[Node], bool] = lambda _: False
) -> list[Node]:
    """Each node that the roots need, in the order of their making, which is how loops nest. It does not recurse, since
    networks are deep."""
    seen: set[Node] = set()
    stack = list(roots)
    while stack:
        if (node := stack.pop()) not in seen and node not in known:
            seen.add(node)
            substitute(() if is_leaf(node) else node.arguments, stack.append)
    return sorted(seen, key=operator.attrgetter("serial"))


class Graph:
    def __init__(self, room: int | None = None) -> None:
        self.pointer = _core.tensor.graph_create()
        self.values: dict[Node, Any] = {}
        if room is not None:
            self.call("graph_set_room", self.pointer, room)

    def call(self, name: str, *arguments: Any) -> Any:
        result = getattr(_core.tensor, name)(*arguments)
        _core.tensor.graph_check(self.pointer)
        return result

    def add_input(self, name: str, node: Node) -> None:
        if node.ranges:
            self.values[node] = self.call("input_ranged", self.pointer, name, node.dtype, node.ranges, len(node.ranges))
        else:
            self.values[node] = self.call("input", self.pointer, name, node.dtype, node.shape)

    def add_output(self, name: str, node: Node) -> None:
        self.call("output", self.pointer, name, self.value(node))

    def constant(self, array: Held) -> object:
        return self.call("constant", self.pointer, np.asarray(array))

    def value(self, root: Node) -> Any:
        """Leaves that were not added as inputs become constants."""
        for node in in_order([root], self.values):
            self.add(node)
        return self.values[root]

    def add(self, node: Node) -> None:
        if node.function:
            self.values[node] = self.apply(node.function, node.arguments)
        elif node.array is not None:
            self.values[node] = self.constant(node.array)
        else:
            raise untraced_error()

    def apply(self, function: str, arguments: tuple[Any, ...]) -> Any:
        given = substitute(arguments, self.values.__getitem__)
        if function in ("item", "same", "captured"):
            return given[0][given[1]] if function == "item" else given[0]
        if function in _GIVE_LISTS:
            results = [None] * given[-1]
            self.call(function, *given, results)
            return results
        return self.call(function, *((self.pointer,) if function in _TAKE_THE_GRAPH else ()), *given)

    def describe(self, value: object) -> tuple[str, tuple[Any, ...]]:
        dtype = _core.tensor.dtype_of(value)
        return dtype, _core.tensor.shape_of(self.call("cast", value, dtype))  # call_onnx's values hide that they vary

    def names_in(self, dictionary: object) -> list[str]:
        names: list[str] = []
        while (name := _core.tensor.dict_name(dictionary, len(names))) is not None:
            names.append(name)
        return names

    def compile(self, options: Options) -> Model:
        model = object.__new__(Model)
        model._adopt(_core.tensor.graph_compile(self.pointer, options), options)
        model._source = None
        return model


def untraced_error() -> InvalidError:
    return InvalidError(
        "a tensor that depends on the arguments or state of a sprat.jit function has no value outside its step"
    )


def _may_set_a_shape(node: Node) -> bool:
    return not node.function and node.array is not None and node.array.size <= _MAX_RANK


def _stands_in(node: Node) -> bool:
    """Whether a rehearsal takes it as an input. A captured tensor may yet turn out to be a state."""
    return node.function == "captured" or not (node.function or _may_set_a_shape(node))


class Rehearsal:
    """A traced function so far, without its weights. It knows how the sizes that vary are related."""

    def __init__(self, room: int | None) -> None:
        self.graph, self._room = Graph(room), room

    def _add(self, node: Node) -> None:
        if _stands_in(node):
            self.graph.add_input(str(node.serial), node)
        else:
            self.graph.add(node)

    def _start_again(self) -> None:
        """An error sticks to a graph, and the function may catch it and go on."""
        nodes, self.graph = list(self.graph.values), Graph(self._room)
        for node in nodes:
            self._add(node)

    def value(self, root: Node) -> Any:
        try:
            for node in in_order([root], self.graph.values, _stands_in):
                self._add(node)
        except Error:
            self._start_again()
            raise
        return self.graph.values[root]

    def make(self, function: str, arguments: tuple[Any, ...]) -> Node:
        value = self.value(draft := Node("", (), function, arguments))
        node = Node(*self.graph.describe(value), function, arguments)
        self.graph.values[node] = self.graph.values.pop(draft)
        return node

    def range_of(self, node: Node) -> tuple[int, int]:
        value = self.value(node)
        least, most = self.graph.call("range_of", value)
        return least, most


class Tracer(abc.ABC):
    """Is told what a function does while sprat.jit runs it. `tensor` is one from before then."""

    rehearsal: Rehearsal
    trace: "Trace"  # the outermost

    @abc.abstractmethod
    def read(self, tensor: Any) -> Node: ...
    @abc.abstractmethod
    def write(self, tensor: Any, node: Node) -> None: ...
    @abc.abstractmethod
    def compute(self, node: Node) -> NDArray[Any]: ...
    @abc.abstractmethod
    def note_size(self, size: Any) -> None: ...
    @abc.abstractmethod
    def note_number_needed(self) -> None: ...


tracer: contextvars.ContextVar[Tracer | None] = contextvars.ContextVar("tracer", default=None)


def _rehearsal() -> Rehearsal:
    active = tracer.get()
    return active.rehearsal if active else Rehearsal(None)


def _operands(arguments: tuple[Any, ...]) -> list[Node]:
    operands: list[Node] = []
    substitute(arguments, operands.append)
    return operands


def make_node(function: str, arguments: tuple[Any, ...]) -> Node:
    """Calls a function on stand-ins for its operands, to check them and to learn what it gives."""
    operands = _operands(arguments)
    if any(None in node.shape for node in operands) or (function in _READ_SIZES and tracer.get()):
        return _rehearsal().make(function, arguments)
    graph = _stand_ins(operands, function in _READ_SIZES)
    return Node(*graph.describe(graph.apply(function, arguments)), function, arguments)


def _stand_ins(operands: list[Node], reads_sizes: bool) -> Graph:
    graph = Graph()
    for node in dict.fromkeys(operands):
        if reads_sizes and (_may_set_a_shape(node) or node.function == "full"):
            graph.add(node)
        else:
            graph.add_input(str(node.serial), node)
    return graph


def make_nodes(function: str, arguments: tuple[Any, ...]) -> list[Node]:
    rehearsal, whole = _rehearsal(), Node("", (), function, arguments)
    return [rehearsal.make("item", (whole, i)) for i in range(len(rehearsal.value(whole)))]


def named_results(function: str, arguments: tuple[Any, ...]) -> dict[str, Node]:
    """Of a function that gives a dictionary. Outside a trace, a size that the data decides is found at once."""
    call = Node("", (), function, arguments)
    if active := tracer.get():
        results = active.rehearsal.value(call)
        return {name: active.rehearsal.make("get", (call, name)) for name in active.rehearsal.graph.names_in(results)}
    graph = _stand_ins(_operands(arguments), reads_sizes=True)
    results = graph.apply(function, arguments)
    nodes = {
        name: Node(*graph.describe(graph.call("get", results, name)), "get", (call, name))
        for name in graph.names_in(results)
    }
    return {name: leaf(compute(node)) if None in node.shape else node for name, node in nodes.items()}


_models: dict[str, Model] = {}
_MOST_MODELS = 64


def compute(root: Node) -> NDArray[Any]:
    return compute_all([root])[0]


def _at_hand(node: Node) -> Held | None:
    if node.function == "full":
        return np.full(node.shape, node.arguments[-1], numpy_dtype(NUMBERS[node.dtype]))
    return _at_hand(node.arguments[0]) if node.function in ("variable", "detach", "to") else node.array


def elements_of(node: Node) -> Held:
    held = _at_hand(node)
    return compute(node) if held is None else held


def compute_all(roots: Sequence[Node]) -> list[NDArray[Any]]:
    arrays = {root: _at_hand(root) for root in roots}
    if pending := [root for root, array in arrays.items() if array is None]:
        arrays.update(zip(pending, _compute(pending)))
    return [np.asarray(arrays[root]) for root in roots]


def _compute(roots: list[Node]) -> list[NDArray[Any]]:
    """The leaves are inputs, so expressions of one form share a model."""
    nodes = in_order(roots, is_leaf=lambda node: node.array is not None)
    needs_history = any(node.function == "gradient" for node in nodes)
    nodes = in_order(roots) if needs_history else nodes
    numbers = {node: number for number, node in enumerate(nodes)}
    given = {n for n in nodes if not n.function or (n.array is not None and not needs_history)}
    leaves = {str(numbers[node]): node for node in nodes if node in given}
    if any(node.array is None for node in given) or any(node.ranges for node in nodes):
        raise untraced_error()
    if any(node.function == "call_onnx" for node in nodes):  # its file may change, and its arguments may set shapes
        large = {name: node for name, node in leaves.items() if not _may_set_a_shape(node)}
        return _run(_compile(roots, large), large)
    form = [
        (n.dtype, n.shape, n in given or (n.function, substitute(n.arguments, lambda x: [numbers[x]]))) for n in nodes
    ]
    key = repr((os.environ.get("SPRAT_DEVICE"), form, [numbers[root] for root in roots]))
    known = _models.pop(key, None)
    model = _models[key] = known or _compile(roots, leaves)
    for oldest in list(_models)[:-_MOST_MODELS]:
        with contextlib.suppress(KeyError):  # another thread took it
            del _models[oldest]
    return _run(model, leaves)


def _compile(roots: list[Node], leaves: dict[str, Node]) -> Model:
    graph = Graph()
    for name, node in leaves.items():
        graph.add_input(name, node)
    for number, root in enumerate(roots):
        graph.add_output(f"result.{number}", root)
    return graph.compile([])


def _run(model: Model, leaves: dict[str, Node]) -> list[NDArray[Any]]:
    return list(
        model(
            {name: readable_on(model.device, node.array) for name, node in leaves.items() if node.array is not None}
        ).values()
    )
