"""Work along axes. `axis` is another name for `dim`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import sprat
from sprat._value import common_type, kind_of
from sprat.tensor._movement import Movement
from sprat.tensor._operands import (
    Axes,
    apply,
    promoted,
    sizes_from,
    varies,
)

if TYPE_CHECKING:
    from sprat.tensor import Tensor


class Reductions(Movement):
    def _reduce(self, function: str, dim: Axes, keepdim: bool, axis: Axes) -> Tensor:
        axes = axis if dim is None else dim
        return apply(function, self, () if axes is None else sizes_from(axes), keepdim)

    def _summable(self) -> Tensor:
        return self._tensor if kind_of(self._peek().dtype) == 2 else self.to("int64")

    def sum(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return self._summable()._reduce("sum", dim, keepdim, axis)

    def prod(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return self._summable()._reduce("product", dim, keepdim, axis)

    def mean(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return promoted(self, is_float=True)[0]._reduce("mean", dim, keepdim, axis)

    def min(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return self._reduce("min", dim, keepdim, axis)

    def max(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return self._reduce("max", dim, keepdim, axis)

    def var(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None, correction: int = 1) -> Tensor:
        wide = self.to(common_type(self, sprat.Tensor(0.0)))
        mean = wide.mean(dim, True, axis=axis)
        total = (wide - mean).square().sum(dim, keepdim, axis=axis)
        axes = axis if dim is None else dim
        count = math.prod([self.shape[i] for i in sizes_from(() if axes is None else axes)] or self.shape) - correction
        freedom = sprat.Tensor(count).maximum(0) if varies(count) else max(count, 0)
        return (total / freedom).to(common_type(self, 0.0))

    def _position(self, function: str, dim: int | None, keepdim: bool) -> Tensor:
        if dim is None:
            return self.flatten()._position(function, 0, False).reshape((1,) * self.ndim if keepdim else ())
        return apply(function, self, dim, keepdim).to("int64")

    def argmin(self, dim: int | None = None, keepdim: bool = False, *, axis: int | None = None) -> Tensor:
        return self._position("argmin", axis if dim is None else dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False, *, axis: int | None = None) -> Tensor:
        return self._position("argmax", axis if dim is None else dim, keepdim)

    def argsort(self, dim: int = -1, descending: bool = False) -> Tensor:
        return apply("argsort", self, dim, descending).to("int64")

    def cumsum(self, dim: int = 0) -> Tensor:
        return apply("cumsum", self._summable(), dim)

    def softmax(self, dim: int = -1, *, axis: int | None = None) -> Tensor:
        return apply("softmax", self, dim if axis is None else axis)

    def log_softmax(self, dim: int = -1, *, axis: int | None = None) -> Tensor:
        return apply("log_softmax", self, dim if axis is None else axis)
