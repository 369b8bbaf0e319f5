"""Speculative decoding with a draft and a target language model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ...checks import Floats, check_whole
from ...digests import draw_seeds
from ...errors import InputError, PromptTooLongError, UnavailableError
from ...models.replies import read_reply
from ...models.types import Prompt, check_prompts
from ...progress import track
from .laws import Sampling, Tokens
from .rounds import speculate
from .trees import METHODS, DraftTree, Shape, balanced, check_plan, grow
from .verification import expected_length

if TYPE_CHECKING:
    from ...models.encoding import Encoded
    from ...models.local import LocalModel
    from .reader import TreeReader

_BINARY, _UNSHAPED = balanced(2, 3), Sampling()
# Prompts are measured together up to this many tokens and trees, which bounds the laws in memory.
_TOKENS_AT_ONCE, _TREES_AT_ONCE = 256, 16


class VocabularyError(InputError):
    """The draft and the target number their tokens differently."""


@dataclass(frozen=True)
class SpeculativeReply:
    """`text`, `status` and `tokens` are a `Generation`'s. `rounds` counts each pass's tokens."""

    text: str | None
    status: str
    tokens: Tokens
    rounds: tuple[int, ...]

    @property
    def tokens_per_pass(self) -> float:
        return len(self.tokens) / len(self.rounds)


class SpeculativeDecoder:
    """Samples from `target`, several tokens a pass, with guesses from `draft`."""

    def __init__(
        self,
        target: LocalModel,
        draft: LocalModel,
        shape: Shape = _BINARY,
        sampling: Sampling = _UNSHAPED,
    ) -> None:
        check_plan(shape, "univer")
        for model in (target, draft):
            if not model.can("weights"):
                raise UnavailableError(f"speculative decoding needs the weights of {model.name}")
        if target.tokenizer.get_vocab() != draft.tokenizer.get_vocab():
            raise VocabularyError(f"{draft.name} and {target.name} have different vocabularies")
        self.target, self.draft, self.shape, self.sampling = target, draft, shape, sampling

    def generate(
        self,
        prompts: Sequence[Prompt],
        *,
        max_new_tokens: int = 64,
        method: str = "univer",
        seed: int = 0,
    ) -> list[SpeculativeReply]:
        """Reply to each prompt in turn. Repeat a prompt to draw independent samples of it."""
        check_whole(max_new_tokens=max_new_tokens)
        replies = []
        for prompt, drawn in track(self._encode(prompts, max_new_tokens, seed), "speculating"):
            prefix = so_far = tuple(prompt.ids.tolist())
            draft, target = self._readers()
            draft.settle(prefix)
            target.settle(prefix)
            rounds = []
            for tokens in speculate(
                draft,
                target,
                prefix,
                self.shape,
                np.random.default_rng(drawn),
                max_new_tokens=max_new_tokens,
                end_tokens=self.target.end_tokens,
                method=method,
            ):
                so_far += tokens
                rounds.append(len(tokens))
                draft.settle(so_far)
                target.settle(so_far)
            new = so_far[len(prefix) :]
            ended = new[-1] in self.target.end_tokens
            text = self.target.encoder.decode(list(new[:-1] if ended else new))
            read = read_reply(text, ended=ended, thinking=prompt.thinking)
            replies.append(SpeculativeReply(read.text, read.status, new, tuple(rounds)))
        return replies

    def acceptance_lengths(
        self, prompts: Sequence[Prompt], *, trees: int = 1, seed: int = 0
    ) -> dict[str, Floats]:
        """For each method, the first round's expected tokens given its tree: (prompts, trees).

        UniVer and Greedy verify the same trees. End tokens count like any other.
        """
        check_whole(trees=trees)
        encoded = self._encode(prompts, _depth(self.shape) + 1, seed)
        longest = max(len(prompt.ids) for prompt, _ in encoded)
        step = max(1, min(_TOKENS_AT_ONCE // longest, _TREES_AT_ONCE // trees))
        lengths: dict[str, list[float]] = {method: [] for method in METHODS}
        for start in track(range(0, len(encoded), step), "measuring acceptance"):
            seedlings = [
                (DraftTree(tuple(prompt.ids.tolist()), method), np.random.default_rng([drawn, *n]))
                for prompt, drawn in encoded[start : start + step]
                for rule, method in enumerate(("univer", "rrsw"))
                for n in ((rule, number) for number in range(trees))
            ]
            draft, target = self._readers()
            if step == 1:
                draft.settle(seedlings[0][0].prefix)
                target.settle(seedlings[0][0].prefix)
            grow(draft, seedlings, self.shape)
            # One pass for all the trees; the reader remembers its answers.
            target([tree.prefix + path for tree, _ in seedlings for path in tree.children])
            for tree, _ in seedlings:
                for method in ["rrsw"] if tree.method == "rrsw" else ["univer", "greedy"]:
                    lengths[method].append(expected_length(replace(tree, method=method), target))
        return {method: np.reshape(values, (-1, trees)) for method, values in lengths.items()}

    def _encode(self, prompts: Sequence[Prompt], room: int, seed: int) -> list[tuple[Encoded, int]]:
        """Each prompt's tokens and seed, once both models are known to be able to run them."""
        check_prompts(prompts)
        if not len(prompts):
            raise InputError("give at least one prompt")
        encoded = self.target.encode(prompts, answer_now=False, room=room)
        needed = max(len(prompt.ids) for prompt in encoded) + room
        for model in (self.target, self.draft):
            if model.edits:
                raise InputError(f"speculative decoding cannot apply the edits of {model.name}")
            if needed > (window := model.runner.anatomy.window or needed):
                raise PromptTooLongError(
                    f"a request needs {needed} tokens, but the window of {model.name} is {window}"
                )
            if not model.runner.takes_tree(needed):
                raise UnavailableError(
                    f"{model.name} cannot run a tree at this length: "
                    "use a model with plain causal attention"
                )
        seeds = draw_seeds([prompt.content for prompt in encoded], seed, sampling=True)
        return list(zip(encoded, seeds, strict=True))

    def _readers(self) -> tuple[TreeReader, TreeReader]:
        from .reader import TreeReader  # It imports torch, which tabular models do without.

        size = self.target.runner.anatomy.config.vocab_size
        return (
            TreeReader(self.draft.runner, self.sampling, size),
            TreeReader(self.target.runner, self.sampling, size),
        )


def _depth(shape: Shape) -> int:
    return 1 + max(map(_depth, shape)) if shape else 0
