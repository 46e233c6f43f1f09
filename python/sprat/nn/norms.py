"""Layers that normalise."""

import numpy as np

from sprat.errors import InvalidError
from sprat.nn.module import Module
from sprat.tensor import Sizes, Tensor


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
