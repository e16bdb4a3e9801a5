"""The opening figure: every confirmatory effect, with whatever keeps it from misleading."""

import math
import re

from analysis.evidence.models import NEGLIGIBLE, NO_BETTER_THAN_CONSTANT, ORACLE, Entry, Results
from analysis.hooks import kind_of
from analysis.report.charts import Forest, ForestGroup, ForestRow
from analysis.report.document import Figure, words
from analysis.report.figures.canvas import Scale
from analysis.report.sections.context import anchor, entry_anchor
from analysis.report.sections.opening import question_text
from analysis.report.verdicts import (
    amendment,
    answer,
    beside,
    decision,
    level,
    notes_on,
    yardstick,
    yardsticks,
)
from analysis.report.wording import (
    STAND_IN_NOTE,
    chosen_by,
    confidence,
    display,
    estimate,
    interval,
    listed,
    spoken,
)

SPELT_OUT = {NEGLIGIBLE: "It is too small to matter."}


def overview(results: Results) -> list[Figure]:
    """A study without a confirmatory test shows its exploratory ones."""
    confirmatory = any(entry.confirmatory for entry in results.hypotheses) or None
    asked = [(q, own) for q in results.questions if (own := results.entries(q, confirmatory=confirmatory))]
    shown, groups = [entry for _, own in asked for entry in own], []
    for question, entries in asked:
        test = kind_of(question)
        axis, margin = test.axis(entries[0]), entries[0].margin
        alike = [entry for entry in shown if kind_of(entry).axis(entry) == axis]
        ends = (
            value for e in alike for value in (e.estimate, *(e.interval if e.interval and e.tested else ()))
        )
        unseen = any(results.members(entry)[0].unseen_environments for entry in entries)
        chosen = f"Models chosen {chosen_by(question.strategy, unseen)}"
        chosen += ", which practice cannot do" * (unseen and ORACLE in entries[0].labels)
        groups.append(
            ForestGroup(
                label=display(question.name),
                link=anchor("hypothesis", question.name),
                question=question_text(question),
                answer=f"{answer(question, results).brief}.",
                how=f"{test.compared(entries, results)} {chosen}. Verdicts hold {test.scope(entries[0])}.",
                rows=[_row(entry, results) for entry in entries],
                scale=Scale.around([-margin, margin, *ends]),
                axis=axis,
                margin=margin,
            )
        )
    legend = "An effect within the grey band is too small to matter."
    if alphas := sorted({entry.alpha for entry in shown if entry.alpha and entry.tested}, reverse=True):
        legend = (
            f"Bars are {listed([*map(confidence, alphas)])} intervals. A filled mark counts for or against "
            f"the hypothesis, and an open one does not. {legend}"
        )
    if len({question.strategy for question, _ in asked}) > 1:
        legend += " A method's score differs between questions because its models are chosen differently."
    legend += f" {STAND_IN_NOTE}" * any(entry.stand_in for entry in shown)
    caption = f"Every {'confirmatory' if confirmatory else 'exploratory'} effect."
    return [Figure("answer", caption, [Forest(legend, "", groups)])] if groups else []


def _row(entry: Entry, results: Results) -> ForestRow:
    test, supported = kind_of(entry), entry.verdict == "supported"
    counts = entry.decisive and entry.confirmed
    word = entry.verdict or "provisional"
    bounds = entry.interval if entry.tested else None
    return ForestRow(
        label=entry.experiment,
        link=entry_anchor("test", entry),
        value=entry.estimate,
        interval=bounds,
        verdict=word[0].upper() + word[1:],
        effect=estimate(entry, test.form).text + f" ({interval(bounds, test.form).text})" * bool(bounds),
        remarks=" ".join(filter(None, _remarks(entry, results))),
        side=counts * (1 if supported else -1),
    )


def _remarks(entry: Entry, results: Results) -> list[str]:
    """The scores behind an effect, and any result or note that tells against its plain reading."""
    if math.isnan(entry.estimate):
        return ["There is too little for an estimate."]
    test, scores, said = kind_of(entry), list[float](), {ORACLE}

    def worded(value: float, arm: str) -> str:
        scores.append(value)
        return level(entry, results, value, arm)

    found = []
    if entry.baseline:
        levels = test.levels(entry, worded)
        levels += f" for {spoken(entry, [entry.toughest], results)}" if entry.toughest else ""
        higher = {arm: value for arm, value in yardsticks(entry, results).items() if value > scores[0]}
        if NO_BETTER_THAN_CONSTANT in entry.labels:
            higher[None] = yardsticks(entry, results)[None]
        found.append(
            "; ".join([levels, *(yardstick(entry, results, v, arm) for arm, v in higher.items())]) + "."
        )
    if reason := entry.inconclusive_because or entry.descriptive_because:
        found.append(f"{reason[0].upper()}{reason[1:]}.")
        said.add(NO_BETTER_THAN_CONSTANT)
    found.append(words(test.remarks(entry)).strip())
    found += [
        f"{opening}: {estimate(other, test.form).text}, {words(decision(other))}."
        for opening, other in beside(entry).items()
        if other.tested and other.verdict != entry.verdict
    ]
    found += [text for label, text in SPELT_OUT.items() if label in entry.labels]
    found += [f"Noted later: {re.split(r'(?<=[.!?]) ', text)[0]}" for text in notes_on(entry, results)]
    found += ["Its test has a caveat."] * bool(entry.tested and {*entry.labels} - said - {*SPELT_OUT})
    return [*found, words(amendment(entry)).strip()]
