"""Which nodes have gradients, the modes that decide it, and the nodes that are those gradients."""

import contextlib
import contextvars
import dataclasses
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sprat._graph import Node, in_order, substitute, tracer
from sprat.errors import InvalidError

recording: contextvars.ContextVar[bool] = contextvars.ContextVar("recording", default=True)
training: contextvars.ContextVar[bool] = contextvars.ContextVar("training", default=False)


@contextlib.contextmanager
def _set_for_now(mode: contextvars.ContextVar[bool], value: bool) -> Iterator[None]:
    token = mode.set(value)
    try:
        yield
    finally:
        mode.reset(token)


def no_grad() -> Any:
    """What is computed inside `with sprat.no_grad():`, or in a function under `@sprat.no_grad()`, has no gradient."""
    return _set_for_now(recording, False)


def enable_grad() -> Any:
    return _set_for_now(recording, True)


def Context(*, TRAINING: int) -> Any:
    """tinygrad's way to put every layer, and `Tensor.dropout`, in training mode: `with sprat.Context(TRAINING=1):`."""
    return _set_for_now(training, bool(TRAINING))


def read_setting(owner: object, name: str) -> Any:
    """An attribute that decides what is traced. A `sprat.jit` function has a step for each value that it meets."""
    value = getattr(owner, name)
    if active := tracer.get():
        active.trace.note_read(owner, name, value)
    return value


def write_setting(owner: object, name: str, value: Any) -> None:
    """A `sprat.jit` function that does this does it again at every call."""
    setattr(owner, name, value)
    if active := tracer.get():
        active.trace.written[id(owner), name] = owner, name, value


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Variable(Node):
    """The value of a tensor that requires a gradient."""

    owner: weakref.ref[Any] | None = None


class Cleared(Node):
    """The zeros that stand for a gradient of None."""


class Opaque(Node):
    """What a compiled function gave, by steps that have gradients but are not kept."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "tracks", True)


def variable(node: Node, owner: object) -> Variable:
    return Variable(
        node.dtype, node.shape, "variable", (node,), owner=weakref.ref(owner) if owner is not None else None
    )


def detached(node: Node) -> Node:
    """In a traced function a node may come to have a gradient later, by way of what a loop carries."""
    if isinstance(node, Variable):
        node = node.arguments[0]
    may_track = node.tracks or (
        tracer.get() and "float" in node.dtype and node.function not in ("", "detach", "captured")
    )
    return Node(node.dtype, node.shape, "detach", (node,)) if may_track else node


def history(root: Node) -> list[Node]:
    """The nodes that a gradient can reach from the root."""
    nodes = [node for node in in_order([root], is_leaf=lambda node: not node.passes_gradients) if "float" in node.dtype]
    if any(isinstance(node, Opaque) for node in nodes):
        raise InvalidError("a sprat.jit function's result has no gradient outside it; call backward() in the function")
    return nodes


def with_variables(root: Node, wanted: Collection[Node]) -> tuple[Node, dict[Node, Node]]:
    """The same expression with these nodes as variables, and what each of its nodes has become."""
    copies: dict[Node, Node] = {}
    for node in in_order([root], is_leaf=lambda node: node.function == "captured"):
        copy = node
        if node.function not in ("", "captured"):
            copy = node.with_arguments(substitute(node.arguments, copies.__getitem__))
        copies[node] = variable(copy, None) if node in wanted else copy
    return copies[root], copies


def gradients(loss: Node, variables: Sequence[Node]) -> list[Node]:
    whole = Node("", (), "gradient", (loss, tuple(variables), len(variables)))
    return [Node(each.dtype, each.shape, "item", (whole, i)) for i, each in enumerate(variables)]
