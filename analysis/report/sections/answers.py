"""The first screen, and how the study was done."""

import math
import re
from collections import Counter

from analysis.evidence.models import (
    FRAGILE,
    NEGLIGIBLE,
    NO_BETTER_THAN_CONSTANT,
    ORACLE,
    Entry,
    Json,
    Question,
    Results,
    total,
)
from analysis.hooks import kind_of
from analysis.report.document import Answer, Block, Paragraph, Section, Span, Table, Text, words
from analysis.report.sections.context import UNFOLDED_UP_TO, Context, anchor, definitions, entry_anchor
from analysis.report.verdicts import (
    DIVERGED_BASELINE,
    beside,
    confidence,
    divergence,
    effect,
    finding,
    lead,
    verdict,
)
from analysis.report.wording import counted, display, listed, number, outcome_name, strategy_name
from study.registry import STRATEGIES

SETTING = re.compile(r"train\d+ \(")  # how girm's own data sets name an environment


def notices(results: Results) -> list[Paragraph]:
    """What a reader must know before any answer."""
    provenance, runs, found = results.provenance, total(results.arms), []

    def notice(head: str, text: str, link: str) -> None:
        found.append(Paragraph([Span(head, "strong", link), f" {text}"], warning=True))

    if results.provisional:
        made = runs.done + runs.diverged + runs.failed
        rest = "" if runs.pending else ", but the stages after selection are unfinished"
        notice(
            "Provisional.",
            f"{made:,} of {made + runs.pending:,} runs are in{rest}. Figures describe the complete "
            "replicates. Nothing is tested until the study is finished, because repeated looks raise "
            "the error rate.",
            "completeness",
        )
    if dropped := sum(len(one.dropped_replicates) for one in results.experiments):
        text = f"Dropped from every arm after a failure: {counted(dropped, 'replicate')}."
        notice("Incomplete.", text, "completeness")
    if diverged := divergence(results):
        notice("Diverged.", diverged, "completeness")
    if amendments := provenance.amendments:
        late = sum(amendment.after_verdict for amendment in amendments)
        text = f"The protocol has {counted(len(amendments), 'amendment')}, {late} made after a verdict."
        notice("Amended.", text, "protocol")
    if count := len(results.deviations):
        text = f"The protocol declares {counted(count, 'deviation')}. Results hold for the study as run."
        notice("Deviations.", text, "deviations")
    if count := len(results.notes):
        text = f"The study has {counted(count, 'note')} on limits that its protocol did not declare."
        notice("Noted after the fact.", text, "notes")
    for remark in dict.fromkeys(remark for data in provenance.data.values() for remark in _warnings(data)):
        notice("Data.", remark, "provenance")
    sources = [*provenance.data.items(), *provenance.networks.items()]
    if altered := list(dict.fromkeys(name for name, files in sources if files.get("unofficial"))):
        notice("Unofficial data.", f"Files of {listed(altered)} differ from the official ones.", "provenance")
    return found


def _warnings(data: Json) -> list[str]:
    """An earlier release recorded only the files that it left out."""
    left_out = data.get("left_out")
    count = left_out.get("count") if isinstance(left_out, dict) else None
    return data.get("warnings") or ([f"{counted(count, 'file')} were left out."] if count else [])


def units(results: Results) -> str:
    outcomes = dict.fromkeys(outcome_name(e.target, e.points) for e in results.hypotheses if e.baseline)
    return f"Gains are in points of {listed(list(outcomes))}." if outcomes else ""


def question_text(question: Question) -> str:
    return question.question or kind_of(question).question(question)


def answer(question: Question, results: Results) -> Answer:
    entries = results.entries(question, confirmatory=True) or results.entries(question)
    lines: list[Text] = [
        [Span(entry.experiment, "strong"), ": ", *finding(entry, results, entry_anchor("test", entry))]
        for entry in entries
    ]
    lines = lines if len(entries) <= UNFOLDED_UP_TO else _overview(entries, results)
    label = Span(display(question.name), link=anchor("hypothesis", question.name))
    return Answer(label, question_text(question), lead(question, results), lines)


def _overview(entries: list[Entry], results: Results) -> list[Text]:
    """Too many experiments to list: counts of verdicts and labels, and the two extreme effects."""
    verdicts = {"Experiment by experiment": Counter(str(e.verdict) for e in entries if e.verdict)}
    for opening, result in (pair for entry in entries for pair in beside(entry).items() if pair[1].verdict):
        verdicts.setdefault(opening, Counter())[words(verdict(result, oracle=False))] += 1
    lines: list[Text] = [
        f"{opening}: {listed([f'{n} {word}' for word, n in counts.most_common()])}."
        for opening, counts in verdicts.items()
        if counts
    ]
    if measured := sorted((e for e in entries if not math.isnan(e.estimate)), key=lambda e: e.estimate):
        for word, entry in (("Largest", measured[-1]), ("Smallest", measured[0])):
            name = Span(entry.experiment, link=entry_anchor("test", entry))
            lines.append([f"{word} effect: ", name, f". {effect(entry, results)}"])
    labels = Counter(display(label) for entry in entries for label in entry.labels)
    return lines + [
        [Span(label, "caveat"), f" in {n} of {len(entries)}."] for label, n in labels.most_common()
    ]


def design(context: Context) -> Section:
    results, analysis = context.results, context.results.analysis
    rows: list[list[Text]] = [
        [
            Span(one.name, link=anchor("experiment", one.name)),
            one.role,
            one.data.name,
            one.network.name,
            listed(one.training_environments),
            listed(one.unseen_environments) or "none",
            *(number(count, ",") for count in (one.planned_replicates, one.trials, len(one.arms))),
        ]
        for one in results.experiments
    ]
    header = ["Experiment", "Role", "Data", "Network", "Trained on", "Unseen", "Replicates", "Trials", "Arms"]
    caption = "The experiments."
    if any(SETTING.match(name) for one in results.experiments for name in one.training_environments):
        caption += " A number in brackets sets how the spurious feature goes with the label there."
    used = [
        *(name for arm in results.arms for name in arm.outcome),
        *(e.strategy for e in results.hypotheses),
    ]
    strategies = {
        strategy_name(name): f"{STRATEGIES[name].description or 'as its plugin defines it'}."
        for name in context.strategies(used)
    }
    terms = {
        "supported, contradicted": f"the whole {confidence(results)} interval lies above zero, or below it.",
        "equivalent": f"the interval lies within ±{analysis.margin_points:g} points.",
        "inconclusive": "none of these. It is no evidence that there is no effect.",
        "not testable": "the data cannot tell the arms apart.",
        "descriptive": f"no test, with under {analysis.min_replicates} replicates.",
        "confirmed": f"still significant after Holm's correction over the {results.family_size} pairs of "
        "hypothesis and experiment that the protocol declared. Everything else here is exploratory.",
        ORACLE: "the strategy looks at the unseen environments, which practice cannot do.",
        FRAGILE: "the support is fragile: one more replicate as bad as the worst seen would remove it.",
        NEGLIGIBLE: "supported, but smaller than the margin of equivalence.",
        NO_BETTER_THAN_CONSTANT: "the winning arm (without one, every arm) is not shown to beat a constant "
        "prediction, such as the most common class.",
        DIVERGED_BASELINE: "the result rests on replicates in which the baseline never trained, so it is "
        "not confirmed.",
    }
    for extension in context.extensions:
        terms |= extension.terms(analysis)
    blocks: list[Block] = [
        *([Paragraph(results.description)] if results.description else []),
        Paragraph(
            "A replicate is a fresh data draw, split and list of hyperparameter trials, shared by all "
            "arms. A selection strategy picks one run for each arm and replicate, and never sees a test "
            "split. Unless a hypothesis names another, the outcome is that run's worst-case accuracy: its "
            "lowest test accuracy over the environments, in percentage points. Conclusions hold for these "
            "data sets, networks, methods and search ranges."
        ),
        Table("experiments", caption, header, rows),
        *(block for extension in context.extensions for block in extension.design(context)),
        Section("Selection strategies", "strategies", [definitions(strategies)], folded=False),
        Section("Verdicts and labels", "terms", [definitions(terms)], folded=True),
    ]
    return Section("Design", "design", blocks)
