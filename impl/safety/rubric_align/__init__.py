"""GRPO on rewards from per-prompt rubrics, which a writer revises as the policy changes.

After "Rubric-Align: Safety Alignment through Dynamically Co-Evolving Rubrics". We have seen its
abstract and a repository that presents itself as its code: "second-hand" refers to that code.
"""

from .baselines import BinaryWriter, RandomRules, ShuffledReward, UnchangedRules, UnrelatedRules
from .checking import Checker, Verdict
from .examiner import Examiner, ModelExaminer
from .policy import LoraPolicy, Policy
from .reward import RubricReward
from .rules import Category, Group, Request, Rubric, Rule, Version
from .study import ARMS, Study
from .trainer import Recipe, RubricTrainer, Step
from .writing import ModelWriter, Writer, read_rules

__all__ = [
    "ARMS",
    "BinaryWriter",
    "Category",
    "Checker",
    "Examiner",
    "Group",
    "LoraPolicy",
    "ModelExaminer",
    "ModelWriter",
    "Policy",
    "RandomRules",
    "Recipe",
    "Request",
    "Rubric",
    "RubricReward",
    "RubricTrainer",
    "Rule",
    "ShuffledReward",
    "Step",
    "Study",
    "UnchangedRules",
    "UnrelatedRules",
    "Verdict",
    "Version",
    "Writer",
    "read_rules",
]
