"""Linear layers, convolutions, pooling and activations."""

import math
from collections.abc import Sequence

import numpy as np

from sprat.errors import InvalidError
from sprat.nn.module import Module
from sprat.tensor import Sizes, Tensor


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
