"""Lazy tensors, which read as tinygrad's or PyTorch's do.

Each file here has a class with the methods of one job, which derives from those that it uses. Tensor joins them.
"""

import os
from collections.abc import Mapping
from typing import Any

from sprat._sources import fetch
from sprat.tensor._decompositions import Decompositions
from sprat.tensor._gradients import Gradients
from sprat.tensor._losses import Losses
from sprat.tensor._operands import Axes, Sizes, apply_naming
from sprat.tensor._random import Random
from sprat.tensor._vision import Vision

__all__ = ["Axes", "Sizes", "Tensor", "call_onnx"]


class Tensor(Random, Losses, Gradients, Vision, Decompositions):
    """A value that is computed when `numpy()` asks for it, or as part of a `sprat.jit` function.

    An array is copied, and keeps its type. Python floats become float32, and integers int64.
    """


def call_onnx(
    source: str | os.PathLike[str], by_name: Mapping[str, Any] | None = None, /, **inputs: Any
) -> dict[str, Tensor]:
    """An ONNX model's outputs as lazy tensors. Inside a `sprat.jit` function, the code around it fuses with it."""
    pairs = tuple((name, Tensor(value)._read()) for name, value in {**(by_name or {}), **inputs}.items())
    return apply_naming("call_onnx", os.fspath(fetch(source).absolute()), pairs, len(pairs))
