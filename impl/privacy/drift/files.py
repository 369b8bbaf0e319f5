"""One image file: read upright as 8-bit pixels, and encoded without loss or metadata."""

import warnings
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...errors import InputError, first_line
from .pixels import Pixels


@dataclass(frozen=True)
class Picture:
    """`colour` has one channel or three, and `alpha` one or none."""

    colour: Pixels
    alpha: Pixels
    profile: bytes | None

    @classmethod
    def read(cls, path: Path) -> "Picture":
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", Image.DecompressionBombWarning)
                with Image.open(path) as file:
                    return cls._decoded(file)
        except Exception as error:  # Pillow's decoders raise many unrelated types.
            raise InputError(f"cannot read {path}: {first_line(error)}") from None

    @classmethod
    def _decoded(cls, file: Image.Image) -> "Picture":
        if file.mode.startswith(("I", "F")):
            raise ValueError("convert it to 8 bits a channel")
        # A phone's JPEG may hold a preview or a depth map as a further frame.
        if getattr(file, "is_animated", False) and file.format != "MPO":
            raise ValueError("it has several frames; save each as an image")
        base = "L" if file.mode in ("1", "L", "LA") else "RGB"
        mode = base + "A" * file.has_transparency_data
        pixels = np.atleast_3d(np.asarray(ImageOps.exif_transpose(file).convert(mode)))
        profile = None if file.mode in ("CMYK", "LAB") else file.info.get("icc_profile")
        return cls(pixels[..., : len(base)], pixels[..., len(base) :], profile)

    def png(self) -> bytes:
        """Built from the arrays, so that only the colour profile can carry over."""
        pixels, file = np.dstack([self.colour, self.alpha]), BytesIO()
        image = Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0])
        image.save(file, "PNG", icc_profile=self.profile)
        return file.getvalue()
