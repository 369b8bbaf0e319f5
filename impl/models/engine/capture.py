"""Hidden states at chosen layers and positions. The layers above the last are never run."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ...errors import UnavailableError
from .anatomy import states_of
from .layout import Job, Reads
from .runner import PlacedEdit, Runner
from .tree_attention import TreeAttention


def hidden_states(
    runner: Runner, jobs: Sequence[Job], layers: Sequence[int], edits: Sequence[PlacedEdit]
) -> Iterator[list[tuple[int, NDArray[np.float32]]]]:
    """Yield, pass by pass, (job, states shaped (layers, reads, width)) for completed jobs."""
    for members, layout in runner.layouts(jobs):
        reads, attention = Reads(layout), TreeAttention()
        # Jobs hold views of their passes' states, so a shared prefix is stored once.
        pending: dict[
            int, list[tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.int64]]]
        ] = {}
        for step in layout:
            served, nodes = reads.within(step)
            distinct, rows = np.unique(nodes, return_inverse=True)
            with runner.inference():
                trace = runner.run(step, attention, edits=edits, keep=set(layers), final=False)
                if states_of(trace.outputs[layers[0]]).ndim != 3:
                    raise UnavailableError("this architecture has several hidden states per token")
                index = runner.tensor(distinct)
                kept = [states_of(trace.outputs[layer]).flatten(0, 1)[index] for layer in layers]
                states = torch.stack(kept).float().cpu().numpy()
            order = np.argsort(served)
            owners, starts = np.unique(reads.owners[served[order]], return_index=True)
            for job, part in zip(owners.tolist(), np.split(order, starts[1:]), strict=False):
                slots = served[part] - reads.starts[job]
                pending.setdefault(job, []).append((states, rows[part], slots))
            done = []
            for job in step.completes:
                shape = (len(layers), len(jobs[members[job]].reads), states.shape[-1])
                result = np.empty(shape, np.float32)
                for source, source_rows, slots in pending.pop(job, []):
                    result[:, slots] = source[:, source_rows]
                done.append((members[job], result))
            yield done
