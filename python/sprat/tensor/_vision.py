"""What goes before and after a vision model. A box is (left, top, right, bottom)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import sprat
from sprat.errors import InvalidError
from sprat.tensor._operands import (
    Sizes,
    apply,
    apply_deciding,
    as_type,
    choose,
    operand,
    optional,
    size_value,
    sizes_from,
    varies,
)
from sprat.tensor._windows import Windows, adaptive_pool, per_axis

if TYPE_CHECKING:
    from sprat.tensor import Tensor

_FILTERS = {
    "nearest": "nearest", "nearest-exact": "nearest exact", "linear": "linear", "bilinear": "linear",
    "trilinear": "linear", "bicubic": "cubic", "area": "area",
}  # fmt: skip
_BORDERS = {"zeros": "fill", "border": "edge", "reflection": "reflect"}


def _scaled(size: Any, factor: float) -> Any:
    """floor(size * factor) in integers, so that a size that varies keeps its bounds."""
    if not varies(size):
        return math.floor(size * factor)
    ratio = Fraction(factor).limit_denominator(2**16)
    return size * ratio.numerator // ratio.denominator


def _scale(kind: str, old: Any, new: Any, factor: float) -> Tensor:
    """PyTorch's linear filter blends nothing along an axis that keeps its size."""
    scale = as_type(operand(factor), "float64")
    return as_type(old == new, "bool").where(1, scale) if kind == "linear" else scale


def _number(value: Any, dtype: str) -> Tensor | None:
    return None if value is None else as_type(operand(value), dtype)


class Vision(Windows):
    def interpolate(
        self, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None, antialias: bool = False,
    ) -> Tensor:  # fmt: skip
        """PyTorch's. A list of sizes or factors is for that many last axes, whatever comes before them."""
        if (size is None) == (scale_factor is None):
            raise InvalidError("interpolate: give either a size or a scale_factor, and the mode by its name")
        given, kind = scale_factor if size is None else size, choose("interpolate: mode", mode, _FILTERS)
        given = given if isinstance(given, Sequence) else [given] * (self.ndim - 2)
        if not 0 < (rank := len(given)) <= self.ndim:
            raise InvalidError(f"interpolate: shape {list(self.shape)} has no {rank or 'spatial'} axes to resize")
        sizes = list(map(_scaled, self.shape[-rank:], given)) if size is None else sizes_from(given)
        if kind == "area":
            return adaptive_pool(rank)(self._tensor, sizes)
        if antialias:
            kind = choose(
                "interpolate: with antialias, mode", kind, {each: f"{each} antialiased" for each in ("linear", "cubic")}
            )
        scales = None
        if size is None and not recompute_scale_factor:
            scales = [_scale(kind, *each) for each in zip(self.shape[-rank:], sizes, given)]
        images = self if self.ndim == rank + 2 else self[None, None].flatten(1, -rank - 1)
        resized = apply("interpolate_by", images, list(map(size_value, sizes)), scales, rank, kind, align_corners)
        return resized if images is self else resized.reshape(*self.shape[:-rank], *resized.shape[2:])

    def grid_sample(
        self, grid: Any, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
    ) -> Tensor:
        kind = choose("grid_sample: mode", mode, {name: _FILTERS[name] for name in ("bilinear", "nearest", "bicubic")})
        border = choose("grid_sample: padding_mode", padding_mode, _BORDERS)
        return apply("grid_sample", self, sprat.Tensor(grid), kind, border, align_corners)

    def affine_grid(self, size: Sequence[Any], align_corners: bool | None = None) -> Tensor:
        """From these matrices, the grid for a result of `size`, which is [batch, channels, spatial axes...]."""
        return apply("affine_grid", self, list(map(size_value, size[2:])), len(size) - 2, align_corners)

    def pixel_shuffle(self, upscale_factor: int) -> Tensor:
        return apply("pixel_shuffle", self, upscale_factor)

    def pixel_unshuffle(self, downscale_factor: int) -> Tensor:
        return apply("pixel_unshuffle", self, downscale_factor)

    def letterbox(self, size: Sizes, fill: float = 0) -> Tensor:
        """Scales [batch, channels, height, width] to fit `size`, keeping its proportions, and centres it on `fill`."""
        return apply("letterbox", self, *per_axis(size, 2), fill)

    def unletterbox(self, image: Any, size: Sizes) -> Tensor:
        """Takes these boxes from the pixels of `image.letterbox(size)` back to the image's, and clips them to it."""
        return apply("unletterbox", self, sprat.Tensor(image), *per_axis(size, 2))

    def nv12_to_rgb(self, chroma: Any = None, *, standard: str = "bt601", full_range: bool = False) -> Tensor:
        """From uint8 [..., height * 3 / 2, width] to uint8 [..., 3, height, width]. If the planes lie apart, this is
        the luma, and `chroma` is [..., height / 2, width]."""
        ending = " full" if full_range else ""
        colours = choose("nv12_to_rgb: standard", standard, {name: name + ending for name in ("bt601", "bt709")})
        return apply("nv12_to_rgb", self, *optional(chroma), colours)

    def nms(
        self, scores: Any, iou_threshold: Any, *, classes: Any = None, score_threshold: Any = None, limit: Any = None
    ) -> Tensor:
        """Non-maximum suppression of these boxes [n, 4]: the positions of those that are kept, best first.

        With `classes`, only boxes of one class suppress each other. Only scores above `score_threshold` count.
        """
        overlap, lowest = _number(iou_threshold, "float32"), _number(score_threshold, "float32")
        most = None if limit is None else size_value(limit)
        return apply_deciding("nms", self, sprat.Tensor(scores), overlap, *optional(classes), lowest, most).long()
