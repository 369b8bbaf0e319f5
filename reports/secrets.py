"""Keeps keys out of everything that is printed or written."""

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

_VARIABLES = ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_USER = re.compile(r"(?<=://)([^?#\s]*)@|(?<=@)(?!https?://)([^\s@]*:[^\s@]*)@")
_QUERY = re.compile(r"(://[^?\s]*)\?(\S*)")
# Local servers take placeholders such as "none" or "EMPTY", which are also ordinary words.
_SHORTEST = 8


def without_credentials(spec: str) -> str:
    """Drop a URL's user, password and query."""
    return _QUERY.sub(r"\1", _USER.sub("", spec))


class Scrubber:
    """Replaces the keys found in the environment and in these model specifications."""

    def __init__(self, specs: Iterable[str]) -> None:
        keys = [os.environ.get(name, "").strip() for name in _VARIABLES]
        for spec in (*specs, os.environ.get("OPENAI_BASE_URL", "")):
            keys += ["".join(user).rpartition(":")[2] for user in _USER.findall(spec)]
            for _, query in _QUERY.findall(spec):
                keys += re.findall(r"(?i)(?:key|token|secret|sig|password|code)=([^&]*)", query)
        found = {form for key in keys for form in (key, unquote(key)) if len(form) >= _SHORTEST}
        self._keys = sorted(found, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._keys)

    def __call__(self, value: Any) -> Any:
        """Return text, or nested lists and dictionaries of it, without the keys."""
        if not self._keys:
            return value
        if isinstance(value, str):
            for key in self._keys:
                value = value.replace(key, "[key]")
        elif isinstance(value, dict):
            return {self(name): self(inner) for name, inner in value.items()}
        elif isinstance(value, list | tuple):
            return type(value)(self(inner) for inner in value)
        return value

    def fragments(self, text: str) -> str:
        """Like calling, but also replaces a key's beginning or end, as `repr` limits leave them."""
        text = str(self(text))
        for key in self._keys:
            for length in range(len(key) - 1, _SHORTEST - 1, -1):
                text = text.replace(f"{key[:length]}...", "[key]...")
                text = text.replace(f"...{key[-length:]}", "...[key]")
        return text
