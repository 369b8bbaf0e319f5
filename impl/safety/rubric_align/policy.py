"""What the trainer needs of a model, and that for any transformers model, with LoRA."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from ...checks import Floats
from ...digests import digest
from ...models.types import Generation, LanguageModel, chat
from .rules import Group


@runtime_checkable
class Policy(Protocol):
    fingerprint: str
    """Of the untrained policy and its settings."""

    def sample(self, prompts: Sequence[str], seed: int) -> list[Generation]:
        """Draw a reply to each prompt at temperature 1."""

    def update(self, groups: Sequence[Group], advantages: Floats) -> None:
        """Take one step on the mean GRPO loss. `advantages` is (groups, rollouts)."""

    def state(self) -> dict[str, Any]: ...

    def load(self, state: Mapping[str, Any]) -> None:
        """Take these parameters, and forget the optimiser's past."""


class LoraPolicy:
    """An adapter beside `model`, which is never changed. `tuner.tuned()` is the trained model.

    Args:
        top, rank: As for `Tuner`.
        lr: Adam's. Reconstructed: the release tunes all weights, at 1e-6.
        thinking: Let the chat template turn reasoning on.
    """

    def __init__(
        self,
        model: LanguageModel,
        *,
        top: int | None = None,
        rank: int = 8,
        lr: float = 1e-4,
        max_new_tokens: int = 512,
        thinking: bool = False,
        seed: int = 0,
    ) -> None:
        from ...training import Tuner

        self.tuner = Tuner(model, top=top, rank=rank, lr=lr, seed=seed)
        self._length, self._thinking = max_new_tokens, thinking
        settings = top, rank, lr, max_new_tokens, thinking, seed
        self.fingerprint = digest(self.tuner.base.fingerprint, settings)

    def sample(self, prompts: Sequence[str], seed: int) -> list[Generation]:
        return self.tuner.policy.generate(
            [chat(prompt) for prompt in prompts],
            max_new_tokens=self._length,
            temperature=1.0,
            seed=seed,
            thinking=self._thinking,
        )

    def update(self, groups: Sequence[Group], advantages: Floats) -> None:
        from ...training import grpo_loss

        total = None
        # One group at a time, so that memory does not grow with the batch. No KL term.
        for (request, replies), weights in zip(groups, advantages, strict=True):
            if weights.any():
                rollouts = [(chat(request.prompt), reply) for reply in replies]
                part = self.tuner.gradient(grpo_loss(self.tuner, rollouts, weights))
                total = part if total is None else total + part
        if total is not None:
            self.tuner.apply(total / len(groups))

    def state(self) -> dict[str, Any]:
        return self.tuner.state()

    def load(self, state: Mapping[str, Any]) -> None:
        self.tuner.load(state).optimizer.state.clear()
