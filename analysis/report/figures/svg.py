"""A canvas as SVG. Its unit is half a pixel, so that coordinates are whole numbers."""

import math
from collections.abc import Sequence
from functools import cache
from html import escape
from itertools import groupby, pairwise

from analysis.report.figures.canvas import FONT_SIZE, INK, Canvas, Label, Lines, Markers, Point

CROSS = [
    (-1, -3),
    (1, -3),
    (1, -1),
    (3, -1),
    (3, 1),
    (1, 1),
    (1, 3),
    (-1, 3),
    (-1, 1),
    (-3, 1),
    (-3, -1),
    (-1, -1),
]
# Corners, for a radius of 1.
SHAPES: dict[str, list[Point]] = {
    "s": [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    "^": [(0, -1.2), (1.15, 0.9), (-1.15, 0.9)],
    "v": [(0, 1.2), (1.15, -0.9), (-1.15, -0.9)],
    "D": [(0, -1.25), (1.25, 0), (0, 1.25), (-1.25, 0)],
    "P": [(0.4 * x, 0.4 * y) for x, y in CROSS],
    "X": [(0.29 * (x - y), 0.29 * (x + y)) for x, y in CROSS],
    "*": [
        (r * math.sin(k * math.pi / 5), -r * math.cos(k * math.pi / 5)) for k, r in enumerate([1.5, 0.6] * 5)
    ],
}


def svg(canvas: Canvas) -> bytes:
    width, height = round(canvas.width), round(canvas.height)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {2 * width} {2 * height}" font-family="Arial,DejaVu Sans,sans-serif" '
        f'font-size="{2 * FONT_SIZE}" fill="{INK}">'
        f'<rect width="{2 * width}" height="{2 * height}" fill="white"/>'
    )
    parts = []
    for look, marks in groupby(canvas.marks, _shared):
        inner = "".join(map(_element, marks))
        parts.append(f"<g{look}>{inner}</g>" if look else inner)
    return (opening + "".join(parts) + "</svg>").encode()


def _shared(mark: Label | Lines | Markers) -> str:
    """The attributes that neighbouring labels have in common."""
    if not isinstance(mark, Label):
        return ""
    look = f' text-anchor="{mark.anchor}"' * (mark.anchor != "start")
    return look + ' font-weight="bold"' * mark.bold + f' fill="{mark.colour}"' * (mark.colour != INK)


def _at(point: Point) -> str:
    return f"{round(2 * point[0])} {round(2 * point[1])}"


@cache
def _shape(marker: str, radius: float) -> str:
    """Relative to its centre."""
    if marker == "o":
        r = round(2 * radius)
        return f"m0-{r}a{r} {r} 0 1 0 .1 0z"
    corners = [(round(2 * radius * x), round(2 * radius * y)) for x, y in [(0, 0), *SHAPES[marker]]]
    return "m" + " ".join(f"{x - a} {y - b}" for (a, b), (x, y) in pairwise(corners)).replace(" -", "-") + "z"


def _path(starts: Sequence[str], look: str) -> str:
    return f'<path d="M{"M".join(dict.fromkeys(starts))}" {look}/>' if starts else ""


def _element(mark: Label | Lines | Markers) -> str:
    match mark:
        case Label():
            x, y = round(2 * mark.x), round(2 * mark.y)
            place = f'transform="translate({x} {y}) rotate(-90)"' if mark.turned else f'x="{x}" y="{y}"'
            text = "".join(c if c.isprintable() else " " for c in mark.text)  # XML has no control characters
            return f"<text {place}>{escape(text, quote=False)}</text>"
        case Lines():
            look = f'fill="none" stroke="{mark.colour}" stroke-width="{2 * mark.width:.3g}"'
            starts = [" ".join(map(_at, line)) for line in mark.lines if len(line) > 1]
            return _path(starts, look + ' stroke-dasharray="8 6"' * mark.dashed)
        case Markers(marker="."):  # a line of no length, with round ends
            look = f'stroke="{mark.colour}" stroke-width="{4 * mark.radius:g}" stroke-linecap="round"'
            return _path([f"{_at(point)}h0" for point in mark.points], f'{look} opacity=".5"')
        case Markers():
            hollow = f'fill="white" stroke="{mark.colour}" stroke-width="2.5"'
            starts = [_at(point) + _shape(mark.marker, mark.radius) for point in mark.points]
            return _path(starts, hollow if mark.hollow else f'fill="{mark.colour}"')
