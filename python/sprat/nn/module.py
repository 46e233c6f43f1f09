"""What holds layers."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sprat._autograd import read_setting, training, write_setting
from sprat.nn.state import Weights, get_parameters, get_state_dict, load_state_dict
from sprat.tensor import Tensor
from sprat.tensor._gradients import clear_gradients

Self = TypeVar("Self", bound="Module")


def Parameter(data: Any, requires_grad: bool = True) -> Tensor:
    return Tensor(data, requires_grad=requires_grad)


def _modules(owner: Any, seen: set[int]) -> Iterator["Module"]:
    if isinstance(owner, Tensor | type) or id(owner) in seen:
        return
    seen.add(id(owner))
    if isinstance(owner, Module):
        yield owner
    named = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
    for child in owner if isinstance(owner, list | tuple) else named.values():
        yield from _modules(child, seen)


class Module:
    """Calling one calls its `forward`. Any other object can hold layers too.

    Unlike PyTorch's, a module starts ready for inference: `train()` turns on training mode and gradients.
    """

    forward: Callable[..., Any]
    _training = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def state_dict(self) -> dict[str, Tensor]:
        return get_state_dict(self)

    def load_state_dict(self, state_dict: Weights, strict: bool = True) -> None:
        load_state_dict(self, state_dict, strict)

    def modules(self) -> Iterator["Module"]:
        return _modules(self, set())

    def parameters(self) -> list[Tensor]:
        """Every float tensor in it that is not a buffer."""
        return get_parameters(self)

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        names = {tensor: name for name, tensor in reversed(self.state_dict().items())}
        return [(names[tensor], tensor) for tensor in self.parameters()]

    def register_buffer(self, name: str, tensor: Any) -> None:
        """An attribute that is saved with the parameters, and is not one."""
        setattr(self, name, buffer := Tensor(tensor, requires_grad=False))
        buffer._is_buffer = True

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    @property
    def training(self) -> bool:
        return training.get() or bool(read_setting(self, "_training"))

    @training.setter
    def training(self, mode: bool) -> None:
        write_setting(self, "_training", mode)

    def train(self: Self, mode: bool = True) -> Self:
        """Also makes the parameters require gradients, but for those where that has been turned off."""
        for module in self.modules():
            module.training = mode
        for parameter in self.parameters():
            if mode and parameter._requires_grad is None:
                parameter.requires_grad_()
        return self

    def eval(self: Self) -> Self:
        return self.train(False)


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


class ModuleList(list[Any], Module):
    """A plain list holds layers just as well."""
