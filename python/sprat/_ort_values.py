"""ONNX Runtime's OrtValue and IOBinding, on the host and on CUDA."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sprat import _cuda
from sprat._arrays import NUMBERS, Held, Memory, Place, as_array, describe, dlpack_device, numpy_dtype, to_dlpack
from sprat._cuda import DeviceArray
from sprat.errors import InvalidError, UnsupportedError

if TYPE_CHECKING:
    from sprat.model import Model


_TYPE_NAMES = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}
_DLPACK_CUDA = 2


def tensor_type(dtype: str) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype, dtype.replace('_', ''))})"


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From NumPy's type or ONNX's number."""
    return numpy_dtype(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _is_cuda(device_type: str) -> bool:
    if device_type.lower() not in ("cpu", "cuda"):
        raise UnsupportedError(f"a value can be on 'cpu' or 'cuda', not on {device_type!r}")
    return device_type.lower() == "cuda"


class OrtValue:
    """A tensor. On the host it shares the memory of the array that it is made from."""

    def __init__(self, held: Held) -> None:
        self._held = held

    @classmethod
    def ortvalue_from_numpy(cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        if not _is_cuda(device_type):
            return cls(np.require(array, requirements=["C", "A"]))
        value = cls.ortvalue_from_shape_and_type(array.shape, array.dtype, device_type, device_id)
        value.update_inplace(array)
        return value

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> "OrtValue":
        return cls.ortvalue_from_numpy(data.view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        dtype = _dtype(element_type)
        return cls(
            DeviceArray.empty(device_id, tuple(shape), dtype).lent()
            if _is_cuda(device_type)
            else np.zeros(shape, dtype)
        )

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        kind, index = data.__dlpack_device__()
        if kind != _DLPACK_CUDA:
            return cls.ortvalue_from_numpy(as_array(data))
        found = describe(data, False, Place(f"cuda:{index}", None))
        return cls(DeviceArray(index, found.address, found.shape, numpy_dtype(found.dtype), found.owner))

    @classmethod
    def _at(cls, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int) -> "OrtValue":
        dtype, shape = _dtype(element_type), tuple(shape)
        if _is_cuda(device_type):
            return cls(DeviceArray(device_id, address, shape, dtype))
        if not math.prod(shape):  # its address may be NULL
            return cls(np.empty(shape, dtype))
        return cls(np.asarray(Memory(None, address, dtype.itemsize, shape)).view(dtype))

    def numpy(self) -> NDArray[Any]:
        return self._held.read() if isinstance(self._held, DeviceArray) else self._held

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return to_dlpack(self._held, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack_device(self._held)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        held = self._held
        if not isinstance(held, DeviceArray):
            raise AttributeError("the value is on the host")
        return {"version": 2, "shape": held.shape, "typestr": held.dtype.str, "data": (held.address, False)}

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        values, held = np.asarray(data), self._held
        if values.dtype != held.dtype or values.nbytes != held.nbytes:
            raise InvalidError(f"got {values.dtype}{list(values.shape)} for a value that is {held.dtype}{self.shape()}")
        if isinstance(held, DeviceArray):
            held.write(values)
        else:
            held[...] = values.reshape(held.shape)

    def data_ptr(self) -> int:
        return self._held.address if isinstance(self._held, DeviceArray) else self._held.ctypes.data

    def device_name(self) -> str:
        return "cuda" if isinstance(self._held, DeviceArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self._held.shape)

    def data_type(self) -> str:
        return tensor_type(self._held.dtype.name)

    def element_type(self) -> int:
        return NUMBERS[self._held.dtype.name]

    def tensor_size_in_bytes(self) -> int:
        return self._held.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def _for(self, model: "Model | None") -> Held | None:
        """The elements, if the model can use them where they are."""
        held = self._held
        if not isinstance(held, DeviceArray):
            return held
        return held if model and model.device == f"cuda:{held.index}" and held.address % _cuda.ALIGNMENT == 0 else None

    def _overlaps(self, other: "OrtValue") -> bool:
        distance = other.data_ptr() - self.data_ptr()
        return -other.tensor_size_in_bytes() < distance < self.tensor_size_in_bytes()


def as_input(value: Any, model: "Model | None") -> Any:
    if not isinstance(value, OrtValue):
        return value
    held = value._for(model)
    return value.numpy() if held is None else held


class IOBinding:
    """Where a session's inputs are, and where its outputs go. `InferenceSession.run_with_iobinding` takes it."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._places: dict[str, OrtValue | tuple[str, int]] = {}  # an output's buffer, or else its device
        self._outputs: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = OrtValue._at(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self, name: str, device_type: str = "cpu", device_id: int = 0, element_type: Any = None,
        shape: Sequence[int] | None = None, buffer_ptr: int | None = None,
    ) -> None:  # fmt: skip
        if buffer_ptr is None:
            self._places[name] = ("cuda" if _is_cuda(device_type) else "cpu", device_id)
            self._outputs.pop(name, None)
        elif element_type is None or shape is None:
            raise InvalidError("an output's buffer needs its element_type and shape")
        else:
            self.bind_ortvalue_output(name, OrtValue._at(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if self._outputs.keys() != self._places.keys():
            raise InvalidError("the outputs have no values until the session has run")
        return [self._outputs[name] for name in self._places]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """A step waits for its inputs by itself."""

    def synchronize_outputs(self) -> None:
        """A step has finished when the call returns."""

    def _buffers(self, model: "Model") -> dict[str, Held]:
        """The outputs that a step can write in place. The others pass through the host."""
        buffers = {}
        for name, place in self._places.items():
            port, value = model.outputs.get(name), place if isinstance(place, OrtValue) else None
            if isinstance(place, tuple) and model.device == "{}:{}".format(*place) and port and port.shape is not None:
                sizes = [size for size in port.shape if isinstance(size, int)]
                if len(sizes) == len(port.shape) and port.dtype:
                    value = OrtValue.ortvalue_from_shape_and_type(sizes, NUMBERS[port.dtype], *place)
            held = value._for(model) if value else None
            if value and held is not None and not any(map(value._overlaps, self._inputs.values())):
                buffers[name] = held
        return buffers

    def _take(self, results: dict[str, Any]) -> None:
        for name, place in self._places.items():
            result = results[name]
            if not isinstance(result, np.ndarray | DeviceArray):
                raise UnsupportedError(f"output {name!r} is no tensor, so it cannot be bound")
            if isinstance(place, tuple):
                is_made = isinstance(result, DeviceArray)
                self._outputs[name] = (
                    OrtValue(result) if is_made else OrtValue.ortvalue_from_numpy(np.asarray(result), *place)
                )
            elif list(result.shape) != place.shape():
                raise InvalidError(f"output {name!r} has shape {list(result.shape)}, and its buffer {place.shape()}")
            elif result is not place._held:
                place.update_inplace(OrtValue(result))
