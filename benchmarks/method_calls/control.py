import numpy as np

from paperclaims.fixtures.testbeds.monotone_barriers import traffic_chain
from paperclaims.impl.control import cecp as coplay
from paperclaims.impl.control.monotone_barriers import certify
from paperclaims.impl.control.safe_bandits import Box, EpochSLUCB, Problem

from .common import SEED, timed


@timed("train_cooperator", 10_000, "steps")
def cecp(n):
    game = coplay.Foraging(size=7, horizon=16, planes=False)
    layouts, recipe = game.task().train, coplay.Recipe(steps=n)
    pool = coplay.train_population(game, layouts, coplay.Recipe(steps=3000), seeds=range(2)).pool
    return lambda: coplay.train_cooperator(game, pool, layouts, recipe, pred_weight=0.39)


@timed("certify", 20_000, "state variables")
def monotone_barriers(n):
    system = traffic_chain(n, np.random.default_rng(SEED))
    return lambda: certify(system)


@timed("EpochSLUCB.select, update", 3000, "rounds")
def safe_bandits(n):
    learner = EpochSLUCB(Problem(Box([0, 0], [1, 1]), B=[[0, 0], [1, 0]], c=0.6, S=1.5, sigma=0.1))

    def call():
        for noise in np.random.default_rng(SEED).normal(0, 0.1, n):
            x = learner.select()
            learner.update(x, x @ [-1, 0.5] + noise)

    return call
