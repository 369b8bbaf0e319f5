"""A namer, a proposer and a verifier made of a vision-language model. The prompts are ours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from ...checks import check_between
from ...errors import InputError
from ...models.vision import VisionLanguageModel, about
from .attention import LEAST_ON_LABELS, evidence_maps, presence
from .masks import Pixels
from .metrics import upsampled
from .overlays import gallery, overlay

# "A" and "I" also begin sentences, so panels are numbered.
_NUMBERS = "123456789"


@dataclass(frozen=True)
class ModelNamer:
    vlm: VisionLanguageModel

    def __call__(self, image: Image.Image, concepts: Sequence[str]) -> list[str]:
        chances = presence(self.vlm, image, concepts)
        return [name for name, yes in zip(concepts, chances, strict=True) if yes > 0.5]


@dataclass(frozen=True)
class AttentionProposer:
    """Proposes the pixels where the concept's map exceeds `threshold` times its maximum."""

    vlm: VisionLanguageModel
    threshold: float = 0.5

    def __post_init__(self) -> None:
        check_between(0, 1, threshold=self.threshold)

    def __call__(self, image: Image.Image, concept: str) -> Pixels:
        maps = evidence_maps(self.vlm, image, f"I see {concept}.", [concept])
        heat = upsampled(maps.concepts[concept], (image.height, image.width))
        mask: Pixels = heat > self.threshold * heat.max()
        return mask


@dataclass(frozen=True)
class ModelVerifier:
    """Shows the candidates as numbered overlays. A reply that names none of them is "none"."""

    vlm: VisionLanguageModel

    def __call__(
        self, image: Image.Image, concept: str, candidates: Sequence[Pixels]
    ) -> int | None:
        if not 0 < len(candidates) <= len(_NUMBERS):
            raise InputError(f"a model can compare from 1 to {len(_NUMBERS)} candidates")
        labels = list(_NUMBERS[: len(candidates)])
        panels = [overlay(mask, image=image, side=384) for mask in candidates]
        sheet = gallery(list(zip(labels, panels, strict=True)), math.ceil(len(labels) ** 0.5))
        question = (
            f'In which panel does the outlined region cover "{concept}" and nothing else? '
            f"Answer {', '.join(labels)} or None."
        )
        (answer,) = self.vlm.label_probabilities([about(sheet, question)], [*labels, "None"])
        best = max(answer.labels, key=lambda label: answer.labels[label] or 0)
        return labels.index(best) if best in labels and answer.covered >= LEAST_ON_LABELS else None
