"""Layers for inference, with PyTorch's names for their arguments and parameters."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from sprat._arrays import NUMBERS, Memory, numpy_dtype
from sprat._graph import Graph
from sprat._sources import fetch
from sprat.errors import InvalidError, UnsupportedError
from sprat.tensor import Sizes, Tensor

Weights = Mapping[str, Any] | str | os.PathLike[str]


class _Loaded(dict[str, NDArray[Any]]):
    """A file's arrays. Asking for one that was left out says why it was."""

    def __init__(self) -> None:
        super().__init__()
        self.left_out: dict[str, str] = {}

    def __missing__(self, name: str) -> NoReturn:
        raise UnsupportedError(self.left_out[name])


def _load(source: str | os.PathLike[str]) -> _Loaded:
    graph = Graph()
    file = graph.call("load_safetensors", graph.pointer, fetch(source))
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
    arrays = _load(source)
    if reasons := list(arrays.left_out.values()):
        warnings.warn(f"left out {len(reasons)} of the file's tensors: {reasons[0]}", stacklevel=2)
    return arrays


def _parameters(owner: Any, prefix: str, path: tuple[int, ...]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(owner, Tensor):
        yield prefix[:-1], owner
    elif id(owner) not in path:
        children = enumerate(owner) if isinstance(owner, list | tuple | Sequential) else None
        named = owner if isinstance(owner, dict) else {} if isinstance(owner, type) else getattr(owner, "__dict__", {})
        for name, child in children or named.items():
            yield from _parameters(child, f"{prefix}{name}.", (*path, id(owner)))


def get_state_dict(model: Any) -> dict[str, Tensor]:
    """The tensors among an object's attributes, lists and dicts, under names such as "layer1.0.conv1.weight"."""
    return dict(_parameters(model, "", ()))


def load_state_dict(model: Any, state_dict: Weights, strict: bool = True) -> None:
    """Fill a model's tensors from a mapping, or from the path or URL of a safetensors file. They keep their types.

    With `strict`, a name that only one side has is an error. Nothing is changed unless everything fits.
    """
    given = state_dict if isinstance(state_dict, Mapping) else _load(state_dict)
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
        wanted[name]._replace(value._peek())


class Module:
    """Calling one calls its `forward`. Any other object can hold layers too."""

    forward: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def state_dict(self) -> dict[str, Tensor]:
        return get_state_dict(self)

    def load_state_dict(self, state_dict: Weights, strict: bool = True) -> None:
        load_state_dict(self, state_dict, strict)

    def eval(self) -> "Module":
        return self


def _random(shape: Sequence[int], inputs: int) -> Tensor:
    """Until weights are loaded: uniform, and smaller for more inputs."""
    return Tensor((2 * np.random.default_rng().random(shape, np.float32) - 1) / math.sqrt(max(inputs, 1)))


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.weight = _random((out_features, in_features), in_features)
        self.bias = _random((out_features,), in_features) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return x.linear(self.weight, self.bias)


class Conv2d(Module):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True,
    ) -> None:  # fmt: skip
        size = np.broadcast_to(kernel_size, 2)
        if isinstance(padding, str):
            if padding != "valid" and (padding != "same" or np.any(np.not_equal(stride, 1))):
                raise InvalidError(f"padding is numbers, 'valid', or with a stride of 1 'same', not {padding!r}")
            total = (size - 1) * dilation * (padding == "same")
            padding = [*(total // 2).tolist(), *(total - total // 2).tolist()]
        shape = (in_channels // groups, *size.tolist())
        self.weight = _random((out_channels, *shape), math.prod(shape))
        self.bias = _random((out_channels,), math.prod(shape)) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def forward(self, x: Tensor) -> Tensor:
        return x.conv2d(self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class BatchNorm2d(Module):
    """By the running statistics, as in PyTorch's eval mode."""

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True) -> None:
        self.weight = Tensor.ones(num_features) if affine else None
        self.bias = Tensor.zeros(num_features) if affine else None
        self.running_mean, self.running_var, self.eps = Tensor.zeros(num_features), Tensor.ones(num_features), eps

    def forward(self, x: Tensor) -> Tensor:
        return x.batch_norm(self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class LayerNorm(Module):
    def __init__(
        self, normalized_shape: Sizes, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        self.normalized_shape, self.eps = tuple(np.atleast_1d(normalized_shape).tolist()), eps
        self.weight = Tensor.ones(normalized_shape) if elementwise_affine else None
        self.bias = Tensor.zeros(normalized_shape) if elementwise_affine and bias else None

    def forward(self, x: Tensor) -> Tensor:
        rank = len(self.normalized_shape)
        if x.shape[-rank:] != self.normalized_shape:
            raise InvalidError(f"layer_norm: shape {list(x.shape)} does not end in {list(self.normalized_shape)}")
        weight, bias = (None if each is None else each.flatten() for each in (self.weight, self.bias))
        return x.flatten(-rank).layer_norm(weight, bias, self.eps).reshape(x.shape)


class Embedding(Module):
    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self.weight = _random((num_embeddings, embedding_dim), 1)

    def forward(self, indices: Tensor) -> Tensor:
        return self.weight[indices]


class ReLU(Module):
    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, x: Tensor) -> Tensor:
        return x.relu()


class MaxPool2d(Module):
    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1
    ) -> None:
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        return x.max_pool2d(self.kernel_size, self.stride, self.padding, self.dilation)


class Sequential(Module):
    """Layers, or functions such as `Tensor.gelu`, one after another. With none it changes nothing."""

    def __init__(self, *layers: Callable[[Tensor], Tensor]) -> None:
        self._layers = layers

    def __iter__(self) -> Iterator[Callable[[Tensor], Tensor]]:
        return iter(self._layers)

    def __getitem__(self, index: int) -> Any:
        return self._layers[index]

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
        return x
