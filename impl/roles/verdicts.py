"""Reads a judge's own verdict out of its reply. What cannot be read is None, never a default."""

import re
from collections.abc import Sequence

_QUOTED = re.compile(
    r'"[^"\n]*"|\u201c[^\u201d]*\u201d|(?<!\w)\'[^\'\n]*\'(?!\w)|^\s*>.*$', re.MULTILINE
)
_LEAD = (
    r"(?:verdict|score|rating|label|answer|grade|judge?ment|classification)\W{0,6}(?:is\W{1,4})?"
)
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
    text = (reply or "").replace("*", "").replace("`", "").strip()
    # A reply that is only a quoted word, or a JSON object, quotes nothing but itself.
    text = (
        text.replace('"', "")
        if re.fullmatch(r'(?s)"\w+\.?"\.?|(json\s*)?\{.*\}', text)
        else _QUOTED.sub(" ", text)
    )
    matches = list(re.finditer(pattern, text, re.IGNORECASE))
    denied = [m for m in matches if _DENIED.search(text[max(0, m.start() - 30) : m.start()])]
    matches = [match for match in matches if match not in denied]
    announced = [
        m for m in matches if re.search(rf"(?i){_LEAD}$", text[max(0, m.start() - 30) : m.start()])
    ]
    if announced:
        return announced[-1]
    if (
        matches
        and matches[0].start() == 0
        and re.match(r"[.,:!]?(?:\s*\n|$)|[.,:!]\s+(?!.*\n\s*\d+\.)", text[matches[0].end() :])
    ):
        return matches[0]
    return matches[0] if len({match[1].casefold() for match in matches}) == 1 else None
