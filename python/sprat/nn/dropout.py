"""Layers that drop elements at random in training mode."""

from sprat._autograd import read_setting
from sprat.nn.module import Module
from sprat.tensor import Tensor


class Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        return x.dropout(read_setting(self, "p"), self.training)


class Dropout2d(Dropout):
    """Drops whole channels."""

    def forward(self, x: Tensor) -> Tensor:
        return x.dropout(read_setting(self, "p"), self.training, shape=(*x.shape[:-2], 1, 1))
