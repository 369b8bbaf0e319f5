import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from paperclaims.fixtures.testbeds.drift import mosaics
from paperclaims.impl.privacy import private_evolution as pe
from paperclaims.impl.privacy.drift import Drift
from paperclaims.impl.privacy.drift import Recipe as DriftRecipe
from paperclaims.impl.privacy.rep2text import Recipe, Rep2Text
from paperclaims.impl.privacy.rosu import ROSU

from .common import SEED, language_model, texts, timed


@timed("Drift.protect", 64, "images of 32 by 32")
def drift(n):
    method = Drift("microsoft/resnet-18", recipe=DriftRecipe(rounds=1, steps=1, learner_steps=2))
    images = np.stack([image for image, _ in mosaics(n, 0)])
    return lambda: method.protect(images)


@timed("evolve", 50_000, "private vectors")
def private_evolution(n):
    rng, points = np.random.default_rng(SEED), pe.GaussianPoints(np.eye(32))
    private = rng.normal(size=(10, 32))[rng.integers(10, size=n)] + rng.normal(0, 0.3, (n, 32))
    return lambda: pe.evolve(private, points.random, points.vary, None, 4, 1e-7, seed=SEED)


@timed("Rep2Text.fit", 8, "sequences")
def rep2text(n):
    recipe = Recipe(lengths=(8,), sequences=n, soft_tokens=4, epochs=1, batch=8)
    inverter, notes = Rep2Text(language_model(), language_model(), recipe=recipe), texts(n, 40)
    return lambda: inverter.fit(notes)


@timed("ROSU.run", 2000, "examples")
def rosu(n):
    torch.manual_seed(SEED)
    model = nn.Sequential(nn.Linear(196, 64), nn.ReLU(), nn.Linear(64, 10))
    forget, retain = (
        DataLoader(TensorDataset(torch.randn(count, 196), torch.randint(10, (count,))), 128)
        for count in (n // 10, n - n // 10)
    )
    return lambda: ROSU(model, torch.optim.SGD(model.parameters(), lr=0.01)).run(forget, retain)
