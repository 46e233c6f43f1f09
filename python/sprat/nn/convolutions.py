"""Convolutions as layers."""

import math
from typing import ClassVar

from sprat.errors import InvalidError
from sprat.nn.layers import random_parameter
from sprat.nn.module import Module
from sprat.tensor import Sizes, Tensor
from sprat.tensor._windows import both_sides, per_axis


class _Weighted(Module):
    rank: ClassVar[int]

    def _make_parameters(self, rows: int, columns: int, groups: int, kernel_size: Sizes, biases: int | None) -> None:
        if groups < 1 or rows % groups or columns % groups:
            raise InvalidError(f"{rows} and {columns} channels do not make {groups} groups")
        shape = (columns // groups, *per_axis(kernel_size, self.rank))
        self.weight, self.groups = random_parameter((rows, *shape), math.prod(shape)), groups
        self.bias = None if biases is None else random_parameter((biases,), math.prod(shape))


class _Conv(_Weighted):
    padding_mode = "zeros"

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros",
    ) -> None:  # fmt: skip
        self._make_parameters(out_channels, in_channels, groups, kernel_size, out_channels if bias else None)
        if isinstance(padding, str):
            padding = sum(both_sides(padding, self.weight.shape[2:], stride, dilation), ())
        self.stride, self.padding, self.dilation, self.padding_mode = stride, padding, dilation, padding_mode

    def forward(self, x: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            pairs = zip(*both_sides(padding, self.weight.shape[2:], self.stride, self.dilation))
            x, padding = x.pad([None] * (x.ndim - self.rank) + list(pairs), mode=self.padding_mode), 0
        return x.conv2d(self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_Weighted):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
    ) -> None:  # fmt: skip
        self._make_parameters(in_channels, out_channels, groups, kernel_size, out_channels if bias else None)
        self.stride, self.padding, self.output_padding, self.dilation = stride, padding, output_padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        return x.conv_transpose2d(
            self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups, self.dilation
        )


class Conv1d(_Conv):
    rank = 1


class Conv2d(_Conv):
    rank = 2


class Conv3d(_Conv):
    rank = 3


class ConvTranspose1d(_ConvTranspose):
    rank = 1


class ConvTranspose2d(_ConvTranspose):
    rank = 2


class ConvTranspose3d(_ConvTranspose):
    rank = 3
