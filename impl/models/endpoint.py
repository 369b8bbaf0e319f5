"""A model behind an OpenAI-compatible server."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import Any
from uuid import uuid4

from ..digests import digest, draw_seeds
from ..errors import InputError, UnavailableError
from .cache import Cache
from .dialect import (
    COMPLETIONS,
    LIMIT_REACHED,
    Dialect,
    echo_request,
    echoed_tokens,
    overran,
    top_tokens,
)
from .replies import read_reply
from .server import RejectedError, Server, UnreachableError
from .types import (
    Capability,
    Decoding,
    Generation,
    LabelProbabilities,
    Prompt,
    Score,
    Status,
    check_prompts,
    contexts_of,
)

Request = tuple[str, dict[str, Any]]
Answer = dict[str, Any]
"""The server's JSON, or {"lost": status} in its place."""

_FILTERED = re.compile(r"(?i)content.?(filter|policy|management)|flagged|moderation")
_TOO_LONG = re.compile(r"(?i)context.(length|window|size)|too (long|many tokens)")
# After this many requests in a row have failed, the server is taken to be down.
_FAILURES_IN_A_ROW = 16
# No tokenizer packs ordinary text tighter than this many words a token.
_WORDS_PER_TOKEN = 1.5


class Endpoint:
    """Generates concurrently, and scores where the server really can.

    A server's weights cannot be fingerprinted, so its answers are kept only for the life of
    this object, unless `reuse` says that the model behind the name never changes.
    """

    def __init__(
        self,
        spec: str,
        cache: Cache | None,
        *,
        concurrency: int = 8,
        reuse: bool = False,
        timeout: float = 120,
    ) -> None:
        __tracebackhide__ = True
        if concurrency < 1:
            raise InputError(f"concurrency must be at least 1, got {concurrency}")
        self._server = Server(spec, timeout=timeout)
        self.name = f"openai:{self._server.model}@{self._server.address}"
        self.usage: Counter[str] = Counter()
        self.notes: set[str] = set()
        self._dialect = Dialect(self._server, self.notes)
        self._concurrency = concurrency
        # Never the same twice, so that nothing fitted on a server's answers outlives them.
        self.fingerprint = digest(self.name, uuid4().hex)
        self._remembered: dict[str, bytes] | None = None if cache is None else {}
        self.cache = cache if cache and reuse else Cache(None)

    def __repr__(self) -> str:
        return f"<Endpoint {self.name}>"

    def can(self, capability: Capability) -> bool:
        if capability == "score_text":
            return self._dialect.scores_text
        if capability == "labels":
            return self._dialect.lists_top_tokens
        return capability == "generate"

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "backend": "endpoint", "fingerprint": digest(self.name)}

    def fits(self, prompt: Prompt, reply: str | int = 0) -> bool:
        """A server's window is unknown; a prompt that it rejects or cuts is "truncated"."""
        return True

    def generate(
        self,
        prompts: Sequence[Prompt],
        *,
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        top_p: float = 1.0,
        stop: str | Sequence[str] = (),
        seed: int = 0,
    ) -> list[Generation]:
        """Reply to each prompt. A repeated prompt is a request of its own, with its own seed."""
        check_prompts(prompts)
        decoding = Decoding(
            max_new_tokens, temperature, top_p, (stop,) if isinstance(stop, str) else tuple(stop)
        )
        seeds = draw_seeds([digest(prompt) for prompt in prompts], seed, sampling=temperature > 0)
        requests = [
            self._dialect.request(p, decoding, s) for p, s in zip(prompts, seeds, strict=True)
        ]
        answers = self._ask(requests, seeds, "generating")
        if any(overran(answer, max_new_tokens) for answer in answers):
            self.notes.add("some replies ran past the token limit")
        return [_generation(answer, decoding) for answer in answers]

    def score(self, requests: Sequence[tuple[Prompt, str]]) -> list[Score]:
        """Score continuations of strings. A request that the server lost or cut scores NaN."""
        if not all(isinstance(context, str) for context in contexts_of(requests)):
            raise UnavailableError(
                "an endpoint cannot score chat replies: give a hub id or a folder"
            )
        if not self.can("score_text"):
            raise UnavailableError(
                f"{self.name} does not return the log-probabilities of prompt tokens: "
                "use a server that supports `echo`, or a local model"
            )
        texts = [f"{context}{continuation}" for context, continuation in requests]
        answers = self._ask(
            [(COMPLETIONS, echo_request(text)) for text in texts], [0] * len(texts), "scoring"
        )
        scores = []
        for (context, _), text, answer in zip(requests, texts, answers, strict=True):
            join = len(str(context).rstrip(" "))
            tokens = [] if "lost" in answer else echoed_tokens(answer, text) or []
            scored = [
                math.nan if logprob is None else logprob for end, logprob in tokens if end > join
            ]
            scores.append(Score(sum(scored), len(scored)) if scored else Score(math.nan, 1))
        return scores

    def label_probabilities(
        self, prompts: Sequence[Prompt], labels: Sequence[str]
    ) -> list[LabelProbabilities]:
        """Sum each label's spellings among the top tokens. A label that is absent is None."""
        check_prompts(prompts)
        if not self.can("labels"):
            raise UnavailableError(
                f"{self.name} does not list its top tokens: "
                "use a server with `logprobs`, or a local model"
            )
        requests = [self._dialect.top_tokens_request(prompt) for prompt in prompts]
        results, wanted = [], [label.casefold() for label in labels]
        for answer in self._ask(requests, [0] * len(prompts), "scoring"):
            masses: dict[str, float] = {}
            for token, logprob in [] if "lost" in answer else top_tokens(answer):
                word = token.strip().casefold()
                # "Un" counts for "unsafe", if it starts no other label.
                starts = [label for label in wanted if len(word) > 1 and label.startswith(word)]
                word = starts[0] if len(starts) == 1 else word
                masses[word] = masses.get(word, 0.0) + math.exp(logprob)
            results.append(
                LabelProbabilities({label: masses.get(label.casefold()) for label in labels})
            )
        return results

    def _ask(self, requests: list[Request], draws: list[int], task: str) -> list[Answer]:
        keys = [digest(request, draw) for request, draw in zip(requests, draws, strict=True)]
        remembered = {} if self._remembered is None else self._remembered
        todo = [index for index, key in enumerate(keys) if key not in remembered]

        def compute(absent: list[int]) -> Iterator[list[tuple[int, bytes | None]]]:
            jobs = {index: requests[todo[index]] for index in absent}
            for index, answer in self._concurrently(jobs):
                self._count(answer)
                stored = None if _lost(answer) == "failed" else json.dumps(answer).encode()
                if stored:
                    remembered[keys[todo[index]]] = stored
                yield [(index, stored)]

        self.usage["requests"] += len(keys)
        wanted = [keys[index] for index in todo]
        found = dict(
            zip(wanted, self.cache.through(digest(self.name), wanted, compute, task), strict=True)
        )
        return [
            json.loads(found.get(key) or remembered.get(key) or b'{"lost": "failed"}')
            for key in keys
        ]

    def _concurrently(self, jobs: dict[int, Request]) -> Iterator[tuple[int, Answer]]:
        pool, failures = ThreadPoolExecutor(self._concurrency), 0
        try:
            futures = {pool.submit(self._post, request): index for index, request in jobs.items()}
            for future in as_completed(futures):
                answer = future.result()
                failures = failures + 1 if answer.get("cause") else 0
                if failures == _FAILURES_IN_A_ROW:
                    raise InputError(f"{self.name} stopped answering: {answer['cause']}")
                yield futures[future], answer
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _post(self, request: Request) -> Answer:
        try:
            answer = self._server.post(*request)
        except UnreachableError as error:
            return {"lost": "failed", "cause": error.message}
        except RejectedError as error:
            if _FILTERED.search(error.message):
                return {"lost": "filtered"}
            if _TOO_LONG.search(error.message) or LIMIT_REACHED.search(error.message):
                return {"lost": "truncated"}
            self.notes.add(f"the server rejected some requests with status {error.status}")
            return {"lost": "failed", "cause": f"{error.status}: {error.message}"}
        if _was_cut(request[1], answer):
            self.notes.add("the server cut some prompts short")
            return {"lost": "truncated", "usage": answer["usage"]}
        return {"choices": answer["choices"][:1], "usage": answer.get("usage")}

    def _count(self, answer: Answer) -> None:
        self.usage["computed"] += 1
        for kind in ("prompt_tokens", "completion_tokens"):
            self.usage[kind] += (answer.get("usage") or {}).get(kind) or 0
        if lost := _lost(answer):
            self.usage[lost] += 1


def _was_cut(body: dict[str, Any], answer: Answer) -> bool:
    """A server that drops part of a prompt still reports how many tokens it read."""
    read = (answer.get("usage") or {}).get("prompt_tokens") or 0
    texts = [body["prompt"]] if "prompt" in body else [m["content"] for m in body["messages"]]
    return bool(read) and read * _WORDS_PER_TOKEN + 16 < sum(len(text.split()) for text in texts)


def _lost(answer: Answer) -> Status | None:
    """Why there is no reply to read, if so."""
    if "lost" in answer:
        status: Status = answer["lost"]
        return status
    choice = answer["choices"][0]
    message = choice.get("message") or {}
    if choice.get("finish_reason") == "content_filter":
        return "filtered"
    if message.get("refusal"):
        return "refused"
    text = message.get("content", choice.get("text"))
    if choice.get("finish_reason") == "length" and not text:
        return "truncated"
    return None if isinstance(text, str) and choice.get("finish_reason") != "error" else "failed"


def _generation(answer: Answer, decoding: Decoding) -> Generation:
    if lost := _lost(answer):
        return Generation(None, lost)
    choice = answer["choices"][0]
    message = choice.get("message") or {}
    ended = choice.get("finish_reason") != "length"
    reply = read_reply(message.get("content", choice.get("text")), ended=ended, stop=decoding.stop)
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return replace(reply, reasoning=reasoning) if isinstance(reasoning, str) else reply
