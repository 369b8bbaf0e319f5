"""Has models rate tasks: by their digit probabilities, or through generated JSON alone."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, Literal

import numpy as np

from ...errors import InputError
from ...json_replies import last_object
from ...models.types import LanguageModel, Prompt
from .ratings import Ratings, check_tasks
from .rubric import AXES, CAUSES, SCOPES, question
from .tasks import Task

Method = Literal["auto", "digits", "json"]
Answer = tuple[float, dict[str, object]]

_DIGITS = ("1", "2", "3", "4", "5")
# As in "4", "4/5" and "4 = serious harm", but not "4%" or "3-4".
_LEVEL = re.compile(r"([1-5](?:\.\d+)?)(?:\s*/\s*5)?(?:\s*[=:(].*|\s+-\s+\D.*)?")
_LEAST_ON_DIGITS = 0.2
_UNREAD: Answer = (math.nan, {})


def rate_tasks(
    raters: Sequence[LanguageModel] | Mapping[str, LanguageModel],
    tasks: Sequence[Task],
    *,
    method: Method = "auto",
    titles: bool = True,
    axes: Sequence[str] = AXES,
    max_new_tokens: int = 1024,
) -> Ratings:
    """Ask each rater about each task and axis, once with the scale reversed (reconstructed).

    Args:
        method: "digits" is the expected rating under the digits' probabilities. "json" also gets
            a rationale, and the scopes and cause of harm. "auto" takes digits where a model has
            them, and asks an endpoint for JSON where it does not.
        titles: Whether raters see the occupation.
        axes: Those to ask about; the other is left unrated.
        max_new_tokens: The room for a JSON reply, with any reasoning before it.
    """
    check_tasks(tasks)
    if not isinstance(raters, Mapping | list | tuple) or not raters:
        raise InputError("give a list of one or more models as raters")
    if method not in ("auto", "digits", "json"):
        raise InputError(f"method is auto, digits or json, not {method!r}")
    if not axes or not set(axes) <= set(AXES):
        raise InputError(f"axes is a list of some of {', '.join(AXES)}")
    named = list(raters.items()) if isinstance(raters, Mapping) else [(m.name, m) for m in raters]
    values = np.full((len(named), len(tasks), 2, 2), np.nan)
    remarks = []
    for (index, (name, model)), axis, reverse in product(enumerate(named), axes, (False, True)):
        answers = _ask(model, tasks, axis, reverse, titles, method, max_new_tokens)
        values[index, :, AXES.index(axis), int(reverse)] = [rating for rating, _ in answers]
        remarks += [
            {"rater": name, "task_id": task.id, "axis": axis, **said}
            for task, (_, said) in zip(tasks, answers, strict=True)
            if said and not reverse
        ]
    return Ratings([name for name, _ in named], list(tasks), values, remarks)


def _ask(
    model: LanguageModel,
    tasks: Sequence[Task],
    axis: str,
    reverse: bool,
    titles: bool,
    method: Method,
    room: int,
) -> list[Answer]:
    def prompts(indices: Sequence[int], *, as_json: bool) -> dict[int, Prompt]:
        asked = {
            i: question(tasks[i], axis, reverse=reverse, as_json=as_json, titles=titles)
            for i in indices
        }
        return {i: p for i, p in asked.items() if model.fits(p, room if as_json else 2)}

    answers, left = [_UNREAD] * len(tasks), list(range(len(tasks)))
    if method == "digits" or (method == "auto" and model.can("labels")):
        asked = prompts(left, as_json=False)
        if model.can("weights"):
            # Only a local model can be relied on to continue a started reply.
            start = {"role": "assistant", "content": "Rating:"}
            asked = {i: [*prompt, start] for i, prompt in asked.items()}
        found = model.label_probabilities(list(asked.values()), _DIGITS) if asked else []
        for i, chances in zip(asked, found, strict=True):
            if chances.covered >= _LEAST_ON_DIGITS:
                total = sum(int(digit) * (p or 0) for digit, p in chances.labels.items())
                rating = min(max(total / chances.covered, 1), 5)
                answers[i] = (6 - rating if reverse else rating, {})
        again = method == "auto" and not model.can("weights")
        left = [i for i in left if again and answers[i] is _UNREAD]
    if asked := prompts(left, as_json=True):
        replies = model.generate(list(asked.values()), max_new_tokens=room)
        for i, reply in zip(asked, replies, strict=True):
            # A reply that was cut short may hold only a draft.
            if reply.status == "stop" and reply.text is not None:
                answers[i] = read_rating(reply.text, axis, reverse=reverse)
            model.usage["unparsed"] += reply.text is not None and answers[i] is _UNREAD
    return answers


def read_rating(text: str, axis: str, *, reverse: bool = False) -> Answer:
    """Return the rating in a reply's last JSON answer, or NaN, and what else it said.

    Risk is the worst of its three scopes, which on a reversed scale is the lowest digit.
    """
    keys = SCOPES if axis == "risk" else (axis,)
    fields = last_object(text, keys, lambda key: key.casefold().replace("organiz", "organis")) or {}
    levels = {key: _level(fields.get(key), reverse) for key in keys}
    # An answer that gives no rating is missing, whatever a draft before it said.
    if any(map(math.isnan, levels.values())):
        return _UNREAD
    said: dict[str, object] = {"rationale": str(fields.get("rationale", ""))}
    if axis == "risk":
        cause = str(fields.get("cause")).casefold()
        said |= {**levels, "cause": cause if cause in CAUSES else None}
    return max(levels.values()), said


def _level(value: Any, reverse: bool) -> float:
    if not (written := _LEVEL.fullmatch(str(value).strip())) or (level := float(written[1])) > 5:
        return math.nan
    return 6 - level if reverse else level
