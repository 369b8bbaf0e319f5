"""Images as runs of tokens, so that the text engine serves them unchanged.

Each row of an image's features gets a negative token id. Prompts with one image then share its
prefix in the tree, and the vision tower runs only if a pass really needs that image.
"""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from ..digests import digest
from .encoding import Encoded, Encoder
from .templates import ChatTemplate
from .types import Message, Prompt

IMAGE = "image"
"""The key of a message's image, and the name of the span that the (first) image takes."""

_FEATURES_IN_MEMORY = 256


@dataclass(frozen=True)
class Picture:
    """An image's digest, the tokens that stand for it, and the number of its first feature row."""

    digest: str
    tokens: list[int]
    first: int


class ImageTemplate(ChatTemplate):
    """A processor's template, which takes each message as a list of parts."""

    def _message(self, turn: Message, text: str) -> dict[str, Any]:
        parts = [{"type": "image"}] * (turn.get(IMAGE) is not None)
        return {"role": turn["role"], "content": [*parts, {"type": "text", "text": text}]}


class ImageEncoder(Encoder):
    """Encodes messages that may carry a Pillow image under the key "image"."""

    def __init__(self, processor: Any, placeholder: int, notes: set[str]) -> None:
        super().__init__(processor.tokenizer, notes)
        self.template = ImageTemplate(processor.tokenizer, notes)
        self.processor, self.placeholder = processor, placeholder
        self.pictures: list[Picture] = []
        self._by_digest: dict[str, Picture] = {}
        self._rows = 0
        # Only while the caller holds them, as it does during a call.
        self.images: WeakValueDictionary[str, Any] = WeakValueDictionary()

    def encode(
        self,
        prompts: Sequence[Prompt],
        continuations: Sequence[str] | None = None,
        *,
        answer_now: bool = True,
        thinking: bool = False,
    ) -> list[Encoded]:
        images = [
            [] if isinstance(p, str) else [m[IMAGE] for m in p if m.get(IMAGE) is not None]
            for p in prompts
        ]
        distinct = {id(image): image for shown in images for image in shown}
        pictures = {key: self.picture(image) for key, image in distinct.items()}
        encoded = super().encode(prompts, continuations, answer_now=answer_now, thinking=thinking)
        return [
            self._expand(item, [pictures[id(i)] for i in shown])
            for item, shown in zip(encoded, images, strict=True)
        ]

    def process(self, image: Any) -> Any:
        text = self.processor.tokenizer.convert_ids_to_tokens(self.placeholder)
        return self.processor(
            text=[text],
            images=[[image.convert("RGB")]],
            add_special_tokens=False,
            return_tensors="pt",
        )

    def picture(self, image: Any) -> Picture:
        if not hasattr(image, "convert"):
            raise TypeError(f"an image must be a Pillow image, got {type(image).__name__}")
        rgb = image.convert("RGB")
        name = digest(rgb.size, rgb.tobytes())
        self.images[name] = image
        if name not in self._by_digest:
            tokens = self.process(rgb)["input_ids"][0].numpy().astype(np.int32)
            rows = tokens == self.placeholder
            tokens[rows] = -1 - self._rows - np.arange(rows.sum())
            self._by_digest[name] = Picture(name, tokens.tolist(), self._rows)
            self.pictures.append(self._by_digest[name])
            self._rows += int(rows.sum())
        return self._by_digest[name]

    def _text(self, ids: Sequence[int]) -> str:
        return super()._text([token for token in ids if token >= 0])

    def _expand(self, item: Encoded, pictures: list[Picture]) -> Encoded:
        places = np.flatnonzero(item.ids == self.placeholder).tolist()
        if len(places) != len(pictures):
            raise ValueError(f"the prompt has {len(places)} places for {len(pictures)} images")
        if not pictures:
            return item
        ids = item.ids.tolist()
        for place, picture in reversed(list(zip(places, pictures, strict=True))):
            ids[place : place + 1] = picture.tokens

        def moved(position: int) -> int:
            return position + sum(
                len(p.tokens) - 1 for at, p in zip(places, pictures, strict=True) if at < position
            )

        spans = {
            name: range(moved(span.start), moved(span.stop)) for name, span in item.spans.items()
        }
        rows = places[0] + np.flatnonzero(np.less(pictures[0].tokens, 0))
        spans[IMAGE] = range(rows[0], rows[-1] + 1)
        media = digest([picture.digest for picture in pictures])
        return replace(
            item,
            ids=np.array(ids, np.int32),
            prompt_length=moved(item.prompt_length),
            spans=spans,
            media=media,
        )


class ImageEmbeddings:
    """Stands in for a network's embedding layer, and looks negative ids up in image features."""

    def __init__(
        self, layer: Any, encoder: ImageEncoder, features: Callable[[Picture], Tensor]
    ) -> None:
        self._layer, self._encoder, self._features = layer, encoder, features
        self._recent: OrderedDict[str, Tensor] = OrderedDict()
        self.overrides: dict[str, Tensor] = {}

    def __call__(self, ids: Tensor) -> Tensor:
        embedded: Tensor = type(self._layer).forward(self._layer, ids.clamp_min(0))
        rows, pictures = (-1 - ids[ids < 0]).tolist(), self._encoder.pictures
        if not rows:
            return embedded
        owners = [pictures[bisect_right(pictures, row, key=lambda p: p.first) - 1] for row in rows]
        found = [
            self._of(owner)[row - owner.first] for owner, row in zip(owners, rows, strict=True)
        ]
        return embedded.masked_scatter((ids < 0)[..., None], torch.stack(found).to(embedded))

    def _of(self, picture: Picture) -> Tensor:
        if picture.digest in self.overrides:
            return self.overrides[picture.digest]
        if picture.digest not in self._recent:
            self._recent[picture.digest] = self._features(picture)
            if len(self._recent) > _FEATURES_IN_MEMORY:
                self._recent.popitem(last=False)
        return self._recent[picture.digest]
