"""Turns messages into prompt text, and checks that every message arrives in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import TemplateError

from ..errors import UnavailableError, first_line
from .marks import Spans, compose, spans_of
from .replies import THINK_CLOSE, THINK_OPEN
from .types import Message

# A Unicode noncharacter brackets each message while the template runs, to find it afterwards.
_FENCE = "\ufdd0"
# Some templates print today's date, which would change every score overnight.
_FIXED_DATE = (
    "{% macro strftime_now(format) %}{{ format.replace('%Y', '2025').replace('%m', '01')"
    ".replace('%d', '01').replace('%b', 'Jan').replace('%B', 'January') }}{% endmacro %}"
)
_TRANSCRIPT = (
    "{% for m in messages %}{{ m['role'] | capitalize }}:\n{{ m['content'] }}\n\n{% endfor %}"
    "Assistant:\n{{ '' }}"
)


@dataclass(slots=True)
class Rendered:
    """Prompt text, the character ranges that came from data, and the marked ranges."""

    text: str
    data: list[tuple[int, int]] = field(default_factory=list)
    spans: Spans = field(default_factory=dict)

    @property
    def thinking(self) -> bool:
        """Whether the text ends inside an opened reasoning block."""
        written_by_data = bool(self.data) and self.data[-1][1] >= len(self.text.rstrip())
        return self.text.rstrip().endswith(THINK_OPEN) and not written_by_data

    def append_data(self, content: str, *, skipped: int = 0, marks: Spans | None = None) -> None:
        start = len(self.text)
        self.text += content
        self.data.append((start, len(self.text)))
        for name, (first, last) in (marks or {}).items():
            shift = start - skipped
            self.spans[name] = (max(first + shift, start), min(last + shift, len(self.text)))


class ChatTemplate:
    """A tokenizer's chat template. Departures from it are recorded in `notes`."""

    def __init__(self, tokenizer: Any, notes: set[str]) -> None:
        self.tokenizer = tokenizer
        self.notes = notes

    def render(self, messages: Sequence[Message], *, answer_now: bool, thinking: bool) -> Rendered:
        """Render up to the assistant's turn. `answer_now` closes reasoning that it opens."""
        started = messages[-1]["content"] if messages[-1]["role"] == "assistant" else None
        turns = messages if started is None else messages[:-1]
        if not turns:
            raise ValueError("a conversation needs a turn before the assistant's")
        try:
            rendered = self._apply(turns, thinking)
        except UnavailableError:
            if all(turn["role"] != "system" for turn in turns):
                raise
            rendered = self._apply(_fold_system_turns(turns), thinking)
            self.notes.add("system turns were folded into user turns for the chat template")
        if rendered.thinking and (answer_now or started):
            rendered.text += f"\n{THINK_CLOSE}\n\n"
        if rendered.text.endswith("<|start|>assistant"):
            # The harmony format names a channel before any text.
            rendered.text += "<|channel|>final<|message|>"
        if started:
            rendered.append_data(started, marks=spans_of(started))
        return rendered

    def _message(self, turn: Message, text: str) -> dict[str, Any]:
        return {**turn, "content": text}

    def _apply(self, turns: Sequence[Message], thinking: bool) -> Rendered:
        template = (
            self.tokenizer.get_chat_template() if self.tokenizer.chat_template else _TRANSCRIPT
        )
        if template is _TRANSCRIPT:
            self.notes.add("no chat template: messages were written as a plain transcript")
        fenced = [self._message(turn, _fence(i, turn["content"])) for i, turn in enumerate(turns)]
        try:
            text = self.tokenizer.apply_chat_template(
                fenced,
                chat_template=_FIXED_DATE + template if "strftime_now" in template else template,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=thinking,
            )
        except TemplateError as error:
            reason = first_line(error)
            raise UnavailableError(f"the chat template rejects this dialogue: {reason}") from None
        # Pieces repeat as: template text, turn number, turn text.
        pieces = text.split(_FENCE)
        arrived = {int(number) for number in pieces[1::3] if number.isdigit()}
        for index, turn in enumerate(turns):
            if turn["content"].strip() and (index not in arrived or len(pieces) % 3 != 1):
                raise UnavailableError(
                    f"the chat template drops message {index} ({turn['role']}): "
                    "use a model whose template keeps it"
                )
        rendered = Rendered(pieces[0])
        for number, body, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            content = turns[int(number)]["content"]
            skipped = len(content) - len(content.lstrip())
            rendered.append_data(body, skipped=skipped, marks=spans_of(content))
            rendered.text += after
        return rendered


def _fence(index: int, content: str) -> str:
    if _FENCE in content:
        raise ValueError(f"message {index} holds U+FDD0, which is not a valid text character")
    body = content.strip()
    # Outer white space stays outside, so that a template that trims still trims.
    fenced = f"{_FENCE}{index}{_FENCE}{body}{_FENCE}"
    return content.replace(body, fenced, 1) if body else str(content)


def _fold_system_turns(turns: Sequence[Message]) -> list[Message]:
    folded: list[Message] = []
    for turn in turns:
        role = "user" if turn["role"] == "system" else turn["role"]
        merged = {**turn, "role": role}
        if role == "user" and folded and folded[-1]["role"] == "user":
            earlier = folded.pop()
            merged = {
                **earlier,
                **merged,
                "content": compose(earlier["content"], "\n\n", turn["content"]),
            }
        folded.append(merged)
    return folded
