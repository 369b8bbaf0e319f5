"""Environment steps per CPU second on one thread: the games alone, and in both training stages.

python benchmarks/coplay.py
"""

import time
from functools import partial

import numpy as np

from paperclaims.impl.control.cecp import (
    Foraging,
    Overcooked,
    Recipe,
    among,
    generate_kitchens,
    train_cooperator,
    train_population,
)
from paperclaims.impl.threads import one_thread

UPDATES = 4


def rate(steps, work):
    start = time.process_time()
    work()
    return f"{steps / (time.process_time() - start):,.0f}"


def random_play(game, layouts, actions):
    for episode in actions:
        game.reset(layouts)
        for both in episode:
            game.step(both)


def measure(game, layouts, agents):
    recipe, rng = Recipe(UPDATES * Recipe.episodes * game.horizon), np.random.default_rng(0)
    games, steps, seeds = agents * recipe.episodes, agents * recipe.steps, range(agents)
    actions = rng.integers(game.spaces.actions, size=(UPDATES, game.horizon, games, 2))
    first = partial(train_population, game, layouts, recipe, checkpoints=2)
    pool = first(seeds=range(2)).pool  # also warms up
    second = partial(train_cooperator, game, pool, layouts, recipe, pred_weight=1)
    return (
        rate(steps, partial(random_play, game, layouts(rng, games), actions)),
        rate(steps, partial(first, seeds=seeds)),
        rate(steps, partial(second, seeds=seeds)),
    )


def main():
    foraging = Foraging(7, 16, planes=False)
    games = {
        "foraging": (foraging, foraging.task().train, (1, 30, 180)),
        "Overcooked": (Overcooked(100, planes=False), among(generate_kitchens(200)), (1, 15)),
    }
    print("| game | agents at once | game alone | stage 1 | stage 2 |\n|---|---|---|---|---|")
    for name, (game, layouts, sizes) in games.items():
        for agents in sizes:
            print(f"| {name} | {agents} | {' | '.join(measure(game, layouts, agents))} |")


if __name__ == "__main__":
    with one_thread():
        main()
