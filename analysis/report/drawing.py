"""Draws a chart with seaborn. The same chart gives the same bytes, whatever the user's matplotlibrc says."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib.figure
import matplotlib.style
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator

from analysis.report.charts import (
    COLOURS,
    LETTER,
    LINE,
    LONGEST_LABEL,
    MARKERS,
    Figure,
    Look,
    Panel,
    labels_of,
    legend_columns,
)

OWN_STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],  # ships with matplotlib, so every machine measures text alike
    "font.size": 8,
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "girm",
    "pdf.fonttype": 42,
    "grid.color": "#e8e8e8",
}
UNDATED = {"svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]), "pdf": {"CreationDate": None}}
# In a tag of an SVG file: hundredths of a coordinate, the names of groups, and settings that do nothing here.
UNREAD = re.compile(r'(?<=\d\d\.\d)\d+|(?<=<g) id="[^"]*"| transform="rotate\(-0 [^"]*"| clip-path="[^"]*"')
CROWDED = 150  # marks in a panel
WIDE_RANGE = 50  # an axis is logarithmic where its largest value is this many times its smallest


def draw(figure: Figure, looks: Mapping[str, Look], formats: Sequence[str]) -> dict[str, bytes]:
    """The figure in each format, with its caption underneath so that a copy of the file keeps it."""
    chart = figure.chart
    width, plot_height = chart.size()
    caption = textwrap.wrap(figure.caption, int(width / LETTER))
    height = plot_height + 0.15 + 0.85 * LINE * len(caption)
    with matplotlib.style.context(["default", sns.axes_style("whitegrid"), OWN_STYLE]):
        canvas = matplotlib.figure.Figure(figsize=(width, height))
        canvas.text(0.1 / width, 1 - (plot_height + 0.08) / height, "\n".join(caption), va="top")
        boxes = iter(chart.boxes())
        for row in chart.rows():
            labels = labels_of(row)
            own_looks = {label: looks.get(label, Look()) for label in labels}
            if chart.kind == "lines":  # a legend must also tell apart the labels that are no arms
                others = [label for label in labels if label not in looks]
                own_looks |= zip(others, map(Look, cycle(COLOURS), cycle(MARKERS)), strict=False)
            for panel, box in zip(row, boxes, strict=False):
                bottom = 1 - (box.top + box.height) / height
                axes = canvas.add_axes((box.left / width, bottom, box.width / width, box.height / height))
                if chart.kind == "dots":
                    _dots(axes, panel, own_looks)
                else:
                    _lines(axes, panel, own_looks, chart.joined)
                room = box.width if row[1:] else width - box.left
                axes.set_title(_shortened(panel.title, int(room / LETTER)), loc="left", size=8.5, y=1)
                axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
                if chart.kind == "dots" and panel is row[0]:
                    axes.set_yticks(range(len(labels)), map(_shortened, labels))
            if chart.kind == "lines":
                _legend(axes, own_looks)
        return {kind: _saved(canvas, kind) for kind in formats}


def _dots(axes: Axes, panel: Panel, looks: Mapping[str, Look]) -> None:
    rows = list(looks)
    marks = pd.DataFrame(map(vars, panel.marks))
    marks["row"] = marks["label"].map(rows.index)
    colours = {label: look.colour for label, look in looks.items()}
    single = marks["replicate"].notna()
    common = {"x": "x", "y": "row", "hue": "label", "palette": colours, "legend": False, "ax": axes}
    if single.any():
        sns.scatterplot(marks[single], s=9, alpha=0.4, linewidth=0, **common)
    if not single.all():
        sns.scatterplot(marks[~single], s=38, zorder=3, **common)
    if panel.margin:
        axes.axvspan(-panel.margin, panel.margin, color="#dddddd", linewidth=0, zorder=0)
    if panel.reference is not None and _fits(panel.reference, marks["x"]):
        axes.axvline(panel.reference, color="#555555", linewidth=0.8, linestyle="--")
    bars = marks.dropna(subset="interval")
    ends = [end for bounds in bars["interval"] for end in bounds if math.isfinite(end)]
    axes.update_datalim([(end, 0) for end in ends])
    axes.autoscale_view()
    left, right = axes.get_xlim()
    for label, row, bounds in zip(bars["label"], bars["row"], bars["interval"], strict=True):
        clipped = [min(max(end, left), right) for end in bounds]  # an unbounded end runs to the edge
        axes.plot(clipped, [row, row], color=colours[label], linewidth=1.3)
    for remark, row in zip(marks["remark"], marks["row"], strict=True):
        if remark:
            axes.text(1.03, row, remark, transform=axes.get_yaxis_transform(), va="center")
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.4, -0.6), yticks=[])
    axes.locator_params(axis="x", nbins=5)


def _lines(axes: Axes, panel: Panel, looks: Mapping[str, Look], joined: bool) -> None:
    drawn = [mark for mark in panel.marks if mark.drawn]
    marks = pd.DataFrame(map(vars, drawn))
    if any(isinstance(mark.x, str) for mark in drawn):
        marks["x"] = marks["x"].astype(str)
    colours = {label: looks[label].colour for label in panel.labels}
    sns.lineplot(marks, x="x", y="y", hue="label", palette=colours, estimator=None, legend=False, ax=axes)
    # seaborn's own `style` would try every pair of colour and marker, which takes several times as long.
    for line, label in zip(axes.lines, panel.labels, strict=True):
        line.set(marker=looks[label].marker, markersize=4.5 if len(drawn) < CROWDED else 2.5)
        line.set(linestyle="-" if joined else "", linewidth=1.1, markeredgewidth=0)
    for mark in drawn:
        if mark.interval and mark.y_interval and mark.y is not None:
            style: dict[str, Any] = {"color": looks[mark.label].colour, "linewidth": 0.6}
            axes.plot(mark.interval, [mark.y, mark.y], [mark.x, mark.x], mark.y_interval, **style)
    if panel.reference is not None and _fits(panel.reference, marks["y"]):
        axes.axhline(panel.reference, color="#555555", linewidth=0.8, linestyle="--")
    for name in ("x", "y"):
        if pd.api.types.is_numeric_dtype(marks[name]):
            _scale(axes, name, marks[name])


def _fits(reference: float, values: pd.Series) -> bool:
    """Zero is always drawn. Another reference is left out where it would squeeze the marks together."""
    reach = 3 * (values.max() - values.min())
    return reference == 0 or values.min() - reach <= reference <= values.max() + reach


def _scale(axes: Axes, name: str, values: pd.Series) -> None:
    """Values over several powers of ten get a logarithmic axis, which keeps a place for zero."""
    positive = values[values > 0]
    axis = getattr(axes, f"{name}axis")
    if values.min() >= 0 and len(positive) and positive.max() > WIDE_RANGE * positive.min():
        set_scale = getattr(axes, f"set_{name}scale")
        if values.min() > 0:
            set_scale("log")
        else:
            set_scale("symlog", linthresh=10 ** math.floor(math.log10(positive.min())))
        axes.autoscale_view()
        powers = range(math.floor(math.log10(positive.min())), math.ceil(math.log10(positive.max())) + 1)
        ticks = [0, *(10.0**power for power in powers[:: math.ceil(len(powers) / 5)])]
        axis.set_major_locator(FixedLocator(ticks if values.min() == 0 else ticks[1:]))
        axis.minorticks_off()
    else:
        axes.locator_params(axis=name, nbins=4)  # type: ignore[arg-type]
    axis.set_major_formatter("{x:g}")


def _legend(axes: Axes, looks: Mapping[str, Look]) -> None:
    handles = [Line2D([], [], color=look.colour, marker=look.marker, markersize=4) for look in looks.values()]
    names = [_shortened(label) for label in looks]
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.02, 1), "borderaxespad": 0}
    axes.legend(handles, names, ncols=legend_columns(len(names)), frameon=False, **place)


def _shortened(text: str, most: int = LONGEST_LABEL) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _saved(canvas: matplotlib.figure.Figure, kind: str) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # in an SVG the reader's fonts supply it
        canvas.savefig(file, format=kind, metadata=UNDATED[kind])
    return _compact(file.getvalue().decode()).encode() if kind == "svg" else file.getvalue()


def _compact(svg: str) -> str:
    """Leaves a third of the file, by rounding coordinates and naming each style once. Text stays as it is."""
    styles: dict[str, int] = {}
    markers: dict[str, int] = {}

    def named(style: re.Match[str]) -> str:
        return f' class="c{styles.setdefault(style[1], len(styles))}"'

    def shortened(tag: re.Match[str]) -> str:
        text = UNREAD.sub("", " ".join(tag[1].split()))
        text = re.sub(
            r"\bm[0-9a-f]{10}\b", lambda name: f"m{markers.setdefault(name[0], len(markers))}", text
        )
        return re.sub(r' style="([^"]*)"', named, text)

    svg = re.sub(r"(<[^>]+>)(?:\s+(?=<))?", shortened, svg[svg.index("<svg") :])
    rules = "".join(f".c{number}{{{style}}}" for style, number in styles.items())
    return svg.replace("</style>", rules.replace("'DejaVu Sans'", "'DejaVu Sans', Verdana") + "</style>", 1)
