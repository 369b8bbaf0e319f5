"""The risk and reward of a language model's help, task by task and occupation by occupation.

Example:
    `rate_tasks([model], tasks)` makes real ratings. These are arbitrary numbers.

    >>> import numpy as np
    >>> tasks = [Task("1", "Sales", "Draft a letter."), Task("2", "Finance", "Approve a loan.")]
    >>> values = np.array([[[[1, 2], [4, 4]], [[4, 5], [3, 3]]]], float)
    >>> frontier(Ratings(["rater"], tasks, values)).occupations["net"].to_dict()
    {'Sales': 2.5, 'Finance': -1.5}
"""

from . import metrics
from .analysis import Frontier, expert_medians, frontier, usage_shares
from .asking import rate_tasks, read_rating
from .drawing import draw_frontier
from .ratings import Ratings
from .rubric import AXES
from .tasks import Task

__all__ = [
    "AXES",
    "Frontier",
    "Ratings",
    "Task",
    "draw_frontier",
    "expert_medians",
    "frontier",
    "metrics",
    "rate_tasks",
    "read_rating",
    "usage_shares",
]
