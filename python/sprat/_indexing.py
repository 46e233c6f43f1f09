"""What `x[key]` selects, and what x becomes when that is written."""

import operator
from typing import Any

import numpy as np

from sprat._graph import END, Node, constant, make_node, tracer
from sprat._size import Size
from sprat._value import Value, kind_of
from sprat.errors import InvalidError, UnsupportedError


def _apply(function: str, x: Any, *arguments: Any) -> Any:
    return x._of(make_node(function, (x._read(), *arguments)))


def _kind(item: Any) -> str:
    """n for None, . for the ellipsis, s for a slice, i for one integer and a for an array."""
    if item is None or item is ...:
        return "n" if item is None else "."
    if isinstance(item, bool):
        raise UnsupportedError("an index cannot be a bool")
    if isinstance(item, Value):
        return "i" if item.ndim == 0 else "a"
    return "s" if isinstance(item, slice) else "i" if isinstance(item, int | np.integer) else "a"


def _bound(bound: Any) -> Any:
    """None, an int, or a node for what only a step knows."""
    if isinstance(bound, Size):
        return bound._node
    if not isinstance(bound, Value):
        return None if bound is None else operator.index(bound)
    if kind_of(bound._peek().dtype) != 1 or any(size != 1 for size in bound._peek().shape):
        raise InvalidError(f"a slice's bound is {bound._peek().dtype} {list(bound.shape)}, not one integer")
    return bound._read() if tracer.get() else bound.item()


def _as_node(bound: Any) -> Node | None:
    return constant(bound, "int64") if isinstance(bound, int) else bound


def _step(step: Any) -> int:
    if isinstance(step, Value) and tracer.get():
        raise UnsupportedError("a slice's step cannot be a tensor")
    return 1 if step is None else operator.index(step.item() if isinstance(step, Value) else step)


def _slice(x: Any, axis: int, item: slice) -> Any:
    if isinstance(item.start, Node) or isinstance(item.stop, Node):
        return _apply("slice_by", x, axis, _as_node(item.start), _as_node(item.stop), item.step)
    first, last = (0, END) if item.step > 0 else (END, -END)
    start, end = first if item.start is None else item.start, last if item.stop is None else item.stop
    return _apply("slice", x, axis, start, end, item.step)


class Index:
    """A key, with the values that its tensors have now."""

    def __init__(self, x: Any, key: Any) -> None:
        items: list[Any] = list(key) if isinstance(key, tuple) else [key]
        kinds = [_kind(item) for item in items]
        spare = x.ndim - sum(kind not in "n." for kind in kinds)
        if spare < 0 or kinds.count(".") > 1:
            raise IndexError(f"too many indices for shape {list(x.shape)}")
        if "a" in kinds and (kinds.count("a") > 1 or set("".join(kinds).strip("sn.")) - {"a", "i"}):
            raise UnsupportedError("an index may have one array, with no slice between it and an integer")
        self.is_view = "a" not in kinds
        self._items: list[tuple[str, Any]] = []  # one for each axis of x, and for each None
        if "." not in kinds:
            items, kinds = [*items, ...], [*kinds, "."]
        for item, kind in zip(items, kinds):
            axis = sum(each != "n" for each, _ in self._items)
            if kind == ".":
                self._items += [(":", None)] * spare
            elif kind == "s":
                item = slice(_bound(item.start), _bound(item.stop), _step(item.step))
                self._items.append((":" if item == slice(None, None, 1) else kind, item))
            elif kind == "n":
                self._items.append((kind, None))
            else:
                indices = x._indices(axis, item)
                is_known = kind == "i" and not isinstance(item, Value | Size)
                self._items.append((kind, int(item) if is_known else indices))
        self.rank = sum(item.ndim if kind == "a" else kind != "i" for kind, item in self._items)

    def is_same(self, other: "Index | None") -> bool:
        def form(index: Index) -> list[Any]:
            return [(kind, item._peek() if isinstance(item, Value) else item) for kind, item in index._items]

        return other is not None and form(self) == form(other)

    def take(self, x: Any) -> Any:
        x, axis = type(x)(x), 0
        for kind, item in self._items:
            rank = x.ndim
            if kind == "n":
                x = _apply("unsqueeze", x, axis)
            elif kind == "s":
                x = _slice(x, axis, item)
            elif kind != ":":
                x = _apply("at", x, axis, item) if isinstance(item, int) else _apply("take", x, axis, item._read())
            axis += x.ndim - rank + (kind != "n")
        return x

    def put(self, x: Any, part: Any) -> Any:
        """`part` broadcasts to what `take` gives. Steps and arrays are scattered into the box that the rest select."""
        part = part.reshape(*[1] * (self.rank - part.ndim), *part.shape) if part.ndim < self.rank else part
        box: list[slice] = []
        scattered: list[tuple[int, Any]] = []
        at = 0  # of part's axes
        for kind, item in self._items:
            axis = len(box)
            if kind == "n":
                part = part.reshape(*part.shape[:at], *part.shape[at + 1 :])
                continue
            if kind == "i":
                part = part.unsqueeze(at)
            elif kind == "a":
                part = part.expand(*part.shape[:at], *item.shape, *part.shape[at + item.ndim :])
                part = part.reshape(*part.shape[:at], item.numel(), *part.shape[at + item.ndim :])
                scattered.append((axis, item.flatten()))
            elif kind == "s" and item.step != 1:
                scattered.append((axis, _slice(x.arange(x.shape[axis]), 0, item)))
            is_plain = kind == "s" and item.step == 1
            box.append(item if is_plain else _around(item, x.shape[axis]) if kind == "i" else slice(None, None, 1))
            at += 1
        if scattered:
            inside = x
            for axis, item in enumerate(box):
                inside = _slice(inside, axis, item)
            part = _scatter(inside, scattered, part)
        starts, ends = (tuple(_as_node(getattr(item, end)) for item in box) for end in ("start", "stop"))
        return _apply("with_slice", x, starts, ends, len(box), part._read())


def _around(index: Any, size: Any) -> slice:
    """The slice of one position. It is empty if the position is outside the axis."""
    if isinstance(index, int):
        return slice(index, index + 1 or None, 1)
    index = index.to("int64")
    start = (index >= 0).where(index, (index < -size).where(size, index + size))
    return slice(start._read(), (start + 1)._read(), 1)


def _scatter(x: Any, axes: list[tuple[int, Any]], part: Any) -> Any:
    if not axes:
        return part.expand(x.shape)
    axis, positions = axes[0]
    inner = _scatter(_apply("take", x, axis, positions._read()), axes[1:], part)
    places = positions.reshape([positions.numel() if i == axis else 1 for i in range(x.ndim)])
    return x.scatter(axis, places.expand(inner.shape), inner)
