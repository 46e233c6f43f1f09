"""Products of vectors and matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sprat._value import Value
from sprat.errors import InvalidError
from sprat.tensor._operands import apply, is_surely, operand, promoted
from sprat.tensor._ordering import Ordering

if TYPE_CHECKING:
    from sprat.tensor import Tensor


class Products(Ordering):
    dot = mm = bmm = Ordering.matmul

    @staticmethod
    def einsum(equation: str, *operands: Any) -> Tensor:
        operands = tuple(operands[0]) if len(operands) == 1 and _are_tensors(operands[0]) else operands
        return apply("einsum", equation, promoted(*operands), len(operands))

    def outer(self, other: Any) -> Tensor:
        return self.unsqueeze(-1).mul(other)

    def addmm(self, a: Any, b: Any, *, beta: float = 1, alpha: float = 1) -> Tensor:
        """With a `beta` of 0, not even a NaN of this tensor counts."""
        return (self * beta if beta else self._tensor.zeros_like()).add(operand(a) @ b, alpha=alpha)

    baddbmm = addmm

    def cross(self, other: Any, dim: int = -1) -> Tensor:
        a, b = promoted(self, other)
        if not is_surely(a.shape[dim], 3) or not is_surely(b.shape[dim], 3):
            raise InvalidError(f"cross: axis {dim} of {list(a.shape)} and {list(b.shape)} must have 3 elements")
        return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)

    def trace(self) -> Tensor:
        return self.diagonal().sum()

    def newton_schulz(self, steps: int, params: Sequence[float], eps: float = 1e-7) -> Tensor:
        """Scales a matrix to a norm of 1, then applies an odd polynomial to its singular values, `steps` times.
        `params` are the coefficients, from the first power up."""
        if (self.shape[-2] > self.shape[-1]) is True:  # the other way round is less work
            return self.mT.newton_schulz(steps, params, eps).mT
        x = self / (self.norm(2, (-2, -1), True) + eps)
        for _ in range(steps):
            gram, total = x @ x.mT, x * params[-1]
            for coefficient in reversed(params[:-1]):
                total = gram @ total + x * coefficient
            x = total
        return x


def _are_tensors(items: Any) -> bool:
    return isinstance(items, list | tuple) and any(isinstance(item, Value) for item in items)
