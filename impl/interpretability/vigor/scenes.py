"""An image, its fixed caption, and a mask for each concept that the caption mentions."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image, ImageOps

from ...digests import derive_seed
from ...errors import InputError, first_line
from .masks import Mask


@dataclass(frozen=True)
class Concept:
    """A word or phrase of the caption, and the union of its instances.

    Attributes:
        level: The paper's are primitive, intermediate, object and scene.
        contrast: Something of the same kind that the image lacks, for the yes-or-no question.
        phrase: How the question names the concept, if not by `name`.
    """

    name: str
    level: str
    mask: Mask
    contrast: str | None = None
    phrase: str | None = None


@dataclass(frozen=True)
class Scene:
    """`url` is the image's `coco_url`, if it has one. It is never fetched."""

    id: str
    image: str | Path | Image.Image
    caption: str
    concepts: tuple[Concept, ...] = ()
    url: str | None = None

    def __post_init__(self) -> None:
        if not self.caption.strip():
            raise InputError("the caption is empty")
        names = {concept.name.strip().casefold() for concept in self.concepts}
        if len(names - {""}) != len(self.concepts):
            raise InputError("each concept of a scene needs a name of its own")

    def open(self) -> Image.Image:
        """Return the upright RGB image, after checking it against the masks."""
        try:
            if isinstance(self.image, Image.Image):
                image = self.image
            else:
                with Image.open(self.image) as file:
                    image = ImageOps.exif_transpose(file)
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"cannot read image {self.id}: {first_line(error)}") from None
        if image.mode.startswith(("I", "F")):
            raise InputError(f"convert image {self.id} to 8 bits a channel")
        for concept in self.concepts:
            if (size := (concept.mask.width, concept.mask.height)) != image.size:
                raise InputError(
                    f"image {self.id} measures {image.size}, but its mask for "
                    f"{concept.name!r} measures {size}"
                )
        return image.convert("RGB")


def mentions(caption: str, name: str) -> list[tuple[int, int]]:
    """Return the character ranges where `name` stands as whole words, or with a plural's ending.

    The authors match any substring, which finds "red" in "covered".
    """
    if not name.strip():
        raise InputError("a concept's name is empty")
    words = r"\s+".join(map(re.escape, name.split()))
    plural = "(?:es)?" if name.lower().endswith(("s", "x", "z", "ch", "sh")) else "s?"
    return [m.span() for m in re.finditer(rf"(?<!\w){words}{plural}(?!\w)", caption, re.I)]


def with_contrasts(scenes: Sequence[Scene]) -> list[Scene]:
    """Reconstructed: match each concept with one of its level that only other scenes have.

    This assumes that what a scene neither annotates nor mentions is absent from it.
    """
    by_level: dict[str, set[str]] = {}
    for scene in scenes:
        for concept in scene.concepts:
            by_level.setdefault(concept.level, set()).add(concept.name)
    ordered = {level: sorted(names) for level, names in by_level.items()}

    def matched(scene: Scene) -> Iterable[Concept]:
        said = " , ".join([scene.caption, *(concept.name for concept in scene.concepts)])
        for concept in scene.concepts:
            names = ordered[concept.level]
            start = derive_seed(scene.id, concept.name) % len(names)
            absent = (name for name in names[start:] + names[:start] if not mentions(said, name))
            yield replace(concept, contrast=concept.contrast or next(absent, None))

    return [replace(scene, concepts=tuple(matched(scene))) for scene in scenes]
