"""Memory on a CUDA device, through the driver and in the primary context, which sessions use too."""

import contextlib
import ctypes
import functools
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sprat.errors import DeviceError, NoMemoryError, UnavailableError

DEFAULT_STREAM = 1
ALIGNMENT = 16
_OUT_OF_MEMORY = 2
_MOST_SPARE_BLOCKS = 32
_MOST_SPARE_BYTES = 1 << 30


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise UnavailableError(f"no CUDA driver: {error}") from error


def _call(name: str, *arguments: Any) -> None:
    """Python's integers are addresses, sizes and handles."""
    status = getattr(_driver(), name)(*(ctypes.c_void_p(x) if isinstance(x, int) else x for x in arguments))
    if status:
        raise (NoMemoryError if status == _OUT_OF_MEMORY else DeviceError)(f"{name} failed with CUDA error {status}")


@functools.cache
def _context(index: int) -> ctypes.c_void_p:
    """Never released, since arrays may outlive every session."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuInit", ctypes.c_uint(0))
    _call("cuDeviceGet", ctypes.byref(device), ctypes.c_int(index))
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextlib.contextmanager
def _on_device(index: int) -> Iterator[Callable[..., None]]:
    _call("cuCtxPushCurrent_v2", _context(index))
    try:
        yield _call
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def wait_for_default_stream(index: int) -> None:
    """A producer orders its work before the default stream, which a session's own stream does not follow."""
    with _on_device(index) as call:
        call("cuStreamSynchronize", DEFAULT_STREAM)


def _free(index: int, address: int) -> None:
    with _on_device(index) as call:
        call("cuMemFree_v2", address)


_spare: dict[tuple[int, int], int] = {}  # sizes, by device and address, oldest first


def _free_spare_blocks(keep: int) -> None:
    kept_bytes = 0
    for age, (block, size) in enumerate(reversed(_spare.copy().items())):
        kept_bytes += size
        if (age >= keep or kept_bytes > _MOST_SPARE_BYTES) and _spare.pop(block, 0):
            _free(*block)


def _keep_spare(index: int, address: int, size: int) -> None:
    _spare[index, address] = size
    _free_spare_blocks(keep=_MOST_SPARE_BLOCKS)


def _allocate(index: int, size: int) -> int:
    """The driver takes longer to allocate and to free than a small step does to run."""
    for block, spare in _spare.copy().items():
        if spare == size and block[0] == index and _spare.pop(block, 0):
            return block[1]
    address = ctypes.c_uint64()
    with _on_device(index) as call:
        try:
            call("cuMemAlloc_v2", ctypes.byref(address), size)
        except NoMemoryError:
            _free_spare_blocks(keep=0)
            call("cuMemAlloc_v2", ctypes.byref(address), size)
    return address.value


class Allocation:
    """Until it is lent, only steps use it, and those have finished when their calls return."""

    def __init__(self, index: int, size: int) -> None:
        self.index, self.address, self.is_lent = index, _allocate(index, size), False
        self._release: weakref.finalize[..., Allocation] = weakref.finalize(
            self, _keep_spare, index, self.address, size
        )
        self._release.atexit = False

    def lend(self) -> None:
        """Another library may still be working on it when it is dropped, and freeing waits for that."""
        if self._release.detach():
            self.is_lent, self._release = True, weakref.finalize(self, _free, self.index, self.address)
            self._release.atexit = False


@dataclass(frozen=True)
class DeviceArray:
    """Dense elements on a device, which `owner` keeps alive."""

    index: int
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object = None

    @staticmethod
    def empty(index: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "DeviceArray":
        memory = Allocation(index, max(math.prod(shape) * dtype.itemsize, 1))
        return DeviceArray(index, memory.address, shape, dtype, memory)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_private(self) -> bool:
        return isinstance(self.owner, Allocation) and not self.owner.is_lent

    def lent(self) -> "DeviceArray":
        if isinstance(self.owner, Allocation):
            self.owner.lend()
        return self

    def copy(self) -> "DeviceArray":
        twin = self.empty(self.index, self.shape, self.dtype)
        self._copy("cuMemcpyDtoDAsync_v2", twin.address, self.address)
        return twin

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(), dtype)

    def _copy(self, function: str, to: int, source: int) -> None:
        if self.nbytes:
            with _on_device(self.index) as call:
                call(function, to, source, self.nbytes, DEFAULT_STREAM)
                call("cuStreamSynchronize", DEFAULT_STREAM)

    def write(self, values: NDArray[Any]) -> None:
        dense = np.ascontiguousarray(values, self.dtype).reshape(self.shape)
        self._copy("cuMemcpyHtoDAsync_v2", self.address, dense.ctypes.data)

    def read(self) -> NDArray[Any]:
        values = np.empty(self.shape, self.dtype)
        self._copy("cuMemcpyDtoHAsync_v2", values.ctypes.data, self.address)
        return values
