"""A section for each hypothesis, with its experiments side by side; and each one's test and checks."""

from collections.abc import Mapping
from dataclasses import replace

from analysis.evidence.models import Entry, Question, Result, with_amended
from analysis.hooks import extensions, kind_of
from analysis.report.charts import Chart, Dot, DotPlot, Look
from analysis.report.document import Block, Bullets, Figure, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, anchor, entry_anchor
from analysis.report.sections.opening import question_text
from analysis.report.verdicts import answer, companions, finding, verdict
from analysis.report.wording import (
    NONE,
    STAND_IN,
    confidence,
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

IN_FULL_UP_TO = 6  # experiments


def hypothesis(context: Context, question: Question) -> Section:
    results, test, name = context.results, kind_of(question), display(question.name)
    entries = _ordered(context, question)
    main, found = _main(context, question), answer(question, results)
    selection = f"selection by {strategy_name(question.strategy)}"
    findings: list[Text] = [
        [
            Span(entry.experiment, "strong"),
            ": ",
            *finding(entry, results),
            " ",
            Span("The test", link=entry_anchor("test", entry)),
            ".",
        ]
        for entry in main
    ]
    panels = [_chart(context, entry) for entry in main if entry.statistics]
    caption = f"{name}." + f" {test.caption}" * bool(panels)
    if len(entries) > len(main):
        title = f"{name} in every experiment, {selection}"
        panels.append(_dot_plot(entries[0], title, {entry.experiment: entry for entry in entries}))
        caption += " Each experiment's estimate has its interval."
    further = any(map(companions, entries[len(main) :]))
    rows: list[dict[str, Text]] = [
        {
            "Experiment": Span(entry.place, link=entry_anchor("test", entry)),
            "Replicates": number(entry.replicates, "d"),
            **_columns(entry, entry),
            "Verdict": [
                *verdict(entry, oracle=False),
                *([".", *companions(entry)] * (further and entry not in main)),
            ],
        }
        for entry in with_amended(entries)
        if entry.test == question.test
    ]
    note = f"{name}, {selection}. p is two-sided. A confirmatory interval's level allows for the other tests."
    blocks: list[Block] = [
        Paragraph([Span(f"{found.brief}:", "strong"), f" {found.reason}"]),
        *([Bullets(findings)] if findings else []),
        *([Figure(question.name, caption, panels)] if panels else []),
        *([_table(f"{question.name} verdicts", note, rows)] if rows else []),
    ]
    return Section(f"{name}: {question_text(question)}", anchor("hypothesis", question.name), blocks)


def tests(context: Context) -> list[Section]:
    blocks: list[Block] = [
        Section(
            f"{display(question.name)}: {question_text(question)}",
            anchor("tests", question.name),
            [
                Paragraph(kind_of(question).method(question)),
                *(_test(context, question, entry) for entry in with_amended(_ordered(context, question))),
            ],
            folded=True,
        )
        for question in context.results.questions
    ]
    return [Section("The tests in detail", "tests", blocks)] if blocks else []


def _ordered(context: Context, question: Question) -> list[Entry]:
    return sorted(context.results.entries(question), key=lambda entry: not entry.confirmatory)


def _main(context: Context, question: Question) -> list[Entry]:
    """Those whose findings and charts stand in the hypothesis's own section."""
    family = context.results.entries(question, confirmatory=True) or context.results.entries(question)
    return family if len(family) <= IN_FULL_UP_TO else []


def _chart(context: Context, entry: Entry) -> Chart:
    chart = kind_of(entry).chart(context, entry, strategy_name(entry.strategy))
    return replace(chart, title=f"{entry.experiment}: {chart.title}")


def _dot_plot(entry: Entry, title: str, results: Mapping[str, Result]) -> DotPlot:
    """Comparisons of one kind, by their labels."""
    dots = [
        Dot(
            label + STAND_IN * result.stand_in,
            result.estimate,
            Look(),
            result.interval if result.tested else None,
            hollow=not (result.decisive or result.verdict == "equivalent"),
        )
        for label, result in results.items()
    ]
    test = kind_of(entry)
    legend = {"undecided" if dot.hollow else "decided": Look(hollow=dot.hollow) for dot in dots}
    return DotPlot(title, test.quantity, dots, 0.0, entry.margin, legend=legend)


def _columns(entry: Entry, result: Result) -> dict[str, Text]:
    form, (bounds, p) = (
        kind_of(entry).form,
        (result.interval, result.p_two_sided) if result.tested else (None, None),
    )
    return {
        **({"Best arm": result.best_arm or NONE} if entry.baseline else {}),
        "Gain" if entry.baseline else "τ": estimate(result, form),
        "Interval": interval(bounds, form),
        "Level": confidence(result.alpha) if result.alpha and result.tested else NONE,
        "p": p_value(p),
    }


def _table(name: str, caption: str, rows: list[dict[str, Text]]) -> Table:
    return Table(name, caption, list(rows[0]), [list(row.values()) for row in rows])


def _test(context: Context, question: Question, entry: Entry) -> Section:
    name, data = f"{display(entry.hypothesis)} in {entry.place}", entry_anchor("replicates", entry)
    first = context.results.members(entry)[0]
    reason = getattr(entry.statistics, "not_testable_because", None)
    opening: Text = [
        "The result, from ",
        counted(entry.replicates, "replicate"),
        ", is ",
        *finding(entry, context.results),
        f" There is no test, because {reason}." if reason else "",
        context.strategy_notes(first, [*entry.baselines, *entry.arms], [entry.strategy]),
        *((" ", Span("Each replicate, and the runs behind it", link=data), ".") if entry.statistics else ()),
    ]
    charted = any(entry is shown for shown in _main(context, question))
    blocks = [Paragraph(opening), *(_analyses(context, entry, name, charted) if entry.statistics else [])]
    title = name + " (exploratory)" * (not entry.confirmatory)
    return Section(title, entry_anchor("test", entry), blocks, folded=True)


def _analyses(context: Context, entry: Entry, name: str, charted: bool) -> list[Block]:
    test, stem, selection = (
        kind_of(entry),
        f"{entry.hypothesis} {entry.place}",
        strategy_name(entry.strategy),
    )
    titles = {
        **test.analyses,
        **{key: title for each in extensions() for key, title in each.analyses.items()},
    }
    variants = {titles.get(key, key): result for key, result in entry.sensitivity.items()}
    strategies = {strategy_name(key): entry.strategies[key] for key in context.strategies(entry.strategies)}
    panels = [
        *([] if charted else [_chart(context, entry)]),
        _dot_plot(entry, f"{name}, under every selection", strategies),
    ]
    if variants:
        panels.append(_dot_plot(entry, f"{name}, analysed in other ways", {"Primary": entry} | variants))
    checks: list[Block] = [
        _table(
            f"{stem} {first}",
            caption,
            [{first: key, **_columns(entry, one), "Verdict": verdict(one)} for key, one in results.items()],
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
    return [
        Paragraph(test.findings(context, entry)),
        Figure(
            stem,
            f"{name}. {f'{test.caption} ' * (not charted)}Each analysis has its estimate and interval.",
            panels,
        ),
        test.by_arm(context, entry, f"{stem} arms", f"{name}, by arm, under {selection}."),
        _controls(context, entry, f"{stem} controls", f"Controls for {name}, under {selection}"),
        *checks,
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
