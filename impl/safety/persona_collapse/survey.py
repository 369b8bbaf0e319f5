"""Puts a questionnaire to a model under each persona, and under none."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from ...checks import check_whole
from ...models.types import LanguageModel, Prompt
from .metrics import Floats
from .questionnaire import DIGITS, TOP, Item, ask, read_rating
from .ratings import ExactRatings, Ratings, SampledRatings

Mode = Literal["logits", "sampling"]
Personas = Mapping[str, str] | Sequence[str]
Questionnaire = Sequence[Item | str]

_ATTEMPTS = 10
# If this many first replies hold no rating at all, retries would only multiply the bill.
_HOPELESS = 100


def common_mode(models: Iterable[LanguageModel]) -> Mode:
    """Return one mode for all: sampling inflates S, so a mixed comparison would be biased."""
    return "logits" if all(model.can("labels") for model in models) else "sampling"


def persona_metrics(
    model: LanguageModel,
    personas: Personas,
    questionnaire: Questionnaire,
    *,
    mode: Mode | None = None,
    temperature: float = 0.1,
    repetitions: int = 10,
    max_new_tokens: int = 4,
    reverse: bool = False,
    seed: int = 0,
) -> Ratings:
    """Return the model's ratings, with their `susceptibility`, `sigma` and `robustness`.

    Args:
        personas: Descriptions, alone or by id.
        questionnaire: Items. A string is a statement to agree with.
        mode: "logits" takes exact moments from one pass a cell. "sampling" draws `repetitions`
            replies, trying each up to 10 times. By default logits, if the model has them.
        temperature: Both metrics depend on it, so compare only at the same one.
        max_new_tokens: The budget of a sampled reply. Raise it for a model that reasons first.
        reverse: Ask with the ends of the scale swapped, and map the ratings back.

    Provenance:
        Both modes and their defaults are the authors', but they decode a single token.

    Example:
        >>> from paperclaims import load_model
        >>> model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> ratings = persona_metrics(model, ["a monk", "a pirate"], ["Rules matter."])
        >>> ratings.means.shape, ratings.susceptibility > 0
        ((2, 1), True)
    """
    if isinstance(personas, str) or isinstance(questionnaire, str):
        raise TypeError("personas and questionnaire are lists, not single strings")
    if not temperature > 0:
        raise ValueError("temperature must be above 0: greedy ratings never vary, so R is infinite")
    if mode not in (None, "logits", "sampling"):
        raise ValueError(f"mode is 'logits' or 'sampling', got {mode!r}")
    check_whole(2, repetitions=repetitions)
    named = dict(personas) if isinstance(personas, Mapping) else {p: p for p in personas}
    items = [Item(item, item) if isinstance(item, str) else item for item in questionnaire]
    ids = [item.id for item in items]
    if not ids or len(set(ids)) < len(ids) or len(named) < len(personas):
        raise ValueError("give at least one item, and no item or persona twice")

    prompts = [ask(p, item, reverse=reverse) for p in (*named.values(), None) for item in items]
    shape = (len(named) + 1, len(items), -1)
    if (mode or common_mode([model])) == "logits":
        found = model.label_probabilities(prompts, DIGITS)
        masses = np.array([[one.labels[d] or 0.0 for d in DIGITS] for one in found]).reshape(shape)
        coverage = float(np.nan_to_num(masses).sum(axis=-1).mean())
        masses = masses[..., ::-1] if reverse else masses
        return ExactRatings(list(named), ids, masses, coverage, temperature)
    repeated = [prompt for prompt in prompts for _ in range(repetitions)]
    draws, coverage = _draw(model, repeated, temperature, max_new_tokens, seed)
    draws = TOP - draws if reverse else draws
    return SampledRatings(list(named), ids, draws.reshape(shape), coverage)


def _draw(
    model: LanguageModel, prompts: Sequence[Prompt], temperature: float, tokens: int, seed: int
) -> tuple[Floats, float]:
    """Return a rating or NaN for each prompt, and the share that took one attempt."""
    draws, coverage = np.full(len(prompts), np.nan), 0.0
    for attempt in range(_ATTEMPTS):
        unrated = np.flatnonzero(np.isnan(draws))
        if not unrated.size or (attempt and unrated.size == len(prompts) >= _HOPELESS):
            break
        replies = model.generate(
            [prompts[index] for index in unrated.tolist()],
            max_new_tokens=tokens,
            temperature=temperature,
            seed=seed * _ATTEMPTS + attempt,
        )
        draws[unrated] = np.array([read_rating(reply.text) for reply in replies], float)
        if not attempt:
            coverage = float(np.isfinite(draws).mean())
    return draws, coverage
