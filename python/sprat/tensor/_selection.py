"""Reading and writing elements by their positions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import sprat
from sprat._indexing import Index
from sprat._value import Value
from sprat.tensor._operands import (
    apply,
    as_type,
    is_surely,
    operand,
    varies,
)
from sprat.tensor._writing import Writing

if TYPE_CHECKING:
    from sprat.tensor import Tensor


class Selection(Writing):
    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        """Integers, slices, None and `...`, with at most one array of integers among them."""
        index = Index(self, key)
        return self._as_view(index.take, index.put, index) if index.is_view else index.take(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        index, view = Index(self, key), value._view if isinstance(value, Value) else None
        if view and view.parent is self and value._follows() and index.is_same(view.selection):
            return  # it shows this very part, as at the end of `x[key] += y`
        part = as_type(operand(value), self._peek().dtype)
        while part.ndim > index.rank and is_surely(part.shape[0], 1):
            part = part[0]
        self._as_view(index.take, index.put).assign(part)

    def _indices(self, axis: int, given: Any) -> Tensor:
        """Those that are known now are checked now. Computed ones are clamped."""
        indices, size = sprat.Tensor(given), self.shape[self._axis(axis)]
        known = (given if isinstance(given, Value) else indices)._peek().array
        if (
            known is not None
            and known.size
            and not varies(size)
            and not -size <= int(known.min()) <= int(known.max()) < size
        ):
            raise IndexError(f"an index is outside axis {axis} of shape {list(self.shape)}")
        return indices

    def gather(self, dim: int, index: Any) -> Tensor:
        return apply("gather", self, dim, self._indices(dim, index))

    def scatter(self, dim: int, index: Any, src: Any) -> Tensor:
        return apply("scatter", self, dim, self._indices(dim, index), as_type(operand(src), self._peek().dtype))

    def scatter_add(self, dim: int, index: Any, src: Any) -> Tensor:
        return apply("scatter_add", self, dim, self._indices(dim, index), as_type(operand(src), self._peek().dtype))
