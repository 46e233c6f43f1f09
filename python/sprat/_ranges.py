"""Which axes of a `sprat.jit` function's arguments vary: as the user says, or as the calls so far suggest."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from sprat._graph import Ranges, Shape
from sprat.errors import InvalidError

Shapes = dict[str, Shape]
Layout = dict[str, Ranges]

_LEAST_GUESS = 2  # 0 and 1 are special to broadcasting, so each has a step of its own


def accepts(layout: Layout, shapes: Shapes) -> bool:
    named: dict[str, int] = {}
    return all(
        least <= size <= most and (label is None or named.setdefault(label, size) == size)
        for name, ranges in layout.items()
        for size, (least, most, label) in zip(shapes[name], ranges)
    )


def guess(seen: list[Shapes], at_least: int) -> Layout:
    """Each axis that has moved gets at least twice the room that it has needed. Those that moved as one stay so."""

    def axis_range(sizes: tuple[int, ...]) -> tuple[int, int, str | None]:
        if len(set(sizes)) == 1:
            return sizes[0], sizes[0], None
        return _LEAST_GUESS, max(at_least, 2 << (max(sizes) - 1).bit_length()), str(sizes)

    return {name: tuple(map(axis_range, zip(*(shapes[name] for shapes in seen)))) for name in seen[0]}


def guessable(shapes: Shapes) -> tuple[Shape, ...]:
    """What two calls have in common if one guess can serve both."""
    return tuple(tuple(min(size, _LEAST_GUESS) for size in shape) for shape in shapes.values())


def _ends(size: Any) -> tuple[int, int]:
    """Of a number, a pair or a range, as `sprat.compile` takes them."""
    ends = (size.start, size.stop - 1) if isinstance(size, range) and size.step == 1 else size
    ends = ends if isinstance(ends, tuple | list) else (ends, ends)
    if len(ends) != 2 or not all(isinstance(end, Integral) for end in ends) or not 0 <= ends[0] <= ends[1]:
        raise InvalidError(f"{size!r} is neither a size nor a range of them, (least, most)")
    return int(ends[0]), int(ends[1])


class Declared:
    """The `shapes` and `dims` that `sprat.jit` was given."""

    def __init__(self, shapes: Mapping[str, Sequence[Any]], dims: Mapping[str, Any]) -> None:
        labels = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
        for label in sorted(labels - set(dims)):
            raise InvalidError(f"the axis {label!r} has no range; give it with dims={{{label!r}: (least, most)}}")
        for label in sorted(set(dims) - labels):
            raise InvalidError(f"no axis is named {label!r}; name one as in shapes={{'x': (None, {label!r})}}")

        def axis(size: Any) -> tuple[int, int, str | None] | None:
            return (
                None if size is None else (*_ends(dims[size]), size) if isinstance(size, str) else (*_ends(size), None)
            )

        self._shapes = {name: tuple(map(axis, shape)) for name, shape in shapes.items()}

    def __bool__(self) -> bool:
        return bool(self._shapes)

    def layout(self, shapes: Shapes) -> Layout:
        for name in sorted(set(self._shapes) - set(shapes)):
            raise InvalidError(f"`shapes` names {name!r}, and the tensor arguments are {list(shapes)}")
        return {name: self._ranges(name, shape) for name, shape in shapes.items()}

    def _ranges(self, name: str, shape: Shape) -> Ranges:
        axes = self._shapes.get(name, (None,) * len(shape))
        if len(axes) != len(shape):
            raise InvalidError(f"{name!r} has shape {list(shape)}, and `shapes` gives it {len(axes)} axes")
        return tuple(axis or (size, size, None) for axis, size in zip(axes, shape))
