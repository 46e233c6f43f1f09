"""Losses as layers. Each keeps the options of the Tensor method that it calls."""

from typing import Any, ClassVar

from sprat.nn.module import Module
from sprat.tensor import Tensor


class _Loss(Module):
    _method: ClassVar[str]

    def __init__(self, weight: Any = None, **options: Any) -> None:
        options |= {} if weight is None else {"weight": weight}
        self._options = {
            name: Tensor(value, requires_grad=False) if name.endswith("weight") and value is not None else value
            for name, value in options.items()
        }

    def forward(self, prediction: Any, target: Any) -> Tensor:
        return getattr(Tensor(prediction), self._method)(target, **self._options)  # type: ignore[no-any-return]


class CrossEntropyLoss(_Loss):
    _method = "cross_entropy"


class NLLLoss(_Loss):
    _method = "nll_loss"


class BCELoss(_Loss):
    _method = "binary_cross_entropy"


class BCEWithLogitsLoss(_Loss):
    _method = "binary_cross_entropy_with_logits"


class MSELoss(_Loss):
    _method = "mse_loss"


class L1Loss(_Loss):
    _method = "l1_loss"


class SmoothL1Loss(_Loss):
    _method = "smooth_l1_loss"


class HuberLoss(_Loss):
    _method = "huber_loss"


class KLDivLoss(_Loss):
    _method = "kl_div"
