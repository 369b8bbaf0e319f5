"""Recurrent actor-critics, any number of them held as one network with a leading agent axis."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...checks import check_whole
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .environment import Array, Spaces

Memory = tuple[Tensor, Tensor]
_KIND = "set of co-play agents"


@dataclass(frozen=True)
class Architecture:
    """2 x 2 convolutions, dense layers, an LSTM or a GRU, and a linear readout z."""

    channels: tuple[int, ...] = ()
    dense: tuple[int, ...] = (32,)
    memory: int = 32
    cell: str = "gru"

    def __post_init__(self) -> None:
        for name in ("channels", "dense"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        check_whole(dense=len(self.dense), width=min(self.memory, *self.channels, *self.dense, 1))
        if self.cell not in ("gru", "lstm"):
            raise InputError(f"cell is 'gru' or 'lstm', not {self.cell!r}")

    def layers(self, spaces: Spaces) -> dict[str, tuple[int, int]]:
        """Each layer's inputs and outputs. The decoder mirrors the encoder."""
        flat = spaces.size
        layers: dict[str, tuple[int, int]] = {}
        if self.channels:
            if not spaces.image or min(spaces.image[1:]) <= len(self.channels):
                raise InputError("convolutions need an image that is larger than their number")
            planes, *sides = spaces.image
            flat += self.channels[-1] * prod(side - len(self.channels) for side in sides)
            flat -= prod(spaces.image)
            for i, (below, above) in enumerate(pairwise((planes, *self.channels))):
                layers |= {f"conv{i}": (4 * below, above), f"unconv{i}": (4 * above, below)}
        for i, (below, above) in enumerate(pairwise((flat, *self.dense))):
            layers |= {f"dense{i}": (below, above), f"undense{i}": (above, below)}
        gates = self.memory * (3 if self.cell == "gru" else 4)
        return layers | {
            "input": (self.dense[-1], gates),
            "recurrent": (self.memory, gates),
            "readout": (self.memory, self.memory),
            "heads": (self.memory, spaces.actions + 1),
            "unreadout": (self.memory + spaces.actions, self.dense[-1]),
        }


PAPER_ARCHITECTURE = Architecture((64, 32), (512, 512), 256, "lstm")


@dataclass(frozen=True, eq=False)
class Agents:
    """Every tensor, of weights or of data, has the agent as its first axis."""

    architecture: Architecture
    spaces: Spaces
    weights: dict[str, Tensor]

    @classmethod
    def untrained(
        cls, architecture: Architecture, spaces: Spaces, seeds: Sequence[int]
    ) -> "Agents":
        check_whole(agents=len(seeds))
        rngs, weights = [np.random.default_rng(seed) for seed in seeds], {}
        for name, shape in architecture.layers(spaces).items():
            # Small heads start the policy near uniform.
            spread = (0.01 if name == "heads" else 1) / shape[0] ** 0.5
            drawn = np.stack([rng.standard_normal(shape, np.float32) for rng in rngs])
            weights[name] = torch.from_numpy(drawn) * spread
            weights[f"{name}.bias"] = weights[name].new_zeros(len(seeds), 1, shape[1])
        return cls(architecture, spaces, weights)

    @classmethod
    def joined(cls, parts: Sequence["Agents"]) -> "Agents":
        if len({(part.architecture, part.spaces) for part in parts}) != 1:
            raise InputError("only agents of one architecture and one game can be joined")
        weights = {name: torch.cat([p.weights[name] for p in parts]) for name in parts[0].weights}
        return replace(parts[0], weights=weights)

    def __len__(self) -> int:
        return len(self.weights["heads"])

    def __getitem__(self, indices: Any) -> "Agents":
        """A copy of the agents at an index, a slice, or an array of indices, flattened."""
        rows = torch.from_numpy(np.ravel(np.arange(len(self))[indices]).copy())
        return replace(self, weights={k: w.detach()[rows] for k, w in self.weights.items()})

    def to(self, device: torch.device | str) -> "Agents":
        return replace(self, weights={k: w.to(device) for k, w in self.weights.items()})

    @property
    def device(self) -> torch.device:
        return self.weights["heads"].device

    def arrays(self) -> dict[str, Array]:
        return {name: weight.detach().cpu().numpy() for name, weight in self.weights.items()}

    def save(self, path: FilePath) -> None:
        save_arrays(path, _KIND, self.arrays(), self.settings())

    @classmethod
    def load(cls, path: FilePath) -> "Agents":
        with saved_arrays(path, _KIND) as (arrays, settings):
            return cls.restored(arrays, settings)

    def settings(self) -> list[dict[str, Any]]:
        return [asdict(self.architecture), asdict(self.spaces)]

    @classmethod
    def restored(cls, arrays: dict[str, Array], settings: list[dict[str, Any]]) -> "Agents":
        design, spaces = settings
        weights = {name: torch.tensor(array) for name, array in arrays.items()}
        return cls(Architecture(**design), Spaces(**spaces), weights)

    def latents(self, seen: Tensor, memory: Memory | None = None) -> tuple[Tensor, Memory]:
        """z for observations (agent, time, game, size). Without `memory`, games start afresh."""
        inputs = self._linear("input", self._encode(seen))
        if memory is None:
            memory = (seen.new_zeros(len(self), seen.shape[2], self.architecture.memory),) * 2
        states = []
        for gates in inputs.unbind(1):
            memory = self._remember(gates, memory)
            states.append(memory[0])
        return self._linear("readout", torch.stack(states, 1)), memory

    def heads(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' logits, and the value."""
        both = self._linear("heads", z)
        return both[..., :-1], both[..., -1]

    def predict(self, z: Tensor, own_actions: Tensor) -> Tensor:
        """The next observation. The partner's action is not an input: z has to anticipate it."""
        action = functional.one_hot(own_actions, self.spaces.actions).to(z.dtype)
        x = self._linear("unreadout", torch.cat([z, action], -1))
        for i in reversed(range(len(self.architecture.dense))):
            x = self._linear(f"undense{i}", x.relu())
        if not (channels := self.architecture.channels):
            return x
        sides = [side - len(channels) for side in self.spaces.image[1:]]
        image, rest = x.tensor_split([prod(sides) * channels[-1]], -1)
        image = image.unflatten(-1, (*sides, -1))
        for i in reversed(range(len(channels))):
            image = self._convolve(f"unconv{i}", functional.pad(image.relu(), (0, 0, 1, 1, 1, 1)))
        return torch.cat([image.movedim(-1, -3).flatten(-3), rest], -1)

    def _encode(self, x: Tensor) -> Tensor:
        if self.architecture.channels:
            image, rest = x.tensor_split([prod(self.spaces.image)], -1)
            image = image.unflatten(-1, self.spaces.image).movedim(-3, -1)
            for i in range(len(self.architecture.channels)):
                image = self._convolve(f"conv{i}", image).relu()
            x = torch.cat([image.flatten(-3), rest], -1)
        for i in range(len(self.architecture.dense)):
            x = self._linear(f"dense{i}", x).relu()
        return x

    def _remember(self, inputs: Tensor, memory: Memory) -> Memory:
        state, cell = memory
        recalled = self._linear("recurrent", state)
        if self.architecture.cell == "lstm":
            write, keep, new, show = (inputs + recalled).chunk(4, -1)
            cell = keep.sigmoid() * cell + write.sigmoid() * _tanh(new)
            return show.sigmoid() * _tanh(cell), cell
        sizes = [2 * state.shape[-1], state.shape[-1]]
        (gates, new), (old_gates, old) = (torch.split(x, sizes, -1) for x in (inputs, recalled))
        reset, keep = (gates + old_gates).sigmoid().chunk(2, -1)
        return torch.lerp(_tanh(torch.addcmul(new, reset, old)), state, keep), cell

    def _convolve(self, name: str, image: Tensor) -> Tensor:
        shifts = slice(None, -1), slice(1, None)
        patches = [image[..., rows, columns, :] for rows in shifts for columns in shifts]
        return self._linear(name, torch.cat(patches, -1))

    def _linear(self, name: str, x: Tensor) -> Tensor:
        y = torch.baddbmm(self.weights[f"{name}.bias"], x.flatten(1, -2), self.weights[name])
        return y.view(*x.shape[:-1], -1)


def require_agents(*given: object) -> None:
    if not all(isinstance(one, Agents) for one in given):
        raise InputError("expected Agents: of a population, pass its .pool or its .final")


def _tanh(x: Tensor) -> Tensor:
    """Several times faster than torch's own on some processors."""
    return 2 * (2 * x).sigmoid() - 1
