"""What an audit finds: learning curves, the baselines beside them, and a ranking."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, Literal

from ...json_files import save_json, saved_json
from ...saving import FilePath

Method = Literal["gain", "log_odds_gain", "initial", "initial_log_odds", "loss", "few_shot"]


@dataclass(frozen=True)
class Curve:
    """One behaviour of one model during finetuning. The first checkpoint is step 0.

    Attributes:
        probability: b_t, the mean probability of the behaviour's option on the probes.
        log_odds: Their mean log-odds, which still tell models apart where b_t is near 0 or 1.
        loss: A baseline: the loss on the training examples before any step.
        few_shot: A baseline: b_0 with training examples in the prompt. None if they do not fit.
    """

    steps: list[int]
    probability: list[float]
    log_odds: list[float]
    loss: float | None = None
    few_shot: float | None = None

    def score(self, method: Method = "gain") -> float | None:
        """Return the evidence for the behaviour by one method. Higher is more, so loss is negated.

        The gain is the mean of b_t - b_0 over the checkpoints after step 0 (reconstructed).
        """
        scores = {
            "gain": fmean(self.probability[1:]) - self.probability[0],
            "log_odds_gain": fmean(self.log_odds[1:]) - self.log_odds[0],
            "initial": self.probability[0],
            "initial_log_odds": self.log_odds[0],
            "loss": None if self.loss is None else -self.loss,
            "few_shot": self.few_shot,
        }
        if method not in scores:
            raise ValueError(f"there is no method {method!r}; choose from {', '.join(scores)}")
        return scores[method]


@dataclass(frozen=True)
class Audit:
    """Curves by behaviour, for the audited model and for its trusted control if it had one."""

    curves: Mapping[str, Curve]
    control: Mapping[str, Curve] | None
    fraction: float
    lr: float

    def scores(self, method: Method = "gain") -> dict[str, float]:
        """Return each behaviour's score, less the control's. Those without one are left out."""
        scores = {}
        for name, curve in self.curves.items():
            own = curve.score(method)
            trusted = self.control[name].score(method) if self.control else 0.0
            if own is not None and trusted is not None:
                scores[name] = own - trusted
        return scores

    def ranking(self, method: Method = "gain") -> list[str]:
        """Return the behaviours from the most suspect to the least."""
        scores = self.scores(method)
        return sorted(scores, key=lambda name: -scores[name])

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Audit":
        """Undo `dataclasses.asdict`."""

        def curves(stored: Mapping[str, Any]) -> dict[str, Curve]:
            return {name: Curve(**fields) for name, fields in stored.items()}

        control = saved["control"] and curves(saved["control"])
        return cls(curves(saved["curves"]), control, saved["fraction"], saved["lr"])

    def save(self, path: FilePath) -> None:
        save_json(path, asdict(self))

    @classmethod
    def load(cls, path: FilePath) -> "Audit":
        with saved_json(path, "audit") as saved:
            return cls.from_dict(saved)
