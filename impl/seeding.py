"""Seeded use of torch's global generators, which initialisation and dropout draw from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def seeded(seed: int, *devices: torch.device) -> Iterator[None]:
    """Seed the CPU and these devices inside the block, and give the caller's state back."""
    seed = int(seed)  # torch refuses numpy's integers.
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        for device in {*devices} - {torch.device("cpu")}:
            backend = torch.get_device_module(device)
            stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield
