"""Convolution and pooling, over [batch, channels, spatial axes...] or with no batch axis.

`padding` is one amount, one for each spatial axis, or all the amounts before and then all those after.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import sprat
from sprat._graph import Shape
from sprat.errors import InvalidError
from sprat.tensor._networks import Networks
from sprat.tensor._operands import Sizes, apply, is_surely, sizes_from
from sprat.tensor._ordering import Found

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def _window(*lists: Sizes) -> tuple[Shape, ...]:
    return tuple(map(sizes_from, lists))


def per_axis(setting: Sizes, rank: int) -> tuple[int, ...]:
    given = sizes_from(setting)
    if len(given) not in (1, rank):
        raise InvalidError(f"{list(given)} is not for {rank} spatial axes")
    return given * (rank // len(given))


def both_sides(padding: Sizes | str, size: Shape, stride: Sizes, dilation: Sizes) -> tuple[Shape, Shape]:
    """The amounts before, and those after."""
    rank = len(size)
    if not isinstance(padding, str):
        given = sizes_from(padding)
        return (given[:rank], given[rank:]) if len(given) == 2 * rank else (per_axis(given, rank),) * 2
    if padding != "valid" and (padding != "same" or set(sizes_from(stride)) != {1}):
        raise InvalidError(f"padding is numbers, 'valid', or with a stride of 1 'same', not {padding!r}")
    totals = [(taps - 1) * gap * (padding == "same") for taps, gap in zip(size, per_axis(dilation, rank))]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def _batched(x: Tensor, rank: int, function: str, *settings: Any) -> Tensor:
    return apply(function, x[None], *settings)[0] if x.ndim == rank + 1 else apply(function, x, *settings)


def _max_pool(rank: int) -> Callable[..., Any]:
    def max_pool(
        x: Tensor, kernel_size: Sizes = 2, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
        ceil_mode: bool = False, return_indices: bool = False,
    ) -> Any:  # fmt: skip
        window = _window(kernel_size, stride or kernel_size, padding, dilation)
        values = _batched(x, rank, "pool", window, "max", ceil_mode)
        if not return_indices:
            return values
        positions = _batched(x, rank, "pool", window, "position", ceil_mode)
        return Found(values, positions.long() % math.prod(x.shape[-rank:]))

    return max_pool


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    def avg_pool(
        x: Tensor, kernel_size: Sizes = 2, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
        count_include_pad: bool = True, *, dilation: Sizes = 1,
    ) -> Tensor:  # fmt: skip
        window = _window(kernel_size, stride or kernel_size, padding, dilation)
        return _batched(x, rank, "pool", window, "padded mean" if count_include_pad else "mean", ceil_mode)

    return avg_pool


def _shrink_axis(x: Tensor, axis: int, bins: int, is_max: bool) -> Tensor:
    """Bin i covers what it touches of the stretch from i / bins to (i + 1) / bins of the axis."""
    size = x.shape[axis]
    if bins == 1 or is_surely(size % bins, 0):
        parts = x.unflatten(axis, (bins, size // bins))
        return parts.max(axis + 1) if is_max else parts.mean(axis + 1)
    numbers = sprat.Tensor.arange(bins)[:, None]
    first, end = numbers * size // bins, ((numbers + 1) * size + bins - 1) // bins
    places = first + sprat.Tensor.arange(size // bins + 2)
    parts = x.movedim(axis, -1)[..., places.minimum(end - 1)]
    shrunk = parts.max(-1) if is_max else (places < end).where(parts, 0).sum(-1) / (end - first)[:, 0]
    return shrunk.movedim(-1, axis)


def adaptive_pool(rank: int, is_max: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def pool(x: Tensor, output_size: Any) -> Tensor:
        """None keeps an axis's size."""
        sizes = output_size if isinstance(output_size, Sequence) else [output_size] * rank
        if len(sizes) != rank or x.ndim <= rank or any(bins is not None and bins < 1 for bins in sizes):
            raise InvalidError(f"adaptive pool: shape {list(x.shape)} cannot have {rank} last axes of {output_size}")
        result = x.clone() if is_max else x._widened()
        for axis, bins in enumerate(sizes, x.ndim - rank):
            result = result if bins is None else _shrink_axis(result, axis, bins, is_max)
        return result if is_max else x._narrowed(result)

    return pool


class Windows(Networks):
    def conv2d(
        self, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:  # fmt: skip
        """`padding` may also be "same" or "valid"."""
        weight, bias = self._parameters(weight, bias)
        if isinstance(padding, str):
            padding = sum(both_sides(padding, weight.shape[2:], stride, dilation), ())
        window = _window((), stride, padding, dilation)
        return _batched(self._tensor, weight.ndim - 2, "conv", weight, bias, window, groups)

    def conv_transpose2d(
        self, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0,
        groups: int = 1, dilation: Sizes = 1,
    ) -> Tensor:  # fmt: skip
        weight, bias = self._parameters(weight, bias)
        before, after = both_sides(padding, weight.shape[2:], stride, dilation)
        after = tuple(map(operator.sub, after, per_axis(output_padding, len(after))))
        window = _window((), stride, before + after, dilation)
        return _batched(self._tensor, weight.ndim - 2, "conv_transpose", weight, bias, window, groups)

    conv1d = conv3d = conv2d
    conv_transpose1d = conv_transpose3d = conv_transpose2d
    max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
    avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
    adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(adaptive_pool, (1, 2, 3))
    adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(adaptive_pool, (1, 2, 3), [True] * 3)

    def max_unpool2d(
        self, indices: Any, kernel_size: Sizes = 2, stride: Sizes | None = None, padding: Sizes = 0,
        output_size: Sequence[Any] | None = None,
    ) -> Tensor:  # fmt: skip
        settings = zip(self.shape[-2:], *(per_axis(each, 2) for each in (kernel_size, stride or kernel_size, padding)))
        height, width = (
            output_size[-2:] if output_size else [(n - 1) * step + taps - 2 * pad for n, taps, step, pad in settings]
        )
        canvas = sprat.Tensor.zeros(*self.shape[:-2], height * width, dtype=self._peek().dtype)
        return canvas.scatter(-1, sprat.Tensor(indices).flatten(-2), self.flatten(-2)).unflatten(-1, (height, width))
