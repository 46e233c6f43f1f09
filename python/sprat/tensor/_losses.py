"""Losses and the other operations of training, as in torch.nn.functional. This tensor is the prediction."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import sprat
from sprat._autograd import training as training_mode
from sprat._value import kind_of
from sprat.errors import InvalidError, UnsupportedError
from sprat.tensor._gradients import Gradients, assign_all
from sprat.tensor._operands import apply, promoted

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def _reduced(losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise InvalidError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    if reduction == "mean":
        return losses.mean() if weights is None else losses.sum() / weights.sum()
    return losses.sum() if reduction == "sum" else losses


def _paired(prediction: Any, target: Any) -> list[Tensor]:
    """Broadcasting [n, 1] against [n] would train on every pair, so it is refused."""
    pair = promoted(prediction, target, is_float=True)
    shapes = [each._peek().shape for each in pair]
    if shapes[1] and shapes[0] != shapes[1]:
        raise InvalidError(f"a target of shape {list(pair[1].shape)} does not fit {list(pair[0].shape)}")
    return pair


def _per_class(values: Any, scores: Tensor) -> Tensor:
    """Laid along the axis of the classes: the second, or the only one."""
    return sprat.Tensor(values, scores._peek().dtype).reshape(-1, *[1] * (scores.ndim - 2))


def _negative_likelihood(
    logs: Tensor, target: Tensor, weight: Any, ignore_index: int | None, reduction: str, smoothing: float = 0
) -> Tensor:
    axis = int(logs.ndim > 1)
    classes, others = logs.shape[axis], logs._peek().shape[:axis] + logs._peek().shape[axis + 1 :]
    if kind_of(target._peek().dtype) != 1 or target._peek().shape != others:
        raise InvalidError(
            f"labels for scores {list(logs.shape)} are integers of shape {list(others)}, "
            f"not {target._peek().dtype} {list(target.shape)}"
        )
    target = target.to("int64")
    is_target = sprat.Tensor.arange(classes).int().reshape(-1, *[1] * (logs.ndim - 2)) == target.int().unsqueeze(axis)
    counts = target != ignore_index if ignore_index is not None else target == target
    weights = counts.to(logs._peek().dtype)
    if weight is not None:
        logs = logs * _per_class(weight, logs)
        weights = weights * is_target.where(_per_class(weight, logs), 0).sum(axis)
    losses = -is_target.where(logs, 0).sum(axis)
    if smoothing:
        losses = losses * (1 - smoothing) - logs.mean(axis) * smoothing
    is_class = (target >= 0) & (target < classes)
    return _reduced(counts.where(is_class.where(losses, math.nan), 0), reduction, weights)


class Losses(Gradients):
    """A label that is no class, and is not ignored, makes the loss NaN."""

    def nll_loss(
        self, target: Any, weight: Any = None, ignore_index: int | None = -100, reduction: str = "mean"
    ) -> Tensor:
        """Of log-probabilities [batch, classes, ...]."""
        return _negative_likelihood(self._tensor, sprat.Tensor(target), weight, ignore_index, reduction)

    def cross_entropy(
        self, target: Any, weight: Any = None, *, ignore_index: int | None = -100, reduction: str = "mean",
        label_smoothing: float = 0,
    ) -> Tensor:  # fmt: skip
        """Of scores [batch, classes, ...], against labels or against probabilities of the scores' shape."""
        if not 0 <= label_smoothing <= 1:
            raise InvalidError(f"label_smoothing is from 0 to 1, not {label_smoothing}")
        target, axis = sprat.Tensor(target), int(self.ndim > 1)
        logs = self._tensor.log_softmax(axis)
        if kind_of(target._peek().dtype) < 2:
            return _negative_likelihood(logs, target, weight, ignore_index, reduction, label_smoothing)
        logs, target = _paired(logs, target)
        if label_smoothing:
            target = target * (1 - label_smoothing) + label_smoothing / self.shape[axis]
        return _reduced(
            -(logs * (target if weight is None else target * _per_class(weight, logs))).sum(axis), reduction
        )

    def sparse_categorical_crossentropy(
        self, target: Any, ignore_index: int = -1, label_smoothing: float = 0, reduction: str = "mean"
    ) -> Tensor:
        """`cross_entropy` with the classes on the last axis."""
        target = sprat.Tensor(target)
        losses = self._tensor.reshape(-1, self.shape[-1]).cross_entropy(
            target.reshape(-1), ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
        )
        return losses.reshape(target.shape) if reduction == "none" else losses

    def binary_cross_entropy(self, target: Any, weight: Any = None, *, reduction: str = "mean") -> Tensor:
        """Of probabilities. A logarithm is at least -100, and the gradient stays finite."""
        p, target = _paired(self, target)
        fixed = p.detach()
        losses = -(target * fixed.log().maximum(-100) + (1 - target) * (1 - fixed).log().maximum(-100))
        losses = losses._with_gradient_of(
            losses + p * ((fixed - target) / (fixed * (1 - fixed)).maximum(1e-12)).detach()
        )
        return _reduced(losses if weight is None else losses * weight, reduction)

    def binary_cross_entropy_with_logits(
        self, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
    ) -> Tensor:
        x, target = _paired(self, target)
        losses = (target if pos_weight is None else target * pos_weight) * (-x).softplus() + (1 - target) * x.softplus()
        return _reduced(losses if weight is None else losses * weight, reduction)

    def binary_crossentropy(self, target: Any, reduction: str = "mean") -> Tensor:
        return self.binary_cross_entropy(target, reduction=reduction)

    def binary_crossentropy_logits(self, target: Any, reduction: str = "mean", pos_weight: Any = None) -> Tensor:
        return self.binary_cross_entropy_with_logits(target, reduction=reduction, pos_weight=pos_weight)

    def mse_loss(self, target: Any, *, reduction: str = "mean") -> Tensor:
        x, target = _paired(self, target)
        return _reduced((x - target).square(), reduction)

    def l1_loss(self, target: Any, *, reduction: str = "mean") -> Tensor:
        x, target = _paired(self, target)
        return _reduced((x - target).abs(), reduction)

    def huber_loss(self, target: Any, *, reduction: str = "mean", delta: float = 1) -> Tensor:
        miss = self.l1_loss(target, reduction="none")
        return _reduced((miss < delta).where(miss.square() / 2, (miss - delta / 2) * delta), reduction)

    def smooth_l1_loss(self, target: Any, *, reduction: str = "mean", beta: float = 1) -> Tensor:
        if beta == 0:
            return self.l1_loss(target, reduction=reduction)
        return self.huber_loss(target, reduction=reduction, delta=beta) / beta

    def kl_div(self, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
        """Of log-probabilities. The reduction may also be "batchmean"."""
        x, target = _paired(self, target)
        losses = target.exp() * (target - x) if log_target else target * ((target == 0).where(1, target).log() - x)
        return losses.sum() / x.shape[0] if reduction == "batchmean" else _reduced(losses, reduction)

    # ---- Operations that differ while a model is trained ----

    def dropout(self, p: float = 0.5, training: bool | None = None, *, shape: Any = None) -> Tensor:
        """Unless `training` says, it acts only under `Tensor.train()`. An axis of 1 in `shape` is dropped whole."""
        if not 0 <= p <= 1:
            raise InvalidError(f"dropout: p is from 0 to 1, not {p}")
        if p == 0 or not (training_mode.get() if training is None else training):
            return self._tensor
        is_kept = sprat.Tensor.rand(self.shape if shape is None else shape) >= p
        return is_kept.where(self * (1 / (1 - p) if p < 1 else 0), 0)

    def _batch_norm_by_batch(
        self, running: tuple[Tensor | None, Tensor | None], weight: Any, bias: Any, momentum: float | None, eps: float
    ) -> Tensor:
        x, axes = self._tensor, (0, *range(2, self.ndim))
        count = math.prod(x.shape[axis] for axis in axes)
        if type(count) is int and count < 2:
            raise InvalidError(f"batch_norm: training needs several values for each channel, and has {list(x.shape)}")
        if running[0] is not None and running[1] is not None:
            if momentum is None:
                raise UnsupportedError("batch_norm: a momentum of None, for a mean over all batches; give a number")
            wide = x if x._peek().dtype == "float64" else x.to("float32")
            mean = wide.mean(axes, True)
            variance = (wide - mean).square().mean(axes, True) * (count / (count - 1))
            news = zip((running[0], running[1]), (mean, variance))
            assign_all([(old, old * (1 - momentum) + new.reshape(-1) * momentum) for old, new in news])
        y = apply("standardise", x, axes, eps)
        y = y if weight is None else y * _per_class(weight, x)
        return y if bias is None else y + _per_class(bias, x)
