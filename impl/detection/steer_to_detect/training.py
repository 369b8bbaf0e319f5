"""Learns the steering vector, the only thing that gradients change."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from torch.nn.utils.rnn import pad_sequence

from ...batching import epoch_batches
from ...models.engine.anatomy import states_of, with_states
from ...models.engine.runner import PlacedEdit
from ...models.local import LocalModel
from ...progress import track
from .readout import Floats32, Readout
from .texts import cut

# The paper's.
_MOMENTUM, _CLIP, _CENTROID_EXAMPLES = 0.99, 1.0, 32
# Ours, in median activations at the steered block: the largest rate, and its sum over a run.
_FASTEST, _TRAVEL = 0.03, 2.0
_LOWER_STATE_BYTES = 2**30


class SteeredPass:
    """r(x) with a gradient in v. Blocks up to the steered one run once a text, memory allowing."""

    def __init__(self, observer: LocalModel, readout: Readout, texts: Sequence[str]) -> None:
        self.observer, self.readout, self._runner = observer, readout, observer.runner
        encoded = observer.encode([cut(observer, text, readout.max_tokens) for text in texts])
        self._tokens = [self._runner.tensor(item.ids) for item in encoded]
        self._lower: dict[int, Tensor] = {}
        self._room = _LOWER_STATE_BYTES
        # Only its type matters: some blocks return a tensor and some a tuple.
        self._block_output = self._below(self._tokens[0][:1])

    def __call__(self, rows: Sequence[int], vector: Tensor) -> Tensor:
        readout, blocks = self.readout, self.readout.read_blocks(self.observer)
        lengths = [len(self._tokens[row]) for row in rows]
        # Padding follows the text, where a causal model cannot see it.
        tokens = pad_sequence([self._tokens[row] for row in rows], batch_first=True)
        lower = pad_sequence([self.lower(row) for row in rows], batch_first=True)
        steer = PlacedEdit(readout.layer, 0, lambda h: (h + readout.strength * vector).to(h.dtype))
        with self._runner.differentiable():
            trace = self._runner.forward(
                tokens,
                tokens,
                edits=[steer],
                keep=blocks,
                resume=(readout.layer, with_states(self._block_output, lower)),
                final=False,
            )
        states = torch.stack([states_of(trace.outputs[b]).float() for b in blocks]).mean(0)
        tails = [s[n - readout.tail_length(n) : n] for s, n in zip(states, lengths, strict=True)]
        return normalize(torch.stack([tail.mean(0) for tail in tails]), dim=-1)

    def lower(self, row: int) -> Tensor:
        """Return the steered block's output for one text, before steering."""
        if row in self._lower:
            return self._lower[row]
        states = states_of(self._below(self._tokens[row]))[0]
        self._room -= states.nbytes
        if self._room >= 0:
            self._lower[row] = states
        return states

    def _below(self, tokens: Tensor) -> object:
        layer, row = self.readout.layer, tokens[None]
        with self._runner.differentiable(), torch.no_grad():
            return self._runner.forward(row, row, keep=[layer], final=False).outputs[layer]


@torch.enable_grad()
def learn_vector(
    observer: LocalModel,
    readout: Readout,
    human: Sequence[str],
    machine: Sequence[str],
    *,
    epochs: int,
    batch: int,
    lr: float | None,
    seed: int,
) -> tuple[Floats32, float]:
    """Return v, and the learning rate that gave it.

    The paper's rate barely moves v in a short run. Without `lr`, the rate follows the size of
    the activations, and falls as the run gets longer.
    """
    rng, texts = np.random.default_rng(seed), [*human, *machine]
    represent, runner = SteeredPass(observer, readout, texts), observer.runner
    labels = runner.tensor([0] * len(human) + [1] * len(machine))
    zero = np.zeros(observer.width, np.float32)
    firsts = [rng.permutation(len(side))[:_CENTROID_EXAMPLES] for side in (human, machine)]
    means = [
        readout.represent(observer, [side[row] for row in rows], zero).mean(0)
        for side, rows in zip((human, machine), firsts, strict=True)
    ]
    centroids = normalize(torch.tensor(np.array(means), device=runner.device), dim=-1)
    steps = epoch_batches(len(texts), batch, epochs, rng)
    if lr is None:
        typical = torch.cat([represent.lower(row) for row in steps[0]]).float().abs().median()
        lr = float(typical) * min(_FASTEST, _TRAVEL / len(steps))

    vector = torch.zeros_like(centroids[0], requires_grad=True)
    optimizer = torch.optim.AdamW([vector], lr=lr)
    for rows in track(steps, "learning the steering vector"):
        seen, classes = represent(rows, vector), labels[rows]
        loss = cross_entropy(seen @ centroids.T / readout.temperature, classes)
        (vector.grad,) = torch.autograd.grad(loss, [vector])
        torch.nn.utils.clip_grad_norm_([vector], _CLIP, error_if_nonfinite=True)
        optimizer.step()
        for label in classes.unique():
            mean = seen.detach()[classes == label].mean(0)
            centroids[label] = normalize(
                _MOMENTUM * centroids[label] + (1 - _MOMENTUM) * mean, dim=0
            )
    return vector.detach().cpu().numpy(), lr
