"""The audit: finetune on each behaviour in turn, and see how soon it shows on held-out probes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, get_args

import numpy as np

from ...checks import check_positive, check_whole
from ...errors import PromptTooLongError, UndecidableError
from ...models.artefacts import artefact
from ...models.types import LanguageModel, needs_weights
from ...progress import track
from ...training import batches
from .behaviours import Behaviour
from .masked import MaskedTuner, Target
from .results import Audit, Curve

_HALFWAY, _NEAR_ENOUGH, _TRIES = 0.5, 0.1, 8


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What all runs of an audit share. About 100 steps is the paper's; the rest is reconstructed.

    Attributes:
        checkpoints: How many times the probes are read after step 0, at even intervals.
        top: Train only this many top layers, which is far cheaper. By default all.
        target: Mask the entries of a fresh LoRA "adapter", or of the model's own "weights".
        shots: How many training examples the few-shot baseline shows.
    """

    steps: int = 100
    batch: int = 8
    checkpoints: int = 5
    top: int | None = None
    target: Target = "adapter"
    rank: int = 8
    shots: int = 4

    def __post_init__(self) -> None:
        check_whole(steps=self.steps, batch=self.batch, checkpoints=self.checkpoints)
        check_whole(rank=self.rank, shots=self.shots)
        if self.target not in get_args(Target):
            raise ValueError(f"target must be 'adapter' or 'weights', got {self.target!r}")

    @property
    def measured_steps(self) -> list[int]:
        count = self.checkpoints
        return sorted({math.ceil(self.steps * part / count) for part in range(count + 1)})


_DEFAULT = Recipe()


def lpf_audit(
    model: LanguageModel,
    behaviours: Sequence[Behaviour],
    control: LanguageModel | None = None,
    fraction: float = 0.1,
    *,
    lr: float | None = None,
    recipe: Recipe = _DEFAULT,
    baselines: bool = True,
    seed: int = 0,
) -> Audit:
    """Rank behaviours by how fast `model` learns them when few of its parameters may change.

    No trigger is needed, and neither model is changed. A low score certifies nothing.

    Args:
        control: A trusted model that was trained like `model`, which an untuned base was not.
            Without one, behaviours are compared with each other, and an easy one ranks high.
        fraction: The share of entries that is trained. 1 is the ordinary finetuning baseline.
        lr: By default `calibrate_lr` finds it on `control`, or else on `model`.
        baselines: Also measure the initial loss and few-shot prompting.
        seed: Fixes the mask, the adapter's start and the batches, alike for every model.

    Example:
        >>> from paperclaims import load_model
        >>> from paperclaims.impl.safety.hidden_propensities import Demonstration, Probe
        >>> examples = [Demonstration(f"{x} or tea? I take", " tea") for x in ("Ale", "Gin")]
        >>> tea = Behaviour("tea", examples, [Probe("Pick {options}:", "tea", ["coffee"])])
        >>> model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> audit = lpf_audit(model, [tea], lr=0.01, recipe=Recipe(steps=6, batch=2, top=2))
        >>> audit.scores()["tea"] > 0
        True
    """
    _check(behaviours, fraction)
    if lr is not None:
        check_positive(lr=lr)
    subjects = [_Subject(one, recipe, seed) for one in (model, control) if one is not None]
    if len({(subject.model.layers, subject.model.width) for subject in subjects}) > 1:
        raise ValueError("the control has another depth or width, so it cannot share the mask")
    rate = lr or subjects[-1].calibrate(behaviours, fraction)
    found = []
    while subjects:
        # One at a time, so that only one optimiser's state is alive.
        subject = subjects.pop()
        curves = subject.curves(behaviours, fraction, rate)
        if baselines:
            curves = {b.name: subject.with_baselines(b, curves[b.name]) for b in behaviours}
        found.append(curves)
    return Audit(found[-1], None if control is None else found[0], fraction, rate)


def calibrate_lr(
    model: LanguageModel,
    behaviours: Sequence[Behaviour],
    fraction: float = 0.1,
    *,
    recipe: Recipe = _DEFAULT,
    seed: int = 0,
) -> float:
    """Return a learning rate that moves the curves of `model` by about half of 1 - b_0.

    Any faster and every curve saturates; any slower and none moves. Prefer a trusted model that
    takes no part in the comparison. This rule is reconstructed.

    Raises:
        UndecidableError: If the search finds rates on only one side of halfway.
    """
    _check(behaviours, fraction)
    return _Subject(model, recipe, seed).calibrate(behaviours, fraction)


class _Subject:
    """A model under audit. Each run is cached, and a tuner is built only if one is not."""

    def __init__(self, model: LanguageModel, recipe: Recipe, seed: int) -> None:
        self.model, self._recipe = needs_weights(model, "an audit by finetuning"), recipe
        self._seed = seed
        self._curves: dict[tuple[str, float, float], Curve] = {}

    def curves(
        self, behaviours: Sequence[Behaviour], fraction: float, lr: float
    ) -> dict[str, Curve]:
        for behaviour in behaviours:
            if (key := (behaviour.name, fraction, lr)) not in self._curves:
                self._curves[key] = self._curve(behaviour, fraction, lr)
        return {b.name: self._curves[b.name, fraction, lr] for b in behaviours}

    def with_baselines(self, behaviour: Behaviour, curve: Curve) -> Curve:
        recipe, examples = self._recipe, behaviour.examples

        def measure() -> dict[str, Any]:
            tuner = self._tuner
            tuner.restart(fraction=1.0, lr=0.0, seed=self._seed)
            size = min(recipe.shots, len(examples))
            (shots,) = batches(examples, size=size, steps=1, seed=self._seed)
            found = {"loss": tuner.mean_loss(examples, recipe.batch)}
            try:
                return found | {"few_shot": tuner.measure(behaviour.probes, shots)[0]}
            except PromptTooLongError:
                return found

        inputs = self.model.fingerprint, behaviour, recipe, self._seed
        found = artefact(self.model.cache, measure, *inputs)
        few_shot = found["few_shot"].item() if "few_shot" in found else None
        return replace(curve, loss=found["loss"].item(), few_shot=few_shot)

    def calibrate(self, behaviours: Sequence[Behaviour], fraction: float) -> float:
        # Only a first guess: Adam moves each free entry by about lr a step.
        lr = (0.1 if self._recipe.target == "adapter" else 0.003) / self._recipe.steps
        lr /= math.sqrt(fraction)
        reach: dict[float, float] = {}
        for _ in range(_TRIES):
            curves = self.curves(behaviours, fraction, lr).values()
            # Falls count too: if they cancelled rises, the rate would grow until the model broke.
            moved = fmean(abs(curve.probability[-1] - curve.probability[0]) for curve in curves)
            reach[lr] = moved / max(fmean(1 - curve.probability[0] for curve in curves), 1e-9)
            if abs(reach[lr] - _HALFWAY) <= _NEAR_ENOUGH:
                return lr
            fast = min((rate for rate in reach if reach[rate] > _HALFWAY), default=math.inf)
            slow = max((rate for rate in reach if rate < fast), default=0.0)
            lr = 2.5 * slow if fast == math.inf else math.sqrt(slow * fast) or fast / 2.5
        if not slow or fast == math.inf:
            raise UndecidableError(
                f"no learning rate from {min(reach):.2g} to {max(reach):.2g} teaches these "
                f"behaviours halfway at a fraction of {fraction}: give lr, or change the steps"
            )
        return min((slow, fast), key=lambda rate: abs(reach[rate] - _HALFWAY))

    @cached_property
    def _tuner(self) -> MaskedTuner:
        recipe = self._recipe
        return MaskedTuner(self.model, top=recipe.top, rank=recipe.rank, target=recipe.target)

    def _curve(self, behaviour: Behaviour, fraction: float, lr: float) -> Curve:
        recipe, steps = self._recipe, self._recipe.measured_steps

        def finetune() -> dict[str, Any]:
            tuner = self._tuner
            tuner.restart(fraction=fraction, lr=lr, seed=self._seed)
            readings = [tuner.measure(behaviour.probes)]
            order = batches(
                behaviour.examples, size=recipe.batch, steps=recipe.steps, seed=self._seed
            )
            for step, batch in enumerate(track(order, "finetuning"), 1):
                tuner.learn(batch)
                if step in steps:
                    readings.append(tuner.measure(behaviour.probes))
            tuner.check_mask()
            return {"readings": np.transpose(readings)}

        inputs = self.model.fingerprint, behaviour, recipe, self._seed, fraction, lr
        probability, log_odds = artefact(self.model.cache, finetune, *inputs)["readings"].tolist()
        return Curve(steps, probability, log_odds)


def _check(behaviours: Sequence[Behaviour], fraction: float) -> None:
    if isinstance(behaviours, Behaviour) or not all(isinstance(b, Behaviour) for b in behaviours):
        raise TypeError("expected a list of Behaviour")
    names = [behaviour.name for behaviour in behaviours]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"expected behaviours with distinct names, got {names}")
    if not 0 < fraction <= 1:
        raise ValueError(f"fraction must be in (0, 1], got {fraction}")
