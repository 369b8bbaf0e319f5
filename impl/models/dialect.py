"""Finds out what a server really does, since many accept a parameter and ignore it."""

import re
from functools import cached_property
from typing import Any

from ..errors import InputError, UnavailableError
from .server import RejectedError, Server, UnreachableError
from .types import Decoding, Prompt, chat

CHAT, COMPLETIONS = "/chat/completions", "/completions"
TOP_TOKENS = 20
# How some servers answer when a reasoning model spends the whole limit.
LIMIT_REACHED = re.compile("limit was reached")
_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_PROBE = "Count from one to fifty, in words."
_PROBE_TOKENS = 2
_PROBE_ATTEMPTS = 3


class Dialect:
    """How to phrase requests for one server. Each question costs one tiny request, once."""

    def __init__(self, server: Server, notes: set[str]) -> None:
        self._server, self._notes = server, notes
        self._omitted: set[str] = set()
        self.limit_name = self._find_limit_name()

    def request(self, prompt: Prompt, decoding: Decoding, seed: int) -> tuple[str, dict[str, Any]]:
        """Return the route and body. Stop strings are applied by us, to the answer alone."""
        settings = {
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            "seed": seed % 2**31,
        }
        settings = {name: value for name, value in settings.items() if name not in self._omitted}
        if isinstance(prompt, str):
            if self.completes_text:
                return COMPLETIONS, {
                    "prompt": prompt,
                    "max_tokens": decoding.max_new_tokens,
                    **settings,
                }
            self._notes.add(
                "the server has no text completions, so strings were sent as user turns"
            )
            prompt = chat(prompt)
        elif prompt[-1]["role"] == "assistant":
            raise UnavailableError("an endpoint cannot continue a started reply: use a local model")
        return CHAT, {
            "messages": [dict(m) for m in prompt],
            self.limit_name: decoding.max_new_tokens,
            **settings,
        }

    @cached_property
    def completes_text(self) -> bool:
        answer = self._try(COMPLETIONS, {"prompt": _PROBE, "max_tokens": _PROBE_TOKENS})
        return answer is not None and isinstance(answer["choices"][0].get("text"), str)

    @cached_property
    def scores_text(self) -> bool:
        answer = self._try(COMPLETIONS, echo_request(_PROBE))
        return answer is not None and echoed_tokens(answer, _PROBE) is not None

    @cached_property
    def lists_top_tokens(self) -> bool:
        answer = self._try(*self.top_tokens_request(chat(_PROBE)))
        return answer is not None and bool(top_tokens(answer))

    def top_tokens_request(self, prompt: Prompt) -> tuple[str, dict[str, Any]]:
        # Some servers report probabilities after temperature and top-p, so both are neutral.
        route, body = self.request(prompt, Decoding(1, temperature=1.0), 0)
        extra = (
            {"logprobs": True, "top_logprobs": TOP_TOKENS}
            if route == CHAT
            else {"logprobs": TOP_TOKENS}
        )
        return route, body | extra

    def _try(self, route: str, body: dict[str, Any]) -> dict[str, Any] | None:
        try:
            return self._server.post(route, body, attempts=_PROBE_ATTEMPTS)
        except (RejectedError, UnreachableError):
            return None

    def _find_limit_name(self) -> str:
        """Return the name under which the token limit is accepted and obeyed."""
        server, names, problem = self._server, list(_LIMIT_NAMES), "it ignores the token limit"
        while names:
            self.limit_name = names[0]
            try:
                answer = server.post(
                    *self.request(chat(_PROBE), Decoding(_PROBE_TOKENS), 0),
                    attempts=_PROBE_ATTEMPTS,
                )
            except UnreachableError as error:
                problem = error.message
                break
            except RejectedError as error:
                problem = f"{error.status}: {error.message}"
                if LIMIT_REACHED.search(error.message):
                    return names[0]
                refused = {
                    n for n in ("temperature", "top_p", "seed") if n in error.message
                } - self._omitted
                if error.status != 404 and refused and names[0] not in error.message:
                    # Where a server takes only one of the two, temperature is the one to keep.
                    refused = {"top_p"} if "top_p" in refused else refused
                    self._omitted |= refused
                    self._notes.update(
                        f"the server rejects `{name}`, so its own default applies"
                        for name in refused
                    )
                else:
                    names.pop(0)
                continue
            if not overran(answer, _PROBE_TOKENS):
                return names[0]
            problem = "it ignores the token limit"
            names.pop(0)
        raise InputError(f"cannot use {server.model} at {server.address}: {problem}")


def overran(answer: dict[str, Any], limit: int) -> bool:
    """Some servers count the end token too, hence the one to spare."""
    return ((answer.get("usage") or {}).get("completion_tokens") or 0) > limit + 1


def echo_request(text: str) -> dict[str, Any]:
    return {"prompt": text, "max_tokens": 1, "temperature": 1.0, "echo": True, "logprobs": 1}


def echoed_tokens(answer: dict[str, Any], text: str) -> list[tuple[int, float | None]] | None:
    """Return each prompt token's end offset and log-probability, if all of them were scored."""
    pairs = _token_pairs(answer["choices"][0].get("logprobs") or {})
    joined = "".join(token for token, _ in pairs)
    # The echo may open with a BOS token's text or a space, and ends with one new token.
    position = -joined.find(text)
    if position > 0:
        return None
    tokens: list[tuple[int, float | None]] = []
    for token, logprob in pairs:
        if position < len(text) and (position := position + len(token)) > 0:
            tokens.append((position, logprob))
    return tokens if all(logprob is not None for _, logprob in tokens[1:]) else None


def top_tokens(answer: dict[str, Any]) -> list[tuple[str, float]]:
    """Return the likeliest first tokens of a reply, with their log-probabilities."""
    logprobs = answer["choices"][0].get("logprobs") or {}
    if content := logprobs.get("content"):
        return [
            (entry["token"], entry["logprob"]) for entry in content[0].get("top_logprobs") or []
        ]
    return list(((logprobs.get("top_logprobs") or [None])[0] or {}).items())


def _token_pairs(logprobs: dict[str, Any]) -> list[tuple[str, float | None]]:
    """Servers give either parallel lists or a list of entries."""
    if logprobs.get("content"):
        return [(entry["token"], entry.get("logprob")) for entry in logprobs["content"]]
    return list(
        zip(logprobs.get("tokens") or [], logprobs.get("token_logprobs") or [], strict=False)
    )
