"""Pictures of a map beside its mask, for reports and for verifiers."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import binary_erosion

from ...checks import check_whole
from ...errors import InputError
from .masks import Pixels
from .metrics import Heat, upsampled

_HEAT, _OUTLINE = (255, 0, 160), (0, 220, 255)


def overlay(
    mask: Pixels, grid: Heat | None = None, image: Image.Image | None = None, *, side: int = 192
) -> Image.Image:
    """Draw the map (by default the mask) in magenta, and the mask's outline in cyan.

    Without an image, the ground is the mask alone, in grey on white.
    """
    small = np.asarray(Image.fromarray(mask).resize((side, side), Image.Resampling.NEAREST))
    if image is None:
        ground = np.where(small, 150, 255)[..., None]
    else:
        ground = np.asarray(image.convert("RGB").resize((side, side)))
    heat = small.astype(float) if grid is None else upsampled(grid, small.shape)
    opacity = (0.4 if grid is None else 0.8) * heat[..., None] / (heat.max() or 1)
    picture = (1 - opacity) * ground + opacity * np.array(_HEAT)
    picture[small & ~binary_erosion(small, iterations=2)] = _OUTLINE
    return Image.fromarray(picture.round().astype(np.uint8))


def gallery(panels: Sequence[tuple[str, Image.Image]], columns: int = 5) -> Image.Image:
    """Lay out (title, picture) panels of one size."""
    check_whole(columns=columns)
    if not panels:
        raise InputError("a gallery needs a panel")
    width, height = panels[0][1].size
    text, columns = height // 12, min(columns, len(panels))
    width, height = width + 4, height + text + 12
    sheet = Image.new("RGB", (columns * width, math.ceil(len(panels) / columns) * height), "white")
    for index, (title, picture) in enumerate(panels):
        left, top = index % columns * width + 2, index // columns * height
        ImageDraw.Draw(sheet).text((left, top + 2), title, "black", font_size=max(text, 8))
        sheet.paste(picture, (left, top + text + 8))
    return sheet
