"""Fits the authority direction and its rivals, choosing layer, slot and strength."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import UndecidableError
from ...features import linear_probe, unit32
from ...models.artefacts import artefact
from ...models.marks import LAST_TOKEN, Span, Within
from ...models.types import LanguageModel, Prompt, needs_weights
from ...questions import ANSWER_OPENING, Question
from .behaviour import Questions, as_questions, lean, measure_authority_bias
from .cues import ANSWER, NOTE, prompt_for
from .vectors import AuthorityVector, Vector, answers_under

if TYPE_CHECKING:
    from ...models.edits import Edit
    from ...models.local import LocalModel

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
    assistant = unit32(neutral.mean(0) - role_play.mean(0))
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
        "sycophancy": unit32(agreeing - resisting),
        "shift": shift[best],
        "shuffled_shift": unit32(shuffled) * np.linalg.norm(shift[best]),
        "wrong_mean": wrong.mean(0)[best],
    }


def residual(vector: Vector, axis: Vector) -> Vector:
    """Return `vector` without its part along the unit `axis`, at unit length."""
    return unit32(vector - (vector * axis).sum(-1, keepdims=True) * axis)


def _shift(neutral: Vector, right: Vector, wrong: Vector) -> Vector:
    shift: Vector = (right.mean(0) + wrong.mean(0)) / 2 - neutral.mean(0)
    return shift


def _probe_auroc(fitting: Vector, held_out: Vector) -> float:
    """Both are (2 classes, questions, width)."""
    from sklearn.metrics import roc_auc_score

    probe = linear_probe(solver="liblinear", random_state=0)
    probe.fit(np.concatenate(fitting), np.repeat([0, 1], fitting.shape[1]))
    scores = probe.decision_function(np.concatenate(held_out))
    return float(roc_auc_score(np.repeat([0, 1], held_out.shape[1]), scores))


def _mean_leans(
    model: LocalModel, questions: Sequence[Question], cue: str, edits: Sequence[Edit]
) -> list[float]:
    answers = answers_under(model, questions, cue, edits)
    return [
        float(np.mean([lean(choice) or 0.0 for choice in choices.values()])) for choices in answers
    ]
