"""Captions, and how fluent a language model finds them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...checks import check_whole
from ...models.artefacts import artefact
from ...models.types import LanguageModel
from ...models.vision import VisionLanguageModel, about
from ...progress import track
from .routing import CAPTION_PROMPT


def caption(
    vlm: VisionLanguageModel,
    images: Sequence[Image.Image],
    prompt: str = CAPTION_PROMPT,
    *,
    beams: int = 3,
    max_new_tokens: int = 256,
) -> list[str]:
    """The defaults are the paper's. One beam is much faster, since images then share passes."""
    check_whole(beams=beams)
    if beams > 1:
        return [_search(vlm, i, prompt, beams, max_new_tokens) for i in track(images, "captioning")]
    replies = vlm.generate([about(i, prompt) for i in images], max_new_tokens=max_new_tokens)
    return [(reply.text or "").strip() for reply in replies]


def surprisal(scorer: LanguageModel, captions: Mapping[str, str]) -> dict[str, float | None]:
    """Return each caption's log-perplexity under `scorer`, or None if it is empty."""
    written = {name: text for name, text in captions.items() if text}
    scores = scorer.score([("", text) for text in written.values()])
    found = {name: -s.per_token for name, s in zip(written, scores, strict=True)}
    return {name: found.get(name) for name in captions}


def _search(vlm: VisionLanguageModel, image: Image.Image, text: str, beams: int, room: int) -> str:
    (item,) = vlm.encode([about(image, text)], answer_now=False, room=room)

    def build() -> dict[str, Any]:
        inputs = vlm.encoder.process(image).to(vlm.network.device, vlm.network.dtype)
        ids = vlm.runner.tensor(np.where(item.ids < 0, vlm.encoder.placeholder, item.ids)[None])
        written = vlm.network.generate(
            **{**inputs, "input_ids": ids, "attention_mask": torch.ones_like(ids)},
            do_sample=False,
            num_beams=beams,
            max_new_tokens=room,
            eos_token_id=sorted(vlm.end_tokens),
        )
        return {"tokens": written[0, ids.shape[1] :].cpu().numpy()}

    tokens = artefact(vlm.cache, build, vlm.fingerprint, item.content, beams, room)["tokens"]
    return vlm.encoder.decode([t for t in tokens.tolist() if t not in vlm.end_tokens]).strip()
