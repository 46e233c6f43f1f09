"""Optimisers, with PyTorch's arithmetic. What they remember is in tensors, which a `sprat.jit` step keeps as state."""

import abc
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sprat._autograd import no_grad, read_setting
from sprat.errors import InvalidError
from sprat.nn.state import Weights, load_state_dict
from sprat.tensor import Tensor
from sprat.tensor._gradients import assign_all, clear_gradients

Updates = Iterator[tuple[Tensor, Tensor]]


def _state(array: Any) -> Tensor:
    tensor = Tensor(array, requires_grad=False)
    tensor._is_state = tensor._is_buffer = True
    return tensor


def _wide_type(parameter: Tensor) -> str:
    return "float64" if parameter._peek().dtype == "float64" else "float32"


def _zeros_for(parameters: list[Tensor]) -> list[Tensor]:
    return [_state(np.zeros(each.shape, _wide_type(each))) for each in parameters]


class Group(dict[str, Any]):
    """Parameters and their options. Setting "lr" changes a state; setting another option compiles the step again."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options)
        self.revision = 0
        self.rate = _state(np.float32(self["lr"]))
        self.memory: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (dict(self),), vars(self)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            self.rate.assign(value)
        elif value != self.get(key):
            self.revision += 1
        super().__setitem__(key, self.rate if key == "lr" and isinstance(value, Tensor) else value)


class Optimizer(abc.ABC):
    """Takes tensors, or dicts with "params" and options of their own. It makes each require a gradient, unless that has
    been turned off."""

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        if isinstance(params, Tensor):
            raise InvalidError("an optimiser takes a list of tensors")
        given = list(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        self.param_groups = [Group(defaults | each | {"params": self._adopt(each["params"])}) for each in groups]
        self.params: list[Tensor] = [each for group in self.param_groups for each in group["params"]]
        if not self.params or len(set(self.params)) < len(self.params):
            raise InvalidError("an optimiser needs parameters, each in one group")
        for group in self.param_groups:
            if negative := [name for name in ("lr", "momentum", "eps", "weight_decay") if group.get(name, 0) < 0]:
                raise InvalidError(f"{negative[0]} is {group[negative[0]]}, and cannot be negative")
            group.memory = self._memory_for(group)

    @staticmethod
    def _adopt(tensors: Iterable[Tensor]) -> list[Tensor]:
        listed = [tensors] if isinstance(tensors, Tensor) else tensors
        parameters = [each for each in dict.fromkeys(listed) if not each._is_buffer]
        for each in parameters:
            if not each.is_leaf:
                raise InvalidError("a parameter is made from a tensor that requires a gradient; use detach()")
            each.requires_grad_(each._requires_grad is not False)
        return parameters

    @abc.abstractmethod
    def _memory_for(self, group: Group) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _updates(self, group: Group, gradients: dict[int, Tensor]) -> Updates:
        """Each tensor that changes, with its next value. `gradients` go by the parameters' places in the group."""

    @property
    def lr(self) -> Any:
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, rate: Any) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.params, set_to_none)

    def step(self) -> None:
        """A parameter whose gradient is None is left as it is."""
        updates: list[tuple[Tensor, Tensor]] = []
        with no_grad():
            for group in self.param_groups:
                read_setting(group, "revision")
                found = {i: each.grad for i, each in enumerate(group["params"])}
                gradients = {i: each.to(_wide_type(each)) for i, each in found.items() if each is not None}
                updates += self._updates(group, gradients) if gradients else ()
            assign_all(updates)

    def state_dict(self) -> dict[str, Tensor]:
        """Tensors only, so that it can be saved as safetensors."""
        return {
            f"{number}.{name}.{i}": tensor
            for number, group in enumerate(self.param_groups)
            for name, tensors in (group.memory | {"lr": [group.rate]}).items()
            for i, tensor in enumerate(tensors)
        }

    def load_state_dict(self, state_dict: Weights) -> None:
        load_state_dict(self.state_dict(), state_dict)
        for group in self.param_groups:
            group["lr"] = group.rate.item()


class SGD(Optimizer):
    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, momentum: float = 0, *, weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov)

    def _memory_for(self, group: Group) -> dict[str, Any]:
        return {"momentum_buffer": _zeros_for(group["params"])}

    def _updates(self, group: Group, gradients: dict[int, Tensor]) -> Updates:
        for i, gradient in gradients.items():
            parameter, velocity = group["params"][i], group.memory["momentum_buffer"][i]
            direction = gradient + parameter * group["weight_decay"] if group["weight_decay"] else gradient
            if group["momentum"]:
                moved = velocity * group["momentum"] + direction
                yield velocity, moved
                direction = direction + moved * group["momentum"] if group["nesterov"] else moved
            yield parameter, parameter - direction * group.rate


class Adam(Optimizer):
    _decouples_decay = False

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:  # fmt: skip
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise InvalidError(f"betas are two numbers from 0 to below 1, not {betas}")
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _memory_for(self, group: Group) -> dict[str, Any]:
        """The corrections are 1 - beta ** steps, for each beta and parameter: the same running mean, of ones."""
        parameters = group["params"]
        corrections = _state(np.zeros((len(parameters), 2), np.float32))
        return {"exp_avg": _zeros_for(parameters), "exp_avg_sq": _zeros_for(parameters), "corrections": [corrections]}

    def _updates(self, group: Group, gradients: dict[int, Tensor]) -> Updates:
        (first, second), decay, (before,) = group["betas"], group["weight_decay"], group.memory["corrections"]
        moves = np.array([[i in gradients] for i in range(len(group["params"]))])
        corrections = before + (1 - before) * Tensor(moves * [1 - first, 1 - second], "float32")
        yield before, corrections
        rates, scales = group.rate / corrections[:, 0], corrections[:, 1].rsqrt()
        for i, given in gradients.items():
            parameter, mean, square = group["params"][i], group.memory["exp_avg"][i], group.memory["exp_avg_sq"][i]
            gradient = given + parameter * decay if decay and not self._decouples_decay else given
            new_mean = mean + (gradient - mean) * (1 - first)
            new_square = square * second + gradient.square() * (1 - second)
            kept = parameter * (1 - group.rate * decay) if decay and self._decouples_decay else parameter
            yield from ((mean, new_mean), (square, new_square))
            yield parameter, kept - rates[i] * new_mean / (new_square.sqrt() * scales[i] + group["eps"])


class AdamW(Adam):
    _decouples_decay = True

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:  # fmt: skip
        super().__init__(params, lr, betas, eps, weight_decay)
