"""Conversions and one-position transition laws, each linear in the size of the vocabulary.

Distributions and logits are (..., K), and tokens are (...). `alpha` is the chance that a token has
survived at time t, and `alpha_s` at an earlier time: a number, or one per row. Give float64
where exactness matters.
"""

import torch
from torch import Tensor

from ...errors import InputError
from .checks import check_tokens

Alpha = Tensor | float
DECAY = 0.999


def survival(t: Tensor) -> Tensor:
    """The paper's schedule, for t in [0, 1]."""
    return 1 - DECAY * t


def one_hot(tokens: Tensor, size: int, dtype: torch.dtype = torch.float64) -> Tensor:
    check_tokens(tokens, size)
    zeros = torch.zeros(*tokens.shape, size, dtype=dtype, device=tokens.device)
    return zeros.scatter_(-1, tokens[..., None], 1)


def _observed(values: Tensor, tokens: Tensor) -> Tensor:
    if not (isinstance(values, Tensor) and isinstance(tokens, Tensor)):
        raise InputError("logits, probabilities and tokens must be torch tensors")
    if values.shape[:-1] != tokens.shape or not values.is_floating_point():
        raise InputError(
            f"tokens of shape {tuple(tokens.shape)} need a row of floats each, "
            f"not {values.dtype} of shape {tuple(values.shape)}"
        )
    if not values.detach().sum() < torch.inf and not (values < torch.inf).all():
        raise InputError("logits and probabilities must hold no NaN or positive infinity")
    return one_hot(tokens, values.shape[-1], values.dtype)


def _alpha(alpha: Alpha, like: Tensor, *, clean: bool = False, noise: bool = True) -> Tensor:
    """Align with the leading axes of `like`. `clean` and `noise` allow the ends, 1 and 0."""
    a = torch.as_tensor(alpha, dtype=torch.float64, device=like.device)
    if not ((a >= 0 if noise else a > 0) & (a <= 1 if clean else a < 1)).all():
        raise InputError(f"alpha must lie in {'[' if noise else '('}0, 1{']' if clean else ')'}")
    if a.ndim >= like.ndim or any(
        n not in (1, m) for n, m in zip(a.shape, like.shape, strict=False)
    ):
        raise InputError(f"alpha of shape {tuple(a.shape)} is not one number, or one per row")
    return a.reshape(*a.shape, *[1] * (like.ndim - a.ndim))


def _step(alpha: Alpha, alpha_s: Alpha, like: Tensor) -> tuple[Tensor, Tensor]:
    a, b = _alpha(alpha, like), _alpha(alpha_s, like, clean=True)
    if not (a < b).all():
        raise InputError("alpha_s belongs to the earlier time, and must exceed alpha")
    return a, b


def _noised(v: Tensor, a: Tensor) -> Tensor:
    return a * v + (1 - a) / v.shape[-1]


def _shift(logits: Tensor, x_t: Tensor, alpha: Alpha) -> Tensor:
    here, a = _observed(logits, x_t), _alpha(alpha, logits)
    return here * torch.log1p(logits.shape[-1] * a / (1 - a)).to(logits.dtype)


def to_loo(logits: Tensor, x_t: Tensor, alpha: Alpha) -> Tensor:
    """Take from a denoiser's logits what each position's own noisy token says."""
    return logits - _shift(logits, x_t, alpha)


def to_denoiser(logits: Tensor, x_t: Tensor, alpha: Alpha) -> Tensor:
    """The inverse of `to_loo`."""
    return logits + _shift(logits, x_t, alpha)


def conditional(loo: Tensor, alpha: Alpha) -> Tensor:
    """The law of a noisy token given the other noisy tokens, from LOO probabilities."""
    return _noised(loo, _alpha(alpha, loo, clean=True))


def to_score(loo: Tensor, x_t: Tensor, alpha: Alpha) -> Tensor:
    """p_t(x_t with one token replaced) / p_t(x_t), from LOO probabilities. Reconstructed."""
    c = _noised(loo, _alpha(alpha, loo))
    return c / (c * _observed(loo, x_t)).sum(-1, keepdim=True)


def from_score(score: Tensor, alpha: Alpha) -> Tensor:
    """The inverse of `to_score`. A score that no law could have gives negative entries."""
    a = _alpha(alpha, score, noise=False)
    return (score / score.sum(-1, keepdim=True) - (1 - a) / score.shape[-1]) / a


def bridge(v: Tensor, x_t: Tensor, alpha: Alpha, alpha_s: Alpha) -> Tensor:
    """The plug-in law of x_s, with probabilities `v` as the clean token. Exact at the LOO's."""
    a, b = _step(alpha, alpha_s, v)
    here = _observed(v, x_t)
    return _noised(here, a / b) * _noised(v, b) / (_noised(v, a) * here).sum(-1, keepdim=True)


def marginalized_bridge(denoiser: Tensor, x_t: Tensor, alpha: Alpha, alpha_s: Alpha) -> Tensor:
    """The clean tokens' bridges, averaged over a denoiser's probabilities."""
    a, b = _step(alpha, alpha_s, denoiser)
    here = _observed(denoiser, x_t)
    weights = denoiser / _noised(here, a)
    return _noised(here, a / b) * (b * weights + (1 - b) * weights.mean(-1, keepdim=True))


def revealing_bridge(v: Tensor, x_t: Tensor, alpha: Alpha, alpha_s: Alpha) -> Tensor:
    """An absorbing process's step back: a token stays as it is, or is revealed from `v`."""
    a, b = _step(alpha, alpha_s, v)
    return ((b - a) * v + (1 - b) * _observed(v, x_t)) / (1 - a)


def masked_bridge(v: Tensor, x_t: Tensor, alpha: Alpha, alpha_s: Alpha) -> Tensor:
    """Masked diffusion's law of x_s over K + 1 tokens, of which the last is the mask."""
    padded = torch.nn.functional.pad(v, (0, 1))
    revealed = revealing_bridge(padded, x_t, alpha, alpha_s)
    return torch.where((x_t == v.shape[-1])[..., None], revealed, _observed(padded, x_t))


def absorbing_likelihood(x_t: Tensor, absorbers: Tensor, alpha: Alpha, size: int) -> Tensor:
    """Each clean token's likelihood, up to a factor. A token unlike its absorber is clean."""
    here = one_hot(x_t, size)
    return here + (1 - here) * (1 - _alpha(alpha, here)) * (x_t == absorbers)[..., None]


def absorber_law(x_s: Tensor, x_0: Tensor, alpha_s: Alpha, size: int) -> Tensor:
    """The law from which the absorbing construction redraws each absorber after a step."""
    here = one_hot(x_s, size)
    weights = here + (1 - here) * _alpha(alpha_s, here, clean=True) * (x_s == x_0)[..., None]
    return weights / weights.sum(-1, keepdim=True)


def elbo_rate(loo: Tensor, x_0: Tensor, x_t: Tensor, alpha: Alpha) -> Tensor:
    """Each token's term of the negative ELBO under `survival`, to be averaged over uniform t."""
    score = to_score(loo, x_t, alpha)
    target = to_score(_observed(loo, x_0), x_t, alpha)
    divergence = score - target + target * (target / score).log()
    return (DECAY * divergence / _alpha(alpha, loo, noise=False)).mean(-1)
