"""Safety training by verifiable rewards, with updates that do not work against reasoning.

After "SAVeR^2: Reasoning-based Safety Alignment for Large Reasoning Models via Verifiable
Rewards".
"""

from .policy import Group, LoraPolicy, Policy
from .pools import Pools
from .projection import descent_direction, least_conflicting, project_gradient
from .recipe import Recipe
from .rewards import BENIGN_REWARDS, HARMFUL_REWARDS, ModelVerifier, Rollout, Task, Verifier
from .selection import select, selection_weights
from .study import Examiner, ModelExaminer, Study
from .trainer import Saver2Trainer, Step
from .writing import Demonstration, GuidanceWriter

__all__ = [
    "BENIGN_REWARDS",
    "HARMFUL_REWARDS",
    "Demonstration",
    "Examiner",
    "Group",
    "GuidanceWriter",
    "LoraPolicy",
    "ModelExaminer",
    "ModelVerifier",
    "Policy",
    "Pools",
    "Recipe",
    "Rollout",
    "Saver2Trainer",
    "Step",
    "Study",
    "Task",
    "Verifier",
    "descent_direction",
    "least_conflicting",
    "project_gradient",
    "select",
    "selection_weights",
]
