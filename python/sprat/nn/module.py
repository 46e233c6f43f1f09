"""What holds layers."""

from collections.abc import Callable, Iterator
from typing import Any

from sprat.nn.state import Weights, get_state_dict, load_state_dict
from sprat.tensor import Tensor


class Module:
    """Calling one calls its `forward`. Any other object can hold layers too."""

    forward: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def state_dict(self) -> dict[str, Tensor]:
        return get_state_dict(self)

    def load_state_dict(self, state_dict: Weights, strict: bool = True) -> None:
        load_state_dict(self, state_dict, strict)

    def eval(self) -> "Module":
        return self


class Sequential(Module):
    """Layers, or functions such as `Tensor.gelu`, one after another. With none it changes nothing."""

    def __init__(self, *layers: Callable[[Tensor], Tensor]) -> None:
        self._layers = layers

    def __iter__(self) -> Iterator[Callable[[Tensor], Tensor]]:
        return iter(self._layers)

    def __getitem__(self, index: int) -> Any:
        return self._layers[index]

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
        return x
