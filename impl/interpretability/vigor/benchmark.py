"""Scores a model's evidence maps, and the baselines, on annotated scenes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ...digests import derive_seed
from ...errors import InputError, PromptTooLongError
from ...models.artefacts import artefact
from ...models.vision import VisionLanguageModel
from ...progress import track
from ...saving import FilePath
from .attention import evidence_maps, presence
from .coco_file import read_scenes
from .metrics import Heat, average_precisions, centred, pointing, pooled, upsampled
from .scenes import Concept, Scene, mentions

MAPS = ("attention", "with_sinks", "caption_mean", "centred", "random", "oracle")


@dataclass(frozen=True)
class Rationale:
    """One concept of one scene.

    Attributes:
        ap, pointing: By the kind of map, one of `MAPS`. "attention" is the paper's.
        rivals: The AP, on this mask, of the map of each concept scored in the scene, by name.
        correct: Whether the model says yes more to the concept than to its contrast.
    """

    scene: str
    concept: Concept
    grid: Heat
    ap: dict[str, float]
    pointing: dict[str, float]
    rivals: dict[str, float]
    correct: bool | None

    @property
    def normalised_ap(self) -> float | None:
        """Reconstructed: 0 at chance and 1 for the oracle, so that large masks gain nothing."""
        area = self.concept.mask.area
        room = self.ap["oracle"] - area
        return (self.ap["attention"] - area) / room if room > 1e-6 else None

    def specificity(self, own: str | None = None) -> float | None:
        """The AP of this concept's map, or of `own`'s, less the mean AP of the other maps."""
        own = own or self.concept.name
        others = [ap for name, ap in self.rivals.items() if name != own]
        return self.rivals[own] - float(np.mean(others)) if others else None


@dataclass(frozen=True)
class Rationales:
    """By (scene id, concept): those that were scored, and why the others were not."""

    scored: dict[tuple[str, str], Rationale]
    failed: dict[tuple[str, str], str]

    def table(self) -> Any:
        """Return a data frame with a row for each scored concept."""
        return pd.DataFrame(
            {"scene": r.scene, "concept": r.concept.name, "level": r.concept.level}
            | {"area": r.concept.mask.area, "normalised_ap": r.normalised_ap, "correct": r.correct}
            | {f"ap_{kind}": r.ap[kind] for kind in MAPS}
            | {f"pointing_{kind}": r.pointing[kind] for kind in MAPS}
            for r in self.scored.values()
        )

    def summary(self, kind: str = "attention") -> Any:
        """The paper's table: "overall" averages within images first, and a level pools concepts."""
        if kind not in MAPS:
            raise InputError(f"the kind of map is one of {', '.join(MAPS)}")
        if not self.scored:
            raise InputError(f"nothing was scored: {'; '.join(sorted(set(self.failed.values())))}")
        table, columns = self.table(), [f"ap_{kind}", f"pointing_{kind}"]
        summary = table.groupby("level")[columns].mean()
        summary.loc["overall"] = table.groupby("scene")[columns].mean().mean()
        return summary.set_axis(["ap", "pointing"], axis=1)


def score_rationales(
    vlm: VisionLanguageModel, coco_json: FilePath, image_dir: FilePath | None = None
) -> Rationales:
    """Score a file in the authors' format."""
    return score_scenes(vlm, read_scenes(coco_json, image_dir))


def score_scenes(
    vlm: VisionLanguageModel, scenes: Sequence[Scene], *, sinks: int = 3
) -> Rationales:
    """Score every concept. An image passes the vision tower once, for caption and questions."""
    if not scenes or len({scene.id for scene in scenes}) != len(scenes):
        raise InputError("give one or more scenes, each with an id of its own")
    result = Rationales({}, {})
    for scene in track(scenes, "scoring rationales"):
        usable = []
        for concept in scene.concepts:
            if not mentions(scene.caption, concept.name):
                result.failed[scene.id, concept.name] = "not in the caption"
            elif not concept.mask.area:
                result.failed[scene.id, concept.name] = "an empty mask"
            else:
                usable.append(concept)
        try:
            rationales = _score(vlm, scene, usable, sinks) if usable else []
            result.scored.update({(scene.id, r.concept.name): r for r in rationales})
        except PromptTooLongError:
            result.failed.update({(scene.id, c.name): "too long a caption" for c in usable})
    return result


def level_range(values: Sequence[float], levels: Sequence[str]) -> float:
    """The highest level's mean less the lowest's."""
    _, index = np.unique(levels, return_inverse=True)
    return float(np.ptp(np.bincount(index, values) / np.bincount(index)))


def _score(
    vlm: VisionLanguageModel, scene: Scene, concepts: list[Concept], sinks: int
) -> list[Rationale]:
    image, names = scene.open(), [concept.name for concept in concepts]
    stored = artefact(
        vlm.cache,
        lambda: _measure(vlm, image, scene.caption, concepts, sinks),
        *(vlm.fingerprint, image.size, image.tobytes(), scene.caption, concepts, sinks),
    )
    return [
        Rationale(
            scene.id,
            concept,
            stored["grids"][i],
            dict(zip(MAPS, stored["ap"][i].tolist(), strict=True)),
            dict(zip(MAPS, stored["pointing"][i].tolist(), strict=True)),
            dict(zip(names, stored["crossed"][:, i].tolist(), strict=True)),
            None if np.isnan(stored["margins"][i]) else bool(stored["margins"][i] > 0),
        )
        for i, concept in enumerate(concepts)
    ]


def _measure(
    vlm: VisionLanguageModel, image: Image.Image, caption: str, concepts: list[Concept], sinks: int
) -> dict[str, Any]:
    maps = evidence_maps(vlm, image, caption, [c.name for c in concepts], sinks=sinks)
    masks, shape = [c.mask.pixels() for c in concepts], (image.height, image.width)
    grids, cells = [maps.concepts[c.name] for c in concepts], maps.caption.shape
    noise = np.random.default_rng(derive_seed(image.tobytes())).random(shape, np.float32)
    shared = [upsampled(maps.caption, shape), centred(shape).astype(np.float32), noise]
    shared_ap = np.transpose([average_precisions(heat, masks) for heat in shared])

    crossed, ap, pointed = [], [], []
    for i, (concept, mask) in enumerate(zip(concepts, masks, strict=True)):
        own = (grids[i], maps.with_sinks[concept.name], pooled(mask, cells))
        heat, with_sinks, oracle = (upsampled(grid, shape) for grid in own)
        crossed.append(average_precisions(heat, masks))
        raw_ap, oracle_ap = (average_precisions(h, [mask])[0] for h in (with_sinks, oracle))
        ap.append([crossed[i][i], raw_ap, *shared_ap[i], oracle_ap])
        pointed.append([pointing(h, mask) for h in (heat, with_sinks, *shared, oracle)])

    pairs = {i: (c.phrase or c.name, c.contrast) for i, c in enumerate(concepts) if c.contrast}
    yes = presence(vlm, image, [phrase for pair in pairs.values() for phrase in pair])
    margins = np.full(len(concepts), np.nan)
    margins[list(pairs)] = yes[::2] - yes[1::2]
    return {"grids": grids, "crossed": crossed, "ap": ap, "pointing": pointed, "margins": margins}
