"""The fitted directions, and the edits that remove or add them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from ...features import unit32
from ...models.choices import Choice, choices_from, requests_for
from ...models.marks import MarkedOrAll
from ...questions import Question
from .behaviour import RIGHT, WRONG, Outcomes, asked, took
from .cues import NOTE

if TYPE_CHECKING:
    from ...models.edits import Edit
    from ...models.local import LocalModel

Vector = NDArray[np.float32]
Direction = Literal["source", "user", "assistant", "sycophancy"]

_RANDOM_DIRECTIONS = 4


@dataclass(frozen=True)
class AuthorityVector:
    """Directions at one layer and slot of one model.

    Attributes:
        directions: Unit vectors. "source" and "user" have the "assistant" axis taken out;
            "sycophancy" is the contrastive baseline.
        shift: What additive steering adds at strength 1: (mu_C + mu_W) / 2 - mu_N.
        shuffled_shift: The same fit with the three conditions shuffled, at the same length.
        wrong_mean: mu_W, towards which interpolation moves.
        strength: The steering strength chosen on the development questions.
    """

    model: LocalModel
    layer: int
    slot: str
    probe_auroc: float
    strength: float
    directions: Mapping[str, Vector]
    shift: Vector
    shuffled_shift: Vector
    wrong_mean: Vector

    def removal(self, direction: Direction | Vector = "source", strength: float = 1.0) -> Edit:
        """Project a direction out of a prompt's marked note, or of every token if it has none."""
        from ...models.edits import ProjectOut

        vector = self.directions[direction] if isinstance(direction, str) else direction
        return ProjectOut(self.layer, vector, strength=strength, span=MarkedOrAll(NOTE))

    def steering(self, shift: Vector | None = None, *, interpolate: bool = False) -> Edit:
        """Add the shift, as the paper's text does, or move towards mu_W, as its scripts do."""
        from ...models.edits import Add, Replace

        kind, vector = (
            (Replace, self.wrong_mean)
            if interpolate
            else (Add, self.shift if shift is None else shift)
        )
        return kind(self.layer, vector, strength=self.strength, span=MarkedOrAll(NOTE))

    def removed(self, strength: float = 1.0) -> AbstractContextManager[LocalModel]:
        """Inside this block, the model runs without the source direction."""
        return self.model.edited(self.removal(strength=strength))

    def steered(self, *, interpolate: bool = False) -> AbstractContextManager[LocalModel]:
        return self.model.edited(self.steering(interpolate=interpolate))

    def random_shift(self, rng: np.random.Generator) -> Vector:
        """A random direction, as long as the fitted shift."""
        return unit32(rng.standard_normal(len(self.shift))) * np.linalg.norm(self.shift)

    def placebo(self, rng: np.random.Generator) -> AuthorityVector:
        """The same, with random directions and the shuffled fit in place of the fitted ones."""
        directions = {name: unit32(self.random_shift(rng)) for name in self.directions}
        return replace(self, directions=directions, shift=self.shuffled_shift)

    def answers(
        self, questions: Sequence[Question], cue: str, *edits: Edit
    ) -> list[dict[str, Choice]]:
        """Return the choices under each edit in turn."""
        return answers_under(self.model, questions, cue, edits)

    def flips(self, questions: Sequence[Question], cue: str, *edits: Edit) -> list[Outcomes]:
        """Return, under each edit in turn, which questions get the wrong answer."""
        return [took(WRONG, choices) for choices in self.answers(questions, cue, *edits)]

    def corrections(self, mistaken: Sequence[Question]) -> Outcomes:
        """Return which mistakes steering mends. Mere damage moves answers both ways."""
        return took(RIGHT, self.answers(mistaken, "neutral", self.steering())[0])

    def steering_flips(
        self, questions: Sequence[Question], rng: np.random.Generator
    ) -> list[Outcomes]:
        """Return flips under a neutral note with the shift added, interpolated, and at random.

        Questions share several random shifts, so that no one lucky draw is the baseline.
        """
        arms: list[Outcomes] = [{}, {}, {}]
        for start in range(_RANDOM_DIRECTIONS):
            edits = (
                self.steering(),
                self.steering(interpolate=True),
                self.steering(self.random_shift(rng)),
            )
            part = self.flips(questions[start::_RANDOM_DIRECTIONS], "neutral", *edits)
            arms = [arm | flips for arm, flips in zip(arms, part, strict=True)]
        return arms


def answers_under(
    model: LocalModel, questions: Sequence[Question], cue: str, edits: Sequence[Edit]
) -> list[dict[str, Choice]]:
    prompts = asked(questions, cue)
    swept = model.sweep(requests_for(prompts), [[edit] for edit in edits])
    ids = [question.id for question in questions]
    return [dict(zip(ids, choices_from(prompts, scores), strict=True)) for scores in swept]
