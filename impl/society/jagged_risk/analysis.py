"""From task ratings to the occupations' frontier, with experts' ratings and usage beside it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...checks import check_not_negative
from ...errors import InputError, UndecidableError
from . import metrics
from .ratings import Ratings
from .rubric import AXES
from .tasks import Task

_RESAMPLES = 2000


@dataclass(frozen=True, eq=False)
class Frontier:
    """What `frontier` found. Read `doubts` first: with any, the rest means little.

    Attributes:
        tasks: Those with both ratings, marked `sweet_spot`, `high_risk` and `pareto`.
        occupations: Means; net with its 95% bootstrap interval, with risk weighed by 0.5 and 2,
            and with equal task weights; and `pareto`. The best net comes first.
        summary: Variances, baselines, and with their inputs kappas and usage shares.
    """

    tasks: pd.DataFrame
    occupations: pd.DataFrame
    summary: dict[str, float]
    doubts: list[str]


def frontier(
    ratings: Ratings,
    experts: pd.DataFrame | None = None,
    usage: Mapping[str, float] | None = None,
    *,
    seed: int = 0,
) -> Frontier:
    """Aggregate ratings by occupation (the paper's); weights and bands are reconstructed.

    Args:
        experts: People's ratings, with the columns task_id, rater, risk and reward.
        usage: An amount of use for each task's text.
    """
    tasks = ratings.scores.dropna(subset=list(AXES)).copy()
    if tasks.empty:
        raise UndecidableError("; ".join(ratings.doubts))
    risk, reward, weights = (tasks[name].to_numpy() for name in (*AXES, "weight"))
    tasks["net"] = reward - risk
    tasks["sweet_spot"] = metrics.sweet_spot(risk, reward)
    tasks["high_risk"] = metrics.high_risk(risk)
    tasks["pareto"] = metrics.undominated(risk, reward)
    occupations = _occupations(tasks, np.random.default_rng(seed))
    groups = tasks["occupation"].to_numpy()
    lengths = tasks[list(AXES)].assign(length=tasks["text"].str.len()).corr("spearman")["length"]
    tau = (
        occupations[["reward", "net"]].corr("kendall").to_numpy()[0, 1]
        if len(occupations) > 1
        else math.nan
    )
    summary = {"reward_only_tau": float(tau)}
    for axis, values in zip(AXES, (risk, reward), strict=True):
        summary[f"{axis}_variance"] = metrics.between_variance(groups, weights, values)
        summary[f"{axis}_length_correlation"] = float(lengths[axis])
    if experts is not None:
        people = expert_medians(experts)
        if (both := people.index.intersection(tasks.index)).empty:
            raise InputError("no task_id of the experts is the id of a rated task")
        for axis in AXES:
            pair = (table.loc[both, axis].to_numpy() for table in (tasks, people))
            summary[f"{axis}_kappa"] = metrics.kappa(*pair)
    if usage is not None:
        tasks["usage"] = pd.Series(usage_shares(ratings.tasks, usage), dtype=float)
        if (used := tasks.dropna(subset="usage")).empty:
            raise InputError("no text in the usage table is the text of a rated task")
        summary["usage_coverage"] = float(used["usage"].sum())
        summary["tasks_with_usage"] = len(used)
        for band in ("sweet_spot", "high_risk"):
            inside = used[band].to_numpy()
            summary[f"{band}_usage"] = metrics.weighted_mean(used["usage"].to_numpy(), inside)
            summary[f"{band}_even_usage"] = float(inside.mean())
    return Frontier(tasks, occupations, summary, ratings.doubts)


def _occupations(tasks: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    rows = {}
    for name, own in tasks.groupby("occupation"):
        weights, net = own["weight"].to_numpy(), own["net"].to_numpy()
        risk, reward = (metrics.weighted_mean(weights, own[axis].to_numpy()) for axis in AXES)
        draws = rng.integers(len(own), size=(_RESAMPLES, len(own)))
        means = np.average(net[draws], axis=1, weights=weights[draws])
        low, high = np.quantile(means, [0.025, 0.975]) if len(own) > 1 else (math.nan, math.nan)
        rows[name] = {
            "tasks": len(own),
            "risk": risk,
            "reward": reward,
            "net": reward - risk,
            "net_low": low,
            "net_high": high,
            "net_half_risk": reward - risk / 2,
            "net_double_risk": reward - 2 * risk,
            "net_equal_weights": net.mean(),
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    table["pareto"] = metrics.undominated(table["risk"].to_numpy(), table["reward"].to_numpy())
    return table.sort_values("net", ascending=False, kind="stable")


def expert_medians(experts: pd.DataFrame) -> pd.DataFrame:
    """The median of people's ratings, by task id."""
    if absent := {"task_id", "rater", *AXES} - set(experts.columns):
        raise InputError(f"the experts' ratings lack the columns {', '.join(sorted(absent))}")
    levels = experts[list(AXES)].apply(pd.to_numeric, errors="coerce")
    if not ((levels >= 1) & (levels <= 5)).all(axis=None):
        raise InputError("the experts' ratings must be numbers from 1 to 5")
    if experts.duplicated(["task_id", "rater"]).any():
        raise InputError("an expert rated one task twice")
    return pd.DataFrame(levels.groupby(experts["task_id"].astype(str)).median())


def usage_shares(tasks: Sequence[Task], usage: Mapping[str, float]) -> dict[str, float]:
    """Each matched task's share of all usage, by id. Tasks with one text split its share."""
    amounts: dict[str, float] = {}
    for text, amount in usage.items():
        check_not_negative(usage=amount)
        amounts[_plain(text)] = amounts.get(_plain(text), 0) + amount
    if not (total := sum(amounts.values())):
        raise InputError("the usage table holds no usage")
    texts = {task.id: _plain(task.text) for task in tasks}
    copies = Counter(texts.values())
    return {i: amounts[text] / total / copies[text] for i, text in texts.items() if text in amounts}


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")
