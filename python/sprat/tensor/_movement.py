"""Rearranging the elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import sprat
from sprat._size import larger, range_of
from sprat.errors import InvalidError
from sprat.tensor._operands import Axes, Sizes, apply, is_surely, shape_from, sizes_from, varies, with_shape
from sprat.tensor._rearrange import rearrange
from sprat.tensor._selection import Selection

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def _squeezes(size: Any, dim: Axes) -> bool:
    """An axis that is named, and has one element or none as `c[p : p + 1]` does, must turn out to have one."""
    return (dim is not None and varies(size) and range_of(size)[1] == 1) or bool(size == 1)


class Movement(Selection):
    def reshape(self, *shape: Any) -> Tensor:
        sizes = shape_from(shape)
        return self._reshaped(lambda x: with_shape("reshape", x, sizes))

    def _reshaped(self, take: Callable[[Tensor], Tensor]) -> Tensor:
        return self._as_view(take, lambda whole, part: with_shape("reshape", part, whole.shape))

    view = reshape

    def reshape_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    view_as = reshape_as

    def dim(self) -> int:
        return self.ndim

    def contiguous(self) -> Tensor:
        return self._tensor

    contiguous_backward = contiguous

    @property
    def max_shape(self) -> tuple[int, ...]:
        """The most that each size can be."""
        return tuple(range_of(size)[1] for size in self.shape)

    def max_numel(self) -> int:
        return math.prod(self.max_shape)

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

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    def t(self) -> Tensor:
        return self.T

    swapaxes = transpose

    def movedim(self, source: Sizes, destination: Sizes) -> Tensor:
        moved = dict(zip(*(map(self._axis, sizes_from(each)) for each in (destination, source)), strict=True))
        rest = (axis for axis in range(self.ndim) if axis not in moved.values())
        return self.permute([moved[place] if place in moved else next(rest) for place in range(self.ndim)])

    moveaxis = movedim

    def flip(self, *dims: Any) -> Tensor:
        axes = [self._axis(dim) for dim in shape_from(dims)]
        return self[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(self.ndim))].clone()

    def roll(self, shifts: Any, dims: Axes = None) -> Tensor:
        if dims is None:
            return self.flatten().roll(shifts, 0).reshape(self.shape)
        rolled = self.clone()
        for shift, dim in zip(sizes_from(shifts), sizes_from(dims), strict=True):
            size = self.shape[self._axis(dim)]
            rolled = rolled.index_select(dim, (sprat.Tensor.arange(size) - shift) % size)
        return rolled

    def expand(self, *shape: Any) -> Tensor:
        sizes = shape_from(shape)
        own = (-1,) * (len(sizes) - self.ndim) + self.shape
        return with_shape("expand", self, [old if is_surely(new, -1) else new for old, new in zip(own, sizes)])

    broadcast_to = expand

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        if not self.shape:
            return self.reshape(1)
        first, end = self._axis(start_dim), self._axis(end_dim) + 1
        if first >= end:
            raise InvalidError(f"flatten: axis {start_dim} of shape {list(self.shape)} comes after axis {end_dim}")
        return self.reshape((*self.shape[:first], math.prod(self.shape[first:end]), *self.shape[end:]))

    def unflatten(self, dim: int, sizes: Sequence[Any]) -> Tensor:
        axis, given = self._axis(dim), sizes_from(sizes)
        others = math.prod(size for size in given if not is_surely(size, -1))
        parts = [self.shape[axis] // larger(others, 1) if is_surely(size, -1) else size for size in given]
        return self.reshape((*self.shape[:axis], *parts, *self.shape[axis + 1 :]))

    def unsqueeze(self, dim: int) -> Tensor:
        return self._reshaped(lambda x: apply("unsqueeze", x, dim))

    def squeeze(self, dim: Axes = None) -> Tensor:
        axes = range(self.ndim) if dim is None or self._is_lone(dim) else list(map(self._axis, sizes_from(dim)))
        sizes = [size for axis, size in enumerate(self.shape) if axis not in axes or not _squeezes(size, dim)]
        return self.reshape(sizes)

    def unfold(self, dim: int, size: int, step: int) -> Tensor:
        """The axis counts windows, `step` apart, and a new last axis holds each one's elements."""
        return apply("unfold", self, dim, size, step)

    def rearrange(self, formula: str, **sizes: Any) -> Tensor:
        """In einops's notation: `x.rearrange("b t (h d) -> b h t d", h=8)`."""
        return rearrange(self._tensor, formula, sizes)
