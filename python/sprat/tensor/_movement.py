"""Rearranging, joining and splitting."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import sprat
from sprat._size import range_of
from sprat._value import Value
from sprat.errors import InvalidError
from sprat.tensor._operands import (
    Sizes,
    apply,
    is_surely,
    promoted,
    shape_from,
    sizes_from,
    varies,
    with_shape,
)
from sprat.tensor._selection import Selection

if TYPE_CHECKING:
    from sprat.tensor import Tensor


class Movement(Selection):
    def reshape(self, *shape: Any) -> Tensor:
        sizes = shape_from(shape)
        return self._reshaped(lambda x: with_shape("reshape", x, sizes))

    def _reshaped(self, take: Callable[[Tensor], Tensor]) -> Tensor:
        return self._as_view(take, lambda whole, part: with_shape("reshape", part, whole.shape))

    view = reshape

    def contiguous(self) -> Tensor:
        return self._tensor

    def permute(self, *order: Any) -> Tensor:
        axes = shape_from(order)
        back = sorted(range(len(axes)), key=lambda i: axes[i] % len(axes))
        return self._as_view(lambda x: apply("permute", x, axes), lambda _, part: apply("permute", part, back))

    def transpose(self, dim0: int = 1, dim1: int = 0) -> Tensor:
        return self._as_view(
            lambda x: apply("transpose", x, dim0, dim1), lambda _, part: apply("transpose", part, dim0, dim1)
        )

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim)[::-1])

    def expand(self, *shape: Any) -> Tensor:
        sizes = shape_from(shape)
        own = (-1,) * (len(sizes) - self.ndim) + self.shape
        return with_shape("expand", self, [old if is_surely(new, -1) else new for old, new in zip(own, sizes)])

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        if not self.shape:
            return self.reshape(1)
        first, end = self._axis(start_dim), self._axis(end_dim) + 1
        if first >= end:
            raise InvalidError(f"flatten: axis {start_dim} of shape {list(self.shape)} comes after axis {end_dim}")
        return self.reshape((*self.shape[:first], math.prod(self.shape[first:end]), *self.shape[end:]))

    def unsqueeze(self, dim: int) -> Tensor:
        return self._reshaped(lambda x: apply("unsqueeze", x, dim))

    def squeeze(self, dim: int | None = None) -> Tensor:
        axes = range(self.ndim) if dim is None else [self._axis(dim)]
        sizes = [size for axis, size in enumerate(self.shape) if axis not in axes or not _squeezes(size, dim)]
        return self.reshape(sizes)

    def pad(self, pad: Sequence[int], value: float = 0) -> Tensor:
        """(before, after) for the last axis, then for the one before it, and so on."""
        result = sprat.Tensor(self)
        for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
            amounts = sizes_from((before, after))
            if not varies(*amounts):
                result = apply("pad", result, -back, *amounts, value)
                continue
            axis, shape = result._axis(-back), list(result.shape)
            start, end = (sprat.Tensor(-each).maximum(0) for each in amounts)
            kept = result[(slice(None),) * axis + (slice(start, (shape[axis] - end).maximum(0)),)]
            sides: list[Any] = [[*shape[:axis], sprat.Tensor(each).maximum(0), *shape[axis + 1 :]] for each in amounts]
            left, right = (sprat.Tensor.full(side, value, result._peek().dtype) for side in sides)
            result = left.cat(kept, right, dim=axis)
        return result

    def cat(self: Any, *others: Any, dim: int = 0) -> Tensor:
        """`a.cat(b, dim=1)`, or `Tensor.cat([a, b], dim=1)`."""
        parts, dim = _parts(self, others, dim)
        return apply("concat", parts, len(parts), dim)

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
        return tuple(self[(slice(None),) * self._axis(dim) + (slice(*ends),)] for ends in itertools.pairwise(starts))

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        total = self.shape[self._axis(dim)]
        if varies(total) and is_surely(total // chunks * chunks - total, 0):  # or else the number of chunks could vary
            return self.split([total // chunks] * chunks, dim)
        return self.split(-(-total // chunks) or [0] * chunks, dim)


def _parts(first: Any, others: tuple[Any, ...], dim: int) -> tuple[list[Tensor], int]:
    if isinstance(first, Value):
        return promoted(first, *others), dim
    if not first:
        raise InvalidError("there are no tensors to join")
    return promoted(*first), others[0] if others else dim


def _squeezes(size: Any, dim: int | None) -> bool:
    """An axis that is named, and has one element or none as `c[p : p + 1]` does, must turn out to have one."""
    return (dim is not None and varies(size) and range_of(size)[1] == 1) or bool(size == 1)
