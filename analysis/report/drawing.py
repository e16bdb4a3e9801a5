"""Charts as SVG and PDF, in seaborn's theme."""

import base64
import io
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from analysis.report.canvas import LETTER, Canvas, Scale, shortened
from analysis.report.charts import Chart, DotPlot, Kind, LinePlot, Numbers

MOST_NAMES = 24  # along a horizontal axis
LINE_PLOT_HEIGHT = 1.8  # inches
INK, RULE = "#333333", "#777777"
FONT = "font-size:8px;font-family:'DejaVu Sans', sans-serif;"  # matplotlib repeats this on every label
OWN_STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],  # ships with matplotlib, so every machine measures text alike
    "font.size": 8,
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "girm",
    "pdf.fonttype": 42,
    "grid.color": "#e8e8e8",
}


def style() -> dict[str, Any]:
    import seaborn

    return {**seaborn.axes_style("whitegrid"), **OWN_STYLE}


def draw(charts: Sequence[Chart], kinds: Sequence[Kind], settings: dict[Any, Any]) -> list[dict[Kind, bytes]]:
    """Each chart in each of `kinds`. A user's matplotlibrc has no effect."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(settings)
        # The text is kept as text, and a browser has the glyphs that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        return [_draw(chart, kinds) for chart in charts]


def _draw(chart: Chart, kinds: Sequence[Kind]) -> dict[Kind, bytes]:
    files: dict[Kind, bytes] = {}
    for legend in {kind != "page" for kind in kinds}:
        figure = _dot_plot(chart) if isinstance(chart, DotPlot) else _line_plot(chart, legend)  # type: ignore[arg-type]
        files |= {kind: _save(figure, kind) for kind in kinds if (kind != "page") == legend}
    return files


def _save(figure: Figure, kind: Kind) -> bytes:
    file = io.BytesIO()
    if kind == "pdf":
        figure.savefig(
            file, format="pdf", dpi=200, metadata=dict.fromkeys(("CreationDate", "Creator", "Producer"))
        )
        return file.getvalue()
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(file, format="svg", dpi=130, metadata=metadata)
    return _compact(file.getvalue().decode()).encode()


def _compact(svg: str) -> str:
    """The same picture in a third of the bytes. Only tags change: matplotlib escapes `<` and `>` in text."""

    def tag(match: re.Match[str]) -> str:
        if match[0].startswith("<image"):
            return re.sub(r'(?<=base64,)[^"]+', _fewer_colours, match[0])
        text = re.sub(r"(\.\d\d)\d+", r"\1", re.sub(r"\s+", " ", match[0]))
        text = re.sub(r' transform="rotate\(-0 [^"]*"', "", text).replace(": ", ":").replace("; ", ";")
        return text.replace(FONT, "")

    svg = re.sub(r'<g id="\w+_\d+"', "<g", svg[svg.index("<svg") :])
    svg = re.sub(r">\s*\n\s*<", "><", re.sub(r"<[^>]+>", tag, svg))
    return svg.replace("<svg ", f'<svg style="{FONT}" ', 1)


def _fewer_colours(png: re.Match[str]) -> str:
    file = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(png[0]))).quantize(64).save(file, "png")
    return base64.b64encode(file.getvalue()).decode()


def _array(values: Numbers, log: bool = False) -> np.ndarray:
    array = np.array(values, dtype=float)
    return np.log10(np.where(array > 0, array, np.nan)) if log else array


def _dot_plot(chart: DotPlot) -> Figure:
    labels = [shortened(dot.label) for dot in chart.dots]
    shown = [_array([dot.value, *dot.sample, *(dot.interval or ())]) for dot in chart.dots]
    band = [-chart.margin, chart.margin] if chart.margin else []
    x = Scale.around([*shown, _array([chart.reference, *band])])
    y = Scale(len(labels) - 0.5, -0.5, dict(enumerate(labels)))
    spacing = 0.26 if chart.dots[0].sample else 0.2
    canvas = Canvas(chart, x, y, 0.17 + LETTER * max(map(len, labels)), max(0.5, spacing * len(labels)))
    if band:
        canvas.band(*band)
    if chart.reference is not None:
        canvas.line([chart.reference] * 2, [y.low, y.high], RULE, linewidth=0.8)
    for row, dot in enumerate(chart.dots):
        colour = dot.look.colour
        if dot.sample:
            # Replicates keep their order from top to bottom, so one can be followed across rows.
            places = row + np.linspace(-0.3, 0.3, len(dot.sample))
            canvas.line(
                _array(dot.sample), places, colour, linestyle="", marker="o", markersize=2.8, alpha=0.6
            )
        if dot.interval:
            dashes = "-" if np.isfinite(dot.interval).all() else ":"
            canvas.line(np.clip(dot.interval, x.low, x.high), [row, row], colour, linestyle=dashes)
        if not math.isnan(dot.value):
            face, edge, width = ("white", colour, 0.9) if dot.hollow else (colour, INK, 0.4)
            look = {"marker": dot.look.marker, "markersize": 9 if dot.look.marker == "*" else 5.5}
            canvas.line([dot.value], [row], colour, mfc=face, mec=edge, markeredgewidth=width, **look)
    return canvas.figure


def _line_plot(chart: LinePlot, legend: bool) -> Figure:
    points = [(_array(one.x, chart.log_x), _array(one.y, chart.log_y)) for one in chart.series]
    bars = [
        _error_bars(*xy, one.errors) if one.errors else xy
        for xy, one in zip(points, chart.series, strict=True)
    ]
    x = Scale.around([xs for xs, _ in bars], chart.log_x)
    y = Scale.around([_array([chart.reference, *chart.y_range]), *(ys for _, ys in bars)], chart.log_y)
    if count := len(chart.x_names):
        every = math.ceil(count / MOST_NAMES)
        ticks = {float(n): shortened(chart.x_names[n], 18) for n in range(0, count, every)}
        x = Scale(-0.5, count - 0.5, ticks)
    names = [shortened(series.label) for series in chart.series]
    columns = min(4, max(1, 54 // (max(map(len, names), default=0) + 5)))
    below = 0.16 * math.ceil(len(names) / columns) + 0.1 if legend else 0.0
    left = max(0.5, 0.28 + LETTER * max(map(len, y.ticks.values()), default=0))
    canvas = Canvas(chart, x, y, left, LINE_PLOT_HEIGHT, below)
    middle = canvas.bottom + LINE_PLOT_HEIGHT / 2
    canvas.text(0.1, middle, chart.y_label, rotation=90, ha="center", va="center")
    if chart.reference is not None:
        canvas.line([x.low, x.high], [chart.reference] * 2, RULE, linewidth=0.8, linestyle="--")
    handles = []
    for series, (xs, ys), bar in zip(chart.series, points, bars, strict=True):
        look: dict[str, Any] = {"marker": series.look.marker, "markersize": 4.5 if len(xs) < 12 else 3}
        if chart.scatter:
            many = len(xs) > 40
            look |= {"linestyle": "", "markersize": 3 if many else 4, "alpha": 0.7, "rasterized": many}
        if series.errors:
            canvas.line(*bar, series.look.colour)
            look |= {"markersize": 6, "linestyle": ""}
        if series.look.marker == "*":
            look["markersize"] *= 1.6
        handles.append(canvas.line(xs, ys, series.look.colour, **look))
    if legend and handles:
        spacing = {"columnspacing": 1.0, "handlelength": 1.4, "handletextpad": 0.4, "borderaxespad": 0.1}
        canvas.figure.legend(
            handles, names, loc="lower center", ncols=columns, frameon=False, fontsize=7.5, **spacing
        )
    return canvas.figure


def _error_bars(x: np.ndarray, y: np.ndarray, errors: Numbers) -> tuple[np.ndarray, np.ndarray]:
    """A cross through one point, as a line with a gap."""
    across, up = np.nan_to_num(_array(errors))
    return x + np.array([-across, across, np.nan, 0, 0]), y + np.array([0, 0, np.nan, -up, up])
