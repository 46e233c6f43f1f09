from collections.abc import Callable
from types import ModuleType
from typing import Any, TypedDict

from numpy.typing import NDArray

from sprat._arrays import Place

_Pairs = list[tuple[str, bytes | int | tuple[bytes, Any]]]
_Shape = tuple[int, ...]
_Port = tuple[str, str | None, _Shape | None, list[str | None], int]  # name, type, shape, names of sizes, state
_Declared = list[tuple[_Port, int]]  # with what holds it

class _Description(TypedDict):
    device: str
    target: str
    inputs: list[_Port]
    outputs: list[_Port]
    metadata: list[tuple[str, str]]
    plans: list[tuple[str, int, int, int, int, int]]

version: str
tensor: ModuleType  # extension/tensor_functions.h lists its functions

def open(source: bytes, is_path: bool, options: _Pairs, /) -> object: ...
def describe(model: object, /) -> _Description: ...
def verify(model: object, path: bytes, options: _Pairs, tolerance: float, /) -> float: ...
def save(model: object, path: bytes, /) -> None: ...
def devices() -> list[tuple[str, str | None, str | None, str | None, str | None, int, int]]: ...

# producer, domain, description, graph name and description, version; inputs, outputs, inputs with initializers
def outline(
    source: bytes, is_path: bool, /
) -> tuple[tuple[str, str, str, str, str, int], _Declared, _Declared, _Declared]: ...

# address, (device type, id), (code, bits, lanes), shape, strides, flags
def read_dlpack(
    capsule: object, /
) -> tuple[int, tuple[int, int], tuple[int, int, int], _Shape, _Shape | None, int]: ...
def make_dlpack(
    owner: object, address: int, device: tuple[int, int], dtype: tuple[int, int], shape: _Shape, is_versioned: bool, /
) -> object: ...

class Session:
    def __new__(cls, model: object, options: _Pairs, place: Place, /) -> Session: ...
    def run(
        self,
        inputs: dict[str, Any],
        output_buffers: dict[str, Any],
        make_output: Callable[[int, _Shape], Any] | None = None,
        /,
    ) -> dict[str, Any]: ...
    def reset(self) -> None: ...
    def arm(self, patience_us: int, /) -> None: ...
    def get_state(self, input: int, /) -> NDArray[Any]: ...
    def set_state(self, input: int, value: Any, /) -> None: ...
    def input_buffer(self, input: int, /) -> tuple[int, int]: ...  # address, bytes
