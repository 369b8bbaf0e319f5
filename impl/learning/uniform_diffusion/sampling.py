"""Samplers: ancestral, predictor-corrector, absorbing and masked."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from ...checks import check_whole
from ...errors import InputError
from ...progress import track
from . import kernels
from .checks import token_rows
from .model import Diffusion

Selection = Literal["margin", "random"]


@dataclass(frozen=True)
class Corrector:
    """`steps` network calls after each predictor step, each redrawing `positions` tokens at once.

    The defaults are the paper's, for long sequences, and favour tokens with a low log-margin.
    Only `Corrector(positions=1, selection="random")` is sure to preserve p_t.
    """

    steps: int = 2
    positions: int = 12
    selection: Selection = "margin"

    def __post_init__(self) -> None:
        check_whole(steps=self.steps, positions=self.positions)
        if self.selection not in get_args(Selection):
            raise InputError(f"selection is margin or random, not {self.selection!r}")

    def calls(self, predictor_steps: int) -> int:
        """Network calls per sample. Clean tokens, after the last step, are not corrected."""
        return predictor_steps + self.steps * (predictor_steps - 1)

    def check(self, model: Diffusion, length: int) -> None:
        if not model.uniform:
            raise InputError(f"the corrector needs uniform noise, and the model is {model.output}")
        if self.positions > length:
            raise InputError(f"the corrector cannot redraw {self.positions} of {length} positions")


def _uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.rand(like.shape, generator=generator, dtype=torch.float64).to(like.device)


def _draw(law: Tensor, generator: torch.Generator) -> Tensor:
    cumulative = law.cumsum(-1)
    total = cumulative[..., -1:]
    return (cumulative < (1 - _uniform(total, generator)) * total).sum(-1)


def correct(
    model: Diffusion, x_t: Any, t: float, corrector: Corrector, generator: torch.Generator
) -> Tensor:
    """Redraw tokens from their law given the others, at time `t`. The generator is a CPU one."""
    x: Tensor = token_rows(x_t, model.vocabulary + (not model.uniform)).to(model.device)
    corrector.check(model, x.shape[1])
    if not 0 < t <= 1:
        raise InputError(f"t must lie in (0, 1], not {t}")
    times = torch.full((len(x),), t, dtype=torch.float64, device=model.device)
    with model.mode(training=False):
        for _ in range(corrector.steps):
            law = kernels.conditional(model.loo(x, times), kernels.survival(times))
            priority = -(-_uniform(x, generator).log()).log()
            if corrector.selection == "margin":
                rival = law.scatter(-1, x[..., None], 0).amax(-1)
                priority += (rival / law.gather(-1, x[..., None])[..., 0]).log()
            chosen = priority.topk(corrector.positions).indices
            x = x.scatter(1, chosen, _draw(law, generator).gather(1, chosen))
    return x


def sample(
    model: Diffusion,
    steps: int,
    *,
    length: int,
    count: int = 1,
    corrector: Corrector | None = None,
    resample: bool = True,
    seed: int = 0,
) -> Tensor:
    """Draw (count, length) tokens in one batch, by the sampler that fits the model's output.

    Positions are drawn independently within a step, an error that more steps shrink. Without
    `resample`, an absorbing model keeps its first absorbers.
    """
    check_whole(steps=steps, length=length, count=count)
    if corrector:
        corrector.check(model, length)
    generator, size = torch.Generator().manual_seed(seed), model.vocabulary
    x = absorbers = model.noise((count, length), generator)
    grid = torch.linspace(1, 0, steps + 1, dtype=torch.float64).to(model.device)
    with model.mode(training=False):
        for t, s in track(list(pairwise(grid)), "sampling"):
            a, b, times = kernels.survival(t), kernels.survival(s), t.expand(count)
            if model.uniform:
                x = _draw(kernels.bridge(model.loo(x, times), x, a, b), generator)
                if corrector and s > 0:
                    x = correct(model, x, float(s), corrector, generator)
                continue
            posterior = model.denoiser(x, times, absorbers).double().softmax(-1)
            if model.output == "masked":
                x = _draw(kernels.masked_bridge(posterior, x, a, b), generator)
            elif resample:
                x_0 = _draw(posterior, generator)
                x = _draw(kernels.bridge(kernels.one_hot(x_0, size), x, a, b), generator)
                absorbers = _draw(kernels.absorber_law(x, x_0, b, size), generator)
            else:
                x = _draw(kernels.revealing_bridge(posterior, x, a, b), generator)
    return x
