"""Recurrent layers, and their cells for one step at a time. A state is the hidden tensor, or an LSTM's pair."""

from collections.abc import Sequence
from typing import Any

from sprat.errors import InvalidError
from sprat.nn.layers import random_parameter
from sprat.nn.module import Module
from sprat.tensor import Tensor
from sprat.tensor._operands import apply_naming, choose

_GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}


class _Recurrent(Module):
    """The parameters of each layer and direction have names with one ending, such as "_l0_reverse"."""

    cell: str

    def _add_parameters(self, ending: str, inputs: int, width: int, has_bias: bool) -> None:
        rows = _GATES[self.cell] * width
        shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, width), "bias_ih": (rows,), "bias_hh": (rows,)}
        for name, shape in shapes.items():
            setattr(self, name + ending, random_parameter(shape, width) if has_bias or len(shape) == 2 else None)

    def _parts_of(self, state: Any) -> list[Tensor]:
        if state is not None and (self.cell == "lstm") != (isinstance(state, Sequence) and len(state) == 2):
            raise InvalidError("an LSTM's state is a pair of tensors, and any other's is one tensor")
        return [] if state is None else list(map(Tensor, state if self.cell == "lstm" else [state]))

    def _state_from(self, parts: Sequence[Tensor]) -> Any:
        return tuple(parts) if self.cell == "lstm" else parts[0]

    def _run(self, x: Tensor, endings: Sequence[str], first: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """One layer, over [time, batch, features]."""

        def stacked(name: str) -> Tensor | None:
            parameters = [getattr(self, name + ending) for ending in endings]
            return None if parameters[0] is None else Tensor.stack(parameters)

        parameters = map(stacked, ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        output, *last = apply_naming("recurrent", self.cell, x, *parameters, *[*first, None, None][:2]).values()
        return output, last


class _Cell(_Recurrent):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        self._add_parameters("", input_size, hidden_size, bias)

    def forward(self, x: Tensor, state: Any = None) -> Any:
        new_axes = (None,) * (3 - x.ndim)
        _, last = self._run(x[new_axes], [""], [part[new_axes] for part in self._parts_of(state)])
        return self._state_from([part[(0,) * len(new_axes)] for part in last])


class _Stack(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True, batch_first: bool = False,
        dropout: float = 0, bidirectional: bool = False,
    ) -> None:  # fmt: skip
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        for layer in range(num_layers):
            for ending in self._endings(layer):
                self._add_parameters(
                    ending, hidden_size * (1 + bidirectional) if layer else input_size, hidden_size, bias
                )

    def _endings(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _run_layers(self, x: Tensor, first: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        lasts = []
        by_layer = [part.unflatten(0, (self.num_layers, -1)) for part in first]
        for layer in range(self.num_layers):
            x = x.dropout(self.dropout, self.training) if layer else x
            x, last = self._run(x, self._endings(layer), [part[layer] for part in by_layer])
            lasts.append(last)
        return x, [Tensor.cat(parts) for parts in zip(*lasts)]

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Each step's output, and the last state, whose tensors are [layers * directions, batch, width]."""
        first = self._parts_of(state)
        if x.ndim == 2:
            output, last = self._run_layers(x[:, None], [part[:, None] for part in first])
            return output[:, 0], self._state_from([part[:, 0] for part in last])
        output, last = self._run_layers(x.transpose() if self.batch_first else x, first)
        return output.transpose() if self.batch_first else output, self._state_from(last)


class RNN(_Stack):
    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh", **options: Any
    ) -> None:
        self.cell = choose("nonlinearity", nonlinearity, {"tanh": "tanh", "relu": "relu"})
        super().__init__(input_size, hidden_size, num_layers, **options)


class GRU(_Stack):
    cell = "gru"


class LSTM(_Stack):
    cell = "lstm"


class GRUCell(_Cell):
    cell = "gru"


class LSTMCell(_Cell):
    cell = "lstm"
