"""An ONNX model as a layer."""

import os
from collections.abc import Mapping
from typing import Any

from sprat._sources import fetch
from sprat.nn.module import Module
from sprat.nn.state import arrays_of
from sprat.tensor import Tensor, call_onnx


class Onnx(Module):
    """`weights` has a tensor for each initializer that training can change, under its name in the file.

    Calling it is `sprat.call_onnx` with those in place. It keeps the mode that it was exported in.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.path = fetch(source).absolute()
        self.weights = {name: Tensor(array) for name, array in arrays_of("load_onnx_weights", self.path).items()}

    def forward(self, by_name: Mapping[str, Any] | None = None, /, **inputs: Any) -> dict[str, Tensor]:
        return call_onnx(self.path, {**self.weights, **(by_name or {})}, **inputs)
