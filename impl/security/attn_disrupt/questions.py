"""Yes-or-no questions about one image, all in one pass whose attention can be rewritten."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ...errors import InputError
from ...models.artefacts import artefact
from ...models.labels import label_tokens
from ...models.vision import VisionLanguageModel, about

Floats32 = NDArray[np.float32]
Reroute = Callable[[int, Tensor, Tensor], Tensor]
"""Takes a layer, the attention of the text after the image (heads, queries, keys), and which keys
are visual tokens. Returns the attention to use in its place."""


def log_odds(
    vlm: VisionLanguageModel, image: Image.Image, questions: Sequence[str], *, boost: float = 1.0
) -> Floats32:
    """Return each question's log-odds of yes against no.

    `boost` multiplies the text's attention to the image in every layer, before renormalising.
    """

    def amplify(_: int, weights: Tensor, visual: Tensor) -> Tensor:
        weights = torch.where(visual, boost * weights, weights)
        return weights / weights.sum(-1, keepdim=True)

    def build() -> dict[str, Any]:
        return {"odds": ask(vlm, image, questions, amplify)}

    inputs = vlm.fingerprint, np.asarray(image.convert("RGB")), questions, boost
    return artefact(vlm.cache, build, *inputs)["odds"]


def ask(
    vlm: VisionLanguageModel, image: Image.Image, questions: Sequence[str], reroute: Reroute
) -> Floats32:
    """Like `log_odds`, uncached. The questions share the image, and never see each other."""
    if isinstance(questions, str) or not questions:
        raise ValueError("give a list of at least one question")
    runner = vlm.runner
    prompts = [item.ids.tolist() for item in vlm.encode([about(image, q) for q in questions])]
    if not runner.takes_tree(max(map(len, prompts))):
        raise InputError(f"{vlm.name} cannot expose its attention at this length")
    columns = zip(*(ids[:-1] for ids in prompts), strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    nodes = [(token, place, -1) for place, token in enumerate(prompts[0][:shared])]
    ends = []
    for owner, ids in enumerate(prompts):
        nodes += [(token, place, owner) for place, token in enumerate(ids[shared:], shared)]
        ends.append(len(nodes) - 1)
    tokens, places, owners = runner.tensor(nodes).T
    hidden = (places > places[:, None]) | ((owners >= 0) & (owners != owners[:, None]))
    visual = tokens < 0
    text = int(visual.nonzero().max()) + 1

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: Any) -> Tensor:
        group = query.shape[1] // key.shape[1]
        scores = (query @ key.repeat_interleave(group, 1).mT)[0].float()
        weights = (scores * (scale or query.shape[-1] ** -0.5)).masked_fill(hidden, -torch.inf)
        weights = weights.softmax(-1)
        weights[:, text:] = reroute(layer, weights[:, text:], visual)
        attended: Tensor = weights.to(value.dtype) @ value.repeat_interleave(group, 1)
        return attended.transpose(1, 2)

    with runner.inference():
        row = tokens[None]
        trace = runner.forward(row, row * 0, attention=attend, positions=places[None])
        logits = runner.logits(trace.final[0, ends])
    spellings, labels = label_tokens(vlm.encoder.fragment, ["Yes", "No"])
    yes, no = (logits[:, spellings[np.equal(labels, label)]].logsumexp(-1) for label in range(2))
    return np.asarray((yes - no).cpu(), np.float32)
