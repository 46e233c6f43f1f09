"""Sorting and searching. Equal elements keep their order, and NaN is the largest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import sprat
from sprat._size import range_of
from sprat.tensor._operands import apply, promoted, size_value
from sprat.tensor._reductions import Reductions, either

if TYPE_CHECKING:
    from sprat.tensor import Tensor


class Found(NamedTuple):
    values: Tensor
    indices: Tensor


class Ordering(Reductions):
    def _position(self, function: str, dim: int | None, keepdim: bool) -> Tensor:
        if dim is None:
            return self.flatten()._position(function, 0, False).reshape((1,) * self.ndim if keepdim else ())
        return self._on_lines(function, dim, keepdim).to("int64")

    def argmin(self, dim: int | None = None, keepdim: bool = False, *, axis: int | None = None) -> Tensor:
        return self._position("argmin", axis if dim is None else dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False, *, axis: int | None = None) -> Tensor:
        return self._position("argmax", axis if dim is None else dim, keepdim)

    def argsort(self, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
        return self._on_lines("argsort", dim, descending).to("int64")

    def _found(self, dim: int, indices: Tensor) -> Found:
        return Found(self.clone() if self._is_lone(dim) else self.gather(dim, indices), indices.long())

    def sort(self, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Found:
        return self._found(dim, self._on_lines("argsort", dim, descending))

    def topk(self, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
        return self._found(dim, self._on_lines("top", dim, size_value(k), largest))

    def median(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """The lower of two middle elements, or NaN if there is one. With `dim`, also its position."""
        if dim is None:
            return self.flatten().median(0).values
        middle = self.argsort(dim).narrow(dim, (self.shape[dim] - 1) // 2, 1)
        found = self._found(dim, self.isnan().any(dim, True).where(self.argmax(dim, True), middle))
        return found if keepdim else Found(*(each.squeeze(dim) for each in found))

    def _running(self, dim: int, how: str) -> Found:
        if self._is_lone(dim):
            return self.sort()
        is_best = (self == apply("running", self, dim, how)) | self.isnan()
        places = self._spread(dim, sprat.Tensor.arange(self.shape[self._axis(dim)], dtype="int32"))
        return self._found(dim, apply("running", is_best.where(places, 0), dim, "maximum"))

    def cummax(self, dim: int = 0, *, axis: int | None = None) -> Found:
        return self._running(either(dim, axis), "maximum")

    def cummin(self, dim: int = 0, *, axis: int | None = None) -> Found:
        return self._running(either(dim, axis), "minimum")

    def searchsorted(self, values: Any, *, right: bool = False) -> Tensor:
        """Where each value would go in this tensor's last axis, which is sorted."""
        bounds, values = promoted(self, values)
        count, found = bounds.shape[self._axis(-1)], sprat.Tensor.zeros(values.shape, dtype="int64")
        for bit in reversed(range(range_of(count)[1].bit_length())):
            further = found + (1 << bit)
            last = bounds[further - 1] if bounds.ndim == 1 else bounds.gather(-1, further - 1)
            is_past = (last.le if right else last.lt)(values) | values.isnan()
            found = (is_past & (further <= count)).where(further, found)
        return found

    def bucketize(self, boundaries: Any, *, right: bool = False) -> Tensor:
        return sprat.Tensor(boundaries).searchsorted(self, right=right)
