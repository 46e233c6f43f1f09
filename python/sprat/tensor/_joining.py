"""Joining, splitting, padding and repeating."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import sprat
from sprat._size import larger, smaller
from sprat._value import Value, is_number
from sprat.errors import InvalidError
from sprat.tensor._movement import Movement
from sprat.tensor._operands import (
    Sizes,
    apply,
    choose,
    integer,
    is_surely,
    operand,
    promoted,
    shape_from,
    size_value,
    varies,
)

if TYPE_CHECKING:
    from sprat.tensor import Tensor

_BORDERS = {"constant": "fill", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}


def _parts(first: Any, others: tuple[Any, ...], dim: int) -> tuple[list[Tensor], int]:
    if isinstance(first, Value):
        return promoted(first, *others), dim
    if not first:
        raise InvalidError("there are no tensors to join")
    return promoted(*first), others[0] if others else dim


def _amounts(pad: Sequence[Any], rank: int) -> list[Any]:
    """(before, after) for each axis, from the last."""
    if not any(each is None or isinstance(each, Sequence) for each in pad):
        return list(zip(pad[::2], pad[1::2], strict=True))
    if len(pad) != rank:
        raise InvalidError(f"pad: there are {len(pad)} pairs for {rank} axes")
    return [pair or (0, 0) for pair in reversed(pad)]


class Joining(Movement):
    def cat(self: Any, *others: Any, dim: int = 0) -> Tensor:
        """`a.cat(b, dim=1)`, or `Tensor.cat([a, b], dim=1)`."""
        parts, dim = _parts(self, others, dim)
        return apply("concat", parts, len(parts), dim)

    concat = cat

    def stack(self: Any, *others: Any, dim: int = 0) -> Tensor:
        parts, dim = _parts(self, others, dim)
        return sprat.Tensor.cat([part.unsqueeze(dim) for part in parts], dim=dim)

    def split(self, sizes: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
        total = self.shape[self._axis(dim)]
        if isinstance(sizes, Sequence) and sum(sizes) != total:
            raise InvalidError(f"split: sizes {list(sizes)} do not add up to axis {dim} of {list(self.shape)}")
        if not isinstance(sizes, Sequence) and sizes < 1:
            raise InvalidError(f"split: the size is {sizes}")
        starts = (
            [0, *itertools.accumulate(sizes)]
            if isinstance(sizes, Sequence)
            else [0, *range(sizes, total, sizes), total]
        )
        return tuple(self._along(dim, slice(*ends)) for ends in itertools.pairwise(starts))

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        total = self.shape[self._axis(dim)]
        if varies(total) and is_surely(total // chunks * chunks - total, 0):  # or else the number of chunks could vary
            return self.split([total // chunks] * chunks, dim)
        return self.split(-(-total // chunks) or [0] * chunks, dim)

    def unbind(self, dim: int = 0) -> tuple[Tensor, ...]:
        return tuple(self.select(dim, i) for i in range(self.shape[self._axis(dim)]))

    def meshgrid(self: Any, *others: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
        lines = [sprat.Tensor(line).flatten() for line in ((self, *others) if isinstance(self, Value) else self)]
        if choose("meshgrid: indexing", indexing, {"ij": False, "xy": len(lines) > 1}):
            y, x, *rest = lines[1].meshgrid(lines[0], *lines[2:])
            return x, y, *rest
        shape = [line.shape[0] for line in lines]
        return tuple(line[(..., *[None] * (len(lines) - 1 - i))].expand(shape) for i, line in enumerate(lines))

    def pad(self, pad: Sequence[Any], *settings: Any, mode: str = "constant", value: float | None = 0) -> Tensor:
        """(before, after) for the last axis, then for the one before it, and so on; or a pair, or None, for each
        axis in order. A negative amount crops. The mode and the value may also follow without their names."""
        for setting in settings:
            mode, value = (setting, value) if isinstance(setting, str) else (mode, setting)
        result, border = self.clone(), choose("pad: mode", mode, _BORDERS)
        for back, amounts in enumerate(_amounts(pad, self.ndim), 1):
            if border in ("edge", "reflect"):  # these copy from what is then cropped too
                added = [larger(integer(amount), 0) for amount in amounts]
                result = apply("pad_by", result, -back, *map(size_value, added), border, 0)
                amounts = [smaller(integer(amount), 0) for amount in amounts]
            result = apply("pad_by", result, -back, *map(size_value, amounts), border, value or 0)
        return result

    def pad_to(self, *shape: Any, value: float = 0) -> Tensor:
        """At the end of each axis. None keeps a size."""
        wanted = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        amounts = [None if new is None else (0, new - old) for old, new in zip(self.shape, wanted, strict=True)]
        return self.pad(amounts, value=value)

    shrink_to = pad_to

    def repeat(self, *repeats: Any) -> Tensor:
        """a b a b. There may be more counts than axes, or fewer."""
        counts = shape_from(repeats)
        result = self[(None,) * (len(counts) - self.ndim)].clone()
        for back, count in enumerate(reversed(counts), 1):
            result = apply("tile", result, -back, size_value(count))
        return result

    tile = repeat

    def repeat_interleave(self, repeats: Any, dim: int | None = None, *, output_size: Any = None) -> Tensor:
        """a a b b. With a count for each position, the data decides the size unless `output_size` gives it."""
        if dim is None:
            return self.flatten().repeat_interleave(repeats, 0, output_size=output_size)
        repeats = operand(repeats)
        if is_number(repeats) or is_surely(repeats.numel(), 1):
            return apply("repeat", self, dim, size_value(repeats))
        places = sprat.Tensor.arange(repeats.sum() if output_size is None else output_size)
        return self.index_select(dim, repeats.cumsum(0).searchsorted(places, right=True))
