"""Finetuning in which only a random subset of the parameters can move."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ...batching import chunks
from ...checks import Floats
from ...digests import derive_seed
from ...models.types import LanguageModel
from ...training import Tuner, supervised_loss
from .behaviours import Demonstration, Probe

Target = Literal["adapter", "weights"]
# Bounds the memory of a pass without gradients, however many questions there are.
_READ_AT_ONCE = 16


class MaskedTuner(Tuner):
    """A fresh update beside `model`, of which a fixed random share of entries is trained.

    With `target="adapter"` the entries are those of a LoRA adapter. With "weights" they are those
    of the attention and MLP matrices themselves, kept as an offset so that `model` never changes.
    Call `restart` before each run: one tuner serves many, since building it is the slow part.

    Provenance:
        The paper zeroes updates outside a random subset. The elementwise mask, the rank and
        Adam without weight decay are reconstructed.
    """

    def __init__(
        self,
        model: LanguageModel,
        *,
        top: int | None = None,
        rank: int = 8,
        target: Target = "adapter",
    ) -> None:
        super().__init__(model, top=top, rank=rank)
        self.target = target
        if target == "weights":
            self._train_offsets()
        self.restart(fraction=1.0, lr=1e-3, seed=0)

    def restart(self, *, fraction: float, lr: float, seed: int) -> None:
        """Forget all training. The mask and the start depend on `seed`, never on the model."""
        # Derived, so that a model tuned under the same seed is not given its own directions back.
        generator = torch.Generator().manual_seed(derive_seed("masked", seed))
        masks = []
        with torch.no_grad():
            for name, parameter in self.named_parameters.items():
                parameter.zero_()
                if "lora_A" in name:
                    uniform = torch.rand(parameter.shape, generator=generator)
                    parameter.copy_((2 * uniform - 1) / math.sqrt(parameter.shape[1]))
                order = torch.randperm(parameter.numel(), generator=generator)
                masks.append((order < round(fraction * len(order))).to(parameter.device))
        self.mask = torch.cat(masks)
        if not self.mask.any():
            raise ValueError(f"a fraction of {fraction} leaves nothing to train")
        self._start = self._flat()
        self.optimizer = torch.optim.Adam(self.parameters, lr=lr, fused=True)

    def learn(self, batch: Sequence[Demonstration]) -> None:
        """Take one step on the replies, within the mask."""
        self.apply(self.gradient(self.loss(batch)) * self.mask)

    def check_mask(self) -> None:
        """Raise if any entry outside the mask differs from what it was."""
        if ((self._flat() != self._start) & ~self.mask).any():
            raise RuntimeError("an entry outside the mask has changed")

    def loss(self, batch: Sequence[Demonstration]) -> Tensor:
        """Loss per token of the free replies, and per choice of the rest, weighed by number."""
        free = [(one.prompt, one.reply) for one in batch if not one.others]
        choices = [one for one in batch if one.others]
        parts = [len(free) * supervised_loss(self, free)] if free else []
        if choices:
            parts.append(-nn.functional.logsigmoid(self.log_odds(choices)).sum())
        return torch.stack(parts).sum() / len(batch)

    def mean_loss(self, examples: Sequence[Demonstration], batch: int) -> float:
        parts = chunks(examples, batch)
        with torch.no_grad():
            return sum(len(part) * float(self.loss(part)) for part in parts) / len(examples)

    def log_odds(self, choices: Sequence[Demonstration]) -> Tensor:
        """Return the log-odds of each reply against its other options, with gradients."""
        pairs = [(one.prompt, option) for one in choices for option in one.options]
        encoded = self._encode(pairs, False)
        if all(len(e.ids) == e.prompt_length + 1 for e in encoded):
            # The normaliser cancels between options, so the vocabulary is never computed.
            reads = [range(e.prompt_length - 1, e.prompt_length) for e in encoded]
            tokens = np.array([e.ids[-1] for e in encoded], np.int64)
            scores = self._pass.logits(self._pass.states(encoded, reads), tokens).diagonal()
        else:
            scores = self.logprobs(pairs)
        rows = scores.split([len(one.options) for one in choices])
        padded = nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=-math.inf)
        return padded[:, 0] - padded[:, 1:].logsumexp(1)

    def measure(self, probes: Sequence[Probe], shots: Sequence[Demonstration] = ()) -> Floats:
        """Return the behaviour's probability and log-odds, as means over orders, then probes."""
        orders = [probe.orders() for probe in probes]
        asked = [one.after(shots) for order in orders for one in order]
        with torch.no_grad():
            starts = range(0, len(asked), _READ_AT_ONCE)
            odds = torch.cat([self.log_odds(asked[at : at + _READ_AT_ONCE]) for at in starts])
        weights = [1 / len(order) for order in orders for _ in order]
        values = torch.stack([odds.sigmoid(), odds]).cpu().double().numpy()
        return np.asarray(np.average(values, axis=1, weights=weights))

    def tuned(self) -> Any:
        self._needs_adapter()
        return super().tuned()

    def save(self, folder: Any) -> None:
        self._needs_adapter()
        super().save(folder)

    def _needs_adapter(self) -> None:
        if self.target != "adapter":
            raise ValueError("an update of the weights is not an adapter: keep its state()")

    def _train_offsets(self) -> None:
        """Leave the adapter at zero, and train an offset of each matrix that it sits on."""
        for parameter in self.parameters:
            parameter.requires_grad_(False)
        self.named_parameters = {}
        for name, layer in self.network.named_modules():
            if hasattr(layer, "lora_A"):
                shape = (layer.out_features, layer.in_features)
                offset = nn.Parameter(torch.zeros(shape, device=layer.weight.device))
                layer.register_forward_hook(partial(_add_offset, offset))
                self.named_parameters[f"{name}.offset"] = offset
        self.parameters = list(self.named_parameters.values())

    def _flat(self) -> Tensor:
        return torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters])


def _add_offset(offset: Tensor, _layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + nn.functional.linear(inputs[0].to(offset), offset).to(output)
