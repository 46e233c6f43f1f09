"""Work along axes. `axis` is another name for `dim`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from sprat._size import larger
from sprat.tensor._joining import Joining
from sprat.tensor._operands import Axes, apply, promoted, sizes_from

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def either(dim: Any, axis: Any) -> Any:
    return dim if axis is None else axis


class Reductions(Joining):
    def _reduce(self, function: str, dim: Axes, keepdim: bool, axis: Axes) -> Tensor:
        axes = axis if dim is None else dim
        axes = () if axes is None or self._is_lone(axes) else sizes_from(axes)
        return apply(function, self, axes, keepdim)

    def _on_lines(self, function: str, dim: int, *settings: Any) -> Tensor:
        if self._is_lone(dim):
            return apply(function, self[None], 0, *settings).reshape(())
        return apply(function, self, dim, *settings)

    def _as(self, dtype: Any) -> Tensor:
        return self._tensor if dtype is None else self.to(dtype)

    def _summable(self, dtype: Any = None) -> Tensor:
        return self._as("int64" if dtype is None and not self.is_floating_point() else dtype)

    def sum(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None, dtype: Any = None) -> Tensor:
        return self._summable(dtype)._reduce("sum", dim, keepdim, axis)

    def prod(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None, dtype: Any = None) -> Tensor:
        return self._summable(dtype)._reduce("product", dim, keepdim, axis)

    def mean(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None, dtype: Any = None) -> Tensor:
        return promoted(self._as(dtype), is_float=True)[0]._reduce("mean", dim, keepdim, axis)

    def min(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return self._reduce("min", dim, keepdim, axis)

    def max(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return self._reduce("max", dim, keepdim, axis)

    amin, amax = min, max

    def all(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return self.bool()._reduce("min", dim, keepdim, axis)

    def any(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return self.bool()._reduce("max", dim, keepdim, axis)

    def allclose(self, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
        return self.isclose(other, rtol, atol, equal_nan).all()

    def count_nonzero(self, dim: Axes = None) -> Tensor:
        return self.bool().sum(dim)

    def logsumexp(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> Tensor:
        return promoted(self, is_float=True)[0]._reduce("log_sum_exp", dim, keepdim, axis)

    def _variance(self, dim: Axes, keepdim: bool, correction: int) -> Tensor:
        wide = self._widened()
        total = (wide - wide.mean(dim, True)).square().sum(dim, keepdim)
        count = math.prod(
            [self.shape[i] for i in sizes_from(() if dim is None or self._is_lone(dim) else dim)] or self.shape
        )
        return total.div(larger(count - correction, 0))

    def var(
        self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None, correction: int = 1, unbiased: bool = True
    ) -> Tensor:
        return self._narrowed(self._variance(either(dim, axis), keepdim, correction * unbiased))

    def std(
        self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None, correction: int = 1, unbiased: bool = True
    ) -> Tensor:
        return self._narrowed(self._variance(either(dim, axis), keepdim, correction * unbiased).sqrt())

    def var_mean(self, dim: Axes = None, keepdim: bool = False, **options: Any) -> tuple[Tensor, Tensor]:
        return self.var(dim, keepdim, **options), self.mean(dim, keepdim, axis=options.get("axis"))

    def std_mean(self, dim: Axes = None, keepdim: bool = False, **options: Any) -> tuple[Tensor, Tensor]:
        return self.std(dim, keepdim, **options), self.mean(dim, keepdim, axis=options.get("axis"))

    def norm(self, p: float = 2, dim: Axes = None, keepdim: bool = False) -> Tensor:
        """Of the elements as one vector."""
        sizes = self._widened().abs()
        if abs(p) == math.inf:
            return self._narrowed((sizes.max if p > 0 else sizes.min)(dim, keepdim))
        if p == 0:
            return self._narrowed((sizes != 0).sum(dim, keepdim))
        total = (sizes**p).sum(dim, keepdim)
        is_zero = (total == 0) & (p > 0)  # where the root has no gradient
        rooted = is_zero.where(1, total)
        return self._narrowed(is_zero.where(0, rooted.sqrt() if p == 2 else rooted ** (1 / p)))

    def normalize(self, p: float = 2, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
        wide = self._widened()
        return self._narrowed(wide / wide.norm(p, dim, True).maximum(eps))

    def cosine_similarity(self, other: Any, dim: int = 1, eps: float = 1e-8) -> Tensor:
        a, b = promoted(self, other)
        shape = (a + b).shape
        return (a.expand(shape).normalize(2, dim, eps) * b.expand(shape).normalize(2, dim, eps)).sum(dim)

    # ---- Those that keep the axis ----

    def cumsum(self, dim: int = 0, *, axis: int | None = None, dtype: Any = None) -> Tensor:
        return self._summable(dtype)._on_lines("cumsum", either(dim, axis))

    def cumprod(self, dim: int = 0, *, axis: int | None = None, dtype: Any = None) -> Tensor:
        return self._summable(dtype)._on_lines("running", either(dim, axis), "product")

    def logcumsumexp(self, dim: int = 0, *, axis: int | None = None) -> Tensor:
        return self._on_lines("running_log_sum_exp", either(dim, axis))

    def softmax(self, dim: int = -1, dtype: Any = None, *, axis: int | None = None) -> Tensor:
        return self._as(dtype)._on_lines("softmax", either(dim, axis))

    def softmin(self, dim: int = -1, dtype: Any = None, *, axis: int | None = None) -> Tensor:
        return (-self).softmax(dim, dtype, axis=axis)

    def log_softmax(self, dim: int = -1, dtype: Any = None, *, axis: int | None = None) -> Tensor:
        return self._as(dtype)._on_lines("log_softmax", either(dim, axis))

    def diff(self, n: int = 1, dim: int = -1) -> Tensor:
        if n == 0:
            return self.clone()
        return (self._along(dim, slice(1, None)) - self._along(dim, slice(-1))).diff(n - 1, dim)
