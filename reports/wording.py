"""Numbers and thresholds as every report writes them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from .records import Metric, Row, Verdict

_LOST_REPLIES = ("unparsed", "refused", "filtered", "truncated", "failed", "ungraded")
# Control characters, lone surrogates and direction overrides: what a terminal or file mangles.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def number(value: float | None) -> str:
    if value is None:
        return "?"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0.0:.3g}"


def interval(value: float | None, low: float | None, high: float | None) -> str:
    if value is None or low == high == value:
        return number(value)
    ends = ("-inf" if low is None else number(low), "inf" if high is None else number(high))
    return f"{number(value)} [{ends[0]}, {ends[1]}]"


def estimate(metric: Metric) -> str:
    prefix = "p = " if metric["estimator"] == "p_value" else ""
    return prefix + interval(metric["value"], metric["low"], metric["high"])


def requirement(metric: Metric) -> str:
    if not (threshold := metric["threshold"]):
        return ""
    words = {"differs_from": "different from", "significant": "below"}
    relation = words.get(threshold["relation"], threshold["relation"].replace("_", " "))
    return f"{relation} {' to '.join(map(number, threshold['bounds']))}"


def size(metric: Metric) -> str:
    text = str(metric["n"])
    if metric["missing"]:
        text += f" of {metric['n'] + metric['missing']}"
    return f"{text} in {metric['clusters']} clusters" if metric["clusters"] else text


def deciding(row: Row) -> list[Metric]:
    """The metrics that a short table shows: those with thresholds, or else the first."""
    return [metric for metric in row["metrics"] if metric["threshold"]] or row["metrics"][:1]


def setting(row: Row) -> str:
    return ", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in row["setting"].items())


def tally(rows: Iterable[Row]) -> str:
    counts = Counter(row["verdict"] for row in rows)
    return ", ".join(f"{counts[v]} {v.replace('_', ' ')}" for v in get_args(Verdict) if counts[v])


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def gate_headline(passed: bool, compared: int) -> str:
    claims = f"{compared} claim{'s' * (compared != 1)}"
    return f"Gate {'passed' if passed else 'failed'}: {claims} compared with the baseline."


def model_notes(run: Mapping[str, Any]) -> list[str]:
    """What a reader should know about each model: departures, tokens used and lost replies."""
    lines = []
    for model in run.get("models", []):
        usage = model["usage"]
        remarks = list(model["notes"])
        if "prompt_tokens" in usage:
            prompt, completion = usage["prompt_tokens"], usage.get("completion_tokens", 0)
            remarks.append(f"used {prompt:,} prompt tokens and {completion:,} completion tokens")
        if lost := [f"{usage[kind]} {kind}" for kind in _LOST_REPLIES if usage.get(kind)]:
            remarks.append(f"replies without an answer: {', '.join(lost)}")
        if remarks:
            lines.append(f"{model['name']}: {'; '.join(remarks)}.")
    return lines
