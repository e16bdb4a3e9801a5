"""Verdicts in sentences, all made from results.json."""

import math
from collections import Counter

from analysis.evidence.models import (
    FRAGILE,
    NO_BETTER_THAN_CONSTANT,
    ORACLE,
    Entry,
    Json,
    Question,
    Result,
    Results,
    total,
)
from analysis.hooks import extensions, kind_of
from analysis.report.document import Span, words
from analysis.report.wording import (
    STAND_IN,
    STAND_IN_NOTE,
    counted,
    display,
    estimate,
    interval,
    listed,
    outcome_name,
    p_value,
    shown,
)
from study.protocol.schema import ERM, Outcome

DIVERGED_BASELINE = "the baseline diverged"
Parts = list[str | Span]


def confidence(results: Results) -> str:
    return f"{100 * (1 - results.analysis.alpha):g}%"


def effect(entry: Entry, results: Results) -> str:
    """The estimate and its interval, as a sentence."""
    test = kind_of(entry)
    if math.isnan(entry.estimate):
        return "There is too little for an estimate." if entry.replicates else "No replicate is complete."
    bounds = f" ({confidence(results)} interval {interval(entry.interval, test.form).text})"
    return test.effect(entry, estimate(entry, test.form).text, bounds if entry.tested else "")


def levels(entry: Entry, results: Results) -> str:
    """The outcomes behind an effect: a large one can still end below ERM or the constant predictor."""
    if math.isnan(entry.estimate):
        return ""

    def level(value: float, arm: str | None) -> str:
        text = f"{shown(value)}%" if entry.outcome == "accuracy" else shown(value / entry.points, ".3f")
        return text + STAND_IN * bool(results.diverged(entry, arm))

    experiment, others = results.experiment(entry.experiments[0]), []
    erm = next((arm.outcome.get(entry.strategy) for arm in experiment.arms if arm.name == ERM), None)
    if (
        erm
        and experiment.described_outcome == entry.target
        and not entry.pooled
        and ERM not in entry.baselines
    ):
        others.append(f"ERM scores {level(erm.mean, ERM)}")
    others.append(
        f"a constant prediction scores {level(getattr(entry, 'constant', experiment.constant), None)}"
    )
    scope = f" in {outcome_name(entry.target)}" * (entry.target != Outcome())
    scope += f", averaged over {counted(len(entry.pooled), 'split')}" * bool(entry.pooled)
    return f" {kind_of(entry).levels(entry, level)}{scope}; {listed(others)}."


def beside(entry: Entry) -> dict[str, Result]:
    return {opening: found for each in extensions() for opening, found in each.beside(entry).items()}


def companions(entry: Entry) -> Parts:
    """The further results without which a verdict could mislead, and which stand wherever it does."""
    parts = kind_of(entry).remarks(entry)
    for opening, result in beside(entry).items():
        outcome = [", ", *verdict(result, oracle=False)] if result.interval else []
        parts += [f" {opening}: {estimate(result, '+.1f').text} points", *outcome, "."]
    return parts


def _noted(entry: Entry, results: Results) -> Parts:
    return [
        part
        for note in results.notes
        if note.hypothesis == entry.hypothesis and note.experiment in (None, entry.experiment)
        for part in (" ", Span("Noted after the fact:", "caveat"), f" {note.text}")
    ]


def _decision(result: Result, link: str = "") -> Parts:
    """The verdict, and what the correction over the family made of it."""
    parts: Parts = [Span(result.verdict or "provisional", "verdict", link)]
    if not (isinstance(result, Entry) and result.tested):
        return parts
    if not result.confirmatory:
        status = "exploratory"
    elif result.confirmed or result.baseline_diverged:
        status = "confirmed" if result.confirmed else "not confirmed"
    else:
        status = "not confirmed" + (
            ": amended after a verdict" if result.forfeited else " after Holm's correction"
        )
    return [*parts, kind_of(result).scope, f", {status}" * result.decisive]


def _labels(result: Result, *, oracle: bool = True) -> Parts:
    """Each label with the arms that it concerns, after a semicolon."""
    parts: Parts = []
    for label in [DIVERGED_BASELINE] * result.baseline_diverged + result.labels:
        if oracle or label != ORACLE:
            parts += ["; ", Span(display(label), "caveat")]
            if isinstance(result, Entry) and (arms := result.labelled_arms.get(label)):
                every = len(arms) > 2 and set(arms) >= set(result.arms)
                parts.append(" (every arm)" if every else f" ({listed(arms, 4)})")
    return parts


def verdict(result: Result, *, oracle: bool = True) -> Parts:
    """A verdict with all its labels. `oracle=False` is for a place that already names the strategy."""
    return [*_decision(result), *_labels(result, oracle=oracle)]


def _details(entry: Entry, results: Results) -> Parts:
    return [effect(entry, results), levels(entry, results), *companions(entry), *_noted(entry, results)]


def finding(entry: Entry, results: Results, link: str = "") -> Parts:
    """A verdict, its effect and its caveats, as sentences."""
    caveats = _labels(entry)[1:]
    closing = [" Caveats: ", *caveats, "."] if caveats else []
    return [*_decision(entry, link), ". ", *_details(entry, results), *closing]


def _doubt(entry: Entry) -> str:
    """Why a verdict answers nothing; empty if it does."""
    if entry.baseline_diverged:
        baselines = " or ".join(entry.baselines)
        return f"the baseline {baselines} diverged in every trial of replicates that the test needs"
    if not entry.confirmed:
        return ""
    # Collapsing is enough to beat a baseline that is below chance.
    if entry.verdict == "supported" and NO_BETTER_THAN_CONSTANT in entry.labels:
        return "the test passes, but with models that are not shown to beat a constant prediction"
    return kind_of(entry).doubt(entry)


def lead(question: Question, results: Results) -> str:
    """The study-wide answer."""
    family = results.entries(question, confirmatory=True)
    if results.provisional:
        return "No verdict yet: the study is unfinished."
    if not family:
        return "No confirmatory experiment tests this."
    doubts = Counter(filter(None, map(_doubt, family)))
    why = "".join(f" In {counted(count, 'experiment')} {doubt}." for doubt, count in doubts.items())
    if all(entry.standing == "descriptive" for entry in family):
        return f"No verdict: the study is too small for one.{why}"
    equal = question.equivalent_everywhere and not doubts
    counting = family if equal else [entry for entry in family if entry.confirmed and not _doubt(entry)]
    yes, no = (sum(entry.verdict == side for entry in counting) for side in ("supported", "contradicted"))
    qualified = any({*e.labels} - {ORACLE} or e.stand_in or _noted(e, results) for e in counting)
    caveats, of = ", with caveats" * qualified, f"of {counted(len(family), 'experiment')}"
    if yes and no:
        return f"Mixed{caveats}: support confirmed in {yes} {of}, the opposite in {no}.{why}"
    if yes:
        word = f"{'Yes' if yes == len(family) else 'In part'}{caveats}"
        word = FRAGILE.capitalize() if all(FRAGILE in entry.labels for entry in counting) else word
        return f"{word}: confirmed in {yes} {of}.{why}"
    if no:
        word = "No" if no == len(family) else "Not shown"
        return f"{word}{caveats}: the opposite is confirmed in {no} {of}.{why}"
    if equal:
        return f"No effect that matters{caveats}: equivalent within the margin in {len(family)} {of}."
    return f"Not established.{why}" if why else f"Not established: confirmed in 0 {of}."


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
        for entry in results.entries(question):
            name = entry.experiment + ("" if entry.confirmatory else " (secondary)")
            p = f"; p = {p_value(entry.p_two_sided).text}" if entry.tested else ""
            lines += [f"  {name}: {words(verdict(entry))}{p}", f"    {words(_details(entry, results))}"]
    return [*lines, *filter(None, [divergence(results)])]
