"""A model's tensors by name, and the files that hold them."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

import sprat
from sprat._arrays import NUMBERS, Memory, numpy_dtype
from sprat._graph import Graph
from sprat._sources import fetch
from sprat.errors import InvalidError, UnsupportedError
from sprat.tensor import Tensor

Weights = Mapping[str, Any] | str | os.PathLike[str]


class _Loaded(dict[str, NDArray[Any]]):
    """A file's arrays. Asking for one that was left out says why it was."""

    def __init__(self) -> None:
        super().__init__()
        self.left_out: dict[str, str] = {}

    def __missing__(self, name: str) -> NoReturn:
        raise UnsupportedError(self.left_out[name])


def arrays_of(function: str, source: str | os.PathLike[str]) -> _Loaded:
    """The dictionary that a C function reads from a file."""
    graph = Graph()
    file = graph.call(function, graph.pointer, fetch(source))
    arrays = _Loaded()
    for name in graph.names_in(file):
        try:
            value = graph.call("get", file, name)
        except UnsupportedError as error:
            arrays.left_out[name] = str(error)
            continue
        if graph.describe(value)[0] == "bfloat16":
            value = graph.call("cast", value, "float32")
        dtype, shape = graph.describe(value)
        element = numpy_dtype(NUMBERS[dtype])
        raw = np.asarray(Memory(graph, graph.call("elements_of", value), element.itemsize, shape, read_only=True))
        arrays[name] = raw.view(element)
    return arrays


def load_safetensors(source: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """The tensors of a path or a URL, as read-only arrays. bfloat16 ones become float32.

    One of a type that a Tensor cannot have, such as an 8-bit float, is left out with a warning.
    """
    arrays = arrays_of("load_safetensors", source)
    if reasons := list(arrays.left_out.values()):
        warnings.warn(f"left out {len(reasons)} of the file's tensors: {reasons[0]}", stacklevel=2)
    return arrays


def _safetensors_type(dtype: np.dtype[Any]) -> str:
    if dtype.name in ("bool", "bfloat16"):
        return "BOOL" if dtype.name == "bool" else "BF16"
    return f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def save_safetensors(
    tensors: Mapping[str, Any], path: str | os.PathLike[str], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes tensors or arrays, such as `model.state_dict()`. The file is replaced only once it is whole."""
    arrays = {name: Tensor(tensor).numpy() for name, tensor in tensors.items()}
    arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].itemsize))  # which keeps each aligned
    header: dict[str, Any] = {"__metadata__": {key: str(text) for key, text in metadata.items()}} if metadata else {}
    end = 0
    for name, array in arrays.items():
        span = [end, end := end + array.nbytes]
        header[name] = {"dtype": _safetensors_type(array.dtype), "shape": array.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.writelines(array.tobytes() for array in arrays.values())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


safe_load, safe_save = load_safetensors, save_safetensors


def _parameters(owner: Any, prefix: str, path: tuple[int, ...]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(owner, Tensor):
        yield prefix[:-1], owner
    elif id(owner) not in path:
        children = enumerate(owner) if isinstance(owner, list | tuple | sprat.nn.Sequential) else None
        named = owner if isinstance(owner, dict) else {} if isinstance(owner, type) else getattr(owner, "__dict__", {})
        for name, child in children or named.items():
            yield from _parameters(child, f"{prefix}{name}.", (*path, id(owner)))


def get_state_dict(model: Any) -> dict[str, Tensor]:
    """The tensors among an object's attributes, lists and dicts, under names such as "layer1.0.conv1.weight"."""
    return dict(_parameters(model, "", ()))


def get_parameters(model: Any) -> list[Tensor]:
    """Those of `get_state_dict` that are floats and not buffers, each once."""
    return [x for x in dict.fromkeys(get_state_dict(model).values()) if "float" in x._peek().dtype and not x._is_buffer]


def load_state_dict(model: Any, state_dict: Weights, strict: bool = True) -> None:
    """Fill a model's tensors from a mapping, or from the path or URL of a safetensors file. They keep their types.

    With `strict`, a name that only one side has is an error. Nothing is changed unless everything fits.
    """
    given = state_dict if isinstance(state_dict, Mapping) else arrays_of("load_safetensors", state_dict)
    present = dict.fromkeys([*given, *getattr(given, "left_out", ())])
    wanted = get_state_dict(model)
    missing = [name for name in wanted if name not in present]
    unused = [name for name in present if name not in wanted and not name.endswith("num_batches_tracked")]
    for names, fault in ((missing, "the weights have"), (unused, "the model has")):
        if strict and names:
            raise InvalidError(f"{fault} no tensor {', '.join(map(repr, names[:8]))}{', ...' * (len(names) > 8)}")
    values = {name: Tensor(given[name], tensor._peek().dtype) for name, tensor in wanted.items() if name in present}
    for name, value in values.items():
        if value.shape != wanted[name].shape:
            raise InvalidError(
                f"tensor {name!r} has shape {list(value.shape)}, but {list(wanted[name].shape)} is needed"
            )
    for name, value in values.items():
        wanted[name]._replace(value.detach()._peek())
