"""Batches of 8-bit images, and the distance between them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ...checks import Floats

Pixels = NDArray[np.uint8]
"""(images, height, width, 3)"""


def upright(image: Image.Image) -> Image.Image:
    """Return the image as a viewer shows it, in RGB or RGBA."""
    if not isinstance(image, Image.Image):
        raise TypeError(f"an image must be a Pillow image, got {type(image).__name__}")
    if image.mode.startswith(("I", "F")):
        raise ValueError(f"convert this image to 8 bits a channel first; its mode is {image.mode}")
    return ImageOps.exif_transpose(image).convert("RGBA" if image.has_transparency_data else "RGB")


def squares(images: list[Image.Image], side: int) -> Pixels:
    """Scale each image's central square to `side` pixels."""
    fitted = (ImageOps.fit(upright(image).convert("RGB"), (side, side)) for image in images)
    return np.stack([np.asarray(image) for image in fitted])


def psnr(first: Pixels, second: Pixels) -> Floats:
    """Each pair's peak signal-to-noise ratio in dB; 100 for equal images."""
    error = np.square((first.astype(float) - second) / 255).mean(axis=(1, 2, 3))
    return np.asarray(-10 * np.log10(np.maximum(error, 1e-10)))


def gains_for(render: Callable[[Floats], Pixels], reference: Pixels, target: Floats) -> Floats:
    """Bisect for each image's gain, in [1/32, 32], at which `render` has the PSNR `target`."""
    exponents = np.zeros(len(reference))
    for step in 2.5 / 2 ** np.arange(9):
        too_faint = psnr(render(2**exponents), reference) > target
        exponents += np.where(too_faint, step, -step)
    return 2**exponents
