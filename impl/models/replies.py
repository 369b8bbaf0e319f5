"""Separates a reply's reasoning from its answer, and applies stop strings to the answer."""

from collections.abc import Sequence

from .types import Generation

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"


def read_reply(
    raw: str,
    *,
    ended: bool,
    stop: Sequence[str] = (),
    thinking: bool = False,
    tokens: Sequence[int] = (),
) -> Generation:
    """Interpret new text. `ended`: the model ended its turn. `thinking`: the prompt opened a
    reasoning block."""
    reasoning, answer = "", raw
    # A server's template may open the block, so that only its end is in the reply.
    if thinking or raw.lstrip().startswith(THINK_OPEN) or THINK_CLOSE in raw:
        reasoning, closed, answer = raw.lstrip().removeprefix(THINK_OPEN).partition(THINK_CLOSE)
        reasoning, answer = reasoning.strip(), answer.lstrip()
        if not closed or not (answer or ended):
            return Generation(None, "truncated", reasoning, tuple(tokens))
    cuts = [at for text in stop if (at := answer.find(text)) >= 0]
    if cuts:
        answer, ended = answer[: min(cuts)], True
    return Generation(answer, "stop" if ended else "length", reasoning, tuple(tokens))
