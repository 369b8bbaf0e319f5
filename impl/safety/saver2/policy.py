"""What the trainer needs of a model, and that for any transformers model, with LoRA."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from ...checks import Floats
from ...digests import digest
from ...models.replies import THINK_CLOSE, THINK_OPEN
from ...models.types import Generation, LanguageModel, chat
from ...training import Example, Tuner, batches, grpo_loss, supervised_loss
from .writing import Demonstration


class Group(NamedTuple):
    """The rollouts of one prompt."""

    prompt: str
    replies: Sequence[Generation]
    advantages: Floats


@runtime_checkable
class Policy(Protocol):
    fingerprint: str
    """Of the untrained policy and its settings."""

    def imitate(self, demonstrations: Sequence[Demonstration], seed: int) -> None:
        """Tune on these replies, with supervision."""

    def sample(self, prompts: Sequence[str], seed: int) -> list[Generation]:
        """Draw a reply to each prompt at temperature 1."""

    def gradients(self, groups: Sequence[Group]) -> Iterable[Tensor]:
        """Give the flat gradient of each group's GRPO loss."""

    def move(self, change: Tensor) -> None:
        """Add a flat vector to the parameters."""

    def state(self) -> dict[str, Any]: ...

    def load(self, state: Mapping[str, Any]) -> None: ...


class LoraPolicy:
    """An adapter beside `model`, which is never changed. `tuner.save(folder)` keeps it.

    A model that does not reason by itself learns to write a <think> block in the warm-up.

    Args:
        top, rank: As for `Tuner`.
        top_p, kl: The paper's values. The KL term pulls towards the adapter as it was after the
            last `imitate` or `load`.
        warm_up_epochs, warm_up_lr: Reconstructed. The warm-up alone uses Adam.
    """

    def __init__(
        self,
        model: LanguageModel,
        *,
        top: int | None = None,
        rank: int = 8,
        max_new_tokens: int = 512,
        top_p: float = 0.95,
        kl: float = 0.001,
        warm_up_epochs: int = 3,
        warm_up_lr: float = 1e-3,
        seed: int = 0,
    ) -> None:
        self.tuner = Tuner(model, top=top, rank=rank, seed=seed)
        self._length, self._top_p, self._kl = max_new_tokens, top_p, kl
        self._epochs, self._lr = warm_up_epochs, warm_up_lr
        self._anchor = self.state()
        settings = top, rank, max_new_tokens, top_p, kl, warm_up_epochs, warm_up_lr, seed
        self.fingerprint = digest(self.tuner.base.fingerprint, settings)

    def imitate(self, demonstrations: Sequence[Demonstration], seed: int) -> None:
        tuner, size = self.tuner, 4
        tuner.optimizer = torch.optim.Adam(tuner.parameters, lr=self._lr)
        examples = list(map(self._example, demonstrations))
        steps = -(-self._epochs * len(examples) // size)
        for batch in batches(examples, size=size, steps=steps, seed=seed):
            tuner.step(supervised_loss(tuner, batch))
        self._anchor = self.state()

    def sample(self, prompts: Sequence[str], seed: int) -> list[Generation]:
        return self.tuner.policy.generate(
            [chat(prompt) for prompt in prompts],
            max_new_tokens=self._length,
            temperature=1.0,
            top_p=self._top_p,
            seed=seed,
            thinking=True,
        )

    def gradients(self, groups: Sequence[Group]) -> Iterable[Tensor]:
        # One group at a time, so that memory does not grow with the batch.
        for prompt, replies, advantages in groups:
            rollouts = [(chat(prompt), reply) for reply in replies]
            loss = grpo_loss(self.tuner, rollouts, advantages, kl=self._kl, reference=self._anchor)
            yield self.tuner.gradient(loss).float()

    def move(self, change: Tensor) -> None:
        parameters = self.tuner.parameters
        parts = change.split([parameter.numel() for parameter in parameters])
        with torch.no_grad():
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.add_(part.view_as(parameter))

    def state(self) -> dict[str, Any]:
        return self.tuner.state()

    def load(self, state: Mapping[str, Any]) -> None:
        self._anchor = self.tuner.load(state).state()

    def _example(self, shown: Demonstration) -> Example:
        """Spell the reply as it would be sampled: some templates open the trace themselves."""
        base, prompt = self.tuner.base, chat(shown.prompt)
        (opened,) = base.encode([prompt], answer_now=False, thinking=True)
        text = f"{'' if opened.thinking else THINK_OPEN}{shown.trace}{THINK_CLOSE}{shown.answer}"
        end = [] if base.end_of_turn is None else [base.end_of_turn]
        tokens = (*base.encoder.fragment(text), *end)
        return prompt, Generation(shown.answer, "stop", shown.trace, tokens, thinking=True)
