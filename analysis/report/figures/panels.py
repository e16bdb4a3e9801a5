"""Dot plots and line plots. Each has its own title, axes and legend, so it can stand alone."""

import math
import textwrap
from collections.abc import Iterable
from itertools import groupby

from analysis.report.charts import FAINT, Chart, DotPlot, LinePlot, Look, Numbers
from analysis.report.figures.canvas import (
    GRID,
    LETTER,
    LINE,
    SHADE,
    SOFT,
    Canvas,
    Label,
    Lines,
    Markers,
    Point,
    Scale,
    shortened,
)

WIDTH, RIGHT = 360, 346  # a phone shows one panel at its natural size
LINE_PLOT_HEIGHT = 170
FAR = 2  # times the dots' range: a named line so far below them would crowd them
MOST_NAMES = 24  # along a horizontal axis


class Panel(Canvas):
    """A title, a grid with its labels, and a legend."""

    def __init__(self, chart: Chart, x: Scale, y: Scale, left: float, height: float) -> None:
        super().__init__(WIDTH)
        title = textwrap.wrap(chart.title, 54, max_lines=3)
        self.add(*(Label(2, LINE * row, line, bold=True) for row, line in enumerate(title, 1)))
        self.x, self.y, self.left, self.top = x, y, left, LINE * len(title) + 9
        self.bottom = bottom = self.top + height
        longest = LETTER * max(map(len, x.ticks.values()), default=0)
        turned = longest * len(x.ticks) > RIGHT - left and longest > 32
        for tick, label in x.ticks.items():
            at = self.at(tick, y.low)[0]
            upright = Label(at, bottom + LINE, label, "middle")
            self.add(Label(at + 4, bottom + 5, label, "end", turned=True) if turned else upright)
        self.add(*(Label(left - 6, self.at(x.low, t)[1] + 4, label, "end") for t, label in y.ticks.items()))
        self.height = bottom + LINE + 4 + (longest if turned else LINE)
        name = shortened(chart.x_label, 56)
        self.add(Label(min((left + RIGHT) / 2, WIDTH - LETTER / 2 * len(name)), self.height, name, "middle"))
        self.height += 6

    def at(self, x: float, y: float) -> Point:
        across, up = self.x.share(x), self.y.share(y)
        return self.left + across * (RIGHT - self.left), self.bottom - up * (self.bottom - self.top)

    def vertical(self, x: float) -> list[Point]:
        return [self.at(x, self.y.low), self.at(x, self.y.high)]

    def horizontal(self, y: float) -> list[Point]:
        return [self.at(self.x.low, y), self.at(self.x.high, y)]

    def grid(self) -> None:
        self.add(Lines([*map(self.vertical, self.x.ticks), *map(self.horizontal, self.y.ticks)], GRID, 0.75))

    def legend(self, entries: Iterable[tuple[str, Look]]) -> None:
        """As many on a line as fit."""
        x = math.inf
        for name, look in dict.fromkeys((shortened(name, 50), look) for name, look in entries if name):
            if x + 20 + LETTER * len(name) > WIDTH:
                x, self.height = 4, self.height + LINE
            y = self.height - 8
            if look.marker in ("-", "--", "band"):
                width = 9 if look.marker == "band" else 1
                self.add(Lines([[(x, y), (x + 12, y)]], look.colour, width, look.marker == "--"))
            else:
                radius = 1.75 if look.marker == "." else 3.5
                self.add(Markers([(x + 6, y)], look.colour, look.marker, radius, look.hollow))
            self.add(Label(x + 15, y + 4, name))
            x += 24 + LETTER * len(name)


def _defined(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def dot_plot(chart: DotPlot) -> Canvas:
    rows = {label: list(dots) for label, dots in groupby(chart.dots, lambda dot: dot.label)}
    band = [-chart.margin, chart.margin] if chart.margin else []
    shown = [value for dot in chart.dots for value in (dot.value, *dot.sample, *(dot.interval or ()))]
    reference, name, near = chart.reference, chart.reference_name, Scale.around(shown)
    if name and reference is not None and reference < near.low - FAR * (near.high - near.low):
        reference, name = None, f"{name}: {reference:.3g}, off the axis"
    x = Scale.around([*shown, reference, *band, *chart.x_range])
    y = Scale(len(rows) - 0.5, -0.5, {row: shortened(label) for row, label in enumerate(rows)})
    spacing = 22 if chart.dots[0].sample else max(18, 8 + 5 * max(map(len, rows.values())))
    panel = Panel(chart, x, y, 10 + LETTER * max(map(len, y.ticks.values())), max(40, spacing * len(rows)))
    if band:
        panel.add(Lines([panel.vertical(0)], SHADE, panel.at(band[1], 0)[0] - panel.at(band[0], 0)[0]))
    panel.grid()
    if reference is not None and _defined(reference):
        panel.add(Lines([panel.vertical(reference)], SOFT, 1, dashed=bool(name)))
    bars: dict[tuple[str, bool], list[list[Point]]] = {}
    means: dict[Look, list[Point]] = {}
    for row, dots in enumerate(rows.values()):
        for place, dot in enumerate(dots):
            level = row + 5 / spacing * (place - (len(dots) - 1) / 2)
            # Replicates keep their order from top to bottom, so one can be followed across rows.
            small = [
                panel.at(value, level + 0.6 * ((r + 0.5) / len(dot.sample) - 0.5))
                for r, value in enumerate(dot.sample)
                if value is not None and _defined(value)
            ]
            panel.add(Markers(small, dot.look.colour))
            if dot.interval and not any(map(math.isnan, dot.interval)):
                unbounded = not all(map(_defined, dot.interval))
                bars.setdefault((dot.look.colour, unbounded), []).append(
                    [panel.at(v, level) for v in dot.interval]
                )
            if _defined(dot.value):
                look = Look(dot.look.colour, dot.look.marker, dot.hollow)
                means.setdefault(look, []).append(panel.at(dot.value, level))
    panel.add(*(Lines(lines, colour, dashed=dashed) for (colour, dashed), lines in bars.items()))
    radius = 4 if len(rows) == len(chart.dots) else 3
    panel.add(*(Markers(at, look.colour, look.marker, radius, look.hollow) for look, at in means.items()))
    panel.legend(
        [
            *chart.legend.items(),
            (name, Look(SOFT, "--")),
            ("too small to matter" * bool(band), Look(SHADE, "band")),
        ]
    )
    return panel


def line_plot(chart: LinePlot) -> Canvas:
    def scaled(values: Numbers, log: bool) -> list[float]:
        return [math.nan if v is None or (log and v <= 0) else math.log10(v) if log else v for v in values]

    series = sorted(chart.series, key=lambda one: one.look != FAINT)
    points = [list(zip(scaled(s.x, chart.log_x), scaled(s.y, chart.log_y), strict=True)) for s in series]
    bars = [_cross(own[0], one.errors) if one.errors else [] for own, one in zip(points, series, strict=True)]
    every = [point for line in (*points, *(line for cross in bars for line in cross)) for point in line]
    x = Scale.around((across for across, _ in every), chart.log_x)
    y = Scale.around([chart.reference, *chart.y_range, *(up for _, up in every)], chart.log_y)
    if count := len(chart.x_names):
        places = range(0, count, math.ceil(count / MOST_NAMES))
        x = Scale(-0.5, count - 0.5, {n: shortened(chart.x_names[n], 18) for n in places})
    panel = Panel(chart, x, y, 28 + LETTER * max(map(len, y.ticks.values()), default=0), LINE_PLOT_HEIGHT)
    panel.add(
        Label(12, panel.top + LINE_PLOT_HEIGHT / 2, shortened(chart.y_label, 34), "middle", turned=True)
    )
    panel.grid()
    if chart.reference is not None and _defined(chart.reference):
        panel.add(Lines([panel.horizontal(chart.reference)], SOFT, 1, dashed=True))
    faint: list[list[Point]] = []
    for one, own, cross in zip(series, points, bars, strict=True):
        runs = groupby(own, lambda point: all(map(_defined, point)))
        lines = [[panel.at(*point) for point in run] for defined, run in runs if defined]
        marked, colour = [point for line in lines for point in line], one.look.colour
        if chart.scatter:
            panel.add(Markers(marked, colour))
        elif one.look == FAINT:
            if not faint:
                panel.add(Lines(faint, colour, 1))  # one mark, under the others, which grows
            faint += lines or [[]]
        else:
            lines += [[panel.at(*point) for point in line] for line in cross]
            radius = 4 if one.errors else 3 if len(marked) < 12 else 2
            panel.add(Lines(lines, colour), Markers(marked, colour, one.look.marker, radius))

    def shown(look: Look) -> Look:
        return Look(look.colour) if chart.scatter else look

    named = [(one.label, shown(one.look)) for one in chart.series if one.look != FAINT]
    others = len(series) - len(named)
    panel.legend(
        [*named, (f"{others} more" * bool(others), shown(FAINT)), (chart.reference_name, Look(SOFT, "--"))]
    )
    return panel


def _cross(centre: Point, errors: tuple[float, float]) -> list[list[Point]]:
    (x, y), (across, up) = centre, errors
    lines = [[(x - across, y), (x + across, y)], [(x, y - up), (x, y + up)]]
    return [line for line in lines if all(_defined(value) for point in line for value in point)]
