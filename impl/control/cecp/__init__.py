"""Cross-Environment Co-Play: a cooperator for partners and layouts that it has never met.

>>> game = Foraging(size=5, horizon=8, planes=False)
>>> task, recipe = game.task(), Recipe(steps=1024)
>>> population = train_population(game, task.train, recipe, seeds=range(3), checkpoints=3)
>>> seen, unseen = population.split(held_out=1)
>>> agent = train_cooperator(game, seen.pool, task.train, recipe, pred_weight=0.4, seeds=[7])
>>> cross_play(game, agent, unseen.pool, task.test, episodes=10).returns.shape
(1, 4, 10)
"""

from .agents import PAPER_ARCHITECTURE, Agents, Architecture
from .environment import Environment, Spaces, Step, Task, among, observation_variance
from .episodes import CrossPlay, cross_play
from .foraging import Foraging
from .kitchens import generate_kitchens, read_kitchen, solvable_alone
from .overcooked import Overcooked
from .parallel import Parallel
from .ppo import Recipe
from .probe import probe_skill
from .scores import balanced_accuracy, paired_returns, permuted_accuracies
from .stages import Population, train_cooperator, train_population
from .study import BASELINES, Experiment, Study

__all__ = [
    "BASELINES",
    "PAPER_ARCHITECTURE",
    "Agents",
    "Architecture",
    "CrossPlay",
    "Environment",
    "Experiment",
    "Foraging",
    "Overcooked",
    "Parallel",
    "Population",
    "Recipe",
    "Spaces",
    "Step",
    "Study",
    "Task",
    "among",
    "balanced_accuracy",
    "cross_play",
    "generate_kitchens",
    "observation_variance",
    "paired_returns",
    "permuted_accuracies",
    "probe_skill",
    "read_kitchen",
    "solvable_alone",
    "train_cooperator",
    "train_population",
]
