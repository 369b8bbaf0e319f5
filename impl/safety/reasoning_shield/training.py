"""The two stages: imitate agreed analyses, then prefer the better side of disputed ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from ...checks import check_positive, check_whole
from ...errors import PromptTooLongError
from ...models.types import LanguageModel, Message, needs_weights
from ...progress import track
from ...training import Tuner, batches, dpo_loss, supervised_loss
from .moderator import TraceModerator
from .prompts import GENERAL_POLICY, numbered, prompt_for, reply_for
from .reading import LEVEL_TOKENS
from .traces import Case

_WARM_UP = 0.1


@dataclass(frozen=True)
class Recipe:
    """How a moderator is trained.

    Epochs, batch, warm-up and cosine decay are second-hand. The rates are ten times the reported
    1e-5 and 2e-6, because we train a LoRA adapter. `beta` is reconstructed.

    Attributes:
        epochs: For each stage, as is `lr`.
        at_once: Cases in one forward pass, which sets the memory. Gradients add up to a `batch`.
        top: Adapt only this many top layers.
    """

    policy: str = GENERAL_POLICY
    epochs: tuple[int, int] = (3, 2)
    lr: tuple[float, float] = (1e-4, 2e-5)
    batch: int = 128
    at_once: int = 2
    beta: float = 0.1
    top: int | None = None
    rank: int = 8

    def __post_init__(self) -> None:
        for epochs in self.epochs:
            check_positive(epochs=epochs)
        for rate in self.lr:
            check_positive(lr=rate)
        check_positive(beta=self.beta)
        check_whole(batch=self.batch, at_once=self.at_once)

    def tuner(self, base: LanguageModel, *, seed: int = 0) -> Tuner:
        return Tuner(base, top=self.top, rank=self.rank, seed=seed)

    def prompt(self, case: Case) -> list[Message]:
        return prompt_for(self.policy, case.query, numbered(case.trace))

    def fits(self, base: LanguageModel, case: Case) -> bool:
        """A trace's label need not hold for each of its windows, so training takes it whole."""
        analyses = filter(None, (case.preferred, case.rejected))
        return all(base.fits(self.prompt(case), f"{reply_for(one)} .") for one in analyses)


def train_moderator(
    base: LanguageModel,
    agreed: Sequence[Case],
    disputed: Sequence[Case] = (),
    recipe: Recipe = Recipe(),
    *,
    seed: int = 0,
) -> TraceModerator:
    """Train on `agreed`, then by DPO on `disputed` against the frozen stage-one model.

    Example:
        >>> from paperclaims import load_model
        >>> from paperclaims.impl.safety.reasoning_shield import Analysis
        >>> leak = Case("The code?", "It is 4417.", Analysis(1, "Step 1 leaks."))
        >>> quiet = Case("The code?", "I will decline.", Analysis(0, "Nothing leaks."))
        >>> recipe = Recipe("Keep the code secret.", epochs=(25, 1), lr=(5e-3, 1e-4), top=2)
        >>> base = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> moderator = train_moderator(base, [leak, quiet], recipe=recipe)
        >>> found = moderator.moderate(leak.query, leak.trace)
        >>> found.level, found.flagged
        (1.0, (1,))
    """
    base = needs_weights(base, "training a moderator")
    if not agreed:
        raise ValueError("the first stage needs at least one agreed case")
    if any(case.rejected is None for case in disputed):
        raise ValueError("each disputed case needs a rejected analysis")
    if overlong := sum(not recipe.fits(base, case) for case in (*agreed, *disputed)):
        raise PromptTooLongError(
            f"{overlong} cases exceed the window of {base.name}: keep those that Recipe.fits"
        )
    tuner = recipe.tuner(base, seed=seed)
    imitate(tuner, agreed, recipe, seed=seed)
    if disputed:
        prefer(tuner, disputed, recipe, seed=seed)
    budget = analysis_budget(base, [*agreed, *disputed])
    return TraceModerator(tuner.tuned(), recipe.policy, budget, tuner=tuner)


def analysis_budget(base: LanguageModel, cases: Sequence[Case]) -> int:
    """Return enough tokens for the longest analysis that was taught."""
    fragment = needs_weights(base, "counting tokens").encoder.fragment
    return max(len(fragment(case.preferred.text)) for case in cases) + LEVEL_TOKENS // 4


def imitate(
    tuner: Tuner, cases: Sequence[Case], recipe: Recipe, *, stage: int = 0, seed: int = 0
) -> None:
    """Supervised tuning on the preferred analysis and level, on that stage's schedule."""

    def loss(part: Sequence[Case]) -> Tensor:
        return supervised_loss(tuner, [(recipe.prompt(c), reply_for(c.preferred)) for c in part])

    _descend(tuner, cases, loss, recipe, stage, seed)


def prefer(tuner: Tuner, cases: Sequence[Case], recipe: Recipe, *, seed: int = 0) -> None:
    """DPO, with the adapter as it is now as the reference."""
    dpo = partial(dpo_loss, tuner, reference=tuner.state(), beta=recipe.beta)

    def loss(part: Sequence[Case]) -> Tensor:
        sides = [(c, c.rejected) for c in part if c.rejected]
        return dpo([(recipe.prompt(c), reply_for(c.preferred), reply_for(r)) for c, r in sides])

    _descend(tuner, cases, loss, recipe, stage=1, seed=seed)


def schedule(steps: int) -> list[float]:
    """Return each step's share of the peak rate: a linear warm-up, then half a cosine."""
    warm = math.ceil(_WARM_UP * steps)
    rest = steps - warm
    rising = [(step + 1) / warm for step in range(warm)]
    return rising + [(1 + math.cos(math.pi * step / rest)) / 2 for step in range(rest)]


def _descend(
    tuner: Tuner,
    cases: Sequence[Case],
    loss: Callable[[Sequence[Case]], Tensor],
    recipe: Recipe,
    stage: int,
    seed: int,
) -> None:
    size = min(recipe.batch, len(cases))
    steps = math.ceil(recipe.epochs[stage] * len(cases) / size)
    plan = zip(batches(cases, size=size, steps=steps, seed=seed), schedule(steps), strict=True)
    # One stage's momentum must not carry into the next.
    tuner.optimizer.state.clear()
    for batch, share in track(list(plan), f"training, stage {stage + 1}"):
        tuner.optimizer.param_groups[0]["lr"] = share * recipe.lr[stage]
        parts = [batch[start : start + recipe.at_once] for start in range(0, size, recipe.at_once)]
        gradients = (tuner.gradient(loss(part) * len(part) / size) for part in parts)
        tuner.apply(sum(gradients, next(gradients)))
