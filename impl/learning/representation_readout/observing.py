"""Read a model's features without leaving a trace on its training."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from ...errors import InputError

Inputs = Tensor | Mapping[str, Tensor]
Examples = tuple[Inputs, Tensor] | Dataset[Any]


@contextmanager
def undisturbed(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Evaluation mode, after which modes, buffers and global random states are as they were."""
    modes = {module: module.training for module in model.modules()}
    buffers = [
        (module, name, buffer)
        for module in modes
        for name, buffer in module.named_buffers(recurse=False)
    ]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = [] if device.type == "cpu" else [device]
    try:
        for module in modes:
            module.training = False
        # Lend copies: writing the values back would break a backward pass that is still to come.
        for module, name, buffer in buffers:
            setattr(module, name, buffer.clone())
        with (
            torch.random.fork_rng(devices, device_type=device.type),
            torch.no_grad(),
            # Autocast would cache weights that have no gradient, and the next step would use them.
            torch.autocast(device.type, enabled=False),
        ):
            yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
        for module, mode in modes.items():
            module.training = mode
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def fixed_sample(examples: Examples, limit: int, seed: int) -> tuple[Inputs, Tensor]:
    """Copy up to `limit` examples in a seeded order, so that every checkpoint sees the same."""
    if isinstance(examples, DataLoader | IterableDataset):
        raise InputError(
            "reading a loader or stream would change the order of training: "
            "pass (inputs, labels), or a dataset with a length, such as loader.dataset"
        )

    def order(count: int) -> Tensor:
        if not count:
            raise InputError("there are no examples")
        return torch.from_numpy(np.random.default_rng(seed).permutation(count)[:limit])

    given: Any = examples
    if isinstance(examples, Dataset):
        drawn = [examples[index] for index in order(len(given)).tolist()]
        try:
            given = default_collate(drawn)
        except (TypeError, RuntimeError):
            raise InputError("a dataset's examples must be tensors of one shape") from None
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError("examples must be (inputs, labels), or a dataset of such pairs")
    inputs, labels = given
    columns = list(inputs.values()) if isinstance(inputs, Mapping) else [inputs]
    if not all(isinstance(part, Tensor) and part.ndim for part in (*columns, labels)):
        raise InputError("inputs and labels must be tensors with a row for each example")
    if labels.ndim != 1 or labels.is_floating_point():
        raise InputError("labels must be class numbers, in an integer tensor of one dimension")
    if any(len(column) != len(labels) for column in columns):
        raise InputError(f"there are {len(labels)} labels for {len(columns[0])} inputs")
    rows = order(len(labels))
    return _rows(inputs, rows, torch.device("cpu")), labels[rows].long().cpu()


def _rows(inputs: Inputs, rows: Tensor, device: torch.device) -> Inputs:
    if isinstance(inputs, Mapping):
        return {name: column.detach()[rows].to(device) for name, column in inputs.items()}
    return inputs.detach()[rows].to(device)


def _check_position(inputs: Inputs, position: int, length: int) -> None:
    if not -length <= position < length:
        raise InputError(f"there is no position {position} in a sequence of {length}")
    mask = inputs.get("attention_mask") if isinstance(inputs, Mapping) else None
    if mask is not None and mask.shape[1:] == (length,) and not mask[:, position].all():
        raise InputError(f"position {position} is padding in some examples: pad on the other side")


def features_and_logits(
    model: nn.Module, head: nn.Linear, inputs: Inputs, batch: int, position: int | None
) -> tuple[Tensor, Tensor]:
    """What enters and leaves the head, for each example. Call it inside `undisturbed`."""
    calls: list[list[Tensor]] = []

    def keep(
        _: nn.Module, given: tuple[Tensor, ...], named: dict[str, Tensor], logits: Tensor
    ) -> None:
        both = [(*given, *named.values())[0], logits]
        if position is not None and logits.ndim == 3:
            _check_position(inputs, position, logits.shape[1])
            both = [part[:, position] for part in both]
        calls.append([part.to("cpu", copy=True).double() for part in both])

    count = len(next(iter(inputs.values())) if isinstance(inputs, Mapping) else inputs)
    with head.register_forward_hook(keep, with_kwargs=True):
        for done, rows in enumerate(torch.arange(count).split(batch), 1):
            part = _rows(inputs, rows, next(model.parameters()).device)
            _ = model(**part) if isinstance(part, Mapping) else model(part)
            if len(calls) != done:
                raise InputError("the model must call its head exactly once in a forward pass")
            if (shape := tuple(calls[-1][0].shape))[:-1] != (len(rows),):
                raise InputError(
                    f"the head reads shape {shape}, not one vector for each example; "
                    "in a sequence, choose the token with position="
                )
    features, logits = (torch.cat(parts) for parts in zip(*calls, strict=True))
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)
    return features, logits
