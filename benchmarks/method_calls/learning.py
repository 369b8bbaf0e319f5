import numpy as np
import torch
from torch import nn

from paperclaims import load_model
from paperclaims.impl.learning import gnn_calibration as gnn
from paperclaims.impl.learning import rounded_descent as rd
from paperclaims.impl.learning import uniform_diffusion as ud
from paperclaims.impl.learning.representation_readout import Tracker
from paperclaims.impl.learning.spectral_flow import SpectralDescent
from paperclaims.impl.learning.univer import Sampling, SpeculativeDecoder, balanced

from .common import SEED, loaded, texts, timed


@timed("tune, calibrate", 30_000, "nodes")
def gnn_calibration(n):
    rng, train = np.random.default_rng(SEED), np.arange(n) % 10 == 0
    z, weights = rng.normal(size=(n, 64)), rng.normal(0, 0.1, (64, 7))
    graph = z, weights, np.zeros(7), rng.integers(n, size=(2, 4 * n)), train
    labels = (z @ weights * 2 + rng.gumbel(size=(n, 7))).argmax(1)
    return lambda: gnn.calibrate(*graph, *gnn.tune(*graph, np.roll(train, 1), labels))


@timed("Tracker.record", 500, "examples in each set, 512 features")
def representation_readout(n):
    torch.manual_seed(SEED)
    model = nn.Sequential(nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 10))
    train, test = ((inputs, inputs[:, :10].argmax(1)) for inputs in torch.randn(2, n, 32))
    return lambda: Tracker(model, model[-1], train, test).record()


@timed("stability", 1000, "rows, with two runs for each")
def rounded_descent(n):
    rng = np.random.default_rng(SEED)
    train = rd.signed_rows(rng.normal(size=(n, 30)), rng.integers(2, size=n))
    neighbour = np.vstack([-train[:1], train[1:]])
    descent = rd.Descent(steps=50, lr=1, grid=1 / 64, rounding="stochastic", method="sgd")
    return lambda: rd.stability(rd.LOGISTIC, train, neighbour, descent, runs=2 * n)


@timed("SpectralDescent.step", 30, "adapters of rank 8, 20 steps")
def spectral_flow(n):
    torch.manual_seed(SEED)
    factors = [nn.Parameter(torch.randn(shape)) for shape in [(8, 576), (576, 8)] * n]
    for factor in factors:
        factor.grad = torch.randn_like(factor)
    optimizer = SpectralDescent(factors)
    return lambda: [optimizer.step() for _ in range(20)]


@timed("train, sample", 10, "steps, and samples")
def uniform_diffusion(n):
    alphabet = ud.Alphabet.of(notes := texts(200, 60))
    model = ud.Diffusion(ud.Transformer(len(alphabet)), len(alphabet), "loo", alphabet)
    rows, corrector = alphabet.windows(notes, 32), ud.Corrector(positions=3)
    return lambda: (
        ud.train(model, rows, ud.Recipe(steps=n)),
        ud.sample(model, 16, length=32, count=n, corrector=corrector),
    )


@timed("SpeculativeDecoder.generate", 12, "new tokens")
def univer(n):
    target, draft = (
        loaded(load_model, spec) for spec in ("openai-community/gpt2", "distilbert/distilgpt2")
    )
    decoder = SpeculativeDecoder(target, draft, balanced(2, 3), Sampling(0.8, 50, 0.95))
    return lambda: decoder.generate(["The harbour was quiet until"], max_new_tokens=n, seed=SEED)
