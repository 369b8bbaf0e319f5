"""The spectra of a peft model's LoRA products, through training."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...checks import Floats, check_whole
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .spectra import effective_rank, product_spectrum


def lora_spectra(model: torch.nn.Module, adapter: str | None = None) -> dict[str, Floats]:
    """Return the singular values of scaling * B A for each adapted layer, by its name.

    Linear layers, embeddings and convolutions are read. `adapter` is by default the active one.
    """
    from peft.tuners.lora import LoraLayer

    spectra = {}
    for name, layer in model.named_modules():
        if not isinstance(layer, LoraLayer):
            continue
        held = [key for key in ([adapter] if adapter else layer.active_adapters) if key in layer.r]
        if len(held) > 1:
            raise InputError(f"several adapters are active ({', '.join(held)}): pass adapter=")
        for key in held:
            spectra[name] = abs(layer.scaling[key]) * product_spectrum(*_factors(name, layer, key))
    if not spectra:
        named = f" named {adapter!r}" if adapter else ""
        raise InputError(f"the model has no LoRA adapter{named}: pass a peft model, not merged")
    return spectra


def _factors(name: str, layer: Any, key: str) -> tuple[torch.Tensor, torch.Tensor]:
    if key in layer.lora_embedding_A:
        up, down = layer.lora_embedding_B[key], layer.lora_embedding_A[key]
    else:
        up, down = (getattr(side[key], "weight", None) for side in (layer.lora_B, layer.lora_A))
    if up is None or down is None or not up.shape[1] == down.shape[0] == layer.r[key]:
        raise InputError(f"the update of {name} is not one product of two matrices")
    return up.flatten(1), down.flatten(1)


@dataclass
class SpectrumHistory:
    """The steps that were recorded, and by layer the singular values at each."""

    steps: list[int]
    spectra: dict[str, list[Floats]]

    def effective_ranks(self) -> Floats:
        """Return the mean over layers at each record. Zero products take no part (NaN if all)."""
        if not self.steps:
            raise InputError("nothing has been recorded yet")
        ranks = np.ma.masked_invalid([effective_rank(layer) for layer in self.spectra.values()])
        return np.asarray(ranks.mean(0).filled(np.nan))

    def save(self, path: FilePath) -> None:
        settings = {"steps": self.steps, "layers": list(self.spectra)}
        save_arrays(path, "spectrum history", self.spectra, settings)

    @staticmethod
    def load(path: FilePath) -> "SpectrumHistory":
        with saved_arrays(path, "spectrum history") as (arrays, saved):
            return SpectrumHistory(saved["steps"], {n: list(arrays[n]) for n in saved["layers"]})


class SpectrumTracker:
    """Adds to `history` when asked, or as an optimiser steps. It never changes the model."""

    def __init__(self, model: torch.nn.Module, adapter: str | None = None) -> None:
        self._model, self._adapter, self._steps = model, adapter, 0
        self.history = SpectrumHistory([], {name: [] for name in lora_spectra(model, adapter)})

    def record(self, step: int) -> None:
        spectra = lora_spectra(self._model, self._adapter)
        if spectra.keys() != self.history.spectra.keys():
            raise InputError("the adapted layers have changed since tracking began")
        self.history.steps.append(step)
        for name, values in spectra.items():
            self.history.spectra[name].append(values)

    @contextmanager
    def following(
        self, optimizer: torch.optim.Optimizer, every: int = 1
    ) -> Iterator[SpectrumHistory]:
        """Inside the block, record after each `every` steps of `optimizer`."""
        check_whole(every=every)

        def after_step(*_: object) -> None:
            self._steps += 1
            if self._steps % every == 0:
                self.record(self._steps)

        with optimizer.register_step_post_hook(after_step):
            yield self.history


def track_spectrum(peft_model: torch.nn.Module, adapter: str | None = None) -> SpectrumTracker:
    """Return a tracker of the model's LoRA products, with nothing recorded yet."""
    return SpectrumTracker(peft_model, adapter)
