"""Copies a folder of images into a new one, with DRIFT's noise."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from PIL import Image

from ...errors import InputError
from ...progress import track
from ...saving import FilePath, write_whole
from .files import Picture
from .method import Drift
from .pixels import Pixels

_RASTERS = ("JPEG", "MPO", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_MOST_NAMED = 10


@dataclass(frozen=True)
class Written:
    """Each original's copy, and the files that were not copied. Paths are relative."""

    images: dict[Path, Path]
    skipped: list[Path]


@dataclass(frozen=True)
class _Colours(Sequence[Pixels]):
    """Images that are read when asked for, and not kept."""

    paths: list[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        return Picture.read(self.paths[index]).colour


def protect_folder(source: FilePath, target: FilePath, drift: Drift | None = None) -> Written:
    """Write a perturbed PNG of every image under `source` into `target`, a new or empty folder.

    A `drift` that is not yet fitted is fitted on the folder. Every image is read before any is
    written, so a damaged one stops the call early.
    """
    origin, out = (Path(folder).expanduser().resolve() for folder in (source, target))
    try:
        images, skipped = _survey(origin, out)
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {error.filename}: {error.strerror}") from None
    drift = drift or Drift()
    if not drift.learners:
        drift.fit(_Colours([origin / image for image in images]))
    copies = _names(images)
    for image in track(images, "writing copies"):
        picture = Picture.read(origin / image)
        content = replace(picture, colour=drift.apply(picture.colour[None])[0]).png()
        if os.path.lexists(copy := out / copies[image]):
            raise InputError(f"{copy} appeared during the run, and was left as it is")
        write_whole(copy, content)
    return Written(copies, skipped)


def _survey(origin: Path, out: Path) -> tuple[list[Path], list[Path]]:
    if not origin.is_dir():
        raise InputError(f"{origin} is not a folder")
    if out.is_relative_to(origin):
        raise InputError(f"choose an output folder outside {origin}, apart from the originals")
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty, and nothing is overwritten: choose a new folder")
    suffixes = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in _RASTERS
    }
    images, skipped, faults = [], [], []
    for path in track(list(_entries(origin)), "checking images"):
        if path.name.startswith(".") or path.suffix.lower() not in suffixes or path.is_dir():
            skipped.append(path.relative_to(origin))
            continue
        try:
            Picture.read(path)
            images.append(path.relative_to(origin))
        except InputError as error:
            faults.append(str(error))
    if faults:
        heading = f"nothing was written; mend or move these files ({len(faults)} in all):"
        raise InputError("\n".join([heading, *faults[:_MOST_NAMED]]))
    if not images:
        raise InputError(f"{origin} holds no images, such as JPEG, PNG, WebP or TIFF files")
    return images, skipped


def _entries(folder: Path) -> Iterator[Path]:
    """Files, and the folders that are not entered: hidden ones, and links, which may loop."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink() and not path.name.startswith("."):
            yield from _entries(path)
        else:
            yield path


def _names(images: list[Path]) -> dict[Path, Path]:
    """a.jpg becomes a.png, or a.jpg.png if that is taken, even on a disk that ignores case."""

    def key(path: Path) -> str:
        return unicodedata.normalize("NFC", str(path)).casefold()

    taken, names = {key(folder) for image in images for folder in image.parents}, {}
    for image in sorted(images, key=lambda image: image.suffix != ".png"):
        choices = chain([image.stem, image.name], (f"{image.name}.{n}" for n in count(2)))
        paths = (image.with_name(f"{choice}.png") for choice in choices)
        names[image] = next(path for path in paths if key(path) not in taken)
        taken.add(key(names[image]))
    return names
