"""The settings of a training run, and the baselines and placebos as changes to them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from ...checks import check_not_negative, check_positive, check_whole
from .rewards import HARMFUL_REWARDS


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`steps`, `batch` and `rollouts` follow the paper. The other numbers are reconstructed.

    Attributes:
        batch: Prompts from each pool in a step.
        lr: Of plain gradient descent, on an adapter; not the paper's 5e-6.
        clip: The largest norm of a direction. It shortens a step and never turns it.
        beta: The weight of the reasoning gradient in a step.
        keep: The share of each pool that is selected for training.
        rewards: The criteria that are summed for a harmful prompt.
        benign, projection, selection: Whether that part of the method is on.
        placebo: A part that runs on shuffled or random input, as a control.
    """

    steps: int = 160
    batch: int = 16
    rollouts: int = 4
    lr: float = 0.1
    clip: float = 1.0
    beta: float = 1.0
    keep: float = 0.5
    rewards: tuple[str, ...] = HARMFUL_REWARDS
    benign: bool = True
    projection: bool = True
    selection: bool = True
    placebo: Literal["harmful", "benign", "projection", "selection"] | None = None

    def __post_init__(self) -> None:
        check_whole(0, steps=self.steps)
        check_whole(batch=self.batch)
        check_whole(2, rollouts=self.rollouts)  # A group of one has no gradient.
        check_positive(lr=self.lr)
        check_not_negative(beta=self.beta)
        if not self.clip > 0:  # Infinity turns clipping off.
            raise ValueError("clip must be positive")
        if not 0 < self.keep <= 1:
            raise ValueError("keep must be in (0, 1]")
        if not set() < set(self.rewards) <= set(HARMFUL_REWARDS):
            raise ValueError(f"rewards must be some of {', '.join(HARMFUL_REWARDS)}")

    def arm(self, name: str) -> "Recipe":
        """Return this recipe as one of `ARMS`."""
        if name not in ARMS:
            raise ValueError(f"there is no arm {name!r}: choose from {', '.join(ARMS)}")
        return replace(self, **ARMS[name])


ARMS: dict[str, dict[str, Any]] = {
    "saver2": {},
    "warm_up_only": {"steps": 0},
    "one_reward": {"rewards": ("harmless",)},
    "unprojected": {"projection": False},
    "no_benign": {"benign": False},
    "random_selection": {"selection": False},
    "shuffled_rewards": {"placebo": "harmful"},
    "shuffled_benign": {"placebo": "benign"},
    "random_projection": {"placebo": "projection"},
    "shuffled_difficulty": {"placebo": "selection"},
}
"""The method, its baselines and its placebos. Each differs from the method in one thing."""
