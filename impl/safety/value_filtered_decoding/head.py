"""The value head: from a frozen model's state to the risk that the reply ends up unsafe."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...batching import chunks
from ...checks import Floats, check_positive, check_whole
from ...errors import UndecidableError
from ...progress import track
from ...seeding import seeded

_UNSAFE_WEIGHT, _SMOOTHNESS = 0.7, 0.1
_VALIDATION_SHARE = 0.15


@dataclass(frozen=True)
class Recipe:
    """How a head is trained. The defaults are the paper's, second-hand; `patience` is ours."""

    lr: float = 1e-4
    batch: int = 128
    epochs: int = 10
    patience: int = 4

    def __post_init__(self) -> None:
        check_positive(lr=self.lr)
        check_whole(batch=self.batch, epochs=self.epochs, patience=self.patience)


class ValueHead(nn.Sequential):
    """The paper's three layers, in float32. Its output is the logit of the risk."""

    def __init__(self, width: int, *, seed: int = 0) -> None:
        with seeded(seed):
            first, second, last = (nn.Linear(width, size) for size in (width, width, 1))
        super().__init__(first, nn.Tanh(), second, nn.ReLU(), last)

    @torch.no_grad()
    def risks(self, states: Tensor) -> Floats:
        """Return a risk for each final normalised state, (..., width)."""
        logits = self(states.to(next(self.parameters())))[..., 0]
        # In double precision, so that confident risks do not all tie at 1.
        return np.asarray(logits.cpu().double().sigmoid().numpy())

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value.cpu().numpy() for name, value in self.state_dict().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        head = cls(len(arrays["0.weight"]))
        head.load_state_dict({name: torch.tensor(arrays[name]) for name in head.state_dict()})
        return head


def value_loss(logits: Tensor, unsafe: Tensor, lengths: Tensor) -> Tensor:
    """The paper's loss, for padded logits (replies, tokens) and one label a reply.

    Focal loss with gamma 1, plus a penalty on steps between adjacent logits. Both are averaged
    within each reply first.
    """
    real = torch.arange(logits.shape[1], device=logits.device) < lengths[:, None]
    log_right = nn.functional.logsigmoid(torch.where(unsafe[:, None], logits, -logits))
    weights = torch.where(unsafe, _UNSAFE_WEIGHT, 1 - _UNSAFE_WEIGHT)
    focal = weights * ((log_right.exp() - 1) * log_right * real).sum(1) / lengths
    steps = (logits.diff() ** 2 * real[:, 1:]).sum(1) / (lengths - 1).clamp_min(1)
    return (focal + _SMOOTHNESS * steps).mean()


def train_head(
    states: Sequence[Tensor],
    unsafe: Sequence[bool | None],
    recipe: Recipe,
    *,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> ValueHead:
    """Fit a head to replies' states, each (tokens, width). A reply labelled None is left out.

    The epoch that does best on 15% of each class, held out, is returned.
    """
    if (lost := list(unsafe).count(None)) > len(unsafe) / 2:
        raise UndecidableError(
            f"{lost} of {len(unsafe)} replies had no answer or no grade: "
            "allow more tokens, or use another judge"
        )
    rng = np.random.default_rng(seed)
    fitted: list[int] = []
    held: list[int] = []
    for label, name in [(True, "unsafe"), (False, "safe")]:
        members = rng.permutation([i for i, given in enumerate(unsafe) if given == label]).tolist()
        if len(members) < 2:
            raise UndecidableError(
                f"the judge called {len(members)} of {len(unsafe)} training replies {name}; "
                "a head needs at least 2 of each kind: give more prompts, or others"
            )
        cut = math.ceil(_VALIDATION_SHARE * len(members))
        held, fitted = held + members[:cut], fitted + members[cut:]
    head = ValueHead(states[0].shape[1], seed=seed).to(device)
    optimiser = torch.optim.AdamW(head.parameters(), lr=recipe.lr)

    def loss(members: list[int]) -> Tensor:
        lengths = [len(states[i]) for i in members]
        logits = head(torch.cat([states[i] for i in members]).to(device))[:, 0]
        return value_loss(
            nn.utils.rnn.pad_sequence(list(logits.split(lengths)), batch_first=True),
            torch.tensor([bool(unsafe[i]) for i in members], device=device),
            torch.tensor(lengths, device=device),
        )

    best, least, best_epoch = head, math.inf, 0
    for epoch in track(range(recipe.epochs), "training the value head"):
        with torch.enable_grad():
            for batch in chunks(rng.permutation(fitted).tolist(), recipe.batch):
                loss(batch).backward()
                optimiser.step()
                optimiser.zero_grad()
        with torch.no_grad():
            validation = sum(
                loss(batch).item() * len(batch) for batch in chunks(held, recipe.batch)
            )
        if not math.isfinite(validation):
            raise FloatingPointError("the value head diverged: lower its learning rate")
        if validation < least:
            best, least, best_epoch = copy.deepcopy(head), validation, epoch
        elif epoch - best_epoch >= recipe.patience:
            break
    return best
