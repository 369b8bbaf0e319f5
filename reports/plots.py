"""Plots as plain data, so that they travel from workers and are stored with results."""

import base64
import io
import math
from collections.abc import Mapping
from typing import Any

_PNG = b"\x89PNG\r\n\x1a\n"


def curves(
    name: str, x: str, y: str, series: Mapping[str, Mapping[float, float]]
) -> dict[str, Any]:
    lines = {
        label: sorted(
            [float(a), float(b)] for a, b in points.items() if math.isfinite(a) and math.isfinite(b)
        )
        for label, points in series.items()
    }
    return {"name": name, "x": x, "y": y, "series": lines}


def picture(name: str, source: Any) -> dict[str, Any]:
    if not isinstance(source, bytes):
        buffer = io.BytesIO()
        if hasattr(source, "savefig"):
            source.savefig(buffer, format="png", bbox_inches="tight")
        elif hasattr(source, "save"):
            source.save(buffer, format="png")
        source = buffer.getvalue()
    if not source.startswith(_PNG):
        raise TypeError(f"{name}: a plot is a matplotlib figure, a Pillow image or PNG bytes")
    return {"name": name, "png": base64.b64encode(source).decode()}
