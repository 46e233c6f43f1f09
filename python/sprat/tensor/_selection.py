"""Reading and writing elements by their positions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import sprat
from sprat._indexing import Index
from sprat._size import smaller
from sprat._value import Value
from sprat.errors import InvalidError
from sprat.tensor._operands import apply, apply_deciding, as_type, choose, is_surely, operand, varies
from sprat.tensor._writing import Writing

if TYPE_CHECKING:
    from sprat.tensor import Tensor


_COMBINATIONS = {"sum": "sum", "mean": "sum", "prod": "product", "amin": "minimum", "amax": "maximum"}


class Selection(Writing):
    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        """Integers, slices, None and `...`, arrays of integers, and masks."""
        index = Index(self, key)
        return self._as_view(index.take, index.put, index) if index.is_view else index.points.take(index.take(self))

    def __setitem__(self, key: Any, value: Any) -> None:
        index, view = Index(self, key), value._view if isinstance(value, Value) else None
        if view and view.parent is self and value._follows() and index.is_same(view.selection):
            return  # it shows this very part, as at the end of `x[key] += y`
        box, part = self._as_view(index.take, index.put), as_type(operand(value), self._peek().dtype)
        if not index.is_view:
            part = index.points.put(box, part)
        while part.ndim > index.rank and is_surely(part.shape[0], 1):
            part = part[0]
        box.assign(part)

    def _indices(self, axis: int, given: Any) -> Tensor:
        """Those that are known now are checked now. Computed ones are clamped."""
        is_empty_list = isinstance(given, list | tuple) and not given
        indices, size = sprat.Tensor(given, "int64" if is_empty_list else None), self.shape[self._axis(axis)]
        known = (given if isinstance(given, Value) else indices)._peek().array
        if (
            isinstance(known, np.ndarray)
            and known.size
            and not varies(size)
            and not -size <= int(known.min()) <= int(known.max()) < size
        ):
            raise IndexError(f"an index is outside axis {axis} of shape {list(self.shape)}")
        return indices

    def gather(self, dim: int, index: Any) -> Tensor:
        return apply("gather", self, dim, self._indices(dim, index))

    def take_along_dim(self, indices: Any, dim: int) -> Tensor:
        """`gather`, where the other axes broadcast."""
        indices, axis = sprat.Tensor(indices), self._axis(dim)
        shape = list((self._along(axis, slice(1)) + indices._along(axis, slice(1))).shape)
        x, indices = (each.expand(*shape[:axis], -1, *shape[axis + 1 :]) for each in (self._tensor, indices))
        return x.gather(axis, indices)

    def _along(self, dim: int, item: Any) -> Tensor:
        return self[(slice(None),) * self._axis(dim) + (item,)]

    def select(self, dim: int, index: Any) -> Tensor:
        return self._along(dim, index)

    def narrow(self, dim: int, start: Any, length: Any) -> Tensor:
        size = self.shape[self._axis(dim)]
        first = start + size * (start < 0)
        if all(type(each) is int for each in (first, length, size)) and not 0 <= first <= first + length <= size:
            raise IndexError(f"narrow: {length} from {start} is outside axis {dim} of shape {list(self.shape)}")
        return self._along(dim, slice(first, first + length))

    def shrink(self, bounds: Sequence[Any]) -> Tensor:
        """(start, end), or None, for each axis."""
        return self[tuple(slice(*pair or (None,)) for pair in bounds)]

    def index_select(self, dim: int, index: Any) -> Tensor:
        return apply("take", self, dim, self._indices(dim, index).flatten())

    def take(self, index: Any) -> Tensor:
        return self._tensor.flatten()[index]

    # ---- Scattering. Each gives a new tensor. ----

    def _scatter(self, dim: int, index: Any, src: Any, how: str) -> Tensor:
        index, src = self._indices(dim, index), as_type(operand(src), self._peek().dtype)
        if src.ndim == index.ndim and not varies(*src.shape, *index.shape):
            src = src[tuple(map(slice, index.shape))]
        return apply("scatter_reduce", self, dim, index, src, how)

    def scatter(self, dim: int, index: Any, src: Any, *, reduce: str | None = None) -> Tensor:
        how = choose("scatter: reduce", reduce, {"add": "sum", "multiply": "product"}) if reduce else "replace"
        return self._scatter(dim, index, src, how)

    def scatter_add(self, dim: int, index: Any, src: Any) -> Tensor:
        return self._scatter(dim, index, src, "sum")

    def scatter_reduce(self, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True) -> Tensor:
        how, start = choose("scatter_reduce: reduce", reduce, _COMBINATIONS), self._tensor
        if not include_self:
            start = self.scatter(dim, index, {"sum": 0, "product": 1}.get(how, src))
        result = start._scatter(dim, index, src, how)
        if reduce != "mean":
            return result
        counts = start.full_like(include_self, "int32").scatter_add(dim, index, 1).maximum(1)
        return result / counts if self.is_floating_point() else result // counts.type_as(result)

    def _spread(self, dim: int, index: Any) -> Tensor:
        """A list of positions on one axis, as `scatter` takes it."""
        axis, line = self._axis(dim), self._indices(dim, index).flatten()
        line = line[(..., *[None] * (self.ndim - axis - 1))]
        return line.expand(*self.shape[:axis], -1, *self.shape[axis + 1 :])

    def index_copy(self, dim: int, index: Any, source: Any) -> Tensor:
        return self.scatter(dim, self._spread(dim, index), source)

    index_fill = index_copy

    def index_add(self, dim: int, index: Any, source: Any, *, alpha: float = 1) -> Tensor:
        return self.scatter_add(dim, self._spread(dim, index), source if alpha == 1 else operand(source) * alpha)

    # ---- By masks. The data decides how many are chosen, unless `size` cuts or pads the result. ----

    def nonzero(self, size: Any = None, fill_value: int = 0, *, as_tuple: bool = False) -> Any:
        """int64 [n, rank], or a tuple with the coordinates on each axis."""
        found = apply_deciding("nonzero", self).long()
        found = found if size is None else found.pad_to(size, None, value=fill_value)
        return found.unbind(1) if as_tuple else found

    def masked_select(self, mask: Any, size: Any = None, fill_value: float = 0) -> Tensor:
        mask = sprat.Tensor(mask)
        shape = mask.where(self, self).shape
        chosen = self._tensor.expand(shape).flatten()[mask.expand(shape).flatten()]
        return chosen if size is None else chosen.pad_to(size, value=fill_value)

    def masked_scatter(self, mask: Any, source: Any) -> Tensor:
        """Where the mask holds, the elements of `source` in order."""
        chosen = sprat.Tensor(mask).expand(self.shape)
        places = (chosen.flatten().cumsum(0) - 1).relu().reshape(self.shape)
        return chosen.where(sprat.Tensor(source, self._peek().dtype).take(places), self)

    def one_hot(self, num_classes: Any) -> Tensor:
        """int64, with a new last axis. A class out of range sets nothing."""
        return (self[..., None] == sprat.Tensor.arange(num_classes)).long()

    # ---- Diagonals ----

    def _heights(self) -> Tensor:
        """How far each element of a matrix is above the main diagonal."""
        rows, columns = (sprat.Tensor.arange(self.shape[self._axis(dim)], dtype="int32") for dim in (-2, -1))
        return columns - rows[:, None]

    def triu(self, diagonal: Any = 0) -> Tensor:
        return self._heights().ge(diagonal).where(self, False)

    def tril(self, diagonal: Any = 0) -> Tensor:
        return self._heights().le(diagonal).where(self, False)

    def diagonal(self, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
        x = self._tensor.movedim((dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
        places = sprat.Tensor.arange(smaller(*x.shape[-2:]))
        return x[..., places, places]

    def diag_embed(self, offset: int = 0) -> Tensor:
        square = sprat.Tensor.eye(self.shape[-1], dtype="bool").where(self[..., None], False)
        above, below = max(offset, 0), max(-offset, 0)
        return square.pad((above, below, below, above))

    def diag(self, diagonal: int = 0) -> Tensor:
        """A matrix from a vector, or a vector from a matrix."""
        if self.ndim not in (1, 2):
            raise InvalidError(f"diag: shape {list(self.shape)} is neither a vector nor a matrix")
        return self.diag_embed(diagonal) if self.ndim == 1 else self.diagonal(diagonal)
