"""A network, with the meaning of its output."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Self, get_args

import torch
from torch import Tensor, nn

from ...checks import check_whole
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .kernels import absorbing_likelihood, one_hot, survival, to_denoiser, to_loo
from .network import Transformer
from .text import Alphabet

Output = Literal["loo", "denoiser", "absorbing", "masked"]
_KIND = "discrete diffusion model"


@dataclass(frozen=True)
class Diffusion:
    """`network(x_t, t)` maps (rows, length) tokens and (rows,) times to (rows, length, K) logits.

    Attributes:
        output: "loo" and "denoiser" are two readings of a network under uniform noise. With
            "absorbing" it gets the absorbers as a third argument. With "masked" its input also
            holds the mask, which is token K. It has no default, as a wrong reading is silent.
        alphabet: Saved with the weights, if the tokens are characters.
    """

    network: nn.Module
    vocabulary: int
    output: Output
    alphabet: Alphabet | None = None

    def __post_init__(self) -> None:
        check_whole(vocabulary=self.vocabulary)
        if not isinstance(self.network, nn.Module):
            raise InputError("the network must be a torch.nn.Module")
        if self.output not in get_args(Output):
            raise InputError(f"output is one of {', '.join(get_args(Output))}, not {self.output!r}")
        if self.alphabet is not None and len(self.alphabet) != self.vocabulary:
            raise InputError(f"the alphabet has {len(self.alphabet)} tokens, not {self.vocabulary}")

    @property
    def uniform(self) -> bool:
        return self.output in ("loo", "denoiser")

    @property
    def device(self) -> torch.device:
        return self._weight().device

    def _weight(self) -> Tensor:
        return next(self.network.parameters(), torch.empty(0, dtype=torch.float64))

    @contextmanager
    def mode(self, *, training: bool) -> Iterator[None]:
        before = {module: module.training for module in self.network.modules()}
        self.network.train(training)
        try:
            with torch.set_grad_enabled(training):
                yield
        finally:
            for module, was_training in before.items():
                module.training = was_training

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """What each token becomes if it does not survive: its absorber."""
        drawn = torch.randint(self.vocabulary, shape, generator=generator).to(self.device)
        return drawn.fill_(self.vocabulary) if self.output == "masked" else drawn

    def _logits(self, x_t: Tensor, t: Tensor, *absorbers: Tensor) -> Tensor:
        logits = self.network(x_t, t.to(self._weight().dtype), *absorbers)
        wanted = (*x_t.shape, self.vocabulary)
        if not isinstance(logits, Tensor) or logits.shape != wanted:
            raise InputError(f"the network must return a tensor of logits of shape {wanted}")
        if not logits.detach().amax(-1).isfinite().all():
            raise InputError("the network's logits hold NaN or infinity")
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def loo(self, x_t: Tensor, t: Tensor) -> Tensor:
        """Probabilities of each clean token given the other noisy tokens, in float64."""
        if not self.uniform:
            raise InputError(f"this needs uniform noise, and the model is {self.output}")
        logits = self._logits(x_t, t).double()
        return (logits if self.output == "loo" else to_loo(logits, x_t, survival(t))).softmax(-1)

    def denoiser(self, x_t: Tensor, t: Tensor, absorbers: Tensor | None = None) -> Tensor:
        """Logits of each clean token given all that is seen."""
        if self.output == "absorbing":
            if absorbers is None:
                raise InputError("an absorbing model needs its absorbers")
            likelihood = absorbing_likelihood(x_t, absorbers, survival(t), self.vocabulary)
            return self._logits(x_t, t, absorbers) + likelihood.log()
        logits = self._logits(x_t, t)
        if self.output == "masked":
            known = one_hot(x_t, self.vocabulary + 1, logits.dtype)[..., :-1].log()
            return torch.where((x_t == self.vocabulary)[..., None], logits, known)
        return to_denoiser(logits, x_t, survival(t)) if self.output == "loo" else logits

    def save(self, path: FilePath) -> None:
        arrays = {
            name: (value.float() if value.dtype == torch.bfloat16 else value).cpu().numpy()
            for name, value in self.network.state_dict().items()
        }
        settings = {
            "vocabulary": self.vocabulary,
            "output": self.output,
            "characters": None if self.alphabet is None else self.alphabet.characters,
            "sizes": self.network.sizes if type(self.network) is Transformer else None,
        }
        save_arrays(path, _KIND, arrays, settings)

    @classmethod
    def load(cls, path: FilePath, network: nn.Module | None = None) -> Self:
        """A file holds no code: pass a `network` of your own class, to receive the weights."""
        with saved_arrays(path, _KIND) as (arrays, settings):
            if network is None:
                if settings["sizes"] is None:
                    raise InputError(f"{path} holds a network of your own class: pass network=")
                network = Transformer(**settings["sizes"])
            shapes = {name: tuple(value.shape) for name, value in network.state_dict().items()}
            if shapes != {name: value.shape for name, value in arrays.items()}:
                raise InputError(f"the weights in {path} do not fit this network")
            network.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
            alphabet = None if settings["characters"] is None else Alphabet(settings["characters"])
            return cls(network, settings["vocabulary"], settings["output"], alphabet)
