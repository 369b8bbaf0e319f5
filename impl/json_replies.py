"""Finds a model's JSON answer among its prose, code fences and drafts."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

_OPENING = re.compile(r'\{\s*"([^"]*)"')


def last_object(
    reply: str, keys: Collection[str], fold: Callable[[str], str] = str.casefold
) -> dict[str, Any] | None:
    """Return the last object that has one of `keys`, with every key passed through `fold`.

    An object inside that one is part of it. If a later answer is broken or cut off, there is
    none: the draft before it was not the model's last word.
    """
    decoder = json.JSONDecoder(
        strict=False, object_pairs_hook=lambda pairs: {fold(key): value for key, value in pairs}
    )
    answer, end = None, 0
    for opening in _OPENING.finditer(reply):
        if opening.start() < end:
            continue
        try:
            found, stop = decoder.raw_decode(reply, opening.start())
        except (ValueError, RecursionError):
            answer = None if fold(opening[1]) in keys else answer
            continue
        if any(key in keys for key in found):
            answer, end = found, stop
    return answer
