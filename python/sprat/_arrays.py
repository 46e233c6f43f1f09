"""Finding the elements of whatever a caller passes: NumPy arrays of any layout, DLPack tensors, lists and scalars."""

import functools
import importlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sprat import _core, _cuda
from sprat.errors import InvalidError, UnavailableError

# sprat_dtype, by the names that NumPy and ml_dtypes use.
NUMBERS = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9, "float16": 10,
    "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16, "float8_e4m3fn": 17, "float8_e4m3fnuz": 18,
    "float8_e5m2": 19, "float8_e5m2fnuz": 20, "uint4": 21, "int4": 22, "float4_e2m1fn": 23, "float8_e8m0fnu": 24,
    "uint2": 25, "int2": 26,
}  # fmt: skip
NAMES = {number: name for name, number in NUMBERS.items()}

# DLPack's version, types by code and bits, device types and flags.
_VERSION = (1, 1)  # the first with the 8-bit floats
_TYPES = {
    **{(code, bits): f"{kind}{bits}" for code, kind in enumerate(("int", "uint")) for bits in (8, 16, 32, 64)},
    (2, 16): "float16", (2, 32): "float32", (2, 64): "float64", (4, 16): "bfloat16", (6, 8): "bool",
    (10, 8): "float8_e4m3fn", (11, 8): "float8_e4m3fnuz", (12, 8): "float8_e5m2", (13, 8): "float8_e5m2fnuz",
    (14, 8): "float8_e8m0fnu",
}  # fmt: skip
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_ON_HOST, _ON_DEVICE = (_CPU, _CUDA_HOST), (_CUDA, _CUDA_MANAGED)
_READ_ONLY, _IS_COPY = 1, 2


Held = NDArray[Any] | _cuda.DeviceArray
_CODES = {name: code for code, name in _TYPES.items()}


class ExchangeError(InvalidError, BufferError):
    """A DLPack tensor cannot be taken. The protocol's own exception for that is BufferError."""


class Place(NamedTuple):
    """Where a session runs."""

    device: str
    stream: int | None


class Elements(NamedTuple):
    """A sprat_tensor, and the object that keeps its memory alive."""

    owner: object
    dtype: int
    shape: tuple[int, ...]
    address: int
    on_device: bool


@functools.cache
def numpy_dtype(number: int) -> np.dtype[Any]:
    name = NAMES[number]
    if number < NUMBERS["bfloat16"]:
        return np.dtype(name)
    try:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), name)
    except (ImportError, AttributeError) as error:
        raise UnavailableError(f"NumPy has no {name}: install or upgrade the package ml_dtypes") from error
    return np.dtype(scalar)


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works this out anew each time, which takes microseconds."""
    return dtype.name


def _is_foreign(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | np.generic)


def as_array(value: Any) -> NDArray[Any]:
    """As np.asarray, but also for a tensor that has only DLPack, or a type that NumPy lacks. It may be a view."""
    is_pytorch = hasattr(value, "is_neg")  # whose __array__ refuses bfloat16
    if is_pytorch:
        value = value.detach().cpu()
    if not _is_foreign(value) or (hasattr(value, "__array__") and not is_pytorch):
        return np.asarray(value)
    found = _describe_dlpack(value, False, None)
    dtype = numpy_dtype(found.dtype)
    if 0 in found.shape:  # its address may be NULL
        return np.empty(found.shape, dtype)
    return np.asarray(Memory(found.owner, found.address, dtype.itemsize, found.shape)).view(dtype)


def readable_on(device: str | None, held: Held) -> Held:
    return np.asarray(held) if isinstance(held, _cuda.DeviceArray) and device != f"cuda:{held.index}" else held


def copy_on_its_gpu(value: Any) -> _cuda.DeviceArray | None:
    """None unless it is another library's CUDA tensor."""
    kind, index = value.__dlpack_device__() if _is_foreign(value) else (_CPU, 0)
    if kind != _CUDA:
        return None
    found = _describe_dlpack(value, False, Place(f"cuda:{index}", None))
    return _cuda.DeviceArray(index, found.address, found.shape, numpy_dtype(found.dtype)).copy()


def dlpack_device(held: Held) -> tuple[int, int]:
    return (_CUDA, held.index) if isinstance(held, _cuda.DeviceArray) else (_CPU, 0)


def to_dlpack(
    held: Held, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> object:
    """No stream has to wait, since a step has finished when its call returns."""
    moves = dl_device is not None and tuple(dl_device) != dlpack_device(held)
    if moves and tuple(dl_device) != (_CPU, 0):
        raise ExchangeError(f"the tensor is on DLPack device {dlpack_device(held)}, and can move only to the CPU")
    if held.dtype.name not in _CODES or not held.dtype.isnative:
        raise ExchangeError(f"DLPack has no type for {held.dtype}")
    is_unfit = moves or (isinstance(held, np.ndarray) and not held.flags.carray)
    if is_unfit and copy is False:
        raise ExchangeError("the tensor cannot be shared without a copy")
    held = np.array(held, order="C") if is_unfit else held.copy() if copy else held
    address = held.lent().address if isinstance(held, _cuda.DeviceArray) else held.ctypes.data
    is_versioned = max_version is not None and max_version[0] >= 1
    return _core.make_dlpack(held, address, dlpack_device(held), _CODES[held.dtype.name], held.shape, is_versioned)


def describe(value: Any, writable: bool, place: Place | None, expected: int = 0) -> Elements:
    if hasattr(value, "_elements"):  # a Tensor, which may share them with others
        if writable:
            raise _unfit_buffer()
        held = value._elements()
        value = readable_on(place.device if place and NUMBERS[name_of(held.dtype)] == expected else None, held)
    if isinstance(value, _cuda.DeviceArray):
        if not value.is_private:
            _cuda.wait_for_default_stream(value.index)
        return Elements(value, NUMBERS[name_of(value.dtype)], value.shape, value.address, True)
    if _is_foreign(value):
        return _describe_dlpack(value, writable, place)
    try:
        array = np.asarray(value)
    except ValueError as error:  # rows of different lengths
        raise InvalidError(f"expected an array of numbers: {error}") from error
    if (name := array.dtype.name) not in NUMBERS:
        raise InvalidError(f"expected an array of numbers, got {type(value).__name__} of {array.dtype}")
    if writable:
        if array is not value or not (array.flags.carray and array.dtype.isnative):
            raise _unfit_buffer()
    elif name in ("int4", "int2"):  # ml_dtypes does not extend their sign through the byte
        array = array.astype(np.int8, order="C")
    else:
        array = np.require(array, None if array.dtype.isnative else array.dtype.newbyteorder(), ["C", "A"])
    return Elements(array, NUMBERS[name], array.shape, array.ctypes.data, False)


def _unfit_buffer() -> InvalidError:
    return InvalidError("an output's buffer must be a writable, aligned, C-contiguous array")


def _is_dense(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> bool:
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides or ())):
        if size > 1 and stride != step:
            return 0 in shape
        step *= size
    return True


def _export(value: Any, place: Place | None) -> tuple[object, bool]:
    """The DLPack capsule, ready for the session to use, and whether it is in device memory."""
    kind, index = value.__dlpack_device__()
    on_device = kind in _ON_DEVICE
    if not on_device and kind not in _ON_HOST:
        raise BufferError(f"DLPack device type {int(kind)} is neither the CPU nor CUDA")
    if on_device and (not place or place.device != f"cuda:{index}"):
        raise BufferError(f"the tensor is on cuda:{index}, and is needed on {place.device if place else 'the CPU'}")
    stream = (place and place.stream) or _cuda.DEFAULT_STREAM if on_device else None
    try:
        capsule = value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # a producer from before version 1
        capsule = value.__dlpack__(stream=stream)
    if stream == _cuda.DEFAULT_STREAM:
        _cuda.wait_for_default_stream(index)
    return capsule, on_device


def _without_lazy_parts(value: Any, writable: bool) -> Any:
    """A PyTorch tensor may have a gradient, which stops its export, or a pending negation, which its export drops."""
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if not (hasattr(value, "is_neg") and value.is_neg()):
        return value
    if writable:
        raise _unfit_buffer()
    return value.resolve_neg()


def _describe_dlpack(value: Any, writable: bool, place: Place | None, is_copy: bool = False) -> Elements:
    value = _without_lazy_parts(value, writable)
    try:
        capsule, on_device = _export(value, place)
        address, (kind, _), (code, bits, lanes), shape, strides, flags = _core.read_dlpack(capsule)
    except (BufferError, ValueError) as error:
        raise ExchangeError(str(error)) from error
    if kind not in (_ON_DEVICE if on_device else _ON_HOST):
        raise ExchangeError(f"the tensor was exported on DLPack device type {kind}, which is not the one that it named")
    if (code, bits) not in _TYPES or lanes != 1:
        raise ExchangeError(f"sprat has no type for DLPack's code {code} with {lanes} x {bits} bits")
    dtype = NUMBERS[_TYPES[code, bits]]
    if not address and 0 not in shape:
        raise ExchangeError("the tensor has no memory")
    is_fit = _is_dense(shape, strides) and address % (_cuda.ALIGNMENT if on_device else bits // 8) == 0
    if writable and (not is_fit or flags & (_READ_ONLY | _IS_COPY)):
        raise _unfit_buffer()
    if is_fit:
        return Elements(capsule, dtype, shape, address, on_device)
    if not on_device:
        return _gather(address, dtype, shape, strides, bits // 8)
    if is_copy or not hasattr(value, "contiguous"):
        raise ExchangeError(f"a CUDA tensor must be contiguous, and aligned to {_cuda.ALIGNMENT} bytes")
    return _describe_dlpack(value.clone() if _is_dense(shape, strides) else value.contiguous(), False, place, True)


class Memory:
    """Lends NumPy host memory that `owner` keeps alive."""

    def __init__(
        self,
        owner: object,
        address: int,
        size: int,
        shape: tuple[int, ...],
        strides: Any = None,
        read_only: bool = False,
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3, "data": (address, read_only), "typestr": f"=u{size}", "shape": shape, "strides": strides,
        }  # fmt: skip


def _gather(address: int, dtype: int, shape: tuple[int, ...], strides: tuple[int, ...] | None, size: int) -> Elements:
    byte_strides = tuple(stride * size for stride in strides) if strides else None
    dense = np.array(Memory(None, address, size, shape, byte_strides), order="C")
    return Elements(dense, dtype, shape, dense.ctypes.data, False)
