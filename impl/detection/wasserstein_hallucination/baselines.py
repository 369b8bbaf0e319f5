"""Training-free scores on the same responses, all reconstructed. Higher means less certain."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import entr

from ...checks import Floats
from .text import first_sentence, rouge_l, words

if TYPE_CHECKING:
    from ...roles.entailment import Entailment

BASELINES = (
    "entropy",
    "lexical",
    "semantic_entropy",
    "eigenscore",
    "effective_rank",
    "pooled_distance",
    "length",
    "distinct",
)


def baseline_scores(
    question: str,
    texts: Sequence[str],
    states: Sequence[Floats],
    surprisals: Floats,
    nli: "Entailment | None" = None,
) -> dict[str, float]:
    """Return every baseline. The last three ask whether anything simpler would do as well."""
    last = np.stack([own[-1] for own in states])
    overlaps = [rouge_l(a, b) for a, b in combinations(map(words, texts), 2)]
    return {
        "entropy": float(surprisals.mean()),
        "lexical": 1 - float(np.mean(overlaps)),
        "semantic_entropy": semantic_entropy(question, texts, nli),
        "eigenscore": eigenscore(last),
        "effective_rank": float(np.exp(_entropy(np.linalg.svdvals(last)))),
        "pooled_distance": float(pdist([own.mean(axis=0) for own in states]).mean()),
        "length": float(np.mean([len(own) for own in states])),
        "distinct": len(set(texts)),
    }


def eigenscore(last_states: Floats) -> float:
    """The mean log eigenvalue of the Gram matrix, each state centred over its features."""
    centred = last_states - last_states.mean(axis=1, keepdims=True)
    values = np.linalg.svdvals(centred @ centred.T + 0.001 * np.eye(len(centred)))
    return float(np.log(values).mean())


def semantic_entropy(question: str, texts: Sequence[str], nli: "Entailment | None" = None) -> float:
    """The entropy of groups of responses with equal first sentences, or that entail each other."""
    if nli is None:
        return _entropy(np.array(sorted(Counter(words(first_sentence(t)) for t in texts).values())))
    groups: Counter[str] = Counter()
    for text, count in Counter(f"{question} {text.strip()}" for text in texts).items():
        pairs = [pair for other in groups for pair in ((text, other), (other, text))]
        entailed = [(p or 0) > 0.5 for p in nli.entails(pairs)] if pairs else []
        alike = (other for i, other in enumerate(groups) if all(entailed[2 * i : 2 * i + 2]))
        groups[next(alike, text)] += count
    return _entropy(np.array(sorted(groups.values())))


def _entropy(weights: Floats) -> float:
    return float(entr(weights / weights.sum()).sum())
