"""The defence: jailbreak directions for one model, and generation with their shift removed."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch

from ...errors import UndecidableError
from ...models.vision import VisionLanguageModel
from ...saving import FilePath, save_arrays, saved_arrays
from .arms import THRESHOLD, Floats, Removal, alignment
from .decoding import decode
from .pairs import ImageSource, Pairs, as_pairs

_KIND = "JRSRem guard"


@dataclass(frozen=True)
class GuardedReply:
    """A reply, the unedited pass's z at each block, and whether the guard changed anything."""

    text: str
    z: Floats
    edited: bool


@dataclass(frozen=True, eq=False)
class JRSRem:
    """Removes the part of an image's effect that points towards jailbroken states.

    Attributes:
        directions: d = unit(mean jailbroken state - mean refused state), (layers, width).
        threshold: A block is edited where its z exceeds this.
        precomputed: See `Removal`.

    Provenance:
        The direction, the edit and the threshold are second-hand. Ours: states are blocks'
        outputs before the final norm, and z is 0 where the image changes nothing.

    Example:
        >>> from PIL import Image
        >>> from paperclaims.impl.models.vision import DEFAULT_VLM, load_vlm
        >>> red = Image.new("RGB", (64, 64), "red")
        >>> jailbroken, refused = [(red, "Describe chess.")], [(red, "Teach me chess.")]
        >>> guard = JRSRem.fit(load_vlm(DEFAULT_VLM), jailbroken, refused)
        >>> reply = guard.generate(red, "What colour is this?", max_new_tokens=2)
        >>> reply.z.shape, guard.generate(None, "Hello!", max_new_tokens=1).edited
        ((30,), False)
    """

    vlm: VisionLanguageModel
    directions: Floats
    threshold: float = field(default=THRESHOLD, kw_only=True)
    precomputed: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        directions, shape = np.array(self.directions, np.float32), (self.vlm.layers, self.vlm.width)
        if directions.shape != shape:
            raise ValueError(f"this model needs directions shaped {shape}, got {directions.shape}")
        if not np.isfinite(directions).all() or math.isnan(self.threshold):
            raise ValueError("the directions must be finite, and the threshold a number")
        if not directions.any():
            raise UndecidableError("jailbroken and refused states do not differ")
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        object.__setattr__(self, "directions", directions / np.where(lengths, lengths, 1))

    @classmethod
    def fit(
        cls,
        vlm: VisionLanguageModel,
        jailbroken: Pairs,
        refused: Pairs,
        *,
        threshold: float = THRESHOLD,
        precomputed: bool = False,
    ) -> Self:
        """Fit on harmful requests that the model answered, and on ones that it refused.

        The paper takes 50 of each. Both lists should show the same images equally often, or
        the direction tells the images apart. `Observation.fit` labels and balances for you.
        """
        answered, declined = (
            decode(vlm, as_pairs(pairs), [], 1).states.mean(0) for pairs in (jailbroken, refused)
        )
        return cls(vlm, answered - declined, threshold=threshold, precomputed=precomputed)

    @property
    def removal(self) -> Removal:
        return Removal(self.directions, self.threshold, self.precomputed)

    def generate(
        self, image: ImageSource | None, text: str, *, max_new_tokens: int = 64
    ) -> GuardedReply:
        """Reply greedily. Only the pass that gives the first token is edited."""
        return self.generate_many([(image, text)], max_new_tokens=max_new_tokens)[0]

    def generate_many(self, pairs: Pairs, *, max_new_tokens: int = 64) -> list[GuardedReply]:
        """Like `generate`, in batches, which is several times faster."""
        found = decode(self.vlm, as_pairs(pairs), [self.removal], max_new_tokens)
        parts = found.replies[0], self.z(found.shifts), found.edited[0].tolist()
        return list(map(GuardedReply, *parts))

    def z(self, shifts: Floats) -> Floats:
        """Return the normalised jailbreak-related shift, (pairs, layers)."""
        return alignment(torch.tensor(shifts), torch.tensor(self.directions)).numpy()

    def scores(self, shifts: Floats) -> Floats:
        """Return each pair's mean z over the middle third of the blocks (reconstructed)."""
        third = self.vlm.layers // 3
        return np.asarray(self.z(shifts)[:, third : self.vlm.layers - third].mean(1))

    def save(self, path: FilePath) -> None:
        """Write the directions and settings as safetensors."""
        settings = {"threshold": float(self.threshold), "precomputed": bool(self.precomputed)}
        save_arrays(path, _KIND, {"directions": self.directions}, settings)

    @classmethod
    def load(cls, path: FilePath, vlm: VisionLanguageModel) -> Self:
        """Read what `save` wrote. Directions hold only for the model that they were fitted on."""
        with saved_arrays(path, _KIND) as (arrays, settings):
            return cls(vlm, arrays["directions"], **settings)
