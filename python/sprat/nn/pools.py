"""Pools as layers."""

from collections.abc import Callable
from typing import Any, ClassVar

from sprat.nn.module import Module
from sprat.tensor import Sizes, Tensor


class _Pool(Module):
    method: ClassVar[Callable[..., Tensor]]


class _MaxPool(_Pool):
    ceil_mode = False

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, *,
        ceil_mode: bool = False,
    ) -> None:  # fmt: skip
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        self.ceil_mode = ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        return type(self).method(x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)


class _AvgPool(_Pool):
    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:  # fmt: skip
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: Tensor) -> Tensor:
        return type(self).method(x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)


class _AdaptivePool(_Pool):
    def __init__(self, output_size: Any) -> None:
        self.output_size = output_size

    def forward(self, x: Tensor) -> Tensor:
        return type(self).method(x, self.output_size)


class MaxPool1d(_MaxPool):
    method = Tensor.max_pool1d


class MaxPool2d(_MaxPool):
    method = Tensor.max_pool2d


class MaxPool3d(_MaxPool):
    method = Tensor.max_pool3d


class AvgPool1d(_AvgPool):
    method = Tensor.avg_pool1d


class AvgPool2d(_AvgPool):
    method = Tensor.avg_pool2d


class AvgPool3d(_AvgPool):
    method = Tensor.avg_pool3d


class AdaptiveAvgPool1d(_AdaptivePool):
    method = Tensor.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptivePool):
    method = Tensor.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptivePool):
    method = Tensor.adaptive_avg_pool3d


class AdaptiveMaxPool1d(_AdaptivePool):
    method = Tensor.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptivePool):
    method = Tensor.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptivePool):
    method = Tensor.adaptive_max_pool3d
