"""Activations as layers."""

from collections.abc import Callable
from typing import Any, ClassVar

from sprat.nn.module import Module
from sprat.tensor import Tensor


class _Activation(Module):
    """Calls a method of Tensor with the settings that it was made with. `inplace`, the one flag, changes nothing."""

    method: ClassVar[Callable[..., Tensor]]
    _settings: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})

    def __init__(self, *settings: Any, inplace: bool = False, **named: Any) -> None:
        self._settings = tuple(each for each in settings if not isinstance(each, bool)), named

    def forward(self, x: Tensor) -> Tensor:
        return type(self).method(x, *self._settings[0], **self._settings[1])


class ReLU(_Activation):
    method = Tensor.relu


class ReLU6(_Activation):
    method = Tensor.relu6


class LeakyReLU(_Activation):
    method = Tensor.leaky_relu


class ELU(_Activation):
    method = Tensor.elu


class SELU(_Activation):
    method = Tensor.selu


class GELU(_Activation):
    method = Tensor.gelu


class SiLU(_Activation):
    method = Tensor.silu


class Mish(_Activation):
    method = Tensor.mish


class Sigmoid(_Activation):
    method = Tensor.sigmoid


class Tanh(_Activation):
    method = Tensor.tanh


class Hardsigmoid(_Activation):
    method = Tensor.hardsigmoid


class Hardswish(_Activation):
    method = Tensor.hardswish


class Softplus(_Activation):
    method = Tensor.softplus


class Softmax(_Activation):
    method = Tensor.softmax


class LogSoftmax(_Activation):
    method = Tensor.log_softmax


class PReLU(Module):
    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.weight = Tensor.full(num_parameters, init, "float32")

    def forward(self, x: Tensor) -> Tensor:
        return x.prelu(self.weight)
