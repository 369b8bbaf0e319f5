"""The tokens with which a reply can begin a label."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray


def label_spellings(
    encode: Callable[[str], list[int]], labels: Sequence[str]
) -> dict[tuple[int, ...], int]:
    """Return the tokens of each spelling of the labels, and the label that it belongs to."""
    owners = {tuple(encode(label)): index for index, label in enumerate(labels)}
    if not labels or len(owners) < len(labels):
        raise ValueError(f"expected distinct labels, got {list(labels)}")
    for index, label in enumerate(labels):
        for spelling in _spellings(label):
            owners.setdefault(tuple(encode(spelling)), index)
    return owners


def label_tokens(
    encode: Callable[[str], list[int]], labels: Sequence[str]
) -> tuple[NDArray[np.int64], list[int]]:
    """Return single tokens for the labels, and the label that each belongs to."""
    owners: dict[int, int] = {}
    for index, label in enumerate(labels):
        forms = [encode(spelling) for spelling in _spellings(label)]
        whole = [form[0] for form in forms if len(form) == 1]
        for token in whole or forms[0][:1]:
            if owners.setdefault(token, index) != index:
                other = labels[owners[token]]
                raise ValueError(f"the labels {other!r} and {label!r} start with the same token")
    return np.array(list(owners), np.int64), list(owners.values())


def _spellings(label: str) -> list[str]:
    """Return the ways in which a reply can start with `label`."""
    cases = dict.fromkeys([label, label.lower(), label.capitalize(), label.upper()])
    return [space + case for case in cases for space in ("", " ")]
