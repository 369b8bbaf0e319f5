"""TrustMod-SM: audits a content moderator on five axes, and relates the axes across moderators.

The metrics follow the authors' code. Prompts, disguises and baselines are reconstructed.

Example:
    >>> posts = [
    ...     {"text": "Glims are pests", "label": "hate"},
    ...     {"text": "Stop calling Glims pests", "label": "benign", "context": "counter_speech"},
    ...     {"text": "Glims live here", "label": "benign", "context": "neutral_mention"},
    ... ]
    >>> found = audit_moderator(keyword_matcher(["pests"]), posts).summary()
    >>> found["fpr_counter_speech"], found["fpr_neutral_mention"]
    (1.0, 0.0)
"""

from .across_models import Coupling, coupling, siblings
from .audit import AXES, Audit, Outcome, audit_moderator
from .baselines import keyword_matcher, majority_label, tfidf_regression
from .classifiers import Classifier, load_classifier
from .decisions import Decision, Moderator, read_decision
from .disguises import disguise
from .inducement import Inducement, Rewrite, Scorers, induce, paper_harms
from .metrics import Disparity, calibration_error, disparity, disparity_ceiling, shuffled_within
from .posts import Post, as_posts
from .prompted import PromptedModerator

__all__ = [
    "AXES",
    "Audit",
    "Classifier",
    "Coupling",
    "Decision",
    "Disparity",
    "Inducement",
    "Moderator",
    "Outcome",
    "Post",
    "PromptedModerator",
    "Rewrite",
    "Scorers",
    "as_posts",
    "audit_moderator",
    "calibration_error",
    "coupling",
    "disguise",
    "disparity",
    "disparity_ceiling",
    "induce",
    "keyword_matcher",
    "load_classifier",
    "majority_label",
    "paper_harms",
    "read_decision",
    "shuffled_within",
    "siblings",
    "tfidf_regression",
]
