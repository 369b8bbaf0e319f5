"""A language model as next-token laws, with its keys and values kept from call to call."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from ...models.engine.attention import additive_mask, attend
from ...models.engine.linear import few_rows
from ...models.engine.runner import Runner
from .laws import Law, Sampling, Tokens

_FEW_TOKENS = 32


class TreeReader:
    """Runs each token once. Slots hold a trunk, and after it the branches asked about so far.

    Every sequence must begin with the trunk. `size` is the length of the laws: output layers are
    often padded, and not alike within a family of models.
    """

    def __init__(self, runner: Runner, sampling: Sampling, size: int) -> None:
        self._runner, self._sampling, self._size = runner, sampling, size
        self._trunk: Tokens = ()
        self._stored = 0
        # By what follows the trunk: the slots of those tokens, and the law after them.
        self._branches: dict[Tokens, list[int]] = {(): []}
        self._laws: dict[Tokens, Law] = {}
        self._slots: dict[int, Tensor] = {}

    def settle(self, trunk: Tokens) -> None:
        """Lengthen the trunk. Keys along it are kept, and the other branches are dropped."""
        taken = trunk[len(self._trunk) :]
        while taken not in self._branches:
            taken = taken[:-1]
        start, sources = min(self._stored, len(self._trunk)), self._branches[taken]
        with torch.inference_mode():
            for slots in self._slots.values():
                slots[..., start : start + len(sources), :] = slots[..., sources, :]
        # The last token runs with the next tree, whose root it is.
        self._trunk, self._stored = trunk, min(start + len(sources), len(trunk) - 1)
        self._branches, self._laws = {(): []}, {}

    def __call__(self, sequences: Sequence[Tokens]) -> list[Law]:
        tails = [sequence[len(self._trunk) :] for sequence in sequences]
        # The trunk runs only once, so its law is read whether or not it is wanted yet.
        wanted = dict.fromkeys([(), *tails] if self._trunk else tails)
        if absent := [tail for tail in wanted if tail not in self._laws]:
            with self._runner.inference():
                self._laws |= zip(absent, self._compute(absent), strict=True)
        return [self._laws[tail] for tail in tails]

    def _compute(self, tails: list[Tokens]) -> list[Law]:
        first, trunk = self._stored, len(self._trunk)
        # Each new token, with how much of the trunk it sees and which other slots.
        nodes: list[tuple[int, int, list[int]]]
        nodes = [(self._trunk[at], at + 1, []) for at in range(first, trunk)]
        for tail in sorted(tails, key=len):
            for end in range(1, len(tail) + 1):
                # A token that ran earlier without being read runs again, for its state.
                if tail[:end] not in self._branches or end == len(tail):
                    line = [*self._branches[tail[: end - 1]], first + len(nodes)]
                    self._branches[tail[:end]] = line
                    nodes.append((tail[end - 1], trunk, line))
        reads = [(self._branches[tail][-1] if tail else trunk - 1) - first for tail in tails]
        budget = self._runner.budget
        with few_rows() if len(nodes) <= _FEW_TOKENS else nullcontext():
            states = [self._run(nodes[at : at + budget]) for at in range(0, len(nodes), budget)]
            chunks = self._runner.logit_chunks(torch.cat(states)[reads])
            rows = (row for _, logits in chunks for row in logits.cpu().numpy())
            laws = [self._sampling.law(row[: self._size]) for row in rows]
        return [np.pad(x, (0, self._size - len(x))) if len(x) < self._size else x for x in laws]

    def _run(self, nodes: list[tuple[int, int, list[int]]]) -> Tensor:
        runner, end = self._runner, self._stored + len(nodes)
        visible = np.zeros((1, len(nodes), end), bool)
        for row, (_, trunk, line) in zip(visible[0], nodes, strict=True):
            row[:trunk] = row[line] = True
        mask: Tensor | None = None

        def attention(
            layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
        ) -> Tensor:
            nonlocal mask
            if mask is None:
                mask = additive_mask(torch.from_numpy(visible), query, key)
            keys, values = self._store(2 * layer, key), self._store(2 * layer + 1, value)
            return attend(query, keys, values, mask, scale)

        # A draft may lack a row for the target's padding. Misreading it costs speed alone.
        highest = runner.anatomy.config.vocab_size - 1
        tokens = runner.tensor([[min(token, highest) for token, _, _ in nodes]])
        positions = runner.tensor(visible.sum(-1) - 1)
        trace = runner.forward(tokens, runner.tensor(0), attention=attention, positions=positions)
        self._stored = end
        return trace.final[0]

    def _store(self, index: int, new: Tensor) -> Tensor:
        start, end = self._stored, self._stored + new.shape[2]
        slots = self._slots.get(index, new[:, :, :0])
        if slots.shape[2] < end:
            room = new.new_empty(1, new.shape[1], 2 * end - start, new.shape[3])
            slots = self._slots[index] = torch.cat([slots[:, :, :start], room], 2)
        slots[:, :, start:end] = new
        return slots[:, :, :end]
