"""Changing the type. A device may be named, and changes nothing: the step that uses a tensor has it on its own."""

from __future__ import annotations

import builtins
import re
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import sprat
from sprat._value import Value, kind_of, type_name
from sprat.tensor._operands import apply

if TYPE_CHECKING:
    from sprat.tensor import Tensor


_DEVICE = re.compile(r"(auto|ref|cpu|cuda|opencl|vulkan|nv|cl|npy)(:\d+)?", re.IGNORECASE)


def _cast(dtype: str) -> Callable[[Casts], Tensor]:
    return lambda x: x.to(dtype)


class Casts(Value):
    device = "auto"

    def to(self, dtype: Any = None, *others: Any, device: Any = None, non_blocking: builtins.bool = False) -> Tensor:
        """Takes a type, a tensor that has it, a device, or a device and a type."""
        for given in (dtype, *others):
            if given is not None and not (isinstance(given, str) and _DEVICE.fullmatch(given)):
                return sprat.Tensor(self, given._peek().dtype if isinstance(given, Value) else type_name(given))
        return self._tensor

    cast = astype = type = to

    def cpu(self, device: Any = None) -> Tensor:
        return self._tensor

    cuda = to_ = cpu

    @property
    def _tensor(self) -> Tensor:
        """This very object. Tensor is the only class that is made of these."""
        return typing.cast("Tensor", self)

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
