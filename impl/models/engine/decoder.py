"""Step-wise decoding of many rows, with candidates and rollback."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .attention import additive_mask, attend
from .layout import Job, Reads, Tree
from .linear import few_rows
from .runner import PlacedEdit, Runner
from .tree_attention import TreeAttention


class Decoder:
    """Rows that advance a token at a time, from preallocated key and value slots.

    `propose` runs candidate next tokens without committing to any; `accept` takes one a row.

    Attributes:
        states: Each row's final normalised state after its last token, (rows, width).
        rows: Which prompt each row continues. `keep` changes it.
    """

    def __init__(
        self, runner: Runner, prompts: Sequence[Job], room: int, edits: Sequence[PlacedEdit] = ()
    ) -> None:
        """Read the prompts, and leave `room` for that many further tokens or candidates."""
        self._runner, self._edits = runner, edits
        self.rows = np.arange(len(prompts))
        self._lengths = np.array([len(prompt.tokens) for prompt in prompts])
        self._prompt_lengths = self._lengths.copy()
        self._flags = np.array([prompt.later_flags for prompt in prompts])
        self._capacity = int(self._lengths.max()) + room
        self._slots: dict[int, tuple[Tensor, Tensor]] = {}
        self._proposed: Tensor | None = None
        with runner.inference():
            first = self._prefill(prompts)
            # Every state since the prompt, so that rolling back needs no forward pass.
            self._history = first.new_empty(len(prompts), room + 1, first.shape[1])
            self._history[:, 0] = first

    @property
    def generated(self) -> np.typing.NDArray[np.int64]:
        """How many tokens each row has accepted."""
        return np.asarray(self._lengths - self._prompt_lengths)

    @property
    def states(self) -> Tensor:
        return self._history[self._each_row, self._runner.tensor(self.generated)]

    def logits(self) -> Tensor:
        """Return each row's next-token logits."""
        with self._runner.inference(), few_rows():
            return self._runner.logits(self.states)

    def propose(self, candidates: Tensor) -> Tensor:
        """Run alternatives (rows, k) for the next token; return their states (rows, k, width)."""
        runner, count = self._runner, candidates.shape[1]
        if len(candidates) != len(self.rows):
            raise ValueError(f"expected candidates for {len(self.rows)} rows")
        if (self.generated + count >= self._history.shape[1]).any():
            raise ValueError("the decoder is full: give it more room")
        lengths = runner.tensor(self._lengths)[:, None]
        self._targets = lengths + torch.arange(count, device=runner.device)
        columns = torch.arange(int(self._lengths.max()) + count, device=runner.device)
        self._visible = (columns < lengths[..., None]) | (columns == self._targets[..., None])
        self._mask: Tensor | None = None
        with runner.inference(), few_rows():
            self._proposed = runner.forward(
                candidates,
                runner.tensor(self._flags[self.rows, None]),
                attention=self._attend,
                positions=lengths.expand(-1, count),
                edits=self._edits,
            ).final
        return self._proposed

    def accept(self, choices: ArrayLike = 0) -> None:
        """Commit each row to one of the candidates just proposed, by its index."""
        if self._proposed is None:
            raise ValueError("nothing has been proposed")
        rows, chosen = self._each_row, self._runner.tensor(np.broadcast_to(choices, len(self.rows)))
        with torch.inference_mode():
            states = self._proposed[rows, chosen]
            if np.any(choices):
                place, source = self._targets[:, 0], self._targets[rows, chosen]
                for slots in self._all_slots:
                    slots[rows, :, place] = slots[rows, :, source]
            self._lengths += 1
            self._history[rows, self._runner.tensor(self.generated)] = states
        self._proposed = None

    def rollback(self, tokens: ArrayLike) -> None:
        """Forget each row's last accepted tokens: one count for all rows, or one a row."""
        counts = np.broadcast_to(tokens, len(self.rows))
        if (counts < 0).any() or (counts > self.generated).any():
            raise ValueError("a row can roll back only the tokens that it has accepted")
        self._lengths -= counts
        self._proposed = None

    def keep(self, alive: ArrayLike) -> np.typing.NDArray[np.int64]:
        """Drop the rows that are not `alive`. Returns the former index of each remaining row."""
        flags = np.asarray(alive, dtype=bool)
        count = int(flags.sum())
        # The last rows move into the gaps, so that few slots are copied.
        gaps, movers = np.flatnonzero(~flags[:count]), count + np.flatnonzero(flags[count:])
        order = np.arange(count)
        order[gaps] = movers
        with torch.inference_mode():
            for gap, mover in zip(gaps.tolist(), movers.tolist(), strict=True):
                used = self._lengths[mover]
                self._history[gap] = self._history[mover]
                for slots in self._all_slots:
                    slots[gap, :, :used] = slots[mover, :, :used]
        self.rows, self._lengths = self.rows[order], self._lengths[order]
        self._prompt_lengths, self._proposed = self._prompt_lengths[order], None
        return order

    @property
    def _each_row(self) -> Tensor:
        return torch.arange(len(self.rows), device=self._runner.device)

    @property
    def _all_slots(self) -> list[Tensor]:
        return [slots for pair in self._slots.values() for slots in pair]

    def _prefill(self, prompts: Sequence[Job]) -> Tensor:
        runner = self._runner
        jobs = [Job(job.tokens, job.flags, np.arange(len(job.tokens))) for job in prompts]
        tree, attention = Tree(jobs, runner.budget, runner.block), TreeAttention()
        reads = Reads(tree)
        last_states: dict[int, Tensor] = {}
        for step in tree:
            served, nodes = reads.within(step)
            rows = reads.owners[served]
            positions = served - reads.starts[rows]
            places = runner.tensor(rows), runner.tensor(positions), runner.tensor(nodes)
            attention.sink = partial(self._store, *places)
            final = runner.run(step, attention, edits=self._edits).final[0]
            last = positions == self._lengths[rows] - 1
            last_states |= dict(zip(rows[last], final[runner.tensor(nodes[last])], strict=True))
        return torch.stack([last_states[row] for row in range(len(prompts))])

    def _store(
        self, rows: Tensor, positions: Tensor, nodes: Tensor, layer: int, key: Tensor, value: Tensor
    ) -> None:
        if layer not in self._slots:
            # Zeros, since a masked NaN would still poison the attention.
            keys, values = (
                new.new_zeros(len(self.rows), new.shape[1], self._capacity, new.shape[3])
                for new in (key, value)
            )
            self._slots[layer] = (keys, values)
        for slots, new in zip(self._slots[layer], (key, value), strict=True):
            slots[rows, :, positions] = new[0].transpose(0, 1)[nodes]

    def _attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        if self._mask is None:
            self._mask = additive_mask(self._visible, query, key)
        where = self._targets[:, None, :, None]
        keys, values = (
            slots[: len(query), :, : self._mask.shape[-1]].scatter_(2, where.expand_as(new), new)
            for slots, new in zip(self._slots[layer], (key, value), strict=True)
        )
        return attend(query, keys, values, self._mask, scale)
