"""The steps of a network, as in torch.nn.functional. Parameters take the input's type."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import sprat
from sprat._graph import Shape
from sprat._value import kind_of
from sprat.errors import InvalidError
from sprat.tensor._operands import (
    Sizes,
    apply,
    optional,
    promoted,
    sizes_from,
)
from sprat.tensor._reductions import Reductions

if TYPE_CHECKING:
    from sprat.tensor import Tensor


class Networks(Reductions):
    def _parameters(self, *given: Any) -> list[Tensor | None]:
        dtype = self._peek().dtype
        tensors = [None if each is None else sprat.Tensor(each) for each in given]
        if any(each is not None and kind_of(each._peek().dtype) > kind_of(dtype) for each in tensors):
            raise InvalidError(f"the input is {dtype}, and cannot take float parameters; convert it with .to()")
        return [None if each is None else each.to(dtype) for each in tensors]

    @staticmethod
    def einsum(equation: str, *operands: Any) -> Tensor:
        return apply("einsum", equation, promoted(*operands), len(operands))

    def linear(self, weight: Any, bias: Any = None) -> Tensor:
        """`weight` is [out, in]."""
        return apply("linear", self, *self._parameters(weight, bias))

    def conv2d(
        self, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes = 0, dilation: Sizes = 1, groups: int = 1
    ) -> Tensor:
        return apply("conv", self, *self._parameters(weight, bias), _window((), stride, padding, dilation), groups)

    conv1d = conv3d = conv2d

    def conv_transpose2d(
        self,
        weight: Any,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        *,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        window = _window((), stride, padding, dilation)
        return apply("conv_transpose", self, *self._parameters(weight, bias), window, groups)

    def _pool2d(self, function: str, *settings: Any) -> Tensor:
        """Three axes are [channels, height, width]. The C function would take them as a batch of lines."""
        return apply(function, self[None], *settings)[0] if self.ndim == 3 else apply(function, self, *settings)

    def max_pool2d(
        self, kernel_size: Sizes = 2, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1
    ) -> Tensor:
        return self._pool2d("max_pool", _window(kernel_size, stride or kernel_size, padding, dilation))

    def avg_pool2d(
        self, kernel_size: Sizes = 2, stride: Sizes | None = None, padding: Sizes = 0, *, count_include_pad: bool = True
    ) -> Tensor:
        return self._pool2d("average_pool", _window(kernel_size, stride or kernel_size, padding, 1), count_include_pad)

    def layer_norm(self, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
        """Over the last axis."""
        return apply("layer_norm", self, *optional(weight, bias), eps)

    def rms_norm(self, weight: Any = None, eps: float = 1e-6) -> Tensor:
        return apply("rms_norm", self, *optional(weight), eps)

    def group_norm(self, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
        return apply("group_norm", self, *optional(weight, bias), num_groups, eps)

    def batch_norm(
        self, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5
    ) -> Tensor:
        return apply("batch_norm", self, *optional(weight, bias, running_mean, running_var), eps)

    def scaled_dot_product_attention(
        self, key: Any, value: Any, attn_mask: Any = None, *, is_causal: bool = False, scale: float | None = None
    ) -> Tensor:
        """Over [batch, heads, positions, features]. With `is_causal`, query i sees keys 0 to i."""
        query, key, value = promoted(self, key, value)
        (mask,) = optional(attn_mask)
        if is_causal:
            earlier = sprat.Tensor.arange(key.shape[-2]) <= sprat.Tensor.arange(query.shape[-2]).unsqueeze(1)
            mask = earlier if mask is None else earlier.where(mask, -math.inf if kind_of(mask._peek().dtype) else False)
        return apply("attention", query * 0 if scale == 0 else query, key, value, mask, False, scale or 0)


def _window(*lists: Sizes) -> tuple[Shape, ...]:
    return tuple(map(sizes_from, lists))
