"""Layers that normalise."""

from typing import ClassVar

import numpy as np

from sprat.errors import InvalidError
from sprat.nn.module import Module
from sprat.tensor import Sizes, Tensor


class BatchNorm(Module):
    """Over [batch, channels, ...]. In training mode it goes by the batch's statistics, and moves the running ones."""

    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    momentum = 0.1

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:  # fmt: skip
        self.weight = Tensor.ones(num_features) if affine else None
        self.bias = Tensor.zeros(num_features) if affine else None
        if track_running_stats:
            self.register_buffer("running_mean", Tensor.zeros(num_features))
            self.register_buffer("running_var", Tensor.ones(num_features))
        self.eps, self.momentum = eps, momentum

    def forward(self, x: Tensor) -> Tensor:
        running = self.running_mean, self.running_var
        if self.training or self.running_mean is None:
            return x._batch_norm_by_batch(running, self.weight, self.bias, self.momentum, self.eps)
        return x.batch_norm(*running, self.weight, self.bias, eps=self.eps)


BatchNorm1d = BatchNorm2d = BatchNorm3d = BatchNorm


def _rows(name: str, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    if x.shape[-len(shape) :] != shape:
        raise InvalidError(f"{name}: shape {list(x.shape)} does not end in {list(shape)}")
    return x.flatten(-len(shape))


class LayerNorm(Module):
    def __init__(
        self, normalized_shape: Sizes, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        self.normalized_shape, self.eps = tuple(np.atleast_1d(normalized_shape).tolist()), eps
        self.weight = Tensor.ones(normalized_shape) if elementwise_affine else None
        self.bias = Tensor.zeros(normalized_shape) if elementwise_affine and bias else None

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = (None if each is None else each.flatten() for each in (self.weight, self.bias))
        return _rows("layer_norm", x, self.normalized_shape).layer_norm(weight, bias, self.eps).reshape(x.shape)


class LayerNorm2d(LayerNorm):
    """Over the channels of [batch, channels, height, width]."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class RMSNorm(Module):
    """With no `eps`, it is float32's spacing at 1, as in PyTorch."""

    def __init__(self, normalized_shape: Sizes, eps: float | None = None, elementwise_affine: bool = True) -> None:
        self.normalized_shape = tuple(np.atleast_1d(normalized_shape).tolist())
        self.weight = Tensor.ones(normalized_shape) if elementwise_affine else None
        self.eps = 2.0**-23 if eps is None else eps

    def forward(self, x: Tensor) -> Tensor:
        weight = None if self.weight is None else self.weight.flatten()
        return _rows("rms_norm", x, self.normalized_shape).rms_norm(weight, self.eps).reshape(x.shape)


class GroupNorm(Module):
    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        self.weight = Tensor.ones(num_channels) if affine else None
        self.bias = Tensor.zeros(num_channels) if affine else None
        self.num_groups, self.eps = num_groups, eps

    def forward(self, x: Tensor) -> Tensor:
        return x.group_norm(self.num_groups, self.weight, self.bias, self.eps)


class InstanceNorm(GroupNorm):
    """tinygrad's, of [batch, channels, any spatial axes...]."""

    def __init__(self, num_features: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(num_features, num_features, eps, affine)


class _InstanceNorm(InstanceNorm):
    """PyTorch's, which also takes an input with no batch axis."""

    rank: ClassVar[int]

    def __init__(self, num_features: int, eps: float = 1e-5, *, affine: bool = False) -> None:
        super().__init__(num_features, eps, affine)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[None])[0] if x.ndim == self.rank + 1 else super().forward(x)


class InstanceNorm1d(_InstanceNorm):
    rank = 1


class InstanceNorm2d(_InstanceNorm):
    rank = 2


class InstanceNorm3d(_InstanceNorm):
    rank = 3
