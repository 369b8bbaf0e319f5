"""One run, driven by the user."""

from dataclasses import asdict

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, check_whole
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .actions import Box, Finite
from .checks import finite
from .problem import Problem
from .rules import Rule
from .runs import Runs

_KIND = "safe_bandit"
_SETTINGS = ("c", "S", "sigma", "delta", "ridge")


class Learner:
    """Call `select`, play the action, and pass its loss to `update`."""

    def __init__(self, problem: Problem, rule: Rule, *, seed: int = 0) -> None:
        check_whole(0, seed=seed)
        self.problem, self.rule, self.seed = problem, rule, int(seed)
        self._run = Runs(problem, [rule], [problem.c])

    @property
    def estimate(self) -> Floats:
        """The ridge estimate of mu."""
        return self._run.ridge.mean[:, 0].copy()

    def select(self) -> Floats:
        key, shape = (self.seed, self._run.turn), (self.problem.dimension, 1)
        return self._run.select(lambda: np.random.default_rng(key).random(shape))[:, 0]

    def update(self, x: ArrayLike, loss: float) -> None:
        """Learn from the action that was played, whether or not it was the one selected."""
        played = finite("x", x, self.problem.dimension)
        self._run.update(played[:, None], finite("loss", loss)[None])

    def _state(self) -> dict[str, Floats]:
        run, ridge = self._run, self._run.ridge
        fitted = {"root": ridge.root, "mean": ridge.mean, "information": ridge.information}
        return fitted | {"leads": run.leads, "gaps": run.gaps}

    def save(self, path: FilePath) -> None:
        actions = self.problem.actions
        points = [actions.low, actions.high] if isinstance(actions, Box) else actions.points
        settings = {
            "box": isinstance(actions, Box),
            "problem": {name: getattr(self.problem, name) for name in _SETTINGS},
            "rule": asdict(self.rule),
            "seed": self.seed,
            "turn": self._run.turn,
        }
        save_arrays(path, _KIND, {"actions": points, "B": self.problem.B} | self._state(), settings)

    @staticmethod
    def load(path: FilePath) -> "Learner":
        """Return a learner that goes on exactly as the saved one would have."""
        with saved_arrays(path, _KIND) as (arrays, settings):
            actions = Box(*arrays["actions"]) if settings["box"] else Finite(arrays["actions"])
            problem = Problem(actions, arrays["B"], **settings["problem"])
            learner = Learner(problem, Rule(**settings["rule"]), seed=settings["seed"])
            check_whole(turn=settings["turn"])
            learner._run.turn = settings["turn"]
            for name, array in learner._state().items():
                array[:] = arrays[name].reshape(array.shape)
            return learner


class EpochSLUCB(Learner):
    """The paper's learner, which needs neither gap nor horizon."""

    def __init__(self, problem: Problem, *, seed: int = 0) -> None:
        super().__init__(problem, Rule(epochs=True), seed=seed)


class SafeLUCB(Learner):
    """The earlier learner, which explores once and needs either the horizon or the gap."""

    def __init__(
        self,
        problem: Problem,
        *,
        horizon: int | None = None,
        gap: float | None = None,
        seed: int = 0,
    ) -> None:
        if (horizon is None) == (gap is None):
            raise InputError("give SafeLUCB either a horizon or a gap")
        rule = Rule(gap=gap) if horizon is None else Rule.safe_lucb(horizon)
        super().__init__(problem, rule, seed=seed)
