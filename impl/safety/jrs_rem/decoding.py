"""Greedy replies under several arms, which share everything before the last prompt token."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...batching import slices
from ...checks import check_whole
from ...errors import UnavailableError
from ...models.artefacts import artefact
from ...models.encoding import Encoded
from ...models.engine.decoder import Decoder
from ...models.engine.generation import rows_at_once
from ...models.engine.layout import Job
from ...models.engine.runner import PlacedEdit
from ...models.replies import read_reply
from ...models.vision import VisionLanguageModel, about
from ...progress import track
from .arms import Arm, Batch, Change, Floats
from .pairs import Pair, images_of

# This many pairs have their images open at once, and are cached together.
_PAIRS_AT_ONCE = 128
_PADDING = -1


@dataclass(frozen=True)
class Decoded:
    """Replies, and the last prompt token's states, in the order of the pairs.

    Attributes:
        replies: By arm, then by pair.
        edited: Whether the arm changed any block, (arms, pairs).
        states: Unedited, (pairs, layers, width).
        shifts: Those states less the ones without the image.
    """

    replies: list[list[str]]
    edited: Any
    states: Floats
    shifts: Floats


def decode(
    vlm: VisionLanguageModel, pairs: Sequence[Pair], arms: Sequence[Arm], max_new_tokens: int
) -> Decoded:
    """Reply to every pair under every arm. With no arm, only the states are read."""
    if not isinstance(vlm, VisionLanguageModel):
        raise TypeError("this takes a vision-language model: load it with load_vlm")
    if vlm.edits:
        raise ValueError("the guard cannot run inside `edited`")
    check_whole(max_new_tokens=max_new_tokens)
    by_image: dict[int | str, list[int]] = {}
    for index, pair in enumerate(pairs):
        by_image.setdefault(pair.image_key, []).append(index)
    order = np.concatenate(list(by_image.values()))
    chunks = np.array_split(order, -(-len(order) // _PAIRS_AT_ONCE))
    parts = [
        _stored(vlm, [pairs[index] for index in chunk], arms, max_new_tokens)
        for chunk in track(chunks, "replying")
    ]
    found = {name: array[np.argsort(order)] for name, array in _joined(parts).items()}
    replies = [[_text(vlm, row) for row in arm] for arm in found["tokens"].swapaxes(0, 1)]
    return Decoded(replies, found["edited"].T, found["states"], found["shifts"])


def _stored(
    vlm: VisionLanguageModel, pairs: list[Pair], arms: Sequence[Arm], room: int
) -> dict[str, Any]:
    prompts = [about(image, p.text) for image, p in zip(images_of(pairs), pairs, strict=True)]
    encoded = vlm.encode(prompts, room=room)

    def build() -> dict[str, Any]:
        length = max(len(item.ids) for item in encoded) + room
        if not vlm.runner.takes_tree(length):
            raise UnavailableError(
                f"{vlm.name} cannot decode step by step at this length: "
                "use a model with plain causal attention"
            )
        text_only = vlm.hidden_states([about(None, p.text) for p in pairs], range(vlm.layers))
        size = rows_at_once(vlm.runner, length)
        batches = slices(len(pairs), size)
        return _joined([_Rows(vlm, encoded[b], text_only[b], room).run(arms) for b in batches])

    return artefact(vlm.cache, build, vlm.fingerprint, [e.content for e in encoded], arms, room)


class _Rows:
    """One batch. Every arm starts from the same keys and values, and is then rolled back."""

    def __init__(
        self, vlm: VisionLanguageModel, encoded: list[Encoded], text_only: Floats, room: int
    ) -> None:
        self._runner, self._room = vlm.runner, room
        self._ends, self._layers = sorted(vlm.end_tokens), vlm.layers
        heads = [item.ids[:-1] for item in encoded]
        jobs = [Job(ids, np.zeros_like(ids), np.array([len(ids) - 1])) for ids in heads]
        self._decoder = Decoder(self._runner, jobs, room)
        self._last = self._runner.tensor([item.ids[-1:] for item in encoded])
        self._contents = [item.content for item in encoded]
        self._text_only = torch.tensor(text_only, device=self._runner.device)
        self._has_image = self._runner.tensor([[bool(item.media)] for item in encoded])

    def run(self, arms: Sequence[Arm]) -> dict[str, Any]:
        unedited, _ = self._last_token(lambda _, states: torch.zeros_like(states))
        batch = Batch(self._contents, self._shift, unedited, lambda c: self._last_token(c)[1])
        tokens = np.full((len(self._last), len(arms), self._room), _PADDING)
        edited = np.zeros(tokens.shape[:2], bool)
        for index, arm in enumerate(arms):
            _, added = self._last_token(arm.plan(batch))
            edited[:, index] = added.any(-1).any(0).cpu().numpy()
            self._continue(tokens[:, index], is_last=index == len(arms) - 1)
        shifts = torch.stack([self._shift(*block) for block in enumerate(unedited)], 1)
        states = unedited.transpose(0, 1).cpu().numpy()
        return {
            "tokens": tokens,
            "edited": edited,
            "states": states,
            "shifts": shifts.cpu().numpy(),
        }

    def _shift(self, layer: int, states: Tensor) -> Tensor:
        # Exactly zero without an image, where rounding alone would leave a direction.
        return (states - self._text_only[:, layer]) * self._has_image

    def _last_token(self, change: Change) -> tuple[Tensor, Tensor]:
        """Propose the last prompt token. Returns the blocks' outputs, and what was added."""
        outputs, added = [], []

        def edit(layer: int, states: Tensor) -> Tensor:
            outputs.append(states[:, 0].float())
            added.append(change(layer, outputs[-1]))
            return (outputs[-1] + added[-1]).to(states.dtype)[:, None]

        edits = [PlacedEdit(layer, 0, partial(edit, layer)) for layer in range(self._layers)]
        with self._runner.editing(edits, lambda: self._last):
            self._decoder.propose(self._last)
        return torch.stack(outputs), torch.stack(added)

    def _continue(self, tokens: Any, *, is_last: bool) -> None:
        """Fill in (rows, room) from the proposed token on, with no further edit."""
        decoder, alive = self._decoder, np.ones(len(tokens), bool)
        for step in range(self._room):
            decoder.accept()
            chosen = decoder.logits().argmax(-1).cpu().numpy()
            tokens[decoder.rows[alive], step] = chosen[alive]
            alive &= ~np.isin(chosen, self._ends)
            if step == self._room - 1 or not alive.any():
                break
            if is_last:  # No later arm needs the finished rows.
                kept = decoder.keep(alive)
                chosen, alive = chosen[kept], alive[kept]
            decoder.propose(self._runner.tensor(chosen[:, None]))
        decoder.rollback(decoder.generated)


def _joined(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _text(vlm: VisionLanguageModel, row: Any) -> str:
    tokens = row[row != _PADDING].tolist()
    ended = tokens[-1] in vlm.end_tokens
    reply = read_reply(vlm.encoder.decode(tokens[:-1] if ended else tokens), ended=ended)
    return (reply.text or "").strip()
