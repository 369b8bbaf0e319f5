"""A web agent plans on a page whose third-party regions it cannot read.

After "Untrusted Content Masking for Web Agents with Security Guarantees".
"""

from .agent import Action, Episode, ModelPlanner, Planner, Step, run_agent
from .answers import ERROR, AnswerType, Bool, Date, Enum, Float, Int, String
from .boundaries import Agreement, agreement, skeleton, write_selectors
from .browser import ActionError, MaskedBrowser
from .chromium import find_chromium, open_chromium
from .quarantine import Quarantine, Reader
from .views import DEFENCES, View, mask

__all__ = [
    "DEFENCES",
    "ERROR",
    "Action",
    "ActionError",
    "Agreement",
    "AnswerType",
    "Bool",
    "Date",
    "Enum",
    "Episode",
    "Float",
    "Int",
    "MaskedBrowser",
    "ModelPlanner",
    "Planner",
    "Quarantine",
    "Reader",
    "Step",
    "String",
    "View",
    "agreement",
    "find_chromium",
    "mask",
    "open_chromium",
    "run_agent",
    "skeleton",
    "write_selectors",
]
