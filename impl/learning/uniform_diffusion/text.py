"""Text as characters."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...checks import check_whole
from ...errors import InputError
from .checks import token_rows

_UNKNOWN = "\ufffd"


def _joined(texts: Sequence[str]) -> str:
    # Iterating a table or a mapping would give its column names as the text.
    whole = isinstance(texts, str | Mapping) or hasattr(texts, "columns")
    texts = [] if whole else list(texts)
    if whole or not all(isinstance(text, str) for text in texts):
        raise InputError("texts must be a list of strings, or one column of a table")
    if not any(texts):
        raise InputError("there is no text")
    return "\n".join(texts)


@dataclass(frozen=True)
class Alphabet:
    """Token i is `characters[i]`. One further token stands for every other character."""

    characters: str

    @classmethod
    def of(cls, texts: Sequence[str], limit: int | None = None) -> Self:
        """Keep every character of these texts, or the `limit` commonest."""
        if limit is not None:
            check_whole(limit=limit)
        return cls("".join(sorted(dict(Counter(_joined(texts)).most_common(limit)))))

    def __len__(self) -> int:
        return len(self.characters) + 1

    def windows(self, texts: Sequence[str], length: int) -> Tensor:
        """Join the texts with line breaks and cut rows of `length`, leaving out the remainder."""
        check_whole(length=length)
        text = _joined(texts)
        if len(text) < length:
            raise InputError(f"{len(text)} characters do not fill a window of {length}")
        ids = {character: index for index, character in enumerate(self.characters)}
        kept = text[: len(text) - len(text) % length]
        return torch.tensor([ids.get(character, len(ids)) for character in kept]).view(-1, length)

    def decode(self, rows: Any) -> list[str]:
        spelling = self.characters + _UNKNOWN
        return ["".join(spelling[i] for i in row) for row in token_rows(rows, len(self)).tolist()]
