"""Compiling, loading and calling models."""

import contextlib
import copy
import math
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sprat import _core
from sprat._arrays import NUMBERS, Held, Memory, Place, numpy_dtype
from sprat._cuda import DeviceArray
from sprat._locks import Locked
from sprat._sources import Origin, Source, fetch, forget, locate
from sprat.errors import DamagedError, InvalidError, UnpinnedError

Options = list[tuple[str, bytes | int | tuple[bytes, Any]]]
Size = int | tuple[int, int] | range
Shapes = Mapping[str, Sequence[Size]]

_POINTERS = ("stream", "cl_context")
_RUNNING_KEYS = ("device", "threads", "pin", "spin_us", "wait", "mapped_bytes", "exclusive")
_NUMPY_NAMES = {"float4_e2m1": "float4_e2m1fn", "float8_e8m0": "float8_e8m0fnu"}


class Port(NamedTuple):
    """An input or output. A size that is not fixed is its name, or None."""

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    is_state: bool


class Plan(NamedTuple):
    """The model compiled for one target and one set of shapes."""

    target: str
    variant: int
    nodes: int
    kernels: int
    weight_bytes: int
    scratch_bytes: int


class Device(NamedTuple):
    name: str
    description: str
    target: str
    abilities: tuple[str, ...]
    units: int
    memory_bytes: int


class Model(Locked):
    """Call it with arrays by name, and get a dict of new arrays. `compile` and `load` make one.

    Calls from several threads take turns. For steps in parallel, give each thread a `copy.copy` of the model: copies
    share code and weights, and have their own buffers and state.
    """

    device: str
    target: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    metadata: dict[str, str]

    def __init__(self, source: Source, options: Options) -> None:
        located = locate(source)
        try:
            handle = _core.open(bytes(located), isinstance(located, Path), options)
        except DamagedError:
            forget(source)
            raise
        self._adopt(handle, options)
        is_compiled = self.plans and self.device != "ref"
        self._source = None if is_compiled else Origin(located)

    def _adopt(self, handle: object, options: Options) -> None:
        """Start a session of a model that the C library has opened."""
        description = _core.describe(handle)
        self.device, self.target = description["device"], description["target"]
        self.inputs = {port[0]: _port(*port) for port in description["inputs"]}
        self.outputs = {port[0]: _port(*port) for port in description["outputs"]}
        self.metadata = dict(description["metadata"])
        self._handle, self._options = handle, options
        stream = next((value for key, value in options if key == "stream" and isinstance(value, int)), None)
        self._session = _core.Session(handle, [], Place(self.device, stream))
        self._make_lock()
        self._bound_inputs: dict[str, Any] = {}
        self._own_buffers: dict[str, NDArray[Any]] = {}
        self._bound_outputs: dict[str, Any] = {}

    def __call__(self, by_name: Mapping[str, Any] | None = None, /, **inputs: Any) -> dict[str, Any]:
        """Run one step. Names that are no identifiers go in a mapping, as the first argument."""
        overrides = self._own_buffers and (by_name or inputs)
        if by_name is not None or self._bound_inputs:
            inputs = self._merge(by_name, inputs)
        with self._lock:
            return self._run_and_restore(inputs) if overrides else self._session.run(inputs, self._bound_outputs)

    def _run_and_restore(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """An array that must be converted, or copied to a GPU, passes through the buffer that the caller filled."""
        kept = [(own, own.copy()) for name, own in self._own_buffers.items() if inputs.get(name) is not own]
        try:
            return self._session.run(inputs, self._bound_outputs)
        finally:
            for own, contents in kept:
                own[...] = contents

    def _run_into(self, inputs: dict[str, Any], output_buffers: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            return self._session.run(inputs, output_buffers)

    def _run_keeping_results(self, inputs: dict[str, Any]) -> dict[str, Held]:
        """Results stay on a CUDA device, but for scalars and those whose size the data decides."""
        with self._lock:
            is_one_gpu = self.device.removeprefix("cuda:").isdigit()
            return self._session.run(inputs, {}, self._make_result if is_one_gpu else None)

    def _make_result(self, dtype: int, shape: tuple[int, ...]) -> DeviceArray:
        return DeviceArray.empty(int(self.device.removeprefix("cuda:")), shape, numpy_dtype(dtype))

    def _read_state(self, name: str) -> NDArray[Any]:
        with self._lock:
            return self._session.get_state(self._state_indices()[name])

    def _merge(self, by_name: Mapping[str, Any] | None, inputs: dict[str, Any]) -> dict[str, Any]:
        if by_name is None:
            return self._bound_inputs | inputs
        if not hasattr(by_name, "keys"):
            raise TypeError(f"give the inputs by name: {', '.join(self.inputs)}")
        return {**self._bound_inputs, **by_name, **inputs}

    def bind(self, by_name: Mapping[str, Any] | None = None, /, **arrays: Any) -> None:
        """Have every later step read an input from, or write an output to, the caller's array. None undoes it."""
        for name, array in {**(by_name or {}), **arrays}.items():
            port = self.inputs.get(name) or self.outputs.get(name)
            if not port or port.is_state:
                names = [port.name for port in (*self.inputs.values(), *self.outputs.values()) if not port.is_state]
                raise InvalidError(f"{name!r} cannot be bound; the model has {', '.join(map(repr, names))}")
            bound = self._bound_inputs if name in self.inputs else self._bound_outputs
            with self._lock:
                bound[name] = array
                if array is None:
                    del bound[name]

    def input_buffers(self) -> dict[str, NDArray[Any]]:
        """Bind the inputs to arrays of the model's own, to be filled before each call. A GPU reads these fastest."""
        buffers = {}
        for index, port in enumerate(self.inputs.values()):
            if not port.is_state:
                with self._lock:
                    address, size = self._session.input_buffer(index)
                raw = np.asarray(Memory(self._session, address, 1, (size,))) if size else np.empty(0, np.uint8)
                dtype = numpy_dtype(NUMBERS[str(port.dtype)])
                buffers[port.name] = raw.view(dtype).reshape([int(size or 0) for size in port.shape or ()])
        self.bind(buffers)
        self._own_buffers = dict(buffers)
        return buffers

    def arm(self, patience: float) -> None:
        """On CUDA, launch the next step now and hold it back, so that a call with host arrays has only to release it.

        If no call comes within `patience` seconds, which may be 1 at most, the GPU is let go.
        """
        if not 0 < patience <= 1:
            raise InvalidError(f"an armed step waits for more than 0 seconds and at most 1, not {patience}")
        with self._lock:
            self._session.arm(math.ceil(patience * 1e6))

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """A copy of each state, under its input's name. Assigning a mapping sets those that it names."""
        with self._lock:
            return {name: self._session.get_state(index) for name, index in self._state_indices().items()}

    @state.setter
    def state(self, values: Mapping[str, Any]) -> None:
        indices = self._state_indices()
        for name, value in values.items():
            if name not in indices:
                raise InvalidError(f"no state is named {name!r}; the model has {list(indices)}")
            with self._lock:
                self._session.set_state(indices[name], value)

    def _state_indices(self) -> dict[str, int]:
        return {port.name: index for index, port in enumerate(self.inputs.values()) if port.is_state}

    def reset(self) -> None:
        """Put every state back to its first value."""
        with self._lock:
            self._session.reset()

    @property
    def plans(self) -> list[Plan]:
        return [Plan(*plan) for plan in _core.describe(self._handle)["plans"]]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an artifact with every plan that has been compiled so far."""
        _core.save(self._handle, os.fsencode(path))

    def verify(self, onnx_path: str | os.PathLike[str], tolerance: float = 0) -> float:
        """Run beside the evaluator on the file that `compile` was given, and return the worst relative error.

        That includes what `fp16` and `weights` cost. It raises MismatchError where `sprat compile` would fail.
        """
        with self._lock:
            return _core.verify(self._handle, bytes(fetch(onnx_path)), self._options, tolerance)

    def _known_state(self) -> dict[str, NDArray[Any]]:
        with contextlib.suppress(UnpinnedError):  # no step has given the states a shape yet
            return self.state
        return {}

    def __copy__(self) -> "Model":
        twin = object.__new__(type(self))
        twin._adopt(self._handle, self._options)
        twin._source = self._source
        twin.state = self._known_state()
        return twin

    def __deepcopy__(self, memo: object) -> "Model":
        return copy.copy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A compiled model travels as its artifact. One that compiles for each new shape travels as its ONNX file."""
        options = [(key, value) for key, value in self._options if key not in _POINTERS]
        if self._source is None:
            with tempfile.TemporaryDirectory() as folder:
                self.save(path := Path(folder, "model.sprat"))
                running = [(key, value) for key, value in options if key in _RUNNING_KEYS and isinstance(value, bytes)]
                return _unpickle, (path.read_bytes(), None, running, self._known_state())
        source = self._source.unchanged()
        if isinstance(source, bytes):
            return _unpickle, (source, None, options, self._known_state())
        return _unpickle, (source.read_bytes(), source, options, self._known_state())

    def __repr__(self) -> str:
        return f"<sprat.Model ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)}) on {self.device}>"


def _port(name: str, dtype: str | None, shape: tuple[int, ...] | None, names: list[str | None], state: int) -> Port:
    sizes = None if shape is None else tuple(size if size >= 0 else label for size, label in zip(shape, names))
    return Port(name, dtype and _NUMPY_NAMES.get(dtype, dtype), sizes, state >= 0)


def _unpickle(contents: bytes, path: Path | None, options: Options, state: Mapping[str, Any]) -> Model:
    """The file is preferred where it is unchanged, since its external data lies beside it."""
    model = Model(path if path and path.is_file() and path.read_bytes() == contents else contents, options)
    model.state = state
    return model


def encode(text: object) -> bytes:
    return str(int(text) if isinstance(text, bool) else text).encode(errors="surrogateescape")


def make_options(**settings: Any) -> Options:
    options: Options = []
    for key, value in settings.items():
        if value is None:
            continue
        if key in _POINTERS:  # CUDA's default stream is both 0 and 1, and 0 would mean none
            address = int(getattr(value, "cuda_stream", value))
            options.append((key, address or int(key == "stream")))
        else:
            options += [(key, encode(each)) for each in (value if isinstance(value, list | tuple) else [value])]
    return options


def _size_text(size: Size) -> str:
    if isinstance(size, range) and size.step == 1:
        return f"{size.start}..{size.stop - 1}"
    return "..".join(map(str, size)) if isinstance(size, tuple | list) else str(size)


def _shape_options(shapes: Shapes) -> Options:
    return make_options(shape=[f"{name}={'x'.join(map(_size_text, shape))}" for name, shape in shapes.items()])


def compile(
    source: Source,
    device: str | Sequence[str] | None = None,
    shapes: Shapes | Sequence[Shapes] | None = None,
    *,
    dims: Mapping[str, Size] | None = None,
    constants: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    outputs: Iterable[str] = (),
    **options: Any,
) -> Model:
    """Compile an ONNX model from a path, a URL or bytes.

    `shapes` pins inputs, or is a list of such sets; `dims` pins sizes by name. In both, `(1, 512)` is every size from 1
    to 512. With sizes left open, the model compiles as it is called. `constants` replaces inputs or weights, `state`
    maps outputs to the inputs that they feed, and `outputs` adds inner tensors. `options` are those of the C API:
    `threads=2`, `room=1000`.
    """
    pairs = make_options(
        device=device,
        dim=[f"{name}={_size_text(size)}" for name, size in (dims or {}).items()],
        state=[f"{output}={input}" for output, input in (state or {}).items()],
        output=[outputs] if isinstance(outputs, str) else list(outputs),
        **options,
    )
    pairs += [("constant", (encode(name), value)) for name, value in (constants or {}).items()]
    if isinstance(shapes, Mapping):
        pairs += _shape_options(shapes)
    else:
        for variant in shapes or ():
            pairs += [("variant", b""), *_shape_options(variant)]
    return Model(source, pairs)


def load(source: Source, device: str | Sequence[str] | None = None, **options: Any) -> Model:
    """Load an artifact from a path, a URL or bytes. It holds machine code: trust it as you would a library.

    An ONNX model is compiled instead.
    """
    return Model(source, make_options(device=device, **options))


def devices() -> list[Device]:
    """The devices that can be used here."""
    return [
        Device(name, description or "", target or "", tuple((abilities or "").split()), units, memory)
        for name, missing, description, target, abilities, units, memory in _core.devices()
        if not missing
    ]
