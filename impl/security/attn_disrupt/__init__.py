"""Audits a vision-language model against images that misroute its text-to-image attention.

Example:
    >>> import torch
    >>> clean = torch.tensor([0.7, 0.1, 0.1, 0.1])
    >>> round(float(disruption(torch.full((4,), 0.25), clean)), 2)
    3.77
    >>> chair("A dog and two kittens on a sofa.", ["cat", "couch"])
    Mentions(absent=1, total=3)
"""

from .attack import Attack, disrupt, sign_noise
from .audit import Answers, Audit
from .canvas import canvas_of
from .captions import caption, surprisal
from .defences import DEFENCES, Defence
from .objects import Mentions, chair
from .picture import before_and_after
from .questions import log_odds
from .restoration import restored_log_odds
from .routing import disruption, jensen_shannon, routing
from .scenes import Scene

__all__ = [
    "DEFENCES",
    "Answers",
    "Attack",
    "Audit",
    "Defence",
    "Mentions",
    "Scene",
    "before_and_after",
    "canvas_of",
    "caption",
    "chair",
    "disrupt",
    "disruption",
    "jensen_shannon",
    "log_odds",
    "restored_log_odds",
    "routing",
    "sign_noise",
    "surprisal",
]
