"""What a panel of a figure shows, as plain data, and the look that each arm keeps throughout."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Literal

from analysis.evidence.models import ArmSummary
from analysis.report.figures.canvas import Scale

Kind = Literal["svg", "pdf"]
Numbers = Sequence[float | None]

# For colour-blind readers too: from seaborn's palette for them, and Paul Tol's muted scheme.
COLOURS = (
    *("#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#117733", "#6b3e00", "#e6007e"),
)
MARKERS = "os^Dv"  # matplotlib's names


@dataclass(frozen=True)
class Look:
    """Marker and colour both differ between arms, so no reader depends on colour alone."""

    colour: str = "#333"
    marker: str = "o"
    hollow: bool = False


FAINT = Look("#c4c4c4", "-")  # of the lines that a crowded panel does not name
REFERENCE_LOOKS = {"erm": Look("#555", "X"), "erm-tuned": Look("#999", "P"), "oracle": Look("#000", "*")}


@dataclass(frozen=True)
class Dot:
    """An estimate, with its interval or its replicates' values. Neighbours with one label share a row."""

    label: str
    value: float
    look: Look = Look()
    interval: tuple[float, float] | None = None  # infinite at an end that is unbounded
    sample: Numbers = ()
    hollow: bool = False


@dataclass(frozen=True)
class Series:
    label: str
    x: Numbers
    y: Numbers
    look: Look
    errors: tuple[float, float] | None = None  # of a single point, along x and y


@dataclass
class Chart:
    title: str
    x_label: str


@dataclass
class DotPlot(Chart):
    dots: list[Dot]
    reference: float | None = None  # a vertical line
    margin: float | None = None  # a band around zero
    reference_name: str = ""
    legend: dict[str, Look] = field(default_factory=dict)
    x_range: Numbers = ()  # values that the axis must reach


@dataclass
class LinePlot(Chart):
    y_label: str
    series: list[Series]
    log_x: bool = False
    log_y: bool = False
    x_names: list[str] = field(default_factory=list)  # for x = 0, 1, ...
    reference: float | None = None  # a horizontal line
    y_range: Numbers = ()  # values that the axis must reach, so that panels can share it
    scatter: bool = False  # many points, not joined
    reference_name: str = ""


@dataclass(frozen=True)
class ForestRow:
    label: str
    link: str
    value: float
    interval: tuple[float, float] | None
    verdict: str
    effect: str  # the value and the interval, in figures
    remarks: str
    side: int  # +1 or -1 where it counts for or against the hypothesis

    @property
    def colour(self) -> str:
        return {1: "#0b62a4", -1: "#b3400b", 0: "#555"}[self.side]

    @property
    def hollow(self) -> bool:
        return not self.side


@dataclass(frozen=True)
class ForestGroup:
    """A question, with a row for each experiment."""

    label: str
    link: str
    question: str
    answer: str
    how: str
    rows: list[ForestRow]
    scale: Scale
    axis: str
    margin: float


@dataclass
class Forest(Chart):
    """Its title is its legend."""

    groups: list[ForestGroup]


def distinct(names: Sequence[str]) -> dict[str, Look]:
    return dict(zip(names, map(Look, cycle(COLOURS), cycle(MARKERS)), strict=False))


def looks(arms: list[ArmSummary]) -> dict[str, Look]:
    """Each arm's look, by name. ERM and the oracle are neutral; mechanisms get the clearest colours."""
    references, neutral = dict(REFERENCE_LOOKS), dict[str, Look]()
    for arm in arms:
        if arm.method in references and arm.name not in neutral:
            neutral[arm.name] = references.pop(arm.method)
    names = dict.fromkeys(arm.name for arm in sorted(arms, key=lambda arm: arm.role != "mechanism"))
    return neutral | distinct([name for name in names if name not in neutral])
