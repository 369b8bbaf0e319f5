"""Log-probabilities of chosen tokens, under one set of edits or a sweep of several."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .layout import Ints, Job, Pass, Reads
from .runner import PlacedEdit, Runner
from .tree_attention import TreeAttention

Variant = Sequence[PlacedEdit]


def token_logprobs(
    runner: Runner, jobs: Sequence[Job], targets: Sequence[Ints], variants: Sequence[Variant]
) -> Iterator[list[tuple[int, NDArray[np.float32]]]]:
    """Yield, pass by pass, (job, log-probabilities) for the jobs that the pass completes.

    `targets` has a token for each of a job's reads; the result is (variants, reads).
    """
    for members, layout in runner.layouts(jobs):
        reads = Reads(layout)
        wanted = np.concatenate([targets[member] for member in members])
        results = np.empty((len(variants), len(wanted)), np.float32)
        attentions = [TreeAttention() for _ in range(len(variants) + 1)]
        for step in layout:
            served, nodes = reads.within(step)
            distinct, rows = np.unique(nodes, return_inverse=True)
            with runner.inference():
                for variant, final in _finals(runner, step, variants, attentions):
                    states = final.flatten(0, 1)[runner.tensor(distinct)]
                    results[variant, served] = _pick(runner, states, rows, wanted[served])
            yield [(members[job], results[:, reads.of(job)]) for job in step.completes]


def _finals(
    runner: Runner, step: Pass, variants: Sequence[Variant], attentions: list[TreeAttention]
) -> Iterator[tuple[int, Tensor]]:
    """Run each variant. The layers below its first edit are shared with the others."""
    if len(variants) == 1:
        yield 0, runner.run(step, attentions[0], edits=variants[0]).final
        return
    lowest = {i: min(edit.layer for edit in edits) for i, edits in enumerate(variants) if edits}
    unedited = len(lowest) < len(variants)
    shared = runner.run(step, attentions[-1], keep=set(lowest.values()), final=unedited)
    for index, edits in enumerate(variants):
        if edits:
            resume = (lowest[index], shared.outputs[lowest[index]])
            yield index, runner.run(step, attentions[index], edits=edits, resume=resume).final
        else:
            yield index, shared.final


def _pick(runner: Runner, states: Tensor, rows: Ints, tokens: Ints) -> NDArray[np.float32]:
    """Return the log-probability of each token after its row of `states`. Rows ascend."""
    picked = np.empty(len(rows), np.float32)
    for start, logits in runner.logit_chunks(states):
        part = slice(*np.searchsorted(rows, [start, start + len(logits)]))
        where = (runner.tensor(rows[part] - start), runner.tensor(tokens[part]))
        picked[part] = logits.log_softmax(-1)[where].cpu().numpy()
    return picked
