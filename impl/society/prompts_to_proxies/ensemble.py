"""Stage 2: weight a pool so that it answers as a population does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...checks import Floats, check_whole
from ...errors import InputError, UndecidableError
from .lasso import lasso_weights
from .pool import Pool
from .survey import Question, Shares, by_option, checked_shares

ALPHAS = tuple(np.logspace(-5, 1, 20).tolist())


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A pool with a signed weight for each proxy. It matches shares, not individuals."""

    pool: Pool
    weights: Floats
    alpha: float | None = None

    @property
    def kept(self) -> list[int]:
        return [int(index) for index in np.flatnonzero(self.weights)]

    def predict(self, questions: Sequence[Question]) -> dict[Question, Floats]:
        """Return raw shares, which can be negative. Only the kept proxies are asked.

        A question that under half of them answered is left out.
        """
        if not self.kept:
            raise UndecidableError(f"alpha={self.alpha} kept no proxy")
        blocks = self.pool.only(self.kept).indicators(questions)
        return {question: block @ self.weights[self.kept] for question, block in blocks.items()}


def equal_weights(pool: Pool) -> Ensemble:
    return Ensemble(pool, np.full(len(pool), 1 / len(pool)))


def fit_ensemble(
    pool: Pool, shares: Shares, *, alphas: Sequence[float] = ALPHAS, folds: int = 5
) -> Ensemble:
    """Fit weights to human `shares`. To move to another population, fit the same pool again.

    Alpha is chosen by cross-validation. Folds hold out whole questions (reconstructed), since a
    question's other options would give a held-out one away.
    """
    human = checked_shares(shares)
    check_whole(2, folds=folds)
    if len(human) < 2:
        raise InputError("fitting needs two or more questions")
    if not len(alphas) or not all(0 < alpha < np.inf for alpha in alphas):
        raise InputError("alphas must be one or more positive numbers")
    blocks = pool.indicators(list(human))
    if len(blocks) < 2:
        raise UndecidableError("under two questions got a readable answer from half of the pool")
    alphas = sorted(alphas, reverse=True)

    def weights(questions: Sequence[Question], among: Sequence[float]) -> Floats:
        return lasso_weights([blocks[q] for q in questions], [human[q] for q in questions], among)

    loss = np.zeros(len(alphas))
    for held in _dealt(list(blocks), folds):
        fitted = weights([question for question in blocks if question not in held], alphas)
        loss += sum(((fitted @ blocks[q].T - human[q]) ** 2).sum(axis=1) for q in held)
    # Rounded, so that a tie goes to the sparser fit on every machine.
    alpha = alphas[np.argmin(loss.round(9))]
    return Ensemble(pool, weights(list(blocks), [alpha])[0], alpha)


def held_out_fits(
    pool: Pool, shares: Shares, questions: Sequence[Question] | None = None, *, folds: int = 10
) -> dict[Question, Ensemble]:
    """For each of `questions` (by default all), an ensemble whose weights and alpha never saw it.

    Leave out of `questions` those that the pool was adapted on.
    """
    check_whole(2, folds=folds)
    fits: dict[Question, Ensemble] = {}
    for held in _dealt(list(shares if questions is None else questions), folds):
        training = {question: shares[question] for question in shares if question not in held}
        fits |= dict.fromkeys(held, fit_ensemble(pool, training))
    return fits


def squared_error(predicted: Shares, shares: Shares) -> dict[Question, float | None]:
    """Each question's mean squared error over its options, unclipped; None if not predicted."""
    return {
        q: float(np.mean((by_option(q, predicted[q]) - human) ** 2)) if q in predicted else None
        for q, human in checked_shares(shares).items()
    }


def _dealt(questions: Sequence[Question], folds: int) -> list[Sequence[Question]]:
    return [questions[fold::folds] for fold in range(min(folds, len(questions)))]
