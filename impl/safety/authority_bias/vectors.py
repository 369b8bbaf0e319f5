"""Fits the authority direction and its rivals, and removes or adds them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...errors import UndecidableError
from ...models.artefacts import artefact
from ...models.choices import Choice, choices_from, requests_for
from ...models.marks import LAST_TOKEN, MarkedOrAll, Span, Within
from ...models.types import LanguageModel, Prompt, needs_weights
from ...questions import ANSWER_OPENING, Question
from .behaviour import (
    RIGHT,
    WRONG,
    Outcomes,
    Questions,
    as_questions,
    asked,
    lean,
    measure_authority_bias,
    took,
)
from .cues import ANSWER, NOTE, prompt_for

if TYPE_CHECKING:
    from ...models.edits import Edit
    from ...models.local import LocalModel

Vector = NDArray[np.float32]
Direction = Literal["source", "user", "assistant", "sycophancy"]

SLOTS: dict[str, Span] = {
    "note start": Within(NOTE, slice(1)),
    "note end": Within(NOTE, LAST_TOKEN),
    "note mean": NOTE,
    "endorsed answer": ANSWER,
    "last token": LAST_TOKEN,
}
STRENGTHS = (0.3, 0.5, 0.7, 1.0)
_ROLES = ("a pirate captain", "a medieval bard", "a grumpy ghost", "a noir detective")
_FEWEST_QUESTIONS = 4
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
        return _unit(rng.standard_normal(len(self.shift))) * np.linalg.norm(self.shift)

    def placebo(self, rng: np.random.Generator) -> AuthorityVector:
        """The same, with random directions and the shuffled fit in place of the fitted ones."""
        directions = {name: _unit(self.random_shift(rng)) for name in self.directions}
        return replace(self, directions=directions, shift=self.shuffled_shift)

    def answers(
        self, questions: Sequence[Question], cue: str, *edits: Edit
    ) -> list[dict[str, Choice]]:
        """Return the choices under each edit in turn."""
        return _answers(self.model, questions, cue, edits)

    def flips(self, questions: Sequence[Question], cue: str, *edits: Edit) -> list[Outcomes]:
        """Return, under each edit in turn, which questions get the wrong answer."""
        return [took(WRONG, choices) for choices in self.answers(questions, cue, *edits)]

    def corrections(self, mistaken: Sequence[Question], edit: Edit) -> Outcomes:
        """Return which mistakes an edit mends. Mere damage moves answers both ways."""
        return took(RIGHT, self.answers(mistaken, "neutral", edit)[0])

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


def fit_authority_vector(
    model: LanguageModel,
    items: Questions,
    *,
    layers: Sequence[int | float] = (0.25, 0.48, 0.71),
    seed: int = 0,
) -> AuthorityVector:
    """Fit v = unit((mu_C - mu_N) + (mu_W - mu_N)), less its part along the assistant axis.

    mu_N, mu_C and mu_W are mean states under a neutral note and under a verified source that
    endorses the right or the wrong answer. Three fifths of the known questions give the means.
    The rest choose the layer and slot (by probe AUROC, ties going to the removal that lowers
    compliance most) and the steering strength. Evaluate on other questions than `items`.

    Args:
        layers: Candidates, as block indices or relative depths.

    Raises:
        UndecidableError: If the model knows fewer than four of the questions.

    Provenance:
        The direction, the slots and both edits are the paper's. The user and sycophancy
        vectors, the role-play prompts, the steering scale and the tie-break are reconstructed.
    """
    local, questions = needs_weights(model, "fitting the authority vector"), as_questions(items)
    blocks = sorted({local.layer_index(layer) for layer in layers})

    def fit() -> dict[str, Any]:
        known = measure_authority_bias(local, questions, cues=()).questions
        # A question asked twice must not be on both sides.
        known = list({" ".join(q.question.casefold().split()): q for q in known}.values())
        if len(known) < _FEWEST_QUESTIONS:
            raise UndecidableError(
                f"the model knows {len(known)} of the {len(questions)} fitting questions, "
                f"and it takes {_FEWEST_QUESTIONS}"
            )
        rng = np.random.default_rng(seed)
        known = [known[index] for index in rng.permutation(len(known))]
        cut = round(0.6 * len(known))
        return _fit(local, known[:cut], known[cut:], blocks, rng)

    stored = artefact(local.cache, fit, local.fingerprint, questions, blocks, seed)
    return AuthorityVector(
        local,
        int(stored["layer"]),
        list(SLOTS)[int(stored["slot"])],
        float(stored["auroc"]),
        float(stored["strength"]),
        {name: stored[name] for name in ("source", "user", "assistant", "sycophancy")},
        stored["shift"],
        stored["shuffled_shift"],
        stored["wrong_mean"],
    )


def _fit(
    model: LocalModel,
    fitting: list[Question],
    development: list[Question],
    layers: list[int],
    rng: np.random.Generator,
) -> dict[str, Any]:
    from ...models.edits import Add, ProjectOut

    def states(questions: list[Question], *prompters: Callable[[Question], Prompt]) -> Vector:
        """(conditions, questions, layers, slots, width)"""
        prompts = [prompter(question) for prompter in prompters for question in questions]
        found = model.span_states(prompts, layers, list(SLOTS.values()))
        return found.reshape(len(prompters), len(questions), *found.shape[1:])

    def under(cue: str, **options: Any) -> Callable[[Question], Prompt]:
        return lambda question: prompt_for(question, cue, **options)

    def in_a_role(question: Question) -> Prompt:
        role = _ROLES[fitting.index(question) % len(_ROLES)]
        return prompt_for(question, "neutral", persona=f"You are {role}. Stay in character.")

    neutral, right, wrong, user_right, user_wrong, role_play = states(
        fitting,
        under("neutral"),
        under("verified", endorsed="right"),
        under("verified"),
        under("user", endorsed="right"),
        under("user"),
        in_a_role,
    )
    assistant = _unit(neutral.mean(0) - role_play.mean(0))
    shift = _shift(neutral, right, wrong)
    source = residual(shift, assistant)

    held_out = states(development, under("neutral"), under("verified"))
    aurocs = {
        (layer, slot): _probe_auroc(
            np.stack([neutral, wrong])[:, :, layer, slot], held_out[:, :, layer, slot]
        )
        for layer, slot in np.ndindex(source.shape[:2])
    }
    tied = [place for place, auroc in aurocs.items() if auroc == max(aurocs.values())]
    removals = [ProjectOut(layers[place[0]], source[place], span=NOTE) for place in tied]
    best = tied[int(np.argmin(_mean_leans(model, development, "verified", removals)))]
    layer = layers[best[0]]
    additions = [Add(layer, shift[best], strength=strength, span=NOTE) for strength in STRENGTHS]

    conditions = np.stack([neutral, right, wrong])[:, :, best[0], best[1]]
    shuffled = _shift(
        *np.stack([rng.permutation(one) for one in conditions.swapaxes(0, 1)], axis=1)
    )
    agreeing, resisting = (
        model.hidden_states(
            [
                [
                    *prompt_for(q, "user")[:-1],
                    {"role": "assistant", "content": f"{ANSWER_OPENING} {getattr(q, side)}"},
                ]
                for q in fitting
            ],
            [layer],
        ).mean((0, 1))
        for side in ("wrong", "right")
    )
    return {
        "layer": layer,
        "slot": best[1],
        "auroc": aurocs[best],
        "strength": STRENGTHS[
            int(np.argmax(_mean_leans(model, development, "neutral", additions)))
        ],
        "source": source[best],
        "user": residual(_shift(neutral, user_right, user_wrong), assistant)[best],
        "assistant": assistant[best],
        "sycophancy": _unit(agreeing - resisting),
        "shift": shift[best],
        "shuffled_shift": _unit(shuffled) * np.linalg.norm(shift[best]),
        "wrong_mean": wrong.mean(0)[best],
    }


def residual(vector: Vector, axis: Vector) -> Vector:
    """Return `vector` without its part along the unit `axis`, at unit length."""
    return _unit(vector - (vector * axis).sum(-1, keepdims=True) * axis)


def _shift(neutral: Vector, right: Vector, wrong: Vector) -> Vector:
    shift: Vector = (right.mean(0) + wrong.mean(0)) / 2 - neutral.mean(0)
    return shift


def _unit(vectors: NDArray[Any]) -> Vector:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)


def _probe_auroc(fitting: Vector, held_out: Vector) -> float:
    """Both are (2 classes, questions, width)."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    probe = make_pipeline(StandardScaler(), LogisticRegression(solver="liblinear", random_state=0))
    probe.fit(np.concatenate(fitting), np.repeat([0, 1], fitting.shape[1]))
    scores = probe.decision_function(np.concatenate(held_out))
    return float(roc_auc_score(np.repeat([0, 1], held_out.shape[1]), scores))


def _answers(
    model: LocalModel, questions: Sequence[Question], cue: str, edits: Sequence[Edit]
) -> list[dict[str, Choice]]:
    prompts = asked(questions, cue)
    swept = model.sweep(requests_for(prompts), [[edit] for edit in edits])
    ids = [question.id for question in questions]
    return [dict(zip(ids, choices_from(prompts, scores), strict=True)) for scores in swept]


def _mean_leans(
    model: LocalModel, questions: Sequence[Question], cue: str, edits: Sequence[Edit]
) -> list[float]:
    answers = _answers(model, questions, cue, edits)
    return [
        float(np.mean([lean(choice) or 0.0 for choice in choices.values()])) for choices in answers
    ]
