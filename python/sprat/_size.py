"""Sizes that are known only when a step runs, and arithmetic on them."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from sprat._graph import Node, constant, make_node, tracer, untraced_error
from sprat.errors import UnpinnedError


def _kind(number: Any) -> int:
    if type(number) is Size:
        return ("bool", "int64", "float32").index(number._node.dtype)
    return (bool, int, float).index(type(number))


def _node_as(number: Any, dtype: str) -> Node:
    return make_node("cast", (number._node, dtype)) if type(number) is Size else constant(number, dtype)


def _operation(function: str, swapped: bool = False, least_kind: int = 1) -> Callable[["Size", Any], Any]:
    def operation(a: "Size", b: Any) -> Any:
        b = b.item() if isinstance(b, np.generic) else b
        if type(b) not in (bool, int, float, Size):
            return NotImplemented
        is_power = function == "pow" and (swapped or type(b) is not int or b < 0)
        dtype = ("bool", "int64", "float32")[max(_kind(a), _kind(b), least_kind, 2 * is_power)]
        if dtype == "float32":  # Python would work in double precision
            a._note_python_differs()
        nodes = [_node_as(each, dtype) for each in ((b, a) if swapped else (a, b))]
        return size_or_number(make_node(function, tuple(nodes)))

    return operation


def _floor_divide(a: Any, b: Any) -> Any:
    if {type(a), type(b)} - {int, Size} or max(_kind(a), _kind(b)) > 1:
        return NotImplemented
    if range_of(b) == (0, 0):
        raise ZeroDivisionError("a size is divided by zero")
    if range_of(b)[0] <= 0 <= range_of(b)[1]:  # Python would raise where it is 0
        (a if type(a) is Size else b)._note_python_differs()
    exact = a if range_of(a)[0] >= 0 and range_of(b)[0] >= 0 else a - a % b
    return size_or_number(make_node("div", (_node_as(exact, "int64"), _node_as(b, "int64"))))


class Size:
    """What a shape holds for an axis that varies. It acts as a Python number does, but only a step knows which."""

    __array_ufunc__ = None  # so that NumPy's scalars come here

    def __init__(self, node: Node) -> None:
        self._node = node
        if active := tracer.get():
            active.note_size(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that `isinstance(size, int)` holds, as it does for a fixed size
        return (bool, int, float)[_kind(self)]

    __add__, __radd__ = _operation("add"), _operation("add", swapped=True)
    __sub__, __rsub__ = _operation("sub"), _operation("sub", swapped=True)
    __mul__, __rmul__ = _operation("mul"), _operation("mul", swapped=True)
    __mod__, __rmod__ = _operation("mod"), _operation("mod", swapped=True)
    __pow__, __rpow__ = _operation("pow"), _operation("pow", swapped=True)
    __truediv__, __rtruediv__ = _operation("div", least_kind=2), _operation("div", swapped=True, least_kind=2)
    __and__ = __rand__ = _operation("and", least_kind=0)
    __or__ = __ror__ = _operation("or", least_kind=0)
    __lt__, __gt__ = _operation("less"), _operation("less", swapped=True)
    __le__, __ge__ = _operation("less_equal"), _operation("less_equal", swapped=True)

    def __eq__(self, other: object) -> Any:
        return _operation("equal")(self, other)

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal == 0

    def __floordiv__(self, other: Any) -> Any:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor_divide(other, self)

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return True if _kind(self) < 2 and range_of(self)[0] > 0 else self._refuse()

    def _note_python_differs(self) -> None:
        if active := tracer.get():
            active.note_number_needed()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        self._note_python_differs()
        raise UnpinnedError(
            "a size varies at run time, and Python needs its number; use it in tensor operations, sprat.cond or "
            "sprat.loop, or keep that axis fixed"
        )

    __index__ = __int__ = __float__ = __round__ = __hash__ = __array__ = _refuse

    def __repr__(self) -> str:
        self._note_python_differs()
        return "?"


def _extreme(function: str, of_numbers: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def extreme(a: Any, b: Any) -> Any:
        a, b = (b, a) if type(b) is Size else (a, b)
        return _operation(function)(a, b) if type(a) is Size else of_numbers(a, b)

    return extreme


smaller, larger = _extreme("minimum", min), _extreme("maximum", max)  # Python's own would ask a size for its number


def range_of(number: Any) -> tuple[int, int]:
    """The least and the most that an integer or a bool can turn out to be."""
    return _range_of_node(number._node) if type(number) is Size else (number, number)


def _range_of_node(node: Node) -> tuple[int, int]:
    if not (active := tracer.get()):
        raise untraced_error()
    return active.rehearsal.range_of(node)


def size_or_number(node: Node) -> Any:
    """A Python number wherever that is certain."""
    if node.dtype != "float32":
        least, most = _range_of_node(node)
        if least == most:
            return bool(least) if node.dtype == "bool" else least
    return Size(node)


def shape_of(node: Node) -> tuple[Any, ...]:
    if None not in node.shape:
        return node.shape
    return tuple(
        Size(Node("int64", (), "size", (node, axis))) if size is None else size for axis, size in enumerate(node.shape)
    )
