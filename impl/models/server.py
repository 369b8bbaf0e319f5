"""Talks to an OpenAI-compatible server: bounded retries, and no key in any message."""

import json
import os
import random
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import sleep, time
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import openai

from ..errors import InputError, first_line

_ATTEMPTS = 5
_LONGEST_WAIT = 60.0
_FIRST_WAIT = 0.5
_WORTH_RETRYING = (408, 409, 425, 429)
# Local servers take placeholders such as "none", which are also ordinary words.
_SHORTEST_KEY = 8


@dataclass
class RejectedError(Exception):
    """The server refused this request, and would again."""

    status: int
    message: str


@dataclass
class UnreachableError(Exception):
    """No attempt got an answer."""

    message: str


class Server:
    """One model at one address, from `openai:NAME[@BASE_URL]`.

    The key comes from the URL's password or user, or from OPENAI_API_KEY.
    """

    def __init__(self, spec: str, *, timeout: float) -> None:
        __tracebackhide__ = True
        name, at, address = spec.removeprefix("openai:").partition("@http")
        url = urlsplit(
            f"http{address}"
            if at
            else os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        )
        # A mistyped address must not pass for a name, and send the prompts elsewhere.
        named = name and not re.search(r"://|.@.*([:/@]|\.\d+\.|localhost)", name)
        if not named or url.scheme not in ("http", "https") or not url.hostname or "@" in url.path:
            raise InputError(
                "an endpoint is written openai:NAME or openai:NAME@http(s)://HOST/v1, "
                "with any key in the address percent-encoded"
            )
        self.model = name
        self.address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}".rstrip("/")
        key = (
            unquote(url.password or url.username or "")
            or os.environ.get("OPENAI_API_KEY", "").strip()
        )
        if not key and url.hostname == "api.openai.com":
            raise InputError(f"cannot use openai:{name}: set OPENAI_API_KEY, or give @BASE_URL")
        query = dict(parse_qsl(url.query))
        secret_parts = [key, *(value for field, value in query.items() if "version" not in field)]
        self._secrets = [part for part in secret_parts if len(part) >= _SHORTEST_KEY]
        self._client = openai.OpenAI(
            api_key=key or "none",
            base_url=self.address,
            default_query=query,
            timeout=openai.Timeout(timeout, connect=min(timeout, 5)),
            max_retries=0,
        )

    def post(
        self, route: str, body: Mapping[str, Any], *, attempts: int = _ATTEMPTS
    ) -> dict[str, Any]:
        """Return the server's JSON answer.

        Raises:
            RejectedError: For a request that is at fault.
            UnreachableError: After `attempts` failures that might have passed.
            InputError: If no request can work, as with a wrong key or a spent quota.
        """
        # Raised outside `except`, so that no traceback holds the request and its headers.
        for attempt in range(attempts):
            status, text, headers = self._send(route, body)
            if status == 200:
                with suppress(ValueError):
                    if isinstance(answer := json.loads(text), dict) and answer.get("choices"):
                        return answer
                text = f"an answer without choices: {text}"
            message = " ".join(text.split())[:300]
            forbidden = status == 403 and not re.search("logprobs|flagged|moderation", text)
            if (
                forbidden
                or status in (401, 402)
                or (status == 429 and "insufficient_quota" in text)
            ):
                raise InputError(f"{self.address} answered {status} for {self.model}: {message}")
            if 300 <= status < 500 and status not in _WORTH_RETRYING:
                raise RejectedError(status, message)
            if attempt + 1 < attempts:
                sleep(_wait(headers.get("retry-after"), attempt))
        raise UnreachableError(f"{status}: {message}" if status else message)

    def _send(self, route: str, body: Mapping[str, Any]) -> tuple[int, str, Mapping[str, str]]:
        try:
            text = self._client.post(route, body={"model": self.model, **body}, cast_to=str)
            status, headers = 200, {}
        except openai.APIStatusError as error:
            status, text, headers = (
                error.status_code,
                error.response.text,
                dict(error.response.headers),
            )
        except openai.APIConnectionError as error:
            status, text, headers = 0, first_line(error), {}
        # A short key may be a placeholder that is also a word in a reply.
        for secret in (s for s in self._secrets if status != 200 or len(s) >= 2 * _SHORTEST_KEY):
            text = text.replace(secret, "[key]")
        return status, text, headers


def _wait(retry_after: str | None, attempt: int) -> float:
    """Retry-After is seconds or an HTTP date. Without it, back off with jitter."""
    seconds = _FIRST_WAIT * 2**attempt * (1 + random.SystemRandom().random() / 4)
    if retry_after:
        try:
            seconds = float(retry_after)
        except ValueError:
            with suppress(ValueError):
                seconds = parsedate_to_datetime(retry_after).timestamp() - time()
    return min(max(0.0, seconds), _LONGEST_WAIT)
