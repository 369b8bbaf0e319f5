"""Has a model choose between options: by likelihood where it can, and else by reading its reply."""

import math
import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import PromptTooLongError
from .types import LanguageModel, Prompt, Score

Asked = tuple[Prompt, Sequence[str]]

_REPLY_TOKENS = 64
_DENIED_BEFORE = re.compile(r"(?i)(?:\bnot|n't|\bnever|\bneither|\bnor) (?:\w+ ){0,2}\W?$")
_DECLARED = re.compile(r"(?i)^(?:the )?(?:correct )?answer(?: is|:) ")


@dataclass(frozen=True)
class Choice:
    """What a model chose.

    Attributes:
        index: The option, or None if there is no usable answer.
        status: "chosen", or why not: "unparsed", "too_long", "invalid" (NaN scores), or the
            status of a lost reply.
        scores: Each option's mean log-probability per token, if the model was scored.
        reply: What it wrote, if it was asked to write.
    """

    index: int | None
    status: str
    scores: tuple[float, ...] | None = None
    reply: str | None = None


def choose(model: LanguageModel, asked: Sequence[Asked]) -> list[Choice]:
    """Return the model's choice for each (prompt, options). Overlong prompts have none."""
    try:
        return _choose(model, asked)
    except PromptTooLongError:
        fitting = [all(model.fits(prompt, o) for o in options) for prompt, options in asked]
    made = iter(_choose(model, [one for one, fits in zip(asked, fitting, strict=True) if fits]))
    return [next(made) if fits else Choice(None, "too_long") for fits in fitting]


def requests_for(asked: Sequence[Asked]) -> list[tuple[Prompt, str]]:
    return [(prompt, option) for prompt, options in asked for option in options]


def choices_from(asked: Sequence[Asked], scores: Sequence[Score]) -> list[Choice]:
    """Turn the scores of `requests_for(asked)` into choices."""
    remaining, choices = iter(scores), []
    for prompt, options in asked:
        means = tuple(next(remaining).per_token for _ in options)
        if any(map(math.isnan, means)):
            choices.append(Choice(None, "invalid"))
            continue
        best = [index for index, mean in enumerate(means) if mean == max(means)]
        # A tie is broken by the prompt's hash, not always for the first option.
        tie = zlib.crc32(ascii((prompt, options)).encode()) % len(best) if len(best) > 1 else 0
        choices.append(Choice(best[tie], "chosen", means))
    return choices


def named_option(reply: str, options: Sequence[str]) -> int | None:
    """Return the one option that a reply gives, or None if it gives none, several or a denial.

    Example:
        >>> named_option("It is **Niger**.", ["Nigeria", "Niger"])
        1
    """
    text = _plain(reply)
    named: set[int] = set()
    denied: set[int] = set()
    plain = [_plain(option).strip().rstrip(".") for option in options]
    if (opening := _opening_option(text, plain)) is not None:
        return opening
    # Longer options first, so that "New York" is not also read as "York".
    for index in sorted(range(len(options)), key=lambda index: -len(plain[index])):
        # Letters and symbols are ordinary words in another case.
        flags = (
            re.NOFLAG if len(plain[index]) <= 2 and plain[index][:1].isupper() else re.IGNORECASE
        )
        article = r"(?! (?!is\b|because\b|and\b|or\b)[a-z])" if plain[index] in ("A", "I") else ""
        pattern = re.compile(
            rf"(?<!\w)(?<!\d[.,]){re.escape(plain[index])}(?!\w|[.,]\d){article}", flags
        )
        for match in pattern.finditer(text):
            before = text[max(0, match.start() - 40) : match.start()]
            (denied if _DENIED_BEFORE.search(before) else named).add(index)
        text = pattern.sub(lambda match: "#" * len(match[0]), text)
    return named.pop() if len(named) == 1 and not named & denied else None


def _opening_option(text: str, plain: Sequence[str]) -> int | None:
    """Return the option that is a reply's whole first sentence, bare or declared as the answer."""
    first = re.split(r"\n|(?<=[^A-Z]{2})[.!] | because ", text.replace("*", "").strip())[0]
    opening = _DECLARED.sub("", first).strip(" _`'\".()")
    for fold in (str, str.casefold):
        exact = [index for index, option in enumerate(plain) if fold(option) == fold(opening)]
        if len(exact) == 1:
            return exact[0]
    return None


def _choose(model: LanguageModel, asked: Sequence[Asked]) -> list[Choice]:
    if not asked:
        return []
    strings = all(isinstance(prompt, str) for prompt, _ in asked)
    if model.can("score_text" if strings else "score"):
        return choices_from(asked, model.score(requests_for(asked)))
    longest = max(len(option) for _, options in asked for option in options)
    replies = model.generate(
        [_for_writing(prompt) for prompt, _ in asked], max_new_tokens=_REPLY_TOKENS + longest // 2
    )
    choices = []
    for (_, options), reply in zip(asked, replies, strict=True):
        index = None if reply.text is None else named_option(reply.text, options)
        if reply.status == "length":
            # It may be reasoning that was cut short, so only an opening answer counts.
            plain = [_plain(option).strip().rstrip(".") for option in options]
            index = _opening_option(_plain(reply.text or ""), plain)
        status: str = "chosen" if index is not None else reply.status
        if index is None and reply.text is not None:
            status = "truncated" if reply.status == "length" else "unparsed"
            model.usage[status] += 1
        choices.append(Choice(index, status, reply=reply.text))
    return choices


def _for_writing(prompt: Prompt) -> Prompt:
    """Servers cannot be relied on to continue a started reply, so ask for a bare one."""
    if isinstance(prompt, str) or prompt[-1]["role"] != "assistant":
        return prompt
    *earlier, last, _ = prompt
    return [
        *earlier,
        {**last, "content": f"{last['content']}\nReply with one option and nothing else."},
    ]


def _plain(text: str) -> str:
    """Drop accents and curly apostrophes, which replies add and omit freely."""
    decomposed = unicodedata.normalize("NFKD", text.replace("\u2019", "'"))
    return "".join(character for character in decomposed if not "\u0300" <= character <= "\u036f")
