"""A canvas as PDF, through matplotlib. A user's matplotlibrc has no effect."""

import io
import warnings

import matplotlib
from matplotlib.figure import Figure

from analysis.report.drawing import OWN_STYLE
from analysis.report.figures.canvas import FONT_SIZE, Canvas, Label, Lines, Markers

PIXELS, POINT = 96, 0.75  # in an inch; in a pixel
SIDES = {"start": "left", "middle": "center", "end": "right"}


def pdf(canvas: Canvas) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(OWN_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        metadata = dict.fromkeys(("CreationDate", "Creator", "Producer"))
        _figure(canvas).savefig(file, format="pdf", metadata=metadata)
    return file.getvalue()


def _figure(canvas: Canvas) -> Figure:
    figure = Figure(figsize=(canvas.width / PIXELS, canvas.height / PIXELS))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, canvas.width), ylim=(canvas.height, 0))
    axes.set_axis_off()
    for mark in canvas.marks:
        match mark:
            case Label():
                axes.text(
                    mark.x,
                    mark.y,
                    mark.text,
                    color=mark.colour,
                    ha=SIDES[mark.anchor],
                    size=0.92 * POINT * FONT_SIZE,  # its font is wider than a browser's
                    weight="bold" if mark.bold else "normal",
                    rotation=90 * mark.turned,
                    rotation_mode="anchor",
                )
            case Lines():
                for line in filter(None, mark.lines):
                    axes.plot(
                        *zip(*line, strict=True),
                        "--" if mark.dashed else "-",
                        color=mark.colour,
                        linewidth=POINT * mark.width,
                        solid_capstyle="butt",
                    )
            case Markers() if mark.points:
                dot = mark.marker == "."
                axes.plot(
                    *zip(*mark.points, strict=True),
                    "o" if dot else mark.marker,
                    color=mark.colour,
                    markersize=2 * POINT * mark.radius * (1.5 if mark.marker == "*" else 1),
                    markerfacecolor="white" if mark.hollow else mark.colour,
                    markeredgewidth=0.9 * mark.hollow,
                    alpha=0.5 if dot else 1,
                )
    return figure
