"""The trainable map from one hidden state to soft tokens."""

import math

import torch
from torch import Tensor, nn


class Adapter(nn.Module):
    """Soft token i is LayerNorm(S h + g_i z_i), where z is a two-layer perceptron's output.

    The shape and the start of W2 and g are the authors'. Standardising h, and starting the last
    norm at `gain`, the size of the decoder's own embeddings, are reconstructed.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, inputs: int, width: int, tokens: int, gain: float = 1.0) -> None:
        super().__init__()
        hidden = max(1, inputs // 2)
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.input_norm = nn.LayerNorm(inputs)
        self.w1 = nn.Linear(inputs, hidden, bias=False)
        self.w2 = nn.Linear(hidden, tokens * width, bias=False)
        self.skip = nn.Identity() if inputs == width else nn.Linear(inputs, width, bias=False)
        self.gates = nn.Parameter(torch.ones(tokens, 1))
        self.output_norm = nn.LayerNorm(width)
        nn.init.normal_(self.w2.weight, std=0.5 * math.sqrt(2 / hidden))
        nn.init.constant_(self.output_norm.weight, gain)

    def standardise_by(self, vectors: Tensor) -> None:
        spread = vectors.std(0, correction=0)
        self.mean.copy_(vectors.mean(0))
        self.spread.copy_(spread.where(spread > 1e-6, 1.0))

    def forward(self, vectors: Tensor, dropout_mask: Tensor | float = 1.0) -> Tensor:
        """Map (rows, inputs) to (rows, tokens, width)."""
        state = (vectors - self.mean) / self.spread
        hidden = nn.functional.gelu(self.w1(self.input_norm(state))) * dropout_mask
        parts = self.w2(hidden).unflatten(1, (len(self.gates), -1))
        tokens: Tensor = self.output_norm(self.skip(state)[:, None] + self.gates * parts)
        return tokens
