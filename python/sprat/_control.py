"""Branches and loops that the device decides."""

from collections.abc import Callable, Sequence
from typing import Any

from sprat._graph import END, Node, Tracer, make_nodes, tracer
from sprat._trace import Block, walk
from sprat._value import Value
from sprat.errors import InvalidError
from sprat.tensor import Tensor


def _leaves(tree: Any) -> list[Any]:
    items: list[Any] = []
    walk(tree, "", lambda _, x: items.append(x))
    return [item for item in items if item is not None]


def _flatten(tree: Any) -> list[Node]:
    return [Tensor(each)._read() for each in _leaves(tree)]


def _form(tree: Any) -> Any:
    return walk(tree, "", lambda _, x: x is None)


def _rebuild(tree: Any, nodes: Sequence[Node]) -> Any:
    rest = iter(nodes)
    return walk(tree, "", lambda _, x: None if x is None else Tensor._of(next(rest)))


def _as_tensors(tree: Any) -> Any:
    return _rebuild(tree, _flatten(tree))


def _run_arm(outer: Tracer, arm: Callable[[], Any]) -> tuple[Block, Any, list[Node]]:
    with Block(outer) as block:
        given = arm()
        return block, given, _flatten(given)


def cond(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any] = lambda: None) -> Any:
    """What one function or the other returns: a tensor, None, or tuples, lists and dicts of them.

    Inside `sprat.jit` both are traced, and a step runs only the one that it takes, with its assignments.
    """
    outer = tracer.get()
    if not outer or type(condition) is bool:
        return _as_tensors(if_true() if condition else if_false())
    test = Tensor(condition)._read()
    (yes, given, yes_nodes), (no, other, no_nodes) = _run_arm(outer, if_true), _run_arm(outer, if_false)
    if _form(given) != _form(other):
        raise InvalidError("cond: the two functions must return the same tuples, lists and dicts of tensors")
    assigned = list({**yes.assigned, **no.assigned}.values())
    arms = [(*nodes, *map(block.read, assigned)) for block, nodes in ((yes, yes_nodes), (no, no_nodes))]
    results = make_nodes("branch", (test, *arms, len(arms[0])))
    for tensor, node in zip(assigned, results[len(yes_nodes) :]):
        tensor._write(node)
    return _rebuild(given, results)


def _limits(tensor: Any) -> tuple[int, ...]:
    ranges = tensor._ranges if isinstance(tensor, Value) else None
    return tuple(min(most, END) if least < most else 0 for least, most, _ in ranges or ())


def loop(
    body: Callable[[Tensor, Any], Any],
    first: Any = None,
    *,
    trips: Any = None,
    until: Callable[[Any], Any] | None = None,
) -> Any:
    """`for trip in range(trips): value = body(trip, value)`, from `first`, stopping as soon as `until(value)` holds.

    The value is a tensor, None, or tuples, lists and dicts of them. It keeps its types and shapes, but for the axes
    that were given to `Tensor.reserve`. Inside `sprat.jit` the loop runs on the device, with the body's assignments.
    """
    if trips is None and until is None:
        raise InvalidError("loop: give `trips`, `until` or both")
    outer = tracer.get()
    if not outer:
        value, trip, most = _as_tensors(first), 0, END if trips is None else Tensor(trips).item()
        while trip < most and not (until and until(value)):
            value, trip = body(Tensor(trip), value), trip + 1
            value = walk(value, "", lambda _, x: None if x is None else Tensor(x).realize())
        return value
    assigned: list[Value] = []
    while True:  # what the body assigns to is carried too, and tracing it is the way to learn what that is
        block, results = _trace_loop(outer, body, first, trips, until, assigned)
        if len(block.assigned) == len(assigned):
            break
        assigned = list(block.assigned.values())
    for tensor, node in zip(assigned, results[len(results) - len(assigned) :]):
        tensor._write(node)
    return _rebuild(first, results)


def _trace_loop(
    outer: Tracer, body: Callable[[Tensor, Any], Any], first: Any, trips: Any, until: Any, assigned: list[Value]
) -> tuple[Block, list[Node]]:
    def goes_on(value: Any) -> Node | None:
        return (~Tensor(until(value)))._read() if until else None

    starts = _leaves(first)
    firsts = [(Tensor(each)._read(), _limits(each)) for each in (*starts, *assigned)]
    begin = Node("", (), "loop_begin", (None if trips is None else Tensor(trips)._read(), goes_on(_as_tensors(first))))
    outer.rehearsal.value(begin)
    carried = [outer.rehearsal.make("loop_carry", (begin, *each)) for each in firsts]
    with Block(outer) as block:
        for tensor, node in zip(assigned, carried[len(starts) :]):
            block.write(tensor, node)
        given = body(Tensor._of(outer.rehearsal.make("loop_trip", (begin,))), _rebuild(first, carried))
        if _form(given) != _form(first):
            raise InvalidError("loop: the body must return the same tuples, lists and dicts of tensors as it is given")
        condition = goes_on(_as_tensors(given))
        nexts = (*_flatten(given), *map(block.read, assigned))
    whole = Node("", (), "same", (begin, *carried))  # a value that the body ignores is still carried
    return block, make_nodes("loop_end", (whole, condition, nexts, len(nexts)))
