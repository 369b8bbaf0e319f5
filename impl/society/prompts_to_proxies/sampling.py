"""Stage 1: grow a pool towards the questions on which it agrees too much."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ...checks import check_positive, check_whole
from ...errors import InputError
from ...models.types import LanguageModel
from ...progress import track
from .attributes import BANK, Attribute, Bank
from .pool import Pool, answer_entropy
from .survey import Question, checked_questions
from .writing import ModelWriter, Templates, Writer


@dataclass(frozen=True)
class Recipe:
    """How a pool grows. All but `rounds` are the paper's or its code's defaults.

    Attributes:
        initial: Personas per mode to start with.
        temperature: Of the softmax over the modes' variability.
        patch_share: The part of each round that is written for single questions.
        patched: How many of the lowest-entropy questions get that part.
    """

    initial: int = 10
    rounds: int = 5
    temperature: float = 0.3
    patch_share: float = 0.3
    patched: int = 3

    def __post_init__(self) -> None:
        check_whole(initial=self.initial, rounds=self.rounds, patched=self.patched)
        check_positive(temperature=self.temperature)
        if not 0 <= self.patch_share <= 1:
            raise InputError(f"patch_share must be from 0 to 1, got {self.patch_share}")


def build_proxies(
    model: LanguageModel,
    questions: Sequence[Question],
    count: int = 300,
    *,
    population: str | None = None,
    bank: Bank = BANK,
    recipe: Recipe | None = None,
    writer: LanguageModel | None = None,
    templates: bool = False,
    seed: int = 0,
) -> Pool:
    """Return `count` personas that disagree on the training `questions`. No human answer is read.

    `writer`, or else `model`, writes the personas, unless they come from `templates`.
    """
    questions, recipe = checked_questions(questions), recipe or Recipe()
    modes = bank.modes
    if not questions:
        raise InputError("give one or more training questions")
    if count < (first := recipe.initial * (len(modes) + 1)):
        raise InputError(
            f"count={count} is below the {first} initial personas: lower Recipe.initial"
        )
    author: Writer = Templates() if templates else ModelWriter(writer or model, population)
    modes["survey"] = [*bank.core, *author.derive(questions)]
    rng = np.random.default_rng(seed)

    def recruit(orders: Sequence[tuple[str, Sequence[Attribute]]]) -> Pool:
        personas = author.personas([attributes for _, attributes in orders], rng)
        recruits = Pool(model, personas, population=population, modes=[m for m, _ in orders])
        recruits.answers(questions)
        return recruits

    pool = recruit([mode for mode in modes.items() for _ in range(recipe.initial)])
    derived: dict[Question, list[Attribute]] = {}
    sizes = [len(part) for part in np.array_split(range(count - first), recipe.rounds) if len(part)]
    for size in track(sizes, "growing the pool"):
        entropy = {q: answer_entropy(q, picks) for q, picks in pool.answers(questions).items()}
        scores = [variability(pool, mode, entropy) for mode in modes]
        names, patches = list(modes), round(size * recipe.patch_share)
        chances = softmax(np.array(scores) / recipe.temperature)
        drawn = rng.choice(len(names), size - patches, p=chances)
        orders = [(names[index], modes[names[index]]) for index in drawn]
        lowest = sorted(questions, key=entropy.__getitem__)[: min(recipe.patched, patches)]
        for rank, question in enumerate(lowest):
            if question in derived:
                attributes = [*modes[names[np.argmax(scores)]], *derived[question]]
            else:
                attributes = derived[question] = author.derive([question])
            orders += [("question", attributes)] * len(range(rank, patches, len(lowest)))
        pool = pool.joined(recruit(orders))
    return pool


def variability(pool: Pool, mode: str, entropy: Mapping[Question, float]) -> float:
    """A mode's mean entropy, weighted to the questions on which the whole pool has least."""
    members = np.array(pool.modes) == mode
    within = [answer_entropy(question, pool.known[question][members]) for question in entropy]
    return float(np.average(within, weights=[1 / (value + 1e-6) for value in entropy.values()]))
