"""Changing the type and the device."""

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


_DEVICE = re.compile(r"(auto|ref|cpu|cuda|hip|metal|opencl|vulkan|nv|cl|npy)(:.+)?", re.IGNORECASE)
_ALIASES = {"nv": "cuda", "cl": "opencl", "npy": "auto", "ref": "auto"}  # the first three are tinygrad's


def _device_name(device: Any) -> str:
    kind, colon, detail = (f"cuda:{device}" if isinstance(device, int) else str(device)).lower().partition(":")
    return _ALIASES.get(kind, kind) + colon + detail


def _cast(dtype: str) -> Callable[[Casts], Tensor]:
    return lambda x: x.to(dtype)


class Casts(Value):
    @property
    def device(self) -> str:
        """Where work on it is done. "auto" is the device of `sprat.jit`, or else the default one."""
        return self._node.device if self._node else "auto"

    def to(self, dtype: Any = None, *others: Any, device: Any = None, non_blocking: builtins.bool = False) -> Tensor:
        """Takes a type, a tensor that has it, a device, or a device and a type."""
        result = self._tensor
        for given in (dtype, *others):
            if isinstance(given, str) and _DEVICE.fullmatch(given):
                device = given
            elif given is not None:
                result = sprat.Tensor(result, given._peek().dtype if isinstance(given, Value) else type_name(given))
        if device is None or _device_name(device) == result.device == "auto":
            return result
        return apply("to", result, _device_name(device))

    cast = astype = type = to

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Tensor:
        return self.to(device="cuda" if device is None else device)

    def to_(self, device: Any) -> Tensor:
        """Changes nothing: weights and states are kept by whichever device uses them."""
        return self._tensor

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
