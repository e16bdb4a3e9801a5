"""Charts as SVG and PDF. A report has hundreds, so margins are fixed and nothing is laid out twice."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from analysis.report.charts import Chart, DotPlot, LinePlot, Numbers

# `page`: SVG without a legend, because the page gives a figure's panels one key.
Kind = Literal["page", "svg", "pdf"]

WIDTH = 3.7  # inches: a phone shows one panel at about its natural size
LABEL_LENGTH = 26
INK, RULE = "#333333", "#777777"
OWN_STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],  # ships with matplotlib, so every machine measures text alike
    "font.size": 8,
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "girm",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e8e8e8",
}


def style() -> dict[str, Any]:
    import seaborn

    return {**seaborn.axes_style("whitegrid"), **OWN_STYLE}


def draw(charts: Sequence[Chart], kinds: Sequence[Kind], settings: dict[str, Any]) -> list[dict[Kind, bytes]]:
    """Each chart in each of `kinds`. A user's matplotlibrc has no effect."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(settings)
        # The text is kept as text, and a browser has the glyphs that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        return [_draw(chart, kinds) for chart in charts]


def _draw(chart: Chart, kinds: Sequence[Kind]) -> dict[Kind, bytes]:
    files = {}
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
    """The same picture in half the bytes. Only tags change: matplotlib escapes `<` and `>` in text."""

    def tag(match: re.Match[str]) -> str:
        if match[0].startswith("<image"):
            return match[0]
        text = re.sub(r"(\.\d\d)\d+", r"\1", re.sub(r"\s+", " ", match[0]))
        return re.sub(r' transform="rotate\(-0 [^"]*"', "", text).replace(": ", ":").replace("; ", ";")

    svg = re.sub(r'<g id="\w+_\d+"', "<g", svg[svg.index("<svg") :])
    return re.sub(r">\s*\n\s*<", "><", re.sub(r"<[^>]+>", tag, svg))


def _short(label: str, length: int = LABEL_LENGTH) -> str:
    """Cut in the middle, because long names tend to differ at their ends."""
    half = (length - 1) // 2
    return label if len(label) <= length else f"{label[:half]}…{label[-half:]}"


def _frame(chart: Chart, left: float, height: float, below: float = 0.0) -> tuple[Figure, Axes]:
    """A figure whose plotting area is `height` inches high, with `below` inches free at the bottom."""
    title = textwrap.wrap(chart.title, 52, max_lines=3)
    total = height + 0.58 + 0.14 * len(title) + below
    figure = Figure(figsize=(WIDTH, total))
    axes = figure.add_axes((left / WIDTH, (0.45 + below) / total, 1 - (left + 0.17) / WIDTH, height / total))
    figure.text(0.01, 1 - 0.04 / total, "\n".join(title), va="top", size=8, weight="bold")
    centre = min((left + WIDTH) / 2, WIDTH - 0.032 * len(chart.x_label))
    figure.text(centre / WIDTH, (0.09 + below) / total, chart.x_label, ha="center")
    # Fixed positions spare matplotlib from measuring every tick label to place titles that are not used.
    axes.set_title("", y=1.0)
    axes.xaxis.set_label_coords(0.5, 0.0)
    axes.yaxis.set_label_coords(0.0, 0.5)
    axes.set_autoscale_on(False)
    return figure, axes


def _array(values: Numbers, log: bool = False) -> np.ndarray:
    array = np.array(values, dtype=float)
    return np.log10(np.where(array > 0, array, np.nan)) if log else array


def _limits(parts: Sequence[np.ndarray]) -> tuple[float, float]:
    values = np.concatenate([np.empty(0), *parts])
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    pad = 0.06 * (high - low) if high - low > 1e-6 else 0.5
    return low - pad, high + pad


def _ticks(axis: Axis, low: float, high: float, log: bool = False) -> None:
    """Logarithmic axes hold logarithms, because matplotlib's own labels need its slow maths layout."""
    decades = log and high - low > 2
    ticks = np.asarray(MaxNLocator(5, integer=decades, steps=[1, 2, 5, 10]).tick_values(low, high))
    if log and not decades:
        round_numbers = np.log10(np.outer(10.0 ** np.arange(math.floor(low), high + 1), [1, 2, 5])).ravel()
        if np.count_nonzero((round_numbers >= low) & (round_numbers <= high)) > 1:
            ticks = round_numbers
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    labels = [f"{10**t:.3g}" if log else f"{round(t, 9) + 0.0:g}" for t in ticks.tolist()]
    axis.set_ticks(ticks, [re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", text).replace("-", "−") for text in labels])


def _line(axes: Axes, x: Any, y: Any, colour: str, **look: Any) -> Line2D:
    line = Line2D(x, y, color=colour, **{"markeredgewidth": 0, "linewidth": 1.2, **look})
    axes.add_artist(line)
    return line


def _dot_plot(chart: DotPlot) -> Figure:
    labels = [_short(dot.label) for dot in chart.dots]
    figure, axes = _frame(chart, 0.15 + 0.066 * max(map(len, labels)), max(0.6, 0.2 * len(labels)))
    shown = [_array([dot.value, *dot.sample, *(dot.interval or ())]) for dot in chart.dots]
    band = [-chart.margin, chart.margin] if chart.margin else []
    low, high = _limits([*shown, _array([chart.reference, *band])])
    if band:
        axes.axvspan(band[0], band[1], color="#eeeeee", linewidth=0, zorder=0)
    if chart.reference is not None:
        _line(axes, [chart.reference] * 2, [-1, len(labels)], RULE, linewidth=0.8)
    for row, dot in enumerate(chart.dots):
        colour = dot.look.colour
        if dot.sample:
            # Replicates keep their order from top to bottom, so a pair can be followed across rows.
            places = row + np.linspace(-0.28, 0.28, len(dot.sample))
            _line(
                axes, _array(dot.sample), places, colour, linestyle="", marker="o", markersize=2.6, alpha=0.55
            )
        if dot.interval:
            lower, upper = dot.interval
            ends = [low if lower is None else lower, high if upper is None else upper]
            _line(axes, ends, [row, row], colour, linestyle=":" if None in dot.interval else "-")
        if dot.value is not None:
            size = 9 if dot.look.marker == "*" else 6
            edge = {
                "markeredgecolor": colour if dot.hollow else INK,
                "markeredgewidth": 0.9 if dot.hollow else 0.4,
            }
            face = "white" if dot.hollow else colour
            _line(axes, [dot.value], [row], colour, marker=dot.look.marker, markersize=size, mfc=face, **edge)
    axes.set(xlim=(low, high), ylim=(len(labels) - 0.5, -0.5))
    _ticks(axes.xaxis, low, high)
    axes.yaxis.set_visible(False)
    for row, label in enumerate(labels):
        axes.text(-0.025, row, label, transform=axes.get_yaxis_transform(), ha="right", va="center")
    return figure


def _line_plot(chart: LinePlot, legend: bool) -> Figure:
    names = [_short(series.label) for series in chart.series]
    columns = min(4, max(1, 54 // (max(map(len, names), default=0) + 5)))
    figure, axes = _frame(chart, 0.62, 1.75, 0.16 * math.ceil(len(names) / columns) + 0.1 if legend else 0.0)
    xs, ys, handles = [], [_array([chart.reference])], []
    for series in chart.series:
        x, y, colour = _array(series.x, chart.log_x), _array(series.y, chart.log_y), series.look.colour
        look: dict[str, Any] = {"marker": series.look.marker, "markersize": 4.5 if len(x) < 12 else 3}
        if chart.scatter:
            many = len(x) > 60
            look |= {"linestyle": "", "markersize": 3 if many else 4, "alpha": 0.6, "rasterized": many}
        if series.errors:
            across, up = (np.array([-1.0, 1.0]) * (error or 0.0) for error in series.errors)
            _line(axes, [*(x + across), np.nan, *x, *x], [*y, *y, np.nan, *(y + up)], colour)
            xs.append(x + across)
            ys.append(y + up)
            look |= {"markersize": 6, "linestyle": ""}
        if series.look.marker == "*":
            look["markersize"] *= 1.6
        handles.append(_line(axes, x, y, colour, **look))
        xs.append(x)
        ys.append(y)
    x_limits, y_limits = _limits([*xs, np.arange(len(chart.x_names))]), _limits(ys)
    if chart.reference is not None:
        _line(axes, x_limits, [chart.reference] * 2, RULE, linewidth=0.8, linestyle="--", zorder=1.5)
    if chart.x_names:
        count = len(chart.x_names)
        every = math.ceil(count / 8)
        x_limits = (-0.4, count - 0.6)
        labels = [_short(name, 46 * every // count) for name in chart.x_names[::every]]
        axes.set_xticks(range(0, count, every), labels)
    else:
        _ticks(axes.xaxis, *x_limits, chart.log_x)
    _ticks(axes.yaxis, *y_limits, chart.log_y)
    axes.set(xlim=x_limits, ylim=y_limits)
    box = axes.get_position()
    figure.text(0.025, (box.y0 + box.y1) / 2, chart.y_label, rotation=90, ha="center", va="center")
    if legend and handles:
        spacing = {"columnspacing": 1.0, "handlelength": 1.4, "handletextpad": 0.4, "borderaxespad": 0.1}
        figure.legend(
            handles, names, loc="lower center", ncols=columns, frameon=False, fontsize=7.5, **spacing
        )
    return figure
