"""What ROSU is compared with. All treat dropout and running statistics as it does."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from .method import ROSU
from .unlearner import Probe, Unlearner


class MinMax(ROSU):
    """The same step with no projection: the surrogate lies along the forget gradient."""

    def _allowed(self, vector: Tensor, retain: Tensor) -> Tensor:
        return vector


class FineTuning(Unlearner):
    """Descends the retain loss. The forget batch is only measured."""

    def _update(self, forget: Tensor, retain: Tensor, probe: Probe) -> tuple[Tensor, None]:
        return retain, None


class GradientDifference(Unlearner):
    """Descends the retain loss less the forget loss, which has no lower bound."""

    def _update(self, forget: Tensor, retain: Tensor, probe: Probe) -> tuple[Tensor, None]:
        return retain - forget, None


METHODS: dict[str, Callable[..., Unlearner]] = {
    "rosu": ROSU,
    "min_max": MinMax,
    "fine_tuning": FineTuning,
    "gradient_difference": GradientDifference,
    "no_transport": partial(ROSU, transport=False),
    "no_amplification": partial(ROSU, beta=0),
}
