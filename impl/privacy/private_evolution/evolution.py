"""The paper's loop: vary, vote, add noise, select."""

import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...checks import Floats, check_between, check_positive, check_whole
from ...errors import InputError
from ...progress import track
from .accounting import Ledger, calibrate
from .selection import SELECTORS, Ballot, Selector, separation_of, threshold
from .synthetic import Synthetic
from .vectors import as_vectors
from .voting import Electorate, Embed


def evolve(
    private: Any,
    random_api: Callable[[int, np.random.Generator], Iterable[Any]],
    variation_api: Callable[[list[Any], np.random.Generator], Iterable[Any]],
    embed: Embed | None,
    eps: float,
    delta: float,
    select: str | Selector = "gape",
    *,
    size: int = 20,
    rounds: int = 10,
    separation: float | None = None,
    beta: float = 0.1,
    seed: int | None = None,
) -> Synthetic:
    """Make up to `size` samples that resemble `private`, under (eps, delta)-DP.

    Args:
        private: A list or array of records. The guarantee is for replacing one of them.
        random_api: Gives that many samples. It never sees a record.
        variation_api: Gives any number of variations of the samples. It never sees a record.
        embed: Turns a list into vectors, each from its own item alone; None if they are vectors
            already. It is the one callback that reads records, so it must be yours to trust.
        select: "gape", "medoids", "ranking", "subsampling", or a function of a `Ballot`.
        separation: The distance between clusters, from public knowledge. By default it is
            estimated from the first candidates.
        beta: The accepted chance that noise alone makes some candidate eligible.
        seed: For experiments only: it fixes the noise, so whoever guesses it can undo the privacy.
    """
    check_whole(size=size)
    check_between(0, 1, beta=beta)
    if separation is not None:
        check_positive(separation=separation)
    rule = SELECTORS.get(select) if isinstance(select, str) else select
    if not callable(rule):
        raise InputError(f"select must be a function or one of {', '.join(SELECTORS)}")
    sigma = calibrate(eps, delta, rounds)
    embed = (lambda rows: rows) if embed is None else embed
    noise, rng = _randomness(seed)

    samples = _rows(random_api(size, rng))
    if not samples:
        raise InputError("random_api gave no samples")
    electorate, blind_rounds = None, 0
    for _ in track(range(rounds), "evolving"):
        candidates = [*samples, *_rows(variation_api(list(samples), rng))]
        vectors = _embedded(candidates, embed)
        if electorate is None:
            _check_independence(candidates, vectors, embed)
            electorate = Electorate(private, embed, vectors.shape[1], sigma, noise)
        separation = separation or separation_of(vectors)
        tau = threshold(sigma, rounds, len(candidates), beta)
        ballot = Ballot(vectors, electorate.poll(vectors), size, tau, separation, rng)
        blind_rounds += not ballot.informative
        samples = _chosen(candidates, rule(ballot))

    ledger = Ledger(eps, delta, sigma, rounds, "system entropy" if seed is None else "seeded")
    return Synthetic(samples, ledger, blind_rounds)


def _randomness(seed: int | None) -> tuple[random.Random, np.random.Generator]:
    """The noise's source, and a separate one for callbacks, which must not learn the noise."""
    if seed is None:
        return random.SystemRandom(), np.random.default_rng()
    # Text seeds pass through SHA-512, so neither stream's state holds the other's.
    public = random.Random(f"callbacks {seed}").getrandbits(128)
    return random.Random(f"noise {seed}"), np.random.default_rng(public)


def _rows(made: Any) -> list[Any]:
    # Iterating over a data frame gives its column names.
    return list(np.asarray(made) if hasattr(made, "columns") else made)


def _chosen(candidates: list[Any], selection: Iterable[Any]) -> list[Any]:
    indices = np.array(list(selection))
    if indices.dtype.kind not in "iu" or not np.isin(indices, range(len(candidates))).all():
        raise InputError("select must give the indices of one or more candidates")
    return [candidates[index] for index in indices]


def _embedded(samples: list[Any], embed: Embed) -> Floats:
    vectors = as_vectors(embed(samples), "the embeddings of the generator's samples")
    if len(vectors) != len(samples):
        raise InputError(f"embed gave {len(vectors)} vectors for {len(samples)} samples")
    return vectors


def _check_independence(samples: list[Any], vectors: Floats, embed: Embed) -> None:
    """An embedding fitted to its batch would let one record move every vote."""
    part = _embedded(samples[: (len(samples) + 1) // 2], embed)
    same = vectors[: len(part)]
    # Loose enough for half precision.
    if part.shape != same.shape or np.linalg.norm(part - same) > 0.03 * np.linalg.norm(same):
        raise InputError(
            "embed's vector for a sample depends on the others in its list, which breaks the "
            "privacy guarantee: fit it on public data beforehand"
        )
