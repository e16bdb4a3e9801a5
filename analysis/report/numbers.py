"""How numbers are written. Each becomes a `<data>` element, from which a table's CSV takes it unrounded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from analysis.evidence.models import Entry, ExperimentSummary, Spread
from study.protocol.script import SCORE

ABSENT = "–"
PLUS_MINUS = "\u202f±\u202f"  # with spaces at which no line breaks


def is_known(value: float | None) -> bool:
    return value is not None and not math.isnan(value)


def number(value: float | None, form: str = ".1f", part: str = "") -> Markup:
    """`part` names the number's column in the CSV, where a cell holds several."""
    if value is None or math.isnan(value):
        return Markup('<data value="" title="{}">{}</data>').format(part, ABSENT)
    text = format(value, form).replace("-", "−").replace("inf", "∞")
    return Markup('<data value="{:.12g}" title="{}">{}</data>').format(value, part, text)


def interval(bounds: Sequence[float | None], form: str) -> Markup:
    """In results.json an end that is unbounded is null."""
    lower = -math.inf if bounds[0] is None else bounds[0]
    upper = math.inf if bounds[1] is None else bounds[1]
    return Markup("{} to {}").format(number(lower, form, "lower"), number(upper, form, "upper"))


def with_error(mean: float | None, error: float | None, form: str) -> Markup:
    if not is_known(error):
        return number(mean, form)
    return (
        number(mean, form)
        + PLUS_MINUS
        + number(error, "#.2g" if form.endswith("g") else form.lstrip("+"), "error")
    )


def p_value(value: float | None) -> Markup:
    return number(value, ".2g" if value is not None and value < 0.01 else ".3f")


def confidence(alpha: float) -> str:
    """The level of an interval, with two digits of what it lacks of 100%."""
    digits = 1 - math.floor(math.log10(100 * alpha))
    return f"{round(100 * (1 - alpha), digits):.15g}%"


@dataclass(frozen=True)
class Unit:
    """The one place that says how a score and an effect are shown.

    Results hold both in points, of which more are better. A score is shown in its metric's own unit.
    """

    metric: str
    points: float = 1  # for one unit of the metric; negative where less is better

    @classmethod
    def of(cls, source: Entry | ExperimentSummary) -> "Unit":
        outcome = source.target if isinstance(source, Entry) else source.described_outcome
        return cls(outcome.metric, source.points)

    @property
    def form(self) -> str:
        return {"accuracy": ".1f", SCORE: "#.4g"}.get(self.metric, ".3f")

    @property
    def effect_form(self) -> str:
        return "+.3g" if self.metric == SCORE else "+.1f"

    @property
    def effect_name(self) -> str:
        return "in the script's unit" if self.metric == SCORE else "points"

    @property
    def gain_name(self) -> str:
        return "in the script's unit" if self.metric == SCORE else "in points"

    @property
    def sign(self) -> str:
        return "%" if self.metric == "accuracy" else ""

    def value(self, points: float | None) -> float:
        return math.nan if points is None else points / self.points

    def bounds(self, spread: Spread) -> tuple[float, float]:
        """One standard error to either side of the mean."""
        return self.value(spread.mean - spread.se), self.value(spread.mean + spread.se)

    def score(self, points: float | None) -> Markup:
        return number(self.value(points), self.form)

    def spread(self, spread: Spread | None) -> Markup:
        if spread is None:
            return number(None)
        return with_error(self.value(spread.mean), abs(self.value(spread.se)), self.form)

    def effect(self, points: float | None) -> Markup:
        return number(points, self.effect_form)
