"""Damage that images take on their way to a model."""

from io import BytesIO

from PIL import Image


def through_jpeg(image: Image.Image, quality: int) -> Image.Image:
    """Return a grey or RGB image as it is after saving it as a JPEG."""
    file = BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)
