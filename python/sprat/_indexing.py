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
    """n for None, . for the ellipsis, s for a slice, i for one integer, a for an array of them and m for a mask."""
    if item is None or item is ...:
        return "n" if item is None else "."
    if isinstance(item, slice) or (isinstance(item, int | np.integer) and not isinstance(item, bool)):
        return "s" if isinstance(item, slice) else "i"
    tensor = item if isinstance(item, Value) else Value(item)
    if tensor._peek().dtype != "bool":
        return "a" if tensor.ndim else "i"
    if not tensor.ndim:
        raise UnsupportedError("an index cannot be one bool")
    return "m"


def _axes_used(item: Any, kind: str) -> int:
    return (item if isinstance(item, Value) else Value(item)).ndim if kind == "m" else kind not in "n."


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


class _Points:
    """What the arrays and masks of a key pick from the box that its other items select."""

    def __init__(self) -> None:
        self.axes: list[int] = []  # of the box
        self._given: list[Any] = []

    def add(self, array: Any, axis: int, count: int) -> None:
        self.axes += range(axis, axis + count)
        self._given.append(array)

    def _coordinates(self) -> Any:
        """With a last axis that has one for each of `axes`."""
        lists = [each.nonzero() if each._peek().dtype == "bool" else each[..., None] for each in self._given]
        if len(lists) == 1:
            return lists[0]
        shape = sum((each[..., 0] for each in lists[1:]), lists[0][..., 0]).shape
        return lists[0].expand(*shape, -1).cat(*(each.expand(*shape, -1) for each in lists[1:]), dim=-1)

    def _places(self, coordinates: Any) -> tuple[range, range]:
        """Where the points' own axes are made, and where they go: to the front, unless they replace neighbours."""
        first = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0
        return range(coordinates.ndim - 1), range(first, first + coordinates.ndim - 1)

    def take(self, box: Any) -> Any:
        coordinates = self._coordinates()
        if len(self.axes) == 1:
            return _apply("take", box, self.axes[0], coordinates[..., 0]._read())
        points = _apply("gather_nd", box.movedim(self.axes, range(len(self.axes))), coordinates._read())
        return points.movedim(*self._places(coordinates)).clone()

    def put(self, box: Any, part: Any) -> Any:
        while part._peek().shape[:1] == (1,):
            part = part[0]
        mask, later = self._given[0], box.ndim - self.axes[-1] - 1
        if len(self._given) == 1 and mask._peek().dtype == "bool" and part.ndim <= later:  # the same for each point
            return mask[(..., *[None] * later)].where(part, box)
        coordinates, front = self._coordinates(), range(len(self.axes))
        part = part.expand(self.take(box).shape).movedim(*self._places(coordinates)[::-1])
        written = _apply("scatter_nd", box.movedim(self.axes, front), coordinates._read(), part._read())
        return written.movedim(front, self.axes)


class Index:
    """A key, with the values that its tensors have now. `take` and `put` work on the box that its integers and slices
    select, and `points` then applies its arrays. That is PyTorch's order."""

    def __init__(self, x: Any, key: Any) -> None:
        items: list[Any] = list(key) if isinstance(key, tuple) else [key]
        kinds = [_kind(item) for item in items]
        spare = x.ndim - sum(map(_axes_used, items, kinds))
        if spare < 0 or kinds.count(".") > 1:
            raise IndexError(f"too many indices for shape {list(x.shape)}")
        self._items: list[tuple[str, Any]] = []  # one for each axis of x, and for each None
        self.points = _Points()
        for item, kind in zip([*items, ...], kinds if "." in kinds else [*kinds, "."]):
            self._add(x, item, kind, spare if kind == "." else _axes_used(item, kind))
        self.is_view = not self.points.axes

    @property
    def rank(self) -> int:
        return sum(kind != "i" for kind, _ in self._items)

    def _add(self, x: Any, item: Any, kind: str, count: int) -> None:
        axis = sum(each != "n" for each, _ in self._items)
        if kind == "s":
            item = slice(_bound(item.start), _bound(item.stop), _step(item.step))
            self._items.append((":" if item == slice(None, None, 1) else kind, item))
        elif kind == "n":
            self._items.append((kind, None))
        elif kind == "i":
            index = x._indices(axis, item)
            self._items.append((kind, index if isinstance(item, Value | Size) else int(item)))
        else:
            if kind != ".":
                array = x._indices(axis, item) if kind == "a" else _fitting_mask(x, axis, item)
                self.points.add(array, self.rank, count)
            self._items += [(":", None)] * count

    def is_same(self, other: "Index | None") -> bool:
        def form(index: Index) -> list[Any]:
            return [(kind, item._peek() if isinstance(item, Value) else item) for kind, item in index._items]

        return other is not None and self.is_view and form(self) == form(other)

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
        """`part` broadcasts to what `take` gives. Steps are scattered into the stretch that the rest select."""
        part = part[(None,) * (self.rank - part.ndim)]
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


def _fitting_mask(x: Any, axis: int, given: Any) -> Any:
    mask = type(x)(given)
    sizes = x.shape[axis : axis + mask.ndim]
    if any((own == size) is False for own, size in zip(mask.shape, sizes)):
        raise IndexError(f"a mask of shape {list(mask.shape)} does not fit axis {axis} of shape {list(x.shape)}")
    return mask.expand(sizes)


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
