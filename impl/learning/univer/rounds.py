"""The decoding loop: draft, verify, and stop where plain sampling would."""

from collections.abc import Collection, Iterator, Sequence

from ...checks import check_whole
from .laws import Chance, Laws, Tokens
from .trees import Shape, check_plan, draft_tree, pruned
from .verification import verify


def speculate(
    draft: Laws,
    target: Laws,
    prefix: Sequence[int],
    shape: Shape,
    rng: Chance,
    *,
    max_new_tokens: int,
    end_tokens: Collection[int] = (),
    method: str = "univer",
) -> Iterator[Tokens]:
    """Yield each round's tokens. A round calls `target` once, and an end token is the last."""
    check_whole(max_new_tokens=max_new_tokens)
    check_plan(shape, method)
    so_far, left = tuple(prefix), max_new_tokens
    while left:
        tree = draft_tree(draft, so_far, pruned(shape, left - 1), rng, method)
        tokens = verify(tree, target, rng)
        if ends := [index for index, token in enumerate(tokens) if token in end_tokens]:
            yield tokens[: ends[0] + 1]
            return
        yield tokens
        so_far, left = so_far + tokens, left - len(tokens)
