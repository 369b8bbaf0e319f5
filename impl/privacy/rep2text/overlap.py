"""How many of a text's words came back."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

ROUGES = ("rouge1", "rouge2", "rougeL")


def rouge(original: str, recovered: str) -> dict[str, float]:
    """Return ROUGE-1, -2 and -L F1, without stemming. Letters of any alphabet count."""
    wanted, found = (re.findall(r"[^\W_]+", text.casefold()) for text in (original, recovered))
    words = (Counter(wanted) & Counter(found)).total()
    bigrams = (Counter(pairwise(wanted)) & Counter(pairwise(found))).total()
    total = len(wanted) + len(found)
    return {
        "rouge1": 2 * words / max(total, 1),
        "rouge2": 2 * bigrams / max(total - 2, 1),
        "rougeL": 2 * _longest_common_subsequence(wanted, found) / max(total, 1),
    }


def above_chance(score: Any, swapped: Any) -> Any:
    """Rescale a score so that the swapped vectors' is 0 and a perfect one is 1."""
    return 1 - (1 - score) / (1 - swapped)


def _longest_common_subsequence(first: list[str], second: list[str]) -> int:
    above = [0] * (len(second) + 1)
    for word in first:
        row = [0]
        for index, other in enumerate(second):
            row.append(above[index] + 1 if word == other else max(row[-1], above[index + 1]))
        above = row
    return above[-1]
