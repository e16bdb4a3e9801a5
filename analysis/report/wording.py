"""Numbers and names in words."""

import math
from collections.abc import Sequence
from dataclasses import replace

from analysis.evidence.models import ArmSummary, Entry, Result, Results, Spread
from analysis.hooks import extensions
from analysis.report.document import Span
from study.protocol.schema import CONSTANT, ERM, Outcome
from study.selection import STRATEGIES

NONE = "–"
CONSTANT_LINE = "constant prediction"
STAND_IN = "†"
STAND_IN_NOTE = f"{STAND_IN} rests on a stand-in, the constant predictor's score, where every trial diverged."


def display(name: str) -> str:
    """A hypothesis, strategy or label, as an extension would have it shown."""
    return next((each.names[name] for each in extensions() if name in each.names), name)


def strategy_name(strategy: str) -> str:
    return display(strategy) + " (oracle)" * STRATEGIES[strategy].sees_unseen


def chosen_by(strategy: str, unseen: bool) -> str:
    """What matters most of a strategy. `unseen`: whether there are such environments."""
    if not unseen:
        return f"by {display(strategy)}"
    side = "with" if STRATEGIES[strategy].sees_unseen else "without"
    return f"{side} the unseen environments ({display(strategy)})"


def spoken(entry: Entry, arms: list[str], results: Results) -> str:
    """Some arms, without a name that the first screen has not explained, where there is a way."""
    if name := next(filter(None, (each.spoken(entry, arms, results) for each in extensions())), ""):
        return name
    if arms[1:]:
        return f"the best of {len(arms)} arms"
    return {ERM: "ERM", CONSTANT: "a constant prediction"}.get(arms[0], arms[0])


def sentence(text: str) -> str:
    """With a capital, unless it begins with a user's name for something."""
    return text[:1].upper() + text[1:] if text.startswith(("the ", "a ", "better ")) else text


def outcome_name(target: Outcome, points: float = 1) -> str:
    """With the factor that makes points of it."""
    factor = "" if points == 1 else f"{shown(points, 'g')} × "
    over = {"all": "", "groups": " over groups"}.get(target.over, f" over {target.over} environments")
    return f"{factor}{target.aggregate.replace('worst', 'worst-case')} test {target.metric}{over}"


def arm_name(arm: ArmSummary) -> str:
    """For a row or a line of means."""
    return arm.name + STAND_IN * bool(arm.all_diverged)


def marked(span: Span, stand_in: object) -> Span:
    return replace(span, text=span.text + STAND_IN) if stand_in else span


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[object], most: int = 6) -> str:
    texts = [str(name) for name in names]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def shown(value: float | None, form: str = ".1f") -> str:
    if value is None or math.isnan(value):
        return NONE
    return format(value, form).replace("-", "−").replace("+inf", "inf").replace("inf", "∞")


def cell(text: str, **numbers: float | None) -> Span:
    """Text, with the numbers that it rounds."""
    return Span(
        text, numbers={k: v if v is not None and math.isfinite(v) else None for k, v in numbers.items()}
    )


def number(value: float | None, form: str = ".1f", link: str = "") -> Span:
    return Span(
        shown(value, form), link=link, numbers={"": None if value is None or math.isnan(value) else value}
    )


def p_value(value: float | None) -> Span:
    return number(value, ".2g" if value is not None and value < 0.01 else ".3f")


def estimate(result: Result, form: str) -> Span:
    return marked(number(result.estimate, form), result.stand_in)


def confidence(alpha: float) -> str:
    """With two digits of what it lacks of 100%."""
    return f"{round(100 * (1 - alpha), 1 - math.floor(math.log10(100 * alpha))):.15g}%"


def interval(bounds: Sequence[float] | None, form: str) -> Span:
    if bounds is None:
        return cell(NONE, lower=None, upper=None)
    return cell(f"{shown(bounds[0], form)} to {shown(bounds[1], form)}", lower=bounds[0], upper=bounds[1])


def median(value: float, bounds: Sequence[float], form: str) -> Span:
    """With its interval, if there are replicates enough for one."""
    around = f" ({interval(bounds, form).text})" if math.isfinite(bounds[0]) else ""
    return cell(shown(value, form) + around, median=value, lower=bounds[0], upper=bounds[1])


def with_error(spread: Spread | None, form: str = ".1f") -> Span:
    if spread is None:
        return cell(NONE, mean=None, se=None)
    error = "" if math.isnan(spread.se) else f" ± {shown(spread.se, form)}"
    return cell(shown(spread.mean, form) + error, mean=spread.mean, se=spread.se)
