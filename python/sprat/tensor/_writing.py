"""Changing a tensor in place, and views that follow it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import sprat
from sprat._graph import Shape, tracer
from sprat._size import range_of
from sprat._value import View, kind_of
from sprat.errors import InvalidError
from sprat.tensor._elementwise import binary
from sprat.tensor._functions import Functions
from sprat.tensor._operands import as_type, operand, varies, with_shape

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def _in_place(function: str, is_float: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def update(a: Tensor, b: Any) -> Tensor:
        now = a._lineage()[-1] if a._is_shared_view() else a
        result = binary(function, is_float=is_float)(now, b)
        if kind_of(result._peek().dtype) > kind_of(a._peek().dtype):
            raise InvalidError(f"{function}: a tensor of {a._peek().dtype} cannot hold {result._peek().dtype}")
        return a.assign(with_shape("expand", result, a.shape) if a._ranges else result)

    return update


def _assigning(method: str) -> Callable[..., Tensor]:
    return lambda x, *arguments, **named: x.assign(getattr(x, method)(*arguments, **named))


class Writing(Functions):
    def assign(self, value: Any) -> Tensor:
        """Change this tensor in place. A `sprat.jit` function keeps such a tensor on its device, as state."""
        after = as_type(operand(value), self._peek().dtype)
        if not self._is_shared_view():
            self._write(after._expanded(self._shape_to_hold(after))._read())
            return self._tensor
        *parents, own = self._tensor._lineage()
        after = after._expanded(own.shape)
        views = self._views()
        for view, parent in zip(views[::-1], parents[::-1]):
            after = view.put(parent, after)
        views[0].parent._write(after._read())
        views[0].parent._edits += 1
        return self._tensor

    def _is_shared_view(self) -> bool:
        self._leave_lone_parent()
        return self._view is not None

    def _expanded(self, shape: Sequence[Any]) -> Tensor:
        is_same = not varies(*shape) and self._peek().shape == tuple(shape)
        return self._tensor if is_same else with_shape("expand", self, shape)

    def _shape_to_hold(self, value: Tensor) -> Shape:
        if not self._ranges or value.ndim != self.ndim:
            return self.shape
        for axis, (size, (least, most, _)) in enumerate(zip(value.shape, self._ranges)):
            if least < most and (range_of(size)[1] < least or range_of(size)[0] > most):
                raise InvalidError(f"assign: axis {axis} of {list(value.shape)} is outside its range, {least}..{most}")
        return tuple(size if least < most else least for size, (least, most, _) in zip(value.shape, self._ranges))

    def reserve(self, most: int, dim: int = 0) -> Tensor:
        """A copy that `assign` or `sprat.loop` may make longer along an axis, up to `most`, and never shorter than now.

        As the state of a `sprat.jit` function, `cache.assign(cache.cat(rows))` writes only the new rows.
        """
        axis, result = self._axis(dim), sprat.Tensor(self)
        ranges = list(self._ranges or [(*range_of(size), None) for size in self.shape])
        if operator.index(most) < ranges[axis][0]:
            raise InvalidError(f"reserve: axis {dim} of shape {list(self.shape)} is longer than {most}")
        ranges[axis] = (ranges[axis][0], most, None)
        result._ranges = tuple(ranges)
        if not tracer.get():
            result._least, result._is_state = result._array()[tuple(slice(each[0]) for each in ranges) or ...], True
        return result

    def _as_view(
        self, take: Callable[[Tensor], Tensor], put: Callable[[Tensor, Tensor], Tensor], index: Any = None
    ) -> Tensor:
        part, root = take(self._tensor), self._view.root if self._view else self
        part._view = View(self, root, root._edits, take, put, index)
        return part

    __iadd__, __isub__, __imul__ = map(_in_place, ("add", "sub", "mul"))
    __itruediv__ = _in_place("div", is_float=True)
    mul_, div_, copy_, fill_, replace = __imul__, __itruediv__, assign, assign, assign
    relu_, sigmoid_, clamp_, masked_fill_ = map(_assigning, ("relu", "sigmoid", "clamp", "masked_fill"))
    scatter_, scatter_add_, index_add_ = map(_assigning, ("scatter", "scatter_add", "index_add"))
    index_copy_, index_fill_ = map(_assigning, ("index_copy", "index_fill"))

    def add_(self, other: Any, *, alpha: float = 1) -> Tensor:
        return _in_place("add")(self._tensor, other if alpha == 1 else operand(other) * alpha)

    def sub_(self, other: Any, *, alpha: float = 1) -> Tensor:
        return _in_place("sub")(self._tensor, other if alpha == 1 else operand(other) * alpha)

    def zero_(self) -> Tensor:
        return self.assign(0)

    def _is_lone(self, dim: Any) -> bool:
        """A scalar counts as a line of one element."""
        return not self.ndim and dim in (0, -1)

    def _axis(self, dim: int) -> int:
        if not -self.ndim <= dim < self.ndim:
            raise InvalidError(f"shape {list(self.shape)} has no axis {dim}")
        return dim % self.ndim
