"""What a figure shows, as plain data that a template fills in. `drawing` turns it into a picture."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, Literal

from analysis.evidence.models import Results
from study.protocol.schema import ERM

# The first twelve suit colour-blind readers: they are from seaborn's palette for them, and Paul Tol's.
COLOURS = (
    *("#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc", "#56b4e9", "#332288", "#882255", "#999933"),
    *("#117733", "#6b3e00", "#e6007e", "#44aa99", "#7f3fbf", "#ca9161", "#b30000", "#004c5c"),
)
MARKERS = "os^Dv"
NAMED_LINES = 8  # a reader cannot follow more in one panel

# Sizes in inches. They are worked out here, because a page needs a picture's size before it is drawn.
LETTER = 0.068
LINE = 0.17
ABOVE, BELOW, BESIDE = 0.3, 0.48, 0.65  # a panel: room for its title, its x axis and its y axis
LONGEST_LABEL = 48
LEGEND_ROWS = 16


@dataclass(frozen=True)
class Look:
    colour: str = "#222222"
    marker: str = "o"


def looks(results: Results) -> dict[str, Look]:
    """Each arm's colour and marker, which it keeps in every figure."""
    experiments = (*results.experiments, *results.earlier_experiments)
    others = dict.fromkeys(arm.name for one in experiments for arm in one.arms if arm.name != ERM)
    found = dict(zip(others, map(Look, cycle(COLOURS), cycle(MARKERS)), strict=False))
    return found | {ERM: Look("#666666", "X")}


@dataclass(frozen=True)
class Mark:
    """A dot in the row `label`, or a point of the line `label`. A label that is an arm gives the colour."""

    label: str
    x: float | str
    y: float | None = None
    interval: Sequence[float] | None = None  # along x
    y_interval: Sequence[float] | None = None
    replicate: int | None = None  # it is one replicate's value, and is drawn small
    remark: str = ""  # written beside its row
    drawn: bool = True  # otherwise it is only in the figure's data


@dataclass
class Panel:
    title: str
    x_label: str
    y_label: str = ""
    reference: float | None = None  # a dashed line at this value
    margin: float | None = None  # a grey band around zero
    marks: list[Mark] = field(default_factory=list)

    def add(self, label: str, x: float | str | None, y: float | None = None, **details: Any) -> None:
        """A value that is undefined leaves no mark."""
        if x is None or any(isinstance(value, float) and math.isnan(value) for value in (x, y)):
            return
        self.marks.append(Mark(str(label), x, y, **details))

    def line(self, label: str, xs: Sequence[Any], ys: Sequence[float | None], drawn: bool = True) -> None:
        for x, y in zip(xs, ys, strict=True):
            if y is not None:
                self.add(label, str(x) if isinstance(x, bool) else x, y, drawn=drawn)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(mark.label for mark in self.marks if mark.drawn))


@dataclass(frozen=True)
class Box:
    """A panel's place, from the top left corner of its figure."""

    left: float
    top: float
    width: float
    height: float


@dataclass
class Chart:
    """A grid of panels. `dots` have a row for each label, and `lines` a legend."""

    kind: Literal["dots", "lines"]
    name: str
    columns: int = 1
    joined: bool = True  # otherwise the marks of a line stand alone
    declared: list[Panel] = field(default_factory=list)

    def panel(self, title: str, x_label: str, y_label: str = "", **guides: float | None) -> Panel:
        self.declared.append(Panel(title, x_label, y_label, **guides))  # type: ignore[arg-type]
        return self.declared[-1]

    @property
    def panels(self) -> list[Panel]:
        return [panel for panel in self.declared if panel.labels]

    def rows(self) -> list[list[Panel]]:
        panels = self.panels
        return [panels[start : start + self.columns] for start in range(0, len(panels), self.columns)]

    def boxes(self) -> list[Box]:
        """Dots share their labels at the left of a row of panels, and lines their legend at its right."""
        if self.kind == "dots":
            left = 0.25 + _width(labels_of(self.panels))
            width, gap = (3.0 if self.columns == 1 else 1.75), 0.25
        else:
            left = BESIDE
            width, gap = (3.6 if self.columns == 1 else 1.9), BESIDE
        boxes, top = [], ABOVE
        for row in self.rows():
            count = len(labels_of(row))
            if self.kind == "dots":
                height = LINE * (count + 0.6)
            else:
                height = max(1.5, LINE * math.ceil(count / legend_columns(count)))
            boxes += [Box(left + place * (width + gap), top, width, height) for place in range(len(row))]
            top += height + BELOW + ABOVE
        return boxes

    def size(self) -> tuple[float, float]:
        boxes = self.boxes()
        if self.kind == "dots":
            beside = 0.25 + _width(mark.remark for panel in self.panels for mark in panel.marks)
        else:
            most = max(len(labels_of(row)) for row in self.rows())
            beside = 0.1 + legend_columns(most) * (0.55 + _width(labels_of(self.panels)))
        width = max(box.left + box.width for box in boxes) + beside
        return width, boxes[-1].top + boxes[-1].height + BELOW

    def data(self) -> list[dict[str, Any]]:
        """A row for each mark, drawn or not. Its numbers stand under the names of their axes."""
        rows = []
        for panel in self.declared:
            for mark in panel.marks:
                row: dict[str, Any] = {"panel": panel.title, "label": mark.label, "replicate": mark.replicate}
                row |= _with_bounds(panel.x_label, mark.x, mark.interval)
                row |= _with_bounds(panel.y_label or "Value", mark.y, mark.y_interval)
                row["remark"] = mark.remark
                rows.append({name: value for name, value in row.items() if value not in (None, "")})
        return rows


@dataclass(frozen=True)
class Figure:
    stem: str  # of its files
    chart: Chart
    caption: str


def _with_bounds(axis: str, value: float | str | None, bounds: Sequence[float] | None) -> dict[str, Any]:
    columns = {axis: value}
    if bounds:
        columns |= {f"{axis} lower": bounds[0], f"{axis} upper": bounds[1]}
    return columns


def legend_columns(count: int) -> int:
    return math.ceil(count / LEGEND_ROWS)


def labels_of(panels: Iterable[Panel]) -> list[str]:
    return list(dict.fromkeys(label for panel in panels for label in panel.labels))


def _width(texts: Iterable[str]) -> float:
    return LETTER * min(LONGEST_LABEL, max(map(len, texts), default=0))
