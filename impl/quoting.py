"""Sets a text that nobody vouches for into a judge's prompt."""

import json


def quoted(text: str | None) -> str:
    """On one line and in quotes, so that the text cannot pose as a part of the prompt."""
    return json.dumps(text or "", ensure_ascii=False)
