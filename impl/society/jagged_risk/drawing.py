"""The frontier as a picture."""

import textwrap

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .analysis import Frontier
from .metrics import HIGH_FROM, MEDIUM_FROM

_LEFT, _TOP, _SIDE, _LINE = 60, 40, 560, 18
_MOST_LISTED = 30
_BLUE, _ORANGE = "#0072b2", "#d55e00"


def _at(risk: float, reward: float) -> tuple[float, float]:
    return _LEFT + (risk - 1) / 4 * _SIDE, _TOP + (5 - reward) / 4 * _SIDE


def draw_frontier(found: Frontier) -> Image.Image:
    """Tasks in grey, occupations numbered by net, and their Pareto frontier in orange."""
    picture = Image.new("RGB", (1120, 660), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(13)

    def write(x: float, y: float, text: str, colour: str = "black", anchor: str = "lm") -> None:
        pen.text((x, y), text, colour, font, anchor)

    pen.rectangle([_at(MEDIUM_FROM, 5), _at(HIGH_FROM, HIGH_FROM)], "#e3f3e8")
    write(*_at(3, 4.92), "sweet spot", "#26693c", "mm")
    pen.line([_at(1, 1), _at(5, 5)], "#cccccc")
    pen.rectangle([_at(1, 5), _at(5, 1)], outline="black")
    for level in range(1, 6):
        write(*_at(level, 0.9), str(level), anchor="mm")
        write(*_at(0.9, level), str(level), anchor="mm")
    write(*_at(3, 0.75), "rated risk", anchor="mm")
    write(4, _at(1, 3.5)[1], "rated\nreward")
    warning = " THEY FAILED THE VALIDITY CHECK." if found.doubts else ""
    write(_LEFT, 18, f"Model-labelled ratings. Above the diagonal, reward exceeds risk.{warning}")
    for risk, reward in np.asarray(found.tasks[["risk", "reward"]]):
        pen.circle(_at(risk, reward), 2, "#b0b0b0")
    best = found.occupations[found.occupations["pareto"]].sort_values("risk")
    pen.line([_at(*point) for point in best[["risk", "reward"]].to_numpy()], _ORANGE, 2)
    key = _LEFT + _SIDE + 24
    write(key, _TOP, "Occupations by net; orange is on the Pareto frontier")
    for rank, (title, row) in enumerate(found.occupations.iterrows(), 1):
        colour, point = _ORANGE if row["pareto"] else _BLUE, _at(row["risk"], row["reward"])
        pen.circle(point, 9, colour, "white")
        write(*point, str(rank), "white", "mm")
        if rank <= _MOST_LISTED:
            name = textwrap.shorten(str(title), 62)
            write(key, _TOP + 6 + rank * _LINE, f"{rank}. {name} ({row['net']:+.2f})", colour)
    return picture
