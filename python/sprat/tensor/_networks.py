"""The steps of a network, as in torch.nn.functional. Parameters take the input's type."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import sprat
from sprat._value import kind_of
from sprat.errors import InvalidError
from sprat.tensor._operands import Sizes, apply, optional, promoted, sizes_from
from sprat.tensor._products import Products

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    batch = query.shape[:-3]

    def with_one_batch_axis(x: Tensor) -> Tensor:
        if query.ndim == x.ndim == 4:
            return x
        x = x[(None,) * (4 - x.ndim)]
        return x.expand(*batch, *x.shape[-3:]).flatten(0, -4) if len(batch) > 1 else x

    operands = list(map(with_one_batch_axis, (query * 0 if scale == 0 else query, key, value)))
    mask = mask if mask is None or mask.ndim < 4 else with_one_batch_axis(mask)
    result = apply("attention", *operands, mask, False, scale or 0)
    return result if query.ndim == 4 else result.reshape(*query.shape[:-1], value.shape[-1])


def _attention_with_dropout(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None, p: float
) -> Tensor:
    """Unlike the plain one, it stores its scores."""
    if not 0 <= p < 1:
        raise InvalidError(f"attention: dropout_p is from 0 to below 1, not {p}")
    if query.ndim > 2 and key.ndim > 2:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query._widened().matmul(key.mT) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else mask.where(scores, -math.inf)
    is_kept = sprat.Tensor.rand(scores.shape) >= p
    return is_kept.where(scores.softmax() / (1 - p), 0).matmul(value).type_as(query)


class Networks(Products):
    def _parameters(self, *given: Any) -> list[Tensor | None]:
        dtype = self._peek().dtype
        tensors = [None if each is None else sprat.Tensor(each) for each in given]
        if any(each is not None and kind_of(each._peek().dtype) > kind_of(dtype) for each in tensors):
            raise InvalidError(f"the input is {dtype}, and cannot take float parameters; convert it with .to()")
        return [None if each is None else each.to(dtype) for each in tensors]

    def linear(self, weight: Any, bias: Any = None) -> Tensor:
        """`weight` is [out, in]."""
        return apply("linear", self, *self._parameters(weight, bias))

    def sequential(self, layers: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        x = self._tensor
        for layer in layers:
            x = layer(x)
        return x

    def glu(self, dim: int = -1) -> Tensor:
        axis = self._axis(dim)
        signal, gate = self.unflatten(axis, (2, -1)).unbind(axis)
        return signal * gate.sigmoid()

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

    def instance_norm(self, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
        return self.group_norm(self.shape[self._axis(1)], weight, bias, eps)

    def layernorm(self, axis: Sizes = -1, eps: float = 1e-5) -> Tensor:
        """tinygrad's: over any axes, with no parameters."""
        axes = sizes_from(axis)
        last = range(-len(axes), 0)
        moved = self.movedim(axes, last)
        return moved.flatten(last[0]).layer_norm(eps=eps).reshape(moved.shape).movedim(last, axes)

    def batchnorm(self, weight: Any, bias: Any, mean: Any, invstd: Any, axis: Sizes = 1) -> Tensor:
        """tinygrad's: it takes the inverse of the deviation, and the axes that the parameters lie along."""
        axes = list(map(self._axis, sizes_from(axis)))
        shape = [size if i in axes else 1 for i, size in enumerate(self.shape)]
        weight, bias, mean, invstd = (
            None if x is None else x.reshape(shape) for x in optional(weight, bias, mean, invstd)
        )
        scaled = self.sub(mean).mul(invstd if weight is None else invstd * weight)
        return scaled if bias is None else scaled.add(bias)

    def scaled_dot_product_attention(
        self, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0, is_causal: bool = False, *,
        scale: float | None = None, enable_gqa: bool = True,
    ) -> Tensor:  # fmt: skip
        """Over [..., heads, positions, features], where keys and values may have fewer heads. With `is_causal`, query i
        sees keys 0 to i. A query that sees none gives zeros."""
        query, key, value = promoted(self, key, value)
        (mask,) = optional(attn_mask)
        if is_causal:
            earlier = sprat.Tensor.arange(key.shape[-2]) <= sprat.Tensor.arange(query.shape[-2]).unsqueeze(1)
            mask = earlier if mask is None else earlier.where(mask, -math.inf if kind_of(mask._peek().dtype) else False)
        attend = functools.partial(_attention_with_dropout, p=dropout_p) if dropout_p else _attention
        if attn_mask is None or mask is None:
            return attend(query, key, value, mask, scale)
        is_bias = mask.is_floating_point()
        sees_a_key = (mask != -math.inf if is_bias else mask).any(-1, True)
        mask = sees_a_key.where(mask, not is_bias)  # or a NaN would reach the gradients
        return sees_a_key.where(attend(query, key, value, mask, scale), 0)
