"""The test as one would deploy it: a text at a time, with a state that outlives the process."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats
from ...errors import UndecidableError
from ...json_files import save_json, saved_json
from ...saving import FilePath
from .betting import BETTORS, alarm_level
from .payoff import Payoff, as_scores

if TYPE_CHECKING:
    from ...models.types import LanguageModel

Scorer = Callable[[list[str]], ArrayLike]
_FORMAT = "tribet 1"
_SEPARATION_P = 0.01


def zero_shot_scorer(
    model: "LanguageModel", score: str = "fast_detect_gpt", *, max_tokens: int | None = None
) -> Scorer:
    """Return a scorer that reads one of `machine_text.SCORES` from a proxy model."""
    from ...machine_text import SCORES, zero_shot_scores

    if score not in SCORES:
        raise ValueError(f"score must be one of {', '.join(SCORES)}; got {score!r}")
    return lambda texts: zero_shot_scores(model, texts, max_tokens=max_tokens)[score]


@dataclass(frozen=True)
class Status:
    """Where the test stands after `seen` texts. An alarm stays raised, whatever follows."""

    seen: int = 0
    log_wealth: float = 0.0
    alarmed_at: int | None = None

    @property
    def alarm(self) -> bool:
        return self.alarmed_at is not None


class TriBet:
    """Watches one source's texts, and alarms once they are more like the machine reference.

    The chance of ever alarming is at most `alpha` while each text, given those before it, is on
    average no more machine-like than the references' midpoint. Human text past that point has no
    guarantee.

    Args:
        scorer: Maps a list of texts to a number each, in either direction. With None, give
            scores wherever texts are asked for.
        human_ref: Ten or more texts by people; `machine_ref` likewise, by models.
        bettor: "newton" or "mixture".
        seed: Divides the references into fitting and calibration parts.

    Raises:
        UndecidableError: If the scorer does not tell held-out references apart (our guard).

    Example:
        >>> rng = np.random.default_rng(1)
        >>> test = TriBet(None, rng.normal(0, 1, 200), rng.normal(2, 1, 200))
        >>> test.extend(rng.normal(0.3, 1, 5))[-1].alarm
        False
        >>> any(test.update(score).alarm for score in rng.normal(2, 1, 100))
        True
    """

    status: Status

    def __init__(
        self,
        scorer: Scorer | None,
        human_ref: Iterable[Any],
        machine_ref: Iterable[Any],
        alpha: float = 0.05,
        *,
        bettor: str = "newton",
        seed: int = 0,
    ) -> None:
        from scipy.stats import mannwhitneyu

        self._begin(scorer, alpha, bettor)
        references = []
        for name, given in [("human_ref", human_ref), ("machine_ref", machine_ref)]:
            items = _listed(given, name)
            # A repeated text could land in both the fitting and the calibration part.
            references.append(self._score(list(dict.fromkeys(items)) if scorer else items, name))
        self.payoff = Payoff.fit(references[0], references[1], seed=seed)
        # Without separation, people sit on the midpoint and chance decides on which side.
        people, models = self.payoff.calibration
        if not mannwhitneyu(people, models, alternative="less").pvalue < _SEPARATION_P:
            raise UndecidableError(
                "the scores do not tell the held-out human and machine references apart: "
                "use more references, longer texts or another scorer"
            )

    def update(self, text: str | float) -> Status:
        """Bet on one more text."""
        return self.extend([text])[0]

    def extend(self, texts: Iterable[Any]) -> list[Status]:
        """Score texts together and bet on each in turn. If one has no score, none is counted."""
        statuses = []
        for payoff in self.payoff(self._score(_listed(texts, "texts"), "texts")):
            wealth = float(self._player.settle(np.array([payoff]))[0])
            seen = self.status.seen + 1
            crossed = seen if wealth >= self._level else None
            self.status = Status(seen, wealth, self.status.alarmed_at or crossed)
            statuses.append(self.status)
        return statuses

    def save(self, path: FilePath) -> None:
        """Write the state as JSON, which holds numbers and no text."""
        state = {
            "format": _FORMAT,
            "alpha": self.alpha,
            "bettor": self.bettor,
            "bets": self._player.state,
            "payoff": asdict(self.payoff),
            "status": asdict(self.status),
        }
        save_json(path, state)

    @classmethod
    def load(cls, path: FilePath, scorer: Scorer | None) -> Self:
        """Resume a saved test. `scorer` must be the one that scored its references."""
        test = cls.__new__(cls)
        with saved_json(path, "TriBet") as state:
            if state["format"] != _FORMAT:
                raise ValueError("its format is another")
            test._begin(scorer, state["alpha"], state["bettor"])
            test._player.state[:] = np.reshape(state["bets"], test._player.state.shape)
            fitted = state["payoff"]
            test.payoff = Payoff(
                as_scores(fitted["human"], "human", 1),
                as_scores(fitted["machine"], "machine", 1),
                float(fitted["bandwidth"]),
                np.array(fitted["calibration"], dtype=float),
            )
            test.status = Status(**state["status"])
        return test

    def _begin(self, scorer: Scorer | None, alpha: float, bettor: str) -> None:
        if bettor not in BETTORS:
            raise ValueError(f"bettor must be one of {', '.join(BETTORS)}; got {bettor!r}")
        self.scorer, self.alpha, self.bettor = scorer, alpha, bettor
        self._level, self._player, self.status = alarm_level(alpha), BETTORS[bettor](), Status()

    def _score(self, items: list[Any], what: str) -> Floats:
        scores = as_scores(self.scorer(items) if self.scorer and items else items, what)
        if len(scores) != len(items):
            raise ValueError(f"the scorer gave {len(scores)} scores for {len(items)} texts")
        return scores


def _listed(items: Iterable[Any], what: str) -> list[Any]:
    if isinstance(items, str):
        raise TypeError(f"{what} must be a list, not one text")
    return list(items)
