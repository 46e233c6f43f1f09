"""What is done to gradients between `backward` and an optimiser's step."""

from collections.abc import Iterable

from sprat._autograd import no_grad
from sprat.tensor import Tensor
from sprat.tensor._gradients import assign_all


def clip_grad_norm_(parameters: Iterable[Tensor], max_norm: float) -> Tensor:
    """Scales the gradients down, if need be, so that their norm as one vector is `max_norm`. Gives the norm before."""
    with no_grad():
        holders = [each._gradient_holder() for each in parameters if each.grad is not None]
        norm = sum((each._widened().square().sum() for each in holders), Tensor(0.0)).sqrt()
        scale = (max_norm / (norm + 1e-6)).minimum(1)
        assign_all([(each, each * scale) for each in holders], [norm])
    return norm
