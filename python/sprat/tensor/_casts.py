"""Changing the type."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import sprat
from sprat._value import Value, kind_of, type_name
from sprat.tensor._operands import (
    apply,
)

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def _cast(dtype: str) -> Callable[[Casts], Tensor]:
    return lambda x: x.to(dtype)


class Casts(Value):
    def to(self, dtype: Any) -> Tensor:
        return sprat.Tensor(self, type_name(dtype))

    cast = astype = type = to

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other._peek().dtype)

    def bitcast(self, dtype: Any) -> Tensor:
        return apply("bitcast", self, type_name(dtype))

    def clone(self) -> Tensor:
        return sprat.Tensor(self)

    def is_floating_point(self) -> builtins.bool:
        return kind_of(self._peek().dtype) == 2

    def element_size(self) -> builtins.int:
        return self.dtype.itemsize

    def nbytes(self) -> builtins.int:
        return self.numel() * self.element_size()

    def data(self) -> memoryview:
        """A copy of the elements."""
        return self.numpy().data

    def __int__(self) -> builtins.int:
        return int(self.item())

    def __float__(self) -> builtins.float:
        return float(self.item())

    half, bfloat16, float, double = map(_cast, ("float16", "bfloat16", "float32", "float64"))
    bool, byte, char, short, int, long = map(_cast, ("bool", "uint8", "int8", "int16", "int32", "int64"))
