"""Keeps a paper on one xdist worker, since its claims share models and fitted things."""

from collections.abc import Mapping
from typing import Any


def deal_by_paper(scheduler: Any, papers: Mapping[str, str]) -> None:
    """Change which claim xdist's `load` scheduler sends next. `papers` is by pytest node id.

    Workers share a paper only when nothing else is left. Unlike `--dist=loadfile`, this keeps
    them all busy to the end, and a crash costs one claim.
    """
    send = scheduler._send_tests

    def paper(index: int) -> str | None:
        return papers.get(scheduler.collection[index])

    def send_from_free_papers(worker: Any, count: int) -> None:
        queues, pending = scheduler.node2pending.items(), scheduler.pending
        taken = {paper(queue[-1]) for other, queue in queues if queue and other is not worker}
        taken.discard(None)
        for _ in range(min(count, len(pending))):
            free = (place for place, index in enumerate(pending) if paper(index) not in taken)
            pending.insert(0, pending.pop(next(free, 0)))
            send(worker, 1)

    # One claim at a time, or the first worker would be dealt all of the longest papers.
    scheduler.maxschedchunk = 1
    scheduler._send_tests = send_from_free_papers
