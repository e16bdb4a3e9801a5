"""Charts as SVG and PDF."""

from collections.abc import Sequence
from typing import Any

from analysis.report.charts import Chart, DotPlot, Forest, Kind, LinePlot
from analysis.report.figures.canvas import Canvas
from analysis.report.figures.forest import forest
from analysis.report.figures.panels import dot_plot, line_plot
from analysis.report.figures.svg import svg

# For whatever matplotlib draws.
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


def draw(charts: Sequence[Chart], kinds: Sequence[Kind]) -> list[dict[Kind, bytes]]:
    return [_draw(chart, kinds) for chart in charts]


def canvas(chart: Chart) -> Canvas:
    match chart:
        case DotPlot():
            return dot_plot(chart)
        case LinePlot():
            return line_plot(chart)
        case Forest():
            return forest(chart)
    raise TypeError(f"{type(chart).__name__} cannot be drawn")


def _draw(chart: Chart, kinds: Sequence[Kind]) -> dict[Kind, bytes]:
    marks = canvas(chart)
    files: dict[Kind, bytes] = {"svg": svg(marks)}
    if "pdf" in kinds:
        from analysis.report.figures.pdf import pdf  # matplotlib takes a second to import

        files["pdf"] = pdf(marks)
    return files
