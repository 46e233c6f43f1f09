"""Factoring matrices, as torch.linalg does. Each is a loop, so that a step's code does not grow with the matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import sprat
from sprat._size import smaller
from sprat.errors import InvalidError
from sprat.tensor._operands import choose, is_surely
from sprat.tensor._products import Products

if TYPE_CHECKING:
    from sprat.tensor import Tensor

_SWEEPS = 8  # and one more for each doubling of the columns


def _unit_sized(name: str, x: Products) -> tuple[Tensor, Tensor]:
    """Matrices whose squares neither overflow nor vanish, and what each was divided by."""
    if x.ndim < 2 or not x.is_floating_point():
        raise InvalidError(f"{name}: {x._peek().dtype} {list(x.shape)} is not a matrix of floats")
    wide = x._widened()
    largest = wide.detach().abs().pad((0, 1, 0, 1)).max((-2, -1), True)
    scale = (largest > 0).where(largest, 1)
    return wide / scale, scale


def _identities(like: Tensor, size: Any) -> Tensor:
    return sprat.Tensor.eye(size, dtype=like._peek().dtype).expand(*like.shape[:-2], size, size)


def _reflect(trip: Tensor, factors: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Householder's reflection that clears one column below the diagonal, with LAPACK's choice of sign."""
    q, r = factors
    rows, column = sprat.Tensor.arange(r.shape[-2]), r[..., trip]
    head, below = column[..., trip, None], (rows > trip).where(column, 0)
    squares = below.square().sum(-1, True)
    is_clear = squares == 0
    pivot = head + is_clear.where(1, head.square() + squares).sqrt().copysign(head)
    normal = (rows == trip).where(1, below / pivot)[..., None]
    scaled = normal * is_clear.where(0, 2 / (1 + squares / pivot.square()))[..., None]
    return q - (q @ normal) * scaled.mT, r - scaled * (normal.mT @ r)


def _qr(x: Tensor) -> tuple[Tensor, Tensor]:
    if is_surely(trips := smaller(*x.shape[-2:]), 0):
        return _identities(x, x.shape[-2]), x
    q, r = sprat.loop(_reflect, (_identities(x, x.shape[-2]), x), trips=trips)
    return q, r.triu()


def _orthogonalised(x: Tensor) -> tuple[Tensor, Tensor]:
    """Jacobi's rotations: x @ v, whose columns are at right angles, and v. The columns meet as in a tournament."""
    rows, columns = x.shape[-2:]
    half = (columns + 1) // 2
    ring = [*range(1, half), *range(2 * half - 1, half - 1, -1)]
    follows = dict(zip(ring, ring[1:] + ring[:1]))
    seats = [follows.get(seat, seat) for seat in range(2 * half)]

    def rotate(_: Tensor, both: Tensor) -> Tensor:
        left, right = both[..., :half], both[..., half:]
        a, b = left[..., :rows, :], right[..., :rows, :]
        twice, gap = 2 * (a * b).sum(-2, True), (b.square() - a.square()).sum(-2, True)
        size = twice.abs().maximum(gap.abs())
        is_idle = size == 0
        twice, gap = twice / is_idle.where(1, size), is_idle.where(1, gap) / is_idle.where(1, size)
        tangent = twice / (gap + (gap.square() + twice.square()).sqrt().copysign(gap))
        cosine = (1 + tangent.square()).rsqrt()
        return (left - tangent * right).mul(cosine).cat((right + tangent * left) * cosine, dim=-1)[..., seats]

    both = x.cat(_identities(x, columns), dim=-2).pad((0, 2 * half - columns))
    both = sprat.loop(rotate, both, trips=len(ring) * (_SWEEPS + columns.bit_length()))
    return both[..., :rows, :columns], both[..., rows:, :columns]


class Decompositions(Products):
    def qr(self, mode: str = "complete") -> tuple[Tensor, Tensor]:
        """Q, which is square unless the mode is "reduced", and R."""
        is_reduced = choose("qr: mode", mode, {"complete": False, "reduced": True})
        x, scale = _unit_sized("qr", self)
        (q, r), kept = _qr(x), smaller(*x.shape[-2:]) if is_reduced else None
        return self._narrowed(q[..., :kept]), self._narrowed(r[..., :kept, :] * scale)

    def svd(self, full_matrices: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """U, the singular values from the largest down, and V transposed. The matrices' sizes must be fixed."""
        x, scale = _unit_sized("svd", self)
        if x.shape[-2] < x.shape[-1]:
            u, values, v = self.mT.svd(full_matrices)
            return v.mT, values, u.mT
        x, v = _orthogonalised(x)
        values, order = x.norm(2, -2).sort(descending=True)
        x, v = (each.take_along_dim(order[..., None, :], -1) for each in (x, v))
        u, r = _qr(x)  # which also finds directions for the values that are 0
        v = v * (r.diagonal(0, -2, -1) < 0).where(-1, 1)[..., None, :]
        u = u if full_matrices else u[..., : x.shape[-1]]
        return self._narrowed(u), self._narrowed(values * scale[..., 0]), self._narrowed(v.mT)
