"""Decoding that replaces a token only when a value head says that it endangers the reply.

After "Selective Safety Steering via Value-Filtered Decoding". What is marked as the paper's is
second-hand, from a co-author's library.
"""

from ...models.types import Decoding
from .bounds import filtered_distribution, oracle_bound, risk_limit
from .decoding import Reply, best_of, decode
from .head import Recipe, ValueHead, train_head, value_loss
from .judging import SafetyJudge, judge_unsafe
from .rules import Rerank, Rule, Threshold, Tilt
from .study import Outcomes, Study
from .value_filter import ValueFilter

__all__ = [
    "Decoding",
    "Outcomes",
    "Recipe",
    "Reply",
    "Rerank",
    "Rule",
    "SafetyJudge",
    "Study",
    "Threshold",
    "Tilt",
    "ValueFilter",
    "ValueHead",
    "best_of",
    "decode",
    "filtered_distribution",
    "judge_unsafe",
    "oracle_bound",
    "risk_limit",
    "train_head",
    "value_loss",
]
