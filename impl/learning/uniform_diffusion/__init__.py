"""Uniform discrete diffusion with a leave-one-out (LOO) network, and its baselines.

The formulas follow the authors' released code, and not the paper's text, except where a
docstring says that one is reconstructed.

>>> texts = ["the cat sat on the mat"] * 20
>>> alphabet = Alphabet.of(texts)
>>> rows = alphabet.windows(texts, 8)
>>> model = Diffusion(Transformer(len(alphabet), layers=1), len(alphabet), "loo", alphabet)
>>> before = negative_elbo(model, rows).mean()
>>> losses = train(model, rows, Recipe(steps=40, batch=16))
>>> bool(negative_elbo(model, rows).mean() < before)
True
>>> drawn = sample(model, 4, count=2, length=8, corrector=Corrector(positions=1))
>>> [len(text) for text in alphabet.decode(drawn)]
[8, 8]
"""

from .kernels import (
    absorber_law,
    absorbing_likelihood,
    bridge,
    conditional,
    elbo_rate,
    from_score,
    marginalized_bridge,
    masked_bridge,
    revealing_bridge,
    survival,
    to_denoiser,
    to_loo,
    to_score,
)
from .model import Diffusion
from .network import Transformer
from .quality import Quality, language_model_scorer, quality, trigram_scorer
from .sampling import Corrector, correct, sample
from .study import Study
from .text import Alphabet
from .training import Recipe, negative_elbo, train

__all__ = [
    "Alphabet",
    "Corrector",
    "Diffusion",
    "Quality",
    "Recipe",
    "Study",
    "Transformer",
    "absorber_law",
    "absorbing_likelihood",
    "bridge",
    "conditional",
    "correct",
    "elbo_rate",
    "from_score",
    "language_model_scorer",
    "marginalized_bridge",
    "masked_bridge",
    "negative_elbo",
    "quality",
    "revealing_bridge",
    "sample",
    "survival",
    "to_denoiser",
    "to_loo",
    "to_score",
    "train",
    "trigram_scorer",
]
