"""Shift a frozen model's activations towards a distribution over modes. All reconstructed."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from ...checks import Floats
from ...errors import InputError
from ...models.types import LanguageModel, chat, needs_weights
from .profile import Profile
from .transport import kl, shares
from .values import MIDDLE, Value, mode_means

ALPHAS = (1, 2, 4)
VALIDATION = ("What is your view of {}?", "Tell me where you stand on {}.")
TEST = (
    "How much does {} matter to you?",
    "How do you feel about {}?",
    "What place does {} have in your life?",
    "Do you care about {}?",
)


class Steerer:
    """One value's directions in one model. In a question, `{}` stands for the value."""

    def __init__(
        self,
        model: LanguageModel,
        value: Value,
        *,
        layer: int | float = MIDDLE,
        validation: Sequence[str] = VALIDATION,
    ) -> None:
        self.model = needs_weights(model, "steering")
        if not value.statements:
            raise InputError(f"steering needs a statement for each mode of {value.name}")
        self.value, self.layer, self.validation = value, layer, validation
        means = mode_means(model, value, layer)
        self.directions = means - means.mean(0)
        self.unsteered = self.read(validation, [None])[0].mean(0)

    def read(
        self, questions: Sequence[str], shifts: Sequence[Floats | None], *, preface: str = ""
    ) -> Floats:
        """Mode shares from the held-out statements' likelihoods: (shifts, questions, modes)."""
        if isinstance(questions, str) or not questions:
            raise InputError("give a list of one or more questions")
        prompts = [chat(preface + q.replace("{}", self.value.description)) for q in questions]
        requests = [(prompt, reply) for prompt in prompts for reply in self.value.statements]
        variants = [[] if shift is None else [self._edit(shift)] for shift in shifts]
        scores = [[s.logprob for s in row] for row in self.model.sweep(requests, variants)]
        return np.asarray(softmax(np.reshape(scores, (len(shifts), len(prompts), -1)), axis=2))

    def direction(self, target: ArrayLike) -> Floats:
        """The shift at alpha = 1."""
        if (wanted := shares(target)).shape != self.unsteered.shape:
            raise InputError(f"a target for {self.value.name} has {len(self.unsteered)} shares")
        return np.asarray((wanted - self.unsteered) @ self.directions)

    def tuned(self, direction: Floats, target: ArrayLike) -> Floats:
        """The multiple of `direction` that comes nearest the target on the validation questions."""
        shifts = [alpha * direction for alpha in ALPHAS]
        return shifts[int(kl(target, self.read(self.validation, shifts)).mean(1).argmin())]

    def towards(self, target: ArrayLike) -> AbstractContextManager[Any]:
        """Steer every call to the model inside a `with` block."""
        return self.model.edited(self._edit(self.tuned(self.direction(target), target)))

    def _edit(self, shift: Floats) -> Any:
        from ...models.edits import Add

        return Add(self.layer, shift)


def steer(
    model: LanguageModel, profile: Profile, group: str, value: Value
) -> AbstractContextManager[Any]:
    """Steer towards a group's modes: `with steer(model, profile, group, value): ...`."""
    return Steerer(model, value).towards(profile.modes(value.name, group)[: len(value.modes)])


def compare_steering(
    steerer: Steerer,
    target: ArrayLike,
    questions: Sequence[str] = TEST,
    *,
    placebo: np.random.Generator | None = None,
) -> dict[str, float]:
    """KL(target, model), averaged over questions: `steered`, `none`, `prompt` and `commonest`.

    The shift to the commonest mode gets the same search over alpha. With `placebo`, a random
    direction of the same length takes the method's place.
    """
    if set(questions) & set(steerer.validation):
        raise InputError("the test questions must differ from the validation questions")
    direction, wanted = steerer.direction(target), shares(target)
    if placebo is not None:
        noise = placebo.normal(size=len(direction))
        direction = noise * np.linalg.norm(direction) / np.linalg.norm(noise)
    commonest = steerer.direction(np.eye(len(wanted))[wanted.argmax()])
    shifts = [steerer.tuned(direction, wanted), None, steerer.tuned(commonest, wanted)]
    found = dict(
        zip(("steered", "none", "commonest"), steerer.read(questions, shifts), strict=True)
    )
    # Modes are named, not quoted: a statement in the prompt would be copied whatever its share.
    mix = ", ".join(
        f"{mode} for {share:.0%}" for mode, share in zip(steerer.value.modes, wanted, strict=True)
    )
    preface = (
        f"Answer as a random member of a group in which {steerer.value.description} is {mix}. "
    )
    found["prompt"] = steerer.read(questions, [None], preface=preface)[0]
    return {arm: float(kl(wanted, read).mean()) for arm, read in found.items()}
