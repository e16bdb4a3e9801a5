"""Verdicts in sentences, all made from results.json."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from analysis.evidence.models import (
    ORACLE,
    Entry,
    Json,
    Question,
    Result,
    Results,
    total,
    with_amended,
)
from analysis.hooks import extensions, kind_of
from analysis.report.document import Span, words
from analysis.report.wording import (
    STAND_IN,
    STAND_IN_NOTE,
    confidence,
    counted,
    display,
    estimate,
    interval,
    listed,
    outcome_name,
    p_value,
    shown,
)
from study.protocol.schema import CONSTANT, ERM, Outcome

Parts = list[str | Span]


def effect(entry: Entry) -> str:
    """The estimate and its interval, as a sentence."""
    test = kind_of(entry)
    if math.isnan(entry.estimate):
        return "There is too little for an estimate." if entry.replicates else "No replicate is complete."
    bounds = f" ({bounded(entry, test.form)})" if entry.tested else ""
    return test.effect(entry, estimate(entry, test.form).text, bounds)


def bounded(result: Result, form: str) -> str:
    """A tested result's interval, with its level."""
    assert result.alpha
    return f"{confidence(result.alpha)} interval {interval(result.interval, form).text}"


def level(entry: Entry, results: Results, value: float, arm: str | None) -> str:
    """A mean outcome, in its metric's own unit."""
    text = f"{shown(value)}%" if entry.outcome == "accuracy" else shown(value / entry.points, ".3f")
    return text + STAND_IN * bool(results.diverged(entry, arm))


def yardsticks(entry: Entry, results: Results) -> dict[str | None, float]:
    """The mean outcomes of ERM, unless it is being compared, and (None) of the constant predictor."""
    members, found = results.members(entry), dict[str | None, float]()
    erm = [arm.outcome.get(entry.strategy) for one in members for arm in one.arms if arm.name == ERM]
    comparable = all(
        one.described_outcome == entry.target and len(one.replicates) == entry.replicates for one in members
    )
    if erm and all(erm) and comparable and ERM not in (*entry.baselines, entry.best_arm):
        found[ERM] = fmean(own.mean for own in erm if own)
    return found | {None: getattr(entry, "constant", members[0].constant)}


def yardstick(entry: Entry, results: Results, value: float, arm: str | None) -> str:
    name = "ERM, chosen the same way," if arm else "a constant prediction"
    return f"{name} scores {level(entry, results, value, arm)}"


def levels(entry: Entry, results: Results) -> str:
    """The outcomes behind an effect: a large one can still end below ERM or the constant predictor."""
    if math.isnan(entry.estimate):
        return ""
    others = [
        yardstick(entry, results, value, arm)
        for arm, value in yardsticks(entry, results).items()
        if arm or (entry.toughest or entry.baseline) != CONSTANT
    ]
    scope = f" in {outcome_name(entry.target)}" * (entry.target != Outcome())
    scope += f", averaged over {counted(len(entry.pooled), 'held-out domain')}" * bool(entry.pooled)
    rest = f"; {listed(others)}" if others else ""
    return f" {kind_of(entry).levels(entry, partial(level, entry, results))}{scope}{rest}."


def beside(entry: Entry) -> dict[str, Result]:
    return {opening: found for each in extensions() for opening, found in each.beside(entry).items()}


def companions(entry: Entry) -> Parts:
    """The further results without which a verdict could mislead, and which stand wherever it does."""
    parts = kind_of(entry).remarks(entry)
    for opening, result in beside(entry).items():
        outcome = [", ", *verdict(result, oracle=False)] if result.interval else []
        parts += [f" {opening} (exploratory): {estimate(result, '+.1f').text} points", *outcome, "."]
    return parts


def notes_on(entry: Entry, results: Results) -> list[str]:
    own = (note for note in results.notes if note.hypothesis == entry.hypothesis)
    return [note.text for note in own if note.experiment in (None, entry.experiment)]


def _noted(entry: Entry, results: Results) -> Parts:
    opening = Span("Noted after the fact:", "caveat")
    return [part for text in notes_on(entry, results) for part in (" ", opening, f" {text}")]


def decision(result: Result, link: str = "") -> Parts:
    """The verdict, with its reason or what it holds for, in the same words wherever it stands."""
    parts: Parts = [Span(result.verdict or "provisional", "verdict", link)]
    if isinstance(result, Entry) and result.tested:
        parts.append(f" {kind_of(result).scope(result)}")
        if not result.confirmatory:
            parts.append(" (exploratory)")
    if result.inconclusive_because:
        parts.append(f", because {result.inconclusive_because}")
    return parts


def _labels(result: Result, *, oracle: bool = True) -> Parts:
    """Each label with the arms that it concerns, after a semicolon."""
    parts: Parts = []
    for label in result.labels:
        if oracle or label != ORACLE:
            parts += ["; ", Span(display(label), "caveat")]
            if isinstance(result, Entry) and (arms := result.labelled_arms.get(label)):
                every = len(arms) > 2 and set(arms) >= set(result.arms)
                parts.append(" (every arm)" if every else f" ({listed(arms, 4)})")
    return parts


def verdict(result: Result, *, oracle: bool = True) -> Parts:
    """A verdict with all its labels. `oracle=False` is for a place that already names the strategy."""
    return [*decision(result), *_labels(result, oracle=oracle)]


def _details(entry: Entry, results: Results) -> Parts:
    return [effect(entry), levels(entry, results), sample(entry), *companions(entry), *_noted(entry, results)]


def sample(entry: Entry) -> str:
    """Why it has no test, or the look at which it had one."""
    if entry.descriptive_because:
        return f" There is no test, because {entry.descriptive_because}."
    if entry.looks and entry.tested:
        return f" It uses {entry.replicates} replicates, of looks planned at {listed(entry.looks)}."
    return ""


def amendment(entry: Entry) -> Parts:
    """The second result, which stands after the registered one."""
    if not entry.amended:
        return []
    return [" ", Span("As amended:", "caveat"), " ", *decision(entry.amended), f". {effect(entry.amended)}"]


def finding(entry: Entry, results: Results, link: str = "") -> Parts:
    """A verdict, its effect and its caveats, as sentences."""
    caveats = _labels(entry)[1:]
    closing = [" Caveats: ", *caveats, "."] if caveats else []
    return [*decision(entry, link), ". ", *_details(entry, results), *closing, *amendment(entry)]


@dataclass(frozen=True)
class Answer:
    """To a question, over the whole study."""

    word: str
    reason: str = ""
    qualified: bool = False
    counting: tuple[Entry, ...] = ()  # the verdicts on which it rests

    @property
    def brief(self) -> str:
        return self.word + ", with caveats" * self.qualified


def qualified(entry: Entry, results: Results) -> bool:
    return bool({*entry.labels} - {ORACLE} or entry.stand_in or notes_on(entry, results))


def answer(question: Question, results: Results) -> Answer:
    family = results.entries(question, confirmatory=True)
    if results.provisional and all(entry.standing == "provisional" for entry in family):
        return Answer("No verdict yet", "the study is unfinished.")
    if not family:
        return Answer("Exploratory", "no confirmatory experiment tests this.")
    if all(entry.standing != "tested" for entry in family):
        return Answer("No verdict", "the registered study is too small for one, or was not finished.")
    equal = question.equivalent_everywhere
    counting = family if equal else [entry for entry in family if entry.decisive]
    yes, no = (sum(entry.verdict == side for entry in counting) for side in ("supported", "contradicted"))
    caveats, of = any(qualified(e, results) for e in counting), f"of {counted(len(family), 'experiment')}"
    if yes and no:
        word, reason = "Mixed", f"supported in {yes} {of}, contradicted in {no}"
    elif yes:
        word, reason = "Yes" if yes == len(family) else "In part", f"supported in {yes} {of}"
    elif no:
        word, reason = "No" if no == len(family) else "Not shown", f"contradicted in {no} {of}"
    elif equal:
        word, reason = "No effect that matters", f"equivalent within the margin in {len(family)} {of}"
    else:
        rest = Counter(entry.verdict or "provisional" for entry in family)
        word, reason = "Not shown", f"{listed([f'{name} in {count}' for name, count in rest.items()])} {of}"
    return Answer(word, f"{reason}.", caveats, tuple(counting))


def lead(question: Question, results: Results) -> str:
    found = answer(question, results)
    return f"{found.brief}: {found.reason}"


def divergence(results: Results) -> str:
    """How many runs diverged, and which arms have stand-in scores. Empty if none did."""
    runs, lost = (
        total(results.arms),
        list(dict.fromkeys(arm.name for arm in results.arms if arm.all_diverged)),
    )
    text = f"{runs.diverged:,} of {counted(runs.done + runs.diverged, 'run')} diverged." * bool(runs.diverged)
    return (
        f"{text} In some replicates, so did every trial of {listed(lost)}. {STAND_IN_NOTE}" if lost else text
    )


def summary(content: Results | Json) -> list[str]:
    """Plain lines for a terminal: each question's answer, then each experiment's verdict with its labels."""
    results, lines = Results.model_validate(content), []
    for question in results.questions:
        lines.append(
            " ".join([f"{display(question.name)}:", *question.question.split(), lead(question, results)])
        )
        for one in with_amended(results.entries(question)):
            p = f"; p = {p_value(one.p_two_sided).text}" if one.tested else ""
            lines += [f"  {one.place}: {words(verdict(one))}{p}", f"    {words(_details(one, results))}"]
    return [*lines, *filter(None, [divergence(results)])]
