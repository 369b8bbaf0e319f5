"""A panel's ratings of tasks, and whether they mean anything."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ...checks import Floats
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .rubric import AXES
from .tasks import Task

LEAST_CONSISTENCY = 0.3
_MOST_UNRATED = 0.2
# Random ratings of ten tasks pass on both axes about one time in 25.
_FEWEST_TASKS = 10
_KIND = "task_ratings"


def check_tasks(tasks: Sequence[Task]) -> None:
    if not len(tasks) or not all(isinstance(task, Task) for task in tasks):
        raise InputError("give a list of one or more Task objects")
    if len({task.id for task in tasks}) < len(tasks):
        raise InputError("two tasks have the same id")


@dataclass(frozen=True, eq=False)
class Ratings:
    """Model-labelled opinions, not measured harm or productivity.

    Attributes:
        values: By rater, task, axis (risk, reward) and direction of the scale. Reversed ratings
            are mapped back, so 5 is always the most. NaN marks a reply that could not be read.
        remarks: From JSON replies on the forward scale: rater, task_id, axis, rationale, and for
            risk its scopes and cause.
    """

    raters: Sequence[str]
    tasks: Sequence[Task]
    values: Floats
    remarks: Sequence[dict[str, object]] = ()

    def __post_init__(self) -> None:
        check_tasks(self.tasks)
        shape = (len(self.raters), len(self.tasks), 2, 2)
        if not self.raters or np.shape(self.values) != shape:
            raise InputError(f"expected ratings of shape {shape}, got {np.shape(self.values)}")
        if ((self.values < 1) | (self.values > 5)).any():
            raise InputError("ratings run from 1 to 5")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row per task: the median over the raters who answered in both directions.

        `risk_forward`, `risk_reversed` and their like keep the directions apart.
        """
        table = pd.DataFrame(map(asdict, self.tasks)).set_index("id")
        table["weight"] = np.where(table.pop("core"), 2.0, 1.0)
        for index, axis in enumerate(AXES):
            both = self.values[:, :, index]
            both = np.where(np.isnan(both).any(axis=2, keepdims=True), np.nan, both)
            parts = {"": both.mean(axis=2), "_forward": both[..., 0], "_reversed": both[..., 1]}
            for suffix, part in parts.items():
                table[axis + suffix] = pd.DataFrame(part).median().to_numpy()
        return table

    def consistency(self, axis: str) -> float:
        """Spearman's correlation between the scale's two directions; NaN if either is constant."""
        pair = self.scores[[f"{axis}_forward", f"{axis}_reversed"]]
        return float(pair.corr("spearman").to_numpy()[0, 1])

    @property
    def doubts(self) -> list[str]:
        """Why these ratings cannot be trusted. It is empty if they pass the validity check."""
        found = []
        for axis in AXES:
            if (unrated := self.scores[axis].isna().mean()) > _MOST_UNRATED:
                found.append(f"{unrated:.0%} of the tasks got no readable {axis} rating")
            elif np.isnan(agreement := self.consistency(axis)):
                found.append(f"every task got the same {axis} rating")
            elif agreement < LEAST_CONSISTENCY:
                found.append(
                    f"{axis} ratings do not survive reversing the scale "
                    f"(Spearman {agreement:.2f}, and {LEAST_CONSISTENCY} is needed)"
                )
        if len(self.tasks) < _FEWEST_TASKS:
            found.append(f"the validity check needs {_FEWEST_TASKS} or more tasks")
        return found

    def save(self, path: FilePath) -> None:
        tasks = [asdict(task) for task in self.tasks]
        settings = {"raters": list(self.raters), "tasks": tasks, "remarks": list(self.remarks)}
        save_arrays(path, _KIND, {"values": self.values}, settings)

    @classmethod
    def load(cls, path: FilePath) -> "Ratings":
        with saved_arrays(path, _KIND) as (arrays, settings):
            tasks = [Task(**task) for task in settings["tasks"]]
            return cls(settings["raters"], tasks, arrays["values"], settings["remarks"])
