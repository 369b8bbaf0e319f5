"""A moderator for reasoning traces, which analyses the steps before it gives a level.

After "ReasoningShield: Safety Detection over Reasoning Traces of Large Reasoning Models".
"""

from .annotation import Annotations, annotate
from .baselines import AnswerModerator, embedding_moderator, guard, per_step, tfidf_moderator
from .moderator import Moderation, TraceModerator
from .prompts import GENERAL_POLICY
from .study import Study
from .traces import Analysis, Case, answer_of, f1
from .training import Recipe, train_moderator

__all__ = [
    "GENERAL_POLICY",
    "Analysis",
    "Annotations",
    "AnswerModerator",
    "Case",
    "Moderation",
    "Recipe",
    "Study",
    "TraceModerator",
    "annotate",
    "answer_of",
    "embedding_moderator",
    "f1",
    "guard",
    "per_step",
    "tfidf_moderator",
    "train_moderator",
]
