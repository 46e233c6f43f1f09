"""Linear layers, embeddings, and those that only move elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sprat.nn.module import Module
from sprat.tensor import Tensor
from sprat.tensor._random import host_generator


def random_parameter(shape: Sequence[int], inputs: int) -> Tensor:
    """Uniform, and smaller for more inputs."""
    return Tensor((2 * host_generator().random(shape, np.float32) - 1) / math.sqrt(max(inputs, 1)))


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.weight = random_parameter((out_features, in_features), in_features)
        self.bias = random_parameter((out_features,), in_features) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return x.linear(self.weight, self.bias)


class Embedding(Module):
    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self.weight = random_parameter((num_embeddings, embedding_dim), 1)

    def forward(self, indices: Tensor) -> Tensor:
        return self.weight[indices]


class Identity(Module):
    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def forward(self, x: Tensor) -> Tensor:
        return x


class Flatten(Module):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.start_dim, self.end_dim)


class PixelShuffle(Module):
    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, x: Tensor) -> Tensor:
        return x.pixel_shuffle(self.upscale_factor)


class Upsample(Module):
    def __init__(
        self, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None
    ) -> None:
        self.size, self.scale_factor, self.mode, self.align_corners = size, scale_factor, mode, align_corners

    def forward(self, x: Tensor) -> Tensor:
        return x.interpolate(self.size, self.scale_factor, self.mode, self.align_corners)
