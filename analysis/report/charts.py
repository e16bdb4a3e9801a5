"""What a panel of a figure shows, as plain data, and the look that each arm keeps throughout."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Literal

from analysis.evidence.models import ArmSummary

# `page`: SVG without a legend, because the page gives a figure's panels one key.
Kind = Literal["page", "svg", "pdf"]
Numbers = Sequence[float | None]

# matplotlib's marker, and the character that shows it in the page's keys.
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "X": "✖", "*": "★"}
# From Paul Tol's muted scheme, for when seaborn's colour-blind palette runs out.
FURTHER_COLOURS = ("#332288", "#882255", "#999933", "#117733")


@dataclass(frozen=True)
class Look:
    """Marker and colour both differ between arms, so no reader depends on colour alone."""

    colour: str = "#333333"
    marker: str = "o"

    @property
    def glyph(self) -> str:
        return MARKERS[self.marker]


REFERENCE_LOOKS = {
    "erm": Look("#555555", "X"),
    "erm-tuned": Look("#a0a0a0", "P"),
    "oracle": Look("#000000", "*"),
}


@dataclass(frozen=True)
class Dot:
    """A row of a dot plot: an estimate, with its interval or its replicates' values."""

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


def looks(arms: list[ArmSummary]) -> dict[str, Look]:
    """Each arm's look, by name. ERM and the oracle are neutral; mechanisms get the clearest colours."""
    import seaborn

    palette = seaborn.color_palette("colorblind").as_hex()
    # Without its grey, which is ERM's, and its yellow, which is faint on white.
    colours = cycle([*palette[:5], palette[9], *FURTHER_COLOURS, *palette[5:7]])
    markers, references = cycle("os^Dv"), dict(REFERENCE_LOOKS)
    chosen: dict[str, Look] = {}
    for arm in sorted(arms, key=lambda arm: arm.role != "mechanism"):
        if arm.name not in chosen:
            chosen[arm.name] = (
                references.pop(arm.method) if arm.method in references else Look(next(colours), next(markers))
            )
    return chosen
