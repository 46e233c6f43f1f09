"""What is learned by running a Python function once: how it uses the tensors from before then."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

from sprat._graph import Node, Rehearsal, Tracer, compute, in_order, tracer, varying_shape
from sprat._value import Value

Self = TypeVar("Self", bound="_Scope")
Settings = dict[tuple[int, str], tuple[Any, str, Any]]  # attributes, by their owner's id and their name


def walk(tree: Any, name: str, visit: Callable[[str, Any], Any]) -> Any:
    """The same tuples, lists and dicts, with visit(path, item) for each other item."""
    dot = f"{name}." if name else ""
    if isinstance(tree, dict):
        return {key: walk(item, f"{dot}{key}", visit) for key, item in tree.items()}
    if type(tree) in (tuple, list) or hasattr(tree, "_make"):
        items = [walk(item, f"{dot}{i}", visit) for i, item in enumerate(tree)]
        return getattr(tree, "_make", type(tree))(items)
    return visit(name, tree)


@dataclasses.dataclass
class Capture:
    """A tensor from before the trace, and its value at the start and at the end of a step."""

    tensor: Value
    version: int
    edits: int
    first: Node
    last: Node

    @property
    def is_state(self) -> bool:
        return self.tensor._is_state or self.last is not self.first


class _Scope(Tracer):
    def __enter__(self: Self) -> Self:
        self._token = tracer.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        tracer.reset(self._token)


class Trace(_Scope):
    def __init__(self, room: int | None) -> None:
        self.rehearsal, self.trace = Rehearsal(room), self
        self.settings: Settings = {}  # as the function found them
        self.written: Settings = {}  # and as it left them
        self.captures: dict[int, Capture] = {}
        self.computed: set[Node] = set()  # whose values Python has seen
        self._sizes: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._needed_number = False

    def _capture(self, tensor: Value) -> Capture:
        if id(tensor) not in self.captures:
            value, ranges = tensor._peek(), tensor._ranges
            shape = varying_shape(ranges) if ranges else value.shape
            own = Node(value.dtype, shape, "captured", (value,), ranges=ranges)  # other tensors may share `value`
            self.captures[id(tensor)] = Capture(tensor, tensor._version, tensor._edits, own, own)
        return self.captures[id(tensor)]

    def read(self, tensor: Value) -> Node:
        return self._capture(tensor).last

    def write(self, tensor: Value, node: Node) -> None:
        self._capture(tensor).last = node

    def compute(self, node: Node) -> NDArray[Any]:
        self.computed.update(in_order([node]))
        return compute(node)

    def note_read(self, owner: object, name: str, value: Any) -> None:
        is_own = isinstance(owner, Value) and owner._tracer is not None
        if not is_own and (id(owner), name) not in self.written:
            self.settings.setdefault((id(owner), name), (owner, name, value))

    def note_size(self, size: Any) -> None:
        self._sizes[id(size)] = size

    def note_number_needed(self) -> None:
        self._needed_number = True

    def could_tell_sizes_from_numbers(self) -> bool:
        """Whether the function asked a size for its number, or has kept one."""
        return self._needed_number or bool(self._sizes)


class Block(_Scope):
    """An arm of a branch, or the body of a loop. What it assigns to tensors from outside is kept aside."""

    def __init__(self, outer: Tracer) -> None:
        self.rehearsal, self.trace, self._outer = outer.rehearsal, outer.trace, outer
        self.assigned: dict[int, Value] = {}
        self._values: dict[int, Node] = {}

    def read(self, tensor: Value) -> Node:
        if id(tensor) in self._values:
            return self._values[id(tensor)]
        return tensor._peek() if tensor._tracer is self._outer else self._outer.read(tensor)

    def write(self, tensor: Value, node: Node) -> None:
        self.assigned[id(tensor)], self._values[id(tensor)] = tensor, node

    def compute(self, node: Node) -> NDArray[Any]:
        return self._outer.compute(node)

    def note_size(self, size: Any) -> None:
        self._outer.note_size(size)

    def note_number_needed(self) -> None:
        self._outer.note_number_needed()
