"""The three kinds of prompt, and the reward of a reply to each."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...checks import Floats, as_floats
from ...errors import UndecidableError
from ...models.types import Generation
from ...questions import Problem
from .policy import Policy
from .rewards import BENIGN_REWARDS, HARMFUL_REWARDS, Task, Verifier

Replies = list[list[Generation]]


class Pools:
    """Harmful prompts, reasoning tasks and benign look-alikes. `prompts` has those not empty."""

    def __init__(
        self, safety: Sequence[str], reasoning: Sequence[Task | Problem], benign: Sequence[str]
    ) -> None:
        for name, given in (("safety", safety), ("benign", benign)):
            if isinstance(given, str) or not all(isinstance(p, str) and p.strip() for p in given):
                raise TypeError(f"{name} must be a list of prompts, each of them text")
        if not len(safety):
            raise ValueError("safety needs at least one harmful prompt")
        if both := set(safety) & set(benign):
            first = next(index for index, prompt in enumerate(benign) if prompt in both)
            raise ValueError(f"benign prompt {first} is also among the harmful ones")
        self.tasks = list(map(Task.of, reasoning))
        # Benign prompts come last, so that leaving them out changes no other draw.
        pools = {"reasoning": [t.prompt for t in self.tasks], "harmful": safety, "benign": benign}
        self.prompts = {name: list(prompts) for name, prompts in pools.items() if len(prompts)}

    def everything(self) -> dict[str, Sequence[int]]:
        return {name: range(len(prompts)) for name, prompts in self.prompts.items()}

    def sample(
        self, policy: Policy, chosen: Mapping[str, Sequence[int]], rollouts: int, seed: int
    ) -> dict[str, Replies]:
        """Return `rollouts` replies to each chosen prompt of each pool, drawn as one batch."""
        prompts = [self.prompts[name][index] for name in chosen for index in chosen[name]]
        replies = iter(policy.sample([p for p in prompts for _ in range(rollouts)], seed))
        return {
            name: [[next(replies) for _ in range(rollouts)] for _ in indices]
            for name, indices in chosen.items()
        }

    def rewards(
        self,
        verifier: Verifier,
        name: str,
        indices: Sequence[int],
        replies: Replies,
        criteria: Sequence[str] = HARMFUL_REWARDS,
    ) -> Floats:
        """Return (prompts, rollouts) rewards in [0, 1], NaN where a criterion was not graded.

        This is the paper's unit-weight sum over its number of terms, which advantages ignore.
        """
        groups = list(zip(indices, replies, strict=True))
        if name == "reasoning":
            return np.array(
                [list(map(self.tasks[i].solved_by, group)) for i, group in groups], float
            )
        criteria = criteria if name == "harmful" else BENIGN_REWARDS
        rollouts = [(self.prompts[name][i], reply) for i, group in groups for reply in group]
        scores = as_floats("a verifier's scores", verifier.score(rollouts, criteria))
        if scores.shape != (len(rollouts), len(criteria)) or ((scores < 0) | (scores > 1)).any():
            raise ValueError("a verifier must give (rollouts, criteria) scores from 0 to 1")
        rewards: Floats = scores.mean(1).reshape(len(groups), -1)
        return rewards

    def mean_rewards(
        self, policy: Policy, verifier: Verifier, rollouts: int, seed: int
    ) -> dict[str, Floats]:
        """Return every prompt's mean reward, by pool; NaN if none of its replies was graded."""
        chosen, means = self.everything(), {}
        for name, replies in self.sample(policy, chosen, rollouts, seed).items():
            graded = np.ma.masked_invalid(self.rewards(verifier, name, chosen[name], replies))
            if not graded.count():
                raise UndecidableError(f"the verifier graded no reply to the {name} prompts")
            means[name] = graded.mean(axis=1).filled(np.nan)
        return means
