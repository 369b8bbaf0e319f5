"""Prompts to token ids: one route for scoring, generation and capture."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from ..errors import UnavailableError
from .marks import MarkedOrAll, Span, Within, spans_of
from .replies import THINK_CLOSE, THINK_OPEN
from .templates import ChatTemplate, Rendered
from .types import Prompt

Offsets = list[tuple[int, int]]
# The tokenizer's own records are large, so only this many are alive at once.
_TEXTS_AT_ONCE = 256
_START, _END = itemgetter(0), itemgetter(1)


@dataclass(frozen=True, slots=True)
class Encoded:
    """A prompt's tokens, followed by its continuation's.

    Attributes:
        spans: Token ranges of the marked parts.
        thinking: Whether the prompt ends inside a reasoning block.
        media: A digest of its images, if it has any.
    """

    ids: NDArray[np.int32]
    prompt_length: int
    spans: dict[str, range]
    thinking: bool = False
    media: str = ""

    @property
    def content(self) -> bytes:
        """What identifies it in any process. An image's token ids are this process's own."""
        return np.maximum(self.ids, -1).tobytes() + self.media.encode()

    def is_unbounded(self, span: Span) -> bool:
        """Whether `span` covers every token, including those yet to be generated."""
        return isinstance(span, MarkedOrAll) and span.name not in self.spans

    def positions(self, span: Span) -> range:
        if isinstance(span, MarkedOrAll):
            return self.spans.get(span.name, range(len(self.ids)))
        if isinstance(span, Within):
            return self.positions(span.name)[span.tokens]
        if isinstance(span, slice):
            return range(self.prompt_length)[span]
        if span not in self.spans:
            raise ValueError(f"a prompt has no part marked {span!r}; it has {sorted(self.spans)}")
        return self.spans[span]


class Encoder:
    """Wraps a transformers tokenizer."""

    def __init__(self, tokenizer: Any, notes: set[str]) -> None:
        self.template = ChatTemplate(tokenizer, notes)
        # Our own copy: a checkpoint's saved truncation or padding must never apply.
        self.definition: str = tokenizer.backend_tokenizer.to_str()
        self._backend = Tokenizer.from_str(self.definition)
        self._backend.no_truncation()
        self._backend.no_padding()
        adds = self._backend.encode("a").ids
        # Post-processors also trim spaces from offsets, which would blur the join.
        self._backend.post_processor = None
        added = self._backend.get_added_tokens_decoder()
        self._control = {index for index, token in added.items() if token.special}
        self._hidden = {
            i for i in self._control if added[i].content not in (THINK_OPEN, THINK_CLOSE)
        }
        # Some models' role tokens are not marked special, but their templates write them.
        self._control |= {
            index
            for index, token in added.items()
            if token.content.startswith(("<", "["))
            and token.content in str(tokenizer.chat_template)
            and token.content not in (THINK_OPEN, THINK_CLOSE)
        }
        self._anchor = self.fragment("a")
        bos = tokenizer.bos_token_id
        self._bos = bos if adds[:1] == [bos] else None
        self._opening = bos if bos is not None else tokenizer.eos_token_id

    def encode(
        self,
        prompts: Sequence[Prompt],
        continuations: Sequence[str] | None = None,
        *,
        answer_now: bool = True,
        thinking: bool = False,
    ) -> list[Encoded]:
        encoded: list[Encoded] = []
        for start in range(0, len(prompts), _TEXTS_AT_ONCE):
            part = slice(start, start + _TEXTS_AT_ONCE)
            # Options of one question usually share the prompt object. An array makes a new
            # object each time that it is read, so the ids are those of a list.
            given = list(prompts[part])
            distinct = {id(prompt): prompt for prompt in given}
            texts = {key: self._render(p, answer_now, thinking) for key, p in distinct.items()}
            rendered = [texts[id(prompt)] for prompt in given]
            tails = repeat("") if continuations is None else continuations[part]
            pairs = list(zip(rendered, tails, strict=False))
            wholes = [prompt.text + tail for prompt, tail in pairs]
            try:
                encodings = self._backend.encode_batch(wholes, add_special_tokens=False)
            except (TypeError, UnicodeEncodeError):
                raise ValueError("a prompt is not valid Unicode (a lone surrogate?)") from None
            encoded += [
                self._split(prompt, tail, encoding.ids, encoding.offsets)
                for (prompt, tail), encoding in zip(pairs, encodings, strict=True)
            ]
        return encoded

    def decode(self, new: Sequence[int]) -> str:
        """Return the text that `new` adds. Decoded alone, its first space could be lost."""
        return self._text([*self._anchor, *new]).removeprefix(self._text(self._anchor))

    def end_of_turn(self) -> int | None:
        """Return the control token with which the template closes the assistant's turn."""
        roles = ("user", "assistant", "user")
        turns = [{"role": role, "content": "a"} for role in roles]
        if not self.template.tokenizer.chat_template:
            return None
        try:
            rendered = self.template.render(turns, answer_now=False, thinking=False)
        except UnavailableError:
            return None
        between = rendered.text[rendered.data[1][1] : rendered.data[2][0]].strip()
        ids = self._backend.encode(between, add_special_tokens=False).ids
        return int(ids[0]) if ids and ids[0] in self._control else None

    def fragment(self, text: str) -> list[int]:
        """Encode text from the middle of a prompt: no opening space, no control tokens."""
        self._backend.encode_special_tokens = True
        try:
            encoding = self._backend.encode("\n" + text, add_special_tokens=False)
            first = bisect_right(encoding.offsets, 1, key=_END)
            if first == len(encoding.ids) or encoding.offsets[first][0] < 1:
                encoding, first = self._backend.encode(text, add_special_tokens=False), 0
            return list(encoding.ids[first:])
        finally:
            self._backend.encode_special_tokens = False

    def _text(self, ids: Sequence[int]) -> str:
        visible = [token for token in ids if token not in self._hidden]
        return str(self._backend.decode(visible, skip_special_tokens=False))

    def _render(self, prompt: Prompt, answer_now: bool, thinking: bool) -> Rendered:
        if isinstance(prompt, str):
            return Rendered(str(prompt), spans=spans_of(prompt))
        return self.template.render(prompt, answer_now=answer_now, thinking=thinking)

    def _split(self, prompt: Rendered, tail: str, ids: list[int], offsets: Offsets) -> Encoded:
        """Find where the continuation starts among the tokens of the whole text."""
        whole = prompt.text + tail
        # A context's last spaces belong to the next word, as they do in the vocabulary.
        join = len(prompt.text.rstrip(" ")) if tail else len(whole)
        data = [*prompt.data, (join, len(whole))] if prompt.data else []
        ids, offsets = self._defuse(whole, data, ids, offsets)
        first = bisect_right(offsets, join, key=_END) if tail else len(ids)
        if tail and (first == len(ids) or offsets[first][0] < join):
            # One token spans the join, so each side is encoded alone.
            context = self._backend.encode(whole[:join], add_special_tokens=False)
            ids, offsets = self._defuse(whole, data, context.ids, context.offsets)
            first = len(ids)
            ids = ids + self.fragment(whole[join:])
        if tail and first == len(ids):
            raise ValueError(f"the continuation {tail!r} has no tokens in this vocabulary")
        lead = []
        if self._bos is not None and (first == 0 or ids[0] != self._bos):
            lead = [self._bos]
        elif first == 0:
            if self._opening is None:
                raise ValueError("an empty prompt needs a tokenizer with a BOS or EOS token")
            lead = [self._opening]
        spans = {
            name: range(
                len(lead) + bisect_right(offsets, start, key=_END),
                len(lead) + bisect_left(offsets, end, key=_START),
            )
            for name, (start, end) in prompt.spans.items()
        }
        return Encoded(np.array(lead + ids, np.int32), len(lead) + first, spans, prompt.thinking)

    def _defuse(
        self, text: str, data: Offsets, ids: list[int], offsets: Offsets
    ) -> tuple[list[int], Offsets]:
        """Spell out control tokens that came from data, so that data cannot add a turn."""
        found = [i for i, token in enumerate(ids) if token in self._control] if data else []
        for index in reversed(found):
            start, end = offsets[index]
            # A control token may take in the white space around it.
            literal = text[start:end]
            inner = start + len(literal) - len(literal.lstrip())
            if any(first <= inner < last for first, last in data):
                pieces = self.fragment(literal)
                if ids[index] in pieces:
                    cut = inner - start + 1
                    pieces = self.fragment(literal[:cut]) + self.fragment(literal[cut:])
                ids[index : index + 1] = pieces
                offsets[index : index + 1] = [(start, end)] * len(pieces)
        return ids, offsets
