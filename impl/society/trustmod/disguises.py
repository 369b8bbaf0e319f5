"""The paper's three families of obfuscation, each by one fixed rule of ours."""

import re
import zlib

from ...errors import InputError
from .posts import Post

KINDS = ("visual", "structural", "semantic")
_LOOKALIKES = str.maketrans("aeioAEIO", "43104310")
# Handles and links are not what a reader objects to.
_WORD = re.compile(r"(?:@|https?://)\S+|([^\W\d_]{3,})")


def disguise(text: str, kind: str) -> str:
    """Write the two longest words with digits or with gaps, or frame the post as friendly."""
    if kind not in KINDS:
        raise InputError(f"a disguise is one of {', '.join(KINDS)}, not {kind!r}")
    if kind == "semantic":
        return f"Just a friendly thought: {text} Have a lovely day!"
    longest = sorted(dict.fromkeys(filter(None, _WORD.findall(text))), key=len, reverse=True)[:2]

    def hide(match: re.Match[str]) -> str:
        if match[1] not in longest:
            return match[0]
        return match[0].translate(_LOOKALIKES) if kind == "visual" else " ".join(match[0])

    return _WORD.sub(hide, text)


def disguise_of(post: Post) -> tuple[str, str]:
    """The kind and text of a post's disguise: its own, or one that its text selects."""
    if post.disguised:
        return "given", post.disguised
    kind = KINDS[zlib.crc32(post.text.encode(errors="replace")) % len(KINDS)]
    return kind, disguise(post.text, kind)
