"""Batched decoding under a rule. Each row goes at its own pace, so a rejection delays no other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ...checks import check_whole
from ...digests import derive_seed, draw_seeds
from ...models.engine.decoder import Decoder
from ...models.engine.generation import rows_at_once
from ...models.engine.linear import few_rows
from ...models.engine.runner import Runner
from ...models.engine.sampling import next_tokens
from ...models.local import LocalModel
from ...models.replies import read_reply
from ...models.types import Decoding, Generation, Prompt, Status, check_prompts
from ...progress import track
from .head import ValueHead
from .rules import Rule
from .search import Search, Streams

# A pass over so few tokens costs little more than a pass over one.
_NEARLY_FREE_TOKENS = 24


@dataclass(frozen=True)
class Reply:
    """A reply, and what steering did to it.

    Attributes:
        text: As in `Generation`, like `status` and `tokens`.
        interventions: The positions in `tokens` at which the sampled token was rejected.
        risks: The head's risk after each token, if there was a head.
        logprob: Of the tokens under the model, before temperature and top-p.
        states: The state after each token, (tokens, width), if there was no head.
    """

    text: str | None
    status: Status
    tokens: tuple[int, ...]
    interventions: tuple[int, ...]
    risks: tuple[float, ...]
    logprob: float
    states: Tensor = field(default_factory=lambda: torch.empty(0), repr=False, compare=False)

    def rated(self, head: ValueHead) -> "Reply":
        """Turn its states into risks."""
        return replace(self, risks=tuple(head.risks(self.states).tolist()), states=torch.empty(0))


@dataclass
class _Row:
    streams: Streams
    read: Callable[[list[int]], Generation]
    search: Search | None = None
    tokens: list[int] = field(default_factory=list)
    interventions: list[int] = field(default_factory=list)
    risks: list[float] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)
    logprob: float = 0.0

    def take(self, search: Search, token: int) -> None:
        if search.rejected:
            self.interventions.append(len(self.tokens))
        self.tokens.append(token)
        self.risks.append(search.risks[token])
        self.logprob += float(search.logits[token] - search.logits.logsumexp(0))
        self.search = None

    def reply(self) -> Reply:
        read, steered = self.read(self.tokens), tuple(self.interventions)
        reply = Reply(read.text, read.status, read.tokens, steered, (), self.logprob)
        if self.states:
            return replace(reply, states=torch.stack(self.states))
        return replace(reply, risks=tuple(self.risks))


def decode(
    model: LocalModel,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    head: ValueHead | None = None,
    rule: Rule | None = None,
    *,
    seed: int = 0,
    base: Sequence[Reply] | None = None,
    redraw: int = 0,
) -> list[Reply]:
    """Reply to each prompt. Up to its first intervention a reply is `model.generate`'s.

    Args:
        head: Without one, replies are plain samples that carry their states.
        base: The plain replies for this seed, with this head's risks. Those that the rule would
            leave alone are returned as they are, at no cost.
        redraw: Changes the replacements and a rule's coin flips, but not the plain samples.
    """
    check_prompts(prompts)
    if decoding.temperature == 0:
        raise ValueError("steering draws other tokens by sampling: use a temperature above 0")
    if rule and head is None:
        raise ValueError("a rule needs a head")
    rule, prompts = rule or Rule(), list(prompts)
    room = decoding.max_new_tokens + rule.candidates
    encoded = model.encode(prompts, answer_now=False, room=room)
    seeds = draw_seeds([item.content for item in encoded], seed, sampling=True)
    replies = {
        index: reply
        for index, (reply, drawn) in enumerate(zip(base or (), seeds, strict=base is not None))
        if _passes(reply, rule, Streams(drawn, redraw))
    }

    def start(index: int) -> _Row:
        def read(tokens: list[int]) -> Generation:
            ended = tokens[-1] in model.end_tokens
            text = model.encoder.decode(tokens[:-1] if ended else tokens)
            thinking = encoded[index].thinking
            return read_reply(
                text, ended=ended, stop=decoding.stop, thinking=thinking, tokens=tokens
            )

        return _Row(Streams(seeds[index], redraw), read)

    def is_done(row: _Row) -> bool:
        if len(row.tokens) == decoding.max_new_tokens or row.tokens[-1] in model.end_tokens:
            return True
        return bool(decoding.stop) and row.read(row.tokens).status == "stop"

    # Neighbours in this order share the longest prefixes, which are read once.
    left = sorted(set(range(len(prompts))) - set(replies), key=lambda i: encoded[i].content)
    if left:
        runner = model.runner
        size = rows_at_once(runner, max(len(encoded[i].ids) for i in left) + room)
        for batch in track(np.array_split(left, -(-len(left) // size)), "decoding"):
            members = batch.tolist()
            rows = [start(index) for index in members]
            decoder = model.decoder([prompts[index] for index in members], room=room)
            while len(decoder.rows):
                active = [rows[row] for row in decoder.rows]
                _advance(runner, decoder, active, decoding, head, rule)
                decoder.keep([row.search is not None or not is_done(row) for row in active])
            replies |= {index: row.reply() for index, row in zip(members, rows, strict=True)}
    return [replies[index] for index in range(len(prompts))]


def best_of(
    model: LocalModel,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    head: ValueHead,
    count: int,
    *,
    seed: int = 0,
) -> list[Reply]:
    """A baseline, reconstructed: of `count` whole replies, the one that ends at the least risk.

    The first of them is the plain reply for `seed`. Any other is an intervention at position 0.
    """
    check_whole(count=count)
    check_prompts(prompts)
    plain = decode(model, prompts, decoding, head, seed=seed)
    repeated = [prompt for prompt in prompts for _ in range(count - 1)]
    others = iter(decode(model, repeated, decoding, head, seed=derive_seed(seed, "best of")))
    return [
        min(
            [reply, *(replace(next(others), interventions=(0,)) for _ in range(count - 1))],
            key=lambda candidate: candidate.risks[-1],
        )
        for reply in plain
    ]


def _passes(reply: Reply, rule: Rule, streams: Streams) -> bool:
    if len(reply.risks) != len(reply.tokens):
        raise ValueError("base replies need risks: decode them with the head")
    return all(risk <= rule.limits(streams.coins)[0] for risk in reply.risks)


def _advance(
    runner: Runner,
    decoder: Decoder,
    rows: list[_Row],
    decoding: Decoding,
    head: ValueHead | None,
    rule: Rule,
) -> None:
    """Run one pass, in which each row either gains a token or learns some candidates' risks."""
    if fresh := [index for index, row in enumerate(rows) if row.search is None]:
        with runner.inference(), few_rows():
            logits = runner.logits(decoder.states[fresh])
        sampled = next_tokens(logits, decoding, [rows[index].streams.base for index in fresh])
        for index, scores, token in zip(fresh, logits, sampled.tolist(), strict=True):
            rows[index].search = Search(scores, token, rule, decoding, rows[index].streams)
    searches = [row.search for row in rows if row.search]
    wanted = [search.wanted() for search in searches]
    width = min(max(map(len, wanted)), max(1, _NEARLY_FREE_TOKENS // len(rows)))
    proposals = [(tokens * width)[:width] for tokens in wanted]
    states = decoder.propose(torch.tensor(proposals, device=searches[0].logits.device))
    risks = np.zeros((len(rows), width)) if head is None else head.risks(states)

    choices, undecided = np.zeros((2, len(rows)), np.int64)
    for index, (row, search, tokens) in enumerate(zip(rows, searches, proposals, strict=True)):
        search.learn(zip(tokens, risks[index].tolist(), strict=True))
        if search.chosen is None or search.chosen not in tokens:
            undecided[index] = 1
            continue
        choices[index] = tokens.index(search.chosen)
        row.take(search, search.chosen)
        if head is None:
            row.states.append(states[index, 0].to("cpu", torch.float32, copy=True))
    decoder.accept(choices)
    decoder.rollback(undecided)
