"""A section for each hypothesis: the experiments side by side, then each one's test and its checks."""

from collections.abc import Mapping

from analysis.evidence.models import Entry, Question, Result
from analysis.hooks import extensions, kind_of
from analysis.report.charts import Dot, DotPlot, Look
from analysis.report.document import Block, Figure, Paragraph, Section, Span, Table, Text
from analysis.report.sections.answers import question_text
from analysis.report.sections.context import Context, anchor, entry_anchor
from analysis.report.verdicts import companions, confidence, finding, lead, verdict
from analysis.report.wording import (
    NONE,
    STAND_IN,
    counted,
    display,
    estimate,
    interval,
    listed,
    median,
    number,
    p_value,
    strategy_name,
)


def hypothesis(context: Context, question: Question) -> Section:
    results, method = context.results, kind_of(question).method(question)
    blocks: list[Block] = [Paragraph([Span(lead(question, results), "strong"), " ", method])]
    if family := results.entries(question, confirmatory=True):
        blocks += _experiments(context, family)
    if others := results.entries(question, confirmatory=False):
        note = Paragraph("These are outside the confirmatory family, so their verdicts are exploratory.")
        inner = [note, *_experiments(context, others)]
        blocks.append(Section("Secondary experiments", anchor("secondary", question.name), inner))
    title = f"{display(question.name)}: {question_text(question)}"
    return Section(title, anchor("hypothesis", question.name), blocks)


def _dot_plot(context: Context, entry: Entry, title: str, results: Mapping[str, Result]) -> DotPlot:
    """Comparisons of one kind, by their labels."""
    dots = [
        Dot(
            label + STAND_IN * result.stand_in,
            result.estimate,
            context.looks.get(result.best_arm or "", Look()),
            result.interval if result.tested else None,
            hollow=not result.decisive and result.verdict != "equivalent",
        )
        for label, result in results.items()
    ]
    test = kind_of(entry)
    return DotPlot(title, test.quantity, dots, 0.0, test.margin(context.results.analysis))


def _columns(context: Context, entry: Entry, result: Result) -> dict[str, Text]:
    form, (bounds, p) = (
        kind_of(entry).form,
        (result.interval, result.p_two_sided) if result.tested else (None, None),
    )
    return {
        **({"Best arm": result.best_arm or NONE} if entry.baseline else {}),
        "Gain" if entry.baseline else "τ": estimate(result, form),
        f"{confidence(context.results)} interval": interval(bounds, form),
        "p": p_value(p),
    }


def _table(name: str, caption: str, rows: list[dict[str, Text]]) -> Table:
    return Table(name, caption, list(rows[0]), [list(row.values()) for row in rows])


def _experiments(context: Context, entries: list[Entry]) -> list[Block]:
    first, further = entries[0], any(map(companions, entries))
    name, selection = display(first.hypothesis), f"selection by {strategy_name(first.strategy)}"
    forest = _dot_plot(context, first, f"{name}, {selection}", {entry.experiment: entry for entry in entries})
    rows: list[dict[str, Text]] = [
        {
            "Experiment": Span(entry.experiment, link=entry_anchor("test", entry)),
            "Replicates": number(entry.replicates, "d"),
            **_columns(context, entry, entry),
            "Holm p": p_value(entry.p_holm),
            "Verdict": verdict(entry),
            **({"Beside it": companions(entry) or NONE} if further else {}),
        }
        for entry in entries
    ]
    caption = (
        f"{name} in each experiment: estimate and interval. The grey band is the margin of equivalence; an "
        "open mark has no decisive verdict." + " A mark has its best arm's colour." * bool(first.baseline)
    )
    return [
        Figure(f"{first.hypothesis} forest", caption, [forest]),
        _table(f"{first.hypothesis} verdicts", f"{name}, {selection}. p is two-sided.", rows),
        *(_test(context, entry) for entry in entries),
    ]


def _test(context: Context, entry: Entry) -> Section:
    name, data = f"{display(entry.hypothesis)} in {entry.experiment}", entry_anchor("replicates", entry)
    reason = entry.descriptive_because or getattr(entry.statistics, "not_testable_because", None)
    opening = [
        "The result, from ",
        Span(counted(entry.replicates, "replicate"), link=data if entry.statistics else ""),
        ", is ",
        *finding(entry, context.results),
        f" There is no test, because {reason}." if reason else "",
        context.strategy_notes(entry.experiments[0], [*entry.baselines, *entry.arms], [entry.strategy]),
    ]
    blocks = [Paragraph(opening), *(_analyses(context, entry, name) if entry.statistics else [])]
    return Section(name, entry_anchor("test", entry), blocks, folded=context.folded(entry.experiments[0]))


def _analyses(context: Context, entry: Entry, name: str) -> list[Block]:
    test, stem, selection = (
        kind_of(entry),
        f"{entry.hypothesis} {entry.experiment}",
        strategy_name(entry.strategy),
    )
    titles = {
        **test.analyses,
        **{key: title for each in extensions() for key, title in each.analyses.items()},
    }
    variants = {titles.get(key, key): result for key, result in entry.sensitivity.items()}
    strategies = {strategy_name(key): entry.strategies[key] for key in context.strategies(entry.strategies)}
    panels = [
        test.chart(context, entry, selection),
        _dot_plot(context, entry, "Every selection strategy", strategies),
    ]
    if variants:
        panels.append(_dot_plot(context, entry, f"Sensitivity, {selection}", {"Primary": entry} | variants))
    checks: list[Block] = [
        _table(
            f"{stem} {first}",
            caption,
            [
                {first: key, **_columns(context, entry, one), "Verdict": verdict(one)}
                for key, one in results.items()
            ],
        )
        for first, caption, results in (
            (
                "Strategy",
                f"{name} under every strategy. Only {selection} is primary.",
                strategies | {selection: entry},
            ),
            ("Analysis", f"Sensitivity analyses of {name}. All are exploratory.", variants),
            (
                "Secondary arm",
                f"{name}: each secondary arm alone against {listed(entry.baselines)}.",
                entry.secondary_arms,
            ),
        )
        if results
    ]
    replicates = test.replicates(
        context, entry, f"{stem} replicates", f"{name}, by replicate, under {selection}."
    )
    return [
        Paragraph(test.findings(context, entry)),
        Figure(
            stem,
            f"{name}. {test.caption} The other panels give each analysis's estimate and interval.",
            panels,
        ),
        test.by_arm(context, entry, f"{stem} arms", f"{name}, by arm, under {selection}."),
        _controls(context, entry, f"{stem} controls", f"Controls for {name}, under {selection}"),
        Section("Strategies and sensitivity analyses", entry_anchor("checks", entry), checks, folded=True),
        Section("Each replicate", entry_anchor("replicates", entry), replicates, folded=True, trail=True),
    ]


def _controls(context: Context, entry: Entry, name: str, title: str) -> Table:
    caption, controls = f"{title}: medians over replicates, with intervals.", entry.controls.values()
    columns: dict[str, list[Text]] = {
        "Arm": [context.arm_name(entry, arm) for arm in entry.controls],
        "Points over constant": [
            median(c.over_constant.median, c.over_constant.interval, "+.1f") for c in controls
        ],
    }
    for sentence, own in (
        extension.control_columns(entry) for extension in context.extensions if not entry.pooled
    ):
        caption, columns = f"{caption} {sentence}".strip(), columns | own
    columns["Labels"] = [
        Span("; ".join(map(display, c.labels)), "caveat") if c.labels else NONE for c in controls
    ]
    return Table(name, caption, list(columns), list(zip(*columns.values(), strict=True)))
