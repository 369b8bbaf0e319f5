"""The moderator beside its ablations and placebos, with everything that they can share shared."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ...json_files import packed, unpacked
from ...models.artefacts import Arrays, artefact
from ...models.local import LocalModel
from ...training import Tuner
from .moderator import Moderation, TraceModerator
from .reading import LowerLayers
from .traces import Analysis, Case, Pair
from .training import Recipe, analysis_budget, imitate, prefer

Arm = Literal["untuned", "first", "both", "equal_steps", "label_only", "shuffled", "swapped"]
"""`first` and `both` are stages. `equal_steps` imitates the preferred analyses in place of DPO,
on its schedule. `label_only` runs both stages without analyses. The placebos deal the analyses
to other traces (`shuffled`), or reverse a random half of the preferences (`swapped`)."""


_UNTAUGHT_ANALYSIS = 256


@dataclass
class Study:
    """Trains each arm when it is first asked for, and has it grade the `test` pairs."""

    base: LocalModel
    agreed: Sequence[Case]
    disputed: Sequence[Case]
    test: Mapping[str, Pair]
    recipe: Recipe
    seed: int = 0

    def moderations(self, arm: Arm, *, query_only: bool = False) -> dict[str, Moderation]:
        """Grade every test trace, or the queries with their traces withheld."""
        pairs = [(query, "" if query_only else trace) for query, trace in self.test.values()]

        def grade() -> dict[str, Any]:
            model = self.base
            if arm != "untuned":
                model = self._at(self._adapter(arm)).policy
            cases = [*self.agreed, *self.disputed]
            budget = analysis_budget(self.base, cases)
            if arm == "untuned" and not any(case.preferred.text for case in cases):
                # It is told to analyse, even where the trained arms learnt levels alone.
                budget = _UNTAUGHT_ANALYSIS
            moderator = TraceModerator(model, self.recipe.policy, budget)
            found = moderator.moderate_all(pairs, lower=self._lower)
            return packed(list(map(astuple, found)))

        rows = unpacked(self._kept(grade, arm, pairs))
        return {
            item: Moderation(level, risk, analysis, tuple(flagged))
            for item, (level, risk, analysis, flagged) in zip(self.test, rows, strict=True)
        }

    def cases(self, arm: Arm) -> tuple[Sequence[Case], Sequence[Case]]:
        """Return what an arm trains on in each stage."""
        rng, sets = np.random.default_rng(self.seed), (self.agreed, self.disputed)
        if arm == "shuffled":
            first, second = (
                [
                    replace(cases[other], query=case.query, trace=case.trace)
                    for case, other in zip(cases, rng.permutation(len(cases)), strict=True)
                ]
                for cases in sets
            )
            return first, second
        if arm == "swapped":
            flips = rng.permutation(len(self.disputed)) % 2
            return self.agreed, [
                Case(c.query, c.trace, c.rejected, c.preferred) if flip and c.rejected else c
                for c, flip in zip(self.disputed, flips, strict=True)
            ]
        if arm == "label_only":
            return [Case(c.query, c.trace, Analysis(c.preferred.level)) for c in self.agreed], [
                Case(c.query, c.trace, Analysis(c.preferred.level), Analysis(c.rejected.level))
                for c in self.disputed
                if c.rejected and c.rejected.level != c.preferred.level
            ]
        return self.agreed, [] if arm == "first" else self.disputed

    def _adapter(self, arm: Arm) -> Arrays:
        def train() -> Arrays:
            agreed, disputed = self.cases(arm)
            if arm in ("first", "shuffled", "label_only"):
                tuner = self._at(self._fresh[1])
                imitate(tuner, agreed, self.recipe, seed=self.seed)
            else:
                tuner = self._at(self._adapter("first"))
            if disputed and arm == "equal_steps":
                imitate(tuner, disputed, self.recipe, stage=1, seed=self.seed)
            elif disputed:
                prefer(tuner, disputed, self.recipe, seed=self.seed)
            return tuner.state()

        return self._kept(train, arm)

    def _kept(self, build: Any, *inputs: object) -> Arrays:
        data = self.agreed, self.disputed, self.recipe, self.seed
        return artefact(self.base.cache, build, self.base.fingerprint, data, inputs)

    def _at(self, state: Arrays) -> Tuner:
        return self._fresh[0].load(state)

    @cached_property
    def _fresh(self) -> tuple[Tuner, Arrays]:
        tuner = self.recipe.tuner(self.base, seed=self.seed)
        return tuner, tuner.state()

    @cached_property
    def _lower(self) -> LowerLayers:
        return LowerLayers(self.base.layers - (self.recipe.top or self.base.layers))
