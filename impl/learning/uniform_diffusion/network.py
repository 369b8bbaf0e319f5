"""A default network. Reconstructed: rotary positions, with time added to the embeddings."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...checks import check_whole
from ...errors import InputError
from ...seeding import seeded

_TIME_FEATURES = 8


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )

    def forward(self, states: Tensor, turns: Tensor) -> Tensor:
        pairs = self.project(states).unflatten(-1, (3, self.heads, -1, 2))
        points = torch.view_as_complex(pairs.to(turns.real.dtype))
        turned = torch.view_as_real(points * turns).flatten(-2).to(pairs.dtype)
        query, key, value = (part.transpose(1, 2) for part in turned.unbind(2))
        mixed = functional.scaled_dot_product_attention(query, key, value)
        states = states + self.merge(mixed.transpose(1, 2).flatten(2))
        result: Tensor = states + self.feed(states)
        return result


class Transformer(nn.Module):
    """Bidirectional, for any length, and usable with each of `Diffusion`'s outputs."""

    def __init__(
        self, vocabulary: int, width: int = 32, layers: int = 2, heads: int = 2, *, seed: int = 0
    ) -> None:
        super().__init__()
        self.sizes = {"vocabulary": vocabulary, "width": width, "layers": layers, "heads": heads}
        check_whole(**self.sizes)
        if width % (2 * heads):
            raise InputError("width must be a multiple of twice the number of heads")
        with seeded(seed):
            self.tokens = nn.Embedding(vocabulary + 1, width)
            self.absorbed = nn.Embedding(2, width)
            self.time = nn.Linear(_TIME_FEATURES, width)
            self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(layers))
            self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, x_t: Tensor, t: Tensor, absorbers: Tensor | None = None) -> Tensor:
        waves = torch.cos(t[:, None] * torch.pi * torch.arange(1, _TIME_FEATURES + 1).to(t))
        states = self.tokens(x_t) + self.time(waves)[:, None]
        if absorbers is not None:
            # The posterior depends on the absorbers only through where they equal x_t.
            states = states + self.absorbed((x_t == absorbers).long())
        pairs = self.sizes["width"] // self.sizes["heads"] // 2
        angles = torch.outer(torch.arange(x_t.shape[1]), 1000 ** -(torch.arange(pairs) / pairs))
        # Queries and keys turn with their position, and values do not.
        angles = angles[:, None, None] * torch.tensor([1, 1, 0])[:, None, None]
        # Half precision has no complex arithmetic.
        angles = angles.to(states.device, torch.promote_types(states.dtype, torch.float32))
        turns = torch.polar(torch.ones_like(angles), angles)
        for block in self.blocks:
            states = block(states, turns)
        logits: Tensor = self.head(states)
        return logits
