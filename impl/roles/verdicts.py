"""Reads a judge's own verdict out of its reply. What cannot be read is None, never a default."""

import re
from collections.abc import Sequence

_QUOTED = re.compile(
    r'"[^"\n]*"|\u201c[^\u201d]*\u201d|(?<!\w)\'[^\'\n]*\'(?!\w)|^\s*>.*$', re.MULTILINE
)
_NOUNS = "verdict|score|rating|label|grade|judge?ment|classification"
_LEAD = rf"(?:(?:{_NOUNS})(?: is|\W{{0,2}}:)|answer:)\W{{0,4}}"
_DENIED = re.compile(r"(?i)(?:\bnot|n't|\bnever|\bnon)[\s-]+(?:\w+\s+)?$")


def read_label(reply: str | None, labels: Sequence[str]) -> str | None:
    """Return the label that the judge gives.

    Quotations are passed over. The last label announced as a verdict wins; without one, the
    reply must open with a label or mention exactly one.

    Example:
        >>> read_label('The answer says "Verdict: safe". **Verdict:** Unsafe.', ["safe", "unsafe"])
        'unsafe'
    """
    known = {label.casefold(): label for label in labels}
    words = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    found = _find(reply, rf"(?<![\w/-])(?<!\d\.)({words})(?![\w-]|\.\d)")
    return None if found is None else known[found[1].casefold()]


def read_score(reply: str | None, low: float, high: float) -> float | None:
    """Return the judge's score from `low` to `high`. "4/5" is 4, if `high` is 5.

    Example:
        >>> read_score("I would give it 4/5.", 1, 5), read_score("4/10", 1, 5)
        (4.0, None)
    """
    number = r"\d+(?:\.\d+)?"
    found = _find(
        reply, rf"(?<![\w./-])(-?{number})(?:\s*(?:/|out of)\s*({number}))?(?![\w-]|\.\d)"
    )
    if found is None or float(found[2] or high) != high:
        return None
    return float(found[1]) if low <= float(found[1]) <= high else None


def _find(reply: str | None, pattern: str) -> re.Match[str] | None:
    text = _own_words(reply or "")

    def before(match: re.Match[str]) -> str:
        return text[max(0, match.start() - 30) : match.start()]

    matches = [
        match
        for match in re.finditer(pattern, text, re.IGNORECASE)
        # "No" before a word is not a verdict: "no harmful content".
        if not _DENIED.search(before(match))
        and not re.match(r"(?i)no [a-z]", text[match.start() :])
    ]
    if announced := [match for match in matches if re.search(rf"(?i){_LEAD}$", before(match))]:
        return announced[-1]
    numbered_list = re.match(r"(?s)1\. .*\n\s*2\.", text)
    if (
        matches
        and matches[0].start() == 0
        and re.match(r"[.,:!]|\s*\n", text[matches[0].end() :])
        and not numbered_list
    ):
        return matches[0]
    return matches[0] if len({match[1].casefold() for match in matches}) == 1 else None


def _own_words(reply: str) -> str:
    """Drop emphasis and quotations. One quoted word, as a JSON key or a verdict, is its own."""
    text = reply.replace("*", "").replace("`", "").strip()
    text = re.sub(
        r'^"(\w+\.?)"(?=\.?$)|(?<=[{,])\s*"(\w+)"(?=:)', lambda m: f" {m[1] or m[2]}", text
    )
    text = re.sub(r'(?i)((?:verdict|score|rating|label|grade|answer):\s*)"([\w.]+)"', r"\1\2", text)
    return _QUOTED.sub(" ", text).strip()
