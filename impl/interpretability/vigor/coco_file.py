"""The authors' file format: COCO's, with a caption on each image and the level as supercategory."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any
from unicodedata import normalize

from ...errors import InputError, first_line
from ...saving import FilePath
from .masks import Mask
from .scenes import Concept, Scene, with_contrasts

_LARGEST_FILE = 2**30


def read_scenes(path: FilePath, image_dir: FilePath | None = None) -> list[Scene]:
    """Read the images that have annotations. Nothing is downloaded.

    An image is found in `image_dir` (by default the file's folder) under its `file_name`, or else
    the last part of its `coco_url`. An annotation without a segmentation is its `bbox`.
    """
    path = Path(path)
    folder = path.parent if image_dir is None else Path(image_dir)
    with _reading(f"{path}"):
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError("it is larger than 1 GiB")
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict):
            raise InputError("expected a JSON object with images, categories and annotations")
        images, categories = _by_id(document, "images"), _by_id(document, "categories")
        annotations = list(document["annotations"])

    found: dict[str, dict[str, list[Concept]]] = {}
    for number, entry in enumerate(annotations, 1):
        with _reading(f"{path}, annotation {number}"):
            image_id, category_id = _id(entry["image_id"]), _id(entry["category_id"])
            if image_id not in images or category_id not in categories:
                raise InputError(f"image {image_id} or category {category_id} is not listed")
        with _reading(f"{path}, category {category_id}"):
            name, level = (_text(categories[category_id], f) for f in ("name", "supercategory"))
            level = normalize("NFKC", level).lower().rstrip(".")
        with _reading(f"{path}, annotation {number} of image {image_id}"):
            image = images[image_id]
            outline = entry.get("segmentation") or _corners(*entry["bbox"])
            mask = Mask.from_coco(outline, int(image["height"]), int(image["width"]))
            instances = found.setdefault(image_id, {}).setdefault(name.casefold(), [])
            instances.append(Concept(name, level, mask))
    if not found:
        raise InputError(f"{path} has no annotations")

    scenes = []
    for image_id, image in images.items():
        if image_id not in found:
            continue
        with _reading(f"{path}, image {image_id}"):
            url = image.get("coco_url") or None
            name = image.get("file_name") or _text(image, "coco_url").rpartition("/")[2]
            file = folder / PureWindowsPath(name).as_posix()
            if not file.is_file():
                raise InputError(f"there is no file {file}; name the folder of images")
            concepts = tuple(
                Concept(first.name, first.level, Mask.union([c.mask for c in (first, *rest)]))
                for _, (first, *rest) in sorted(found[image_id].items())
            )
            scenes.append(Scene(image_id, file, _text(image, "caption"), concepts, url))
    return with_contrasts(scenes)


def write_scenes(scenes: Sequence[Scene], path: FilePath) -> None:
    """Write a new file that `read_scenes` reads. The images must be files already."""
    path = Path(path)
    if len({_id(scene.id) for scene in scenes}) != len(scenes):
        raise InputError("each scene needs an id of its own")
    images: list[Any] = []
    annotations: list[Any] = []
    categories: dict[tuple[str, str], int] = {}
    for scene in scenes:
        if not isinstance(scene.image, str | Path):
            raise InputError(f"save the image of scene {scene.id}, and give its path")
        width, height = scene.open().size
        name = Path(os.path.relpath(scene.image, path.parent)).as_posix()
        images.append(
            {"id": scene.id, "file_name": name, "caption": scene.caption, "coco_url": scene.url}
            | {"width": width, "height": height}
        )
        for concept in scene.concepts:
            category = categories.setdefault((concept.name, concept.level), len(categories) + 1)
            annotations.append(
                {"id": len(annotations) + 1, "image_id": scene.id, "category_id": category}
                | {"segmentation": concept.mask.as_coco()}
            )
    listed = [{"id": i, "name": n, "supercategory": level} for (n, level), i in categories.items()]
    text = json.dumps({"images": images, "categories": listed, "annotations": annotations})
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{where}: the field {error} is missing") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{where} is not valid JSON: {error}") from None
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{where}: {first_line(error)}") from None


def _id(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _by_id(document: dict[str, Any], section: str) -> dict[str, Any]:
    entries = {_id(entry["id"]): entry for entry in document[section]}
    if len(entries) != len(document[section]):
        raise InputError(f"two {section} have one id")
    return entries


def _text(entry: dict[str, Any], field: str) -> str:
    if not isinstance(entry[field], str) or not entry[field].strip():
        raise InputError(f"the field {field!r} must be text, and not empty")
    return " ".join(normalize("NFC", entry[field]).split())


def _corners(x: float, y: float, width: float, height: float) -> list[list[int]]:
    left, top = math.floor(x), math.floor(y)
    right, bottom = math.ceil(x + width), math.ceil(y + height)
    return [[left, top, right, top, right, bottom, left, bottom]]
