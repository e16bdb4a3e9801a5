"""A section for each hypothesis: the experiments side by side, then each one's test and its checks."""

from analysis.evidence.plain import Json
from analysis.invariance.sections import concordance
from analysis.report.charts import Chart, Dot, DotPlot, Look
from analysis.report.document import Block, Figure, Paragraph, Section, Span, Table, Text
from analysis.report.sections import gain
from analysis.report.sections.answers import question_text
from analysis.report.sections.context import Context, anchor, entry_anchor
from analysis.report.wording import (
    NONE,
    STAND_IN,
    across_mechanisms,
    confidence,
    counted,
    effect_form,
    entries_of,
    estimate_of,
    finding,
    interval,
    label_name,
    lead,
    median,
    number,
    p_value,
    strategy_name,
    symbol,
    verdict,
)

# Each sensitivity analysis: its label in a figure, and in a table.
SENSITIVITY = {
    "against_irmv1": ("against IRMv1", "Against the scalar IRMv1"),
    "equal_budget": ("equal total budget", "One search shared by all mechanisms (equal tuning cost)"),
    "against_erm_by_S2": ("against ERM by S2", "Against ERM selected by S2"),
    "against_tuned_erm": ("against tuned ERM", "Against ERM with tuned environment weights"),
    "without_A1": ("without A1", "Without A1, so that IRM alone cannot carry it"),
    "diverged_as_zero": ("diverged scores 0", "Zero for an arm whose trials all diverged"),
    "floor_at_constant": ("floor at constant", "G-IRM's outcomes raised to the constant predictor's"),
    "sda_worst_case": ("SDA worst case", "SDA measured by worst-case accuracy"),
    "sda_log_loss": ("SDA log-loss", "SDA measured by its fall in log-loss"),
    "joint": ("joint SDA", "SDA trained jointly (equation 3)"),
    "parameter_count": ("without size", "Both sides regressed on log parameter count"),
}


def hypothesis(context: Context, question: Json) -> Section:
    results = context.results
    method = (gain if question["test"] == "paired" else concordance).method(question)
    blocks: list[Block] = [Paragraph([Span(lead(question, results), "strong"), " ", method])]
    if family := entries_of(question, results, confirmatory=True):
        blocks += _experiments(context, question, family)
    if others := entries_of(question, results, confirmatory=False):
        note = Paragraph("These are outside the confirmatory family, so their verdicts are exploratory.")
        inner = [note, *_experiments(context, question, others)]
        blocks.append(Section("Secondary experiments", anchor("secondary", question["name"]), inner))
    title = f"{symbol(question['name'])}: {question_text(question)}"
    return Section(title, anchor("hypothesis", question["name"]), blocks)


def _dot_plot(context: Context, entry: Json, title: str, results: dict[str, Json]) -> DotPlot:
    """Comparisons of one kind, by their labels."""
    paired = entry["test"] == "paired"
    dots = [
        Dot(
            label + STAND_IN * result.get("stand_in", False),
            result["estimate"],
            context.looks.get(result.get("best_arm", ""), Look()),
            None if result["verdict"] == "not testable" else result["interval"],
            hollow=result["verdict"] not in ("supported", "contradicted", "equivalent"),
        )
        for label, result in results.items()
    ]
    margin = context.analysis["margin_points" if paired else "margin_tau"]
    return DotPlot(title, "Best mean gain (points)" if paired else "Cross-replicate τ", dots, 0.0, margin)


def _cells(entry: Json, result: Json) -> list[Text]:
    """Best arm, estimate, interval and p of one comparison."""
    form, testable = effect_form(entry), result["verdict"] != "not testable"
    best: list[Text] = [result.get("best_arm") or NONE] if entry["test"] == "paired" else []
    bounds, p = (result["interval"], result["p_two_sided"]) if testable else (None, None)
    return [*best, estimate_of(result, form), interval(bounds, form), p_value(p)]


def _header(context: Context, entry: Json) -> list[str]:
    estimate = ["Best arm", "Gain"] if entry["test"] == "paired" else ["τ"]
    return [*estimate, f"{confidence(context.results)} interval", "p"]


def _experiments(context: Context, question: Json, entries: list[Json]) -> list[Block]:
    name, first = symbol(question["name"]), entries[0]
    selection = f"selection by {strategy_name(question['strategy'])}"
    forest = _dot_plot(context, first, f"{name}, {selection}", {e["experiment"]: e for e in entries})
    scalar = any("against_irmv1" in entry.get("sensitivity", {}) for entry in entries)
    rows = [
        [
            Span(entry["experiment"], link=entry_anchor("test", entry)),
            number(entry["replicates"], "d"),
            *_cells(entry, entry),
            p_value(entry["p_holm"]),
            *([_scalar_irm(entry)] if scalar else []),
            verdict(entry),
            *([across_mechanisms(entry)[1:] or NONE] if question["test"] != "paired" else []),
        ]
        for entry in entries
    ]
    header = [
        "Experiment",
        "Replicates",
        *_header(context, first),
        "Holm p",
        *["Against IRMv1"] * scalar,
        "Verdict",
        *["Across mechanisms"] * (question["test"] != "paired"),
    ]
    colour = " A mark has its best arm's colour." if question["test"] == "paired" else ""
    caption = (
        f"{name} in each experiment: estimate and interval. The grey band is the margin of equivalence; an "
        f"open mark has no decisive verdict.{colour}"
    )
    return [
        Figure(f"{question['name']} forest", caption, [forest]),
        Table(f"{question['name']} verdicts", f"{name}, {selection}. p is two-sided.", header, rows),
        *(_test(context, entry) for entry in entries),
    ]


def _scalar_irm(entry: Json) -> Text:
    result = entry.get("sensitivity", {}).get("against_irmv1")
    if not result:
        return NONE
    outcome = [", ", *verdict(result, oracle=False)] if result["interval"] else []
    return [estimate_of(result, "+.1f").text, *outcome]


def _test(context: Context, entry: Json) -> Section:
    kind = gain if entry["test"] == "paired" else concordance
    name = f"{symbol(entry['hypothesis'])} in {entry['experiment']}"
    stem = f"{entry['hypothesis']} {entry['experiment']}"
    reason = entry["descriptive_because"] or (entry["statistics"] or {}).get("not_testable_because")
    data = entry_anchor("replicates", entry) if entry["statistics"] else ""
    opening: list[str | Span] = [
        "The result, from ",
        Span(counted(entry["replicates"], "replicate"), link=data),
        ", is ",
    ]
    opening += finding(entry, context.results)
    blocks: list[Block] = [Paragraph([*opening, f" There is no test, because {reason}." if reason else ""])]
    if entry["statistics"]:
        strategies = {strategy_name(key): result for key, result in entry["strategies"].items()}
        variants = {SENSITIVITY[key][0]: result for key, result in entry["sensitivity"].items()}
        selection = strategy_name(entry["strategy"])
        panels: list[Chart] = [
            kind.chart(context, entry, f"{kind.CHART}, {selection}"),
            _dot_plot(context, entry, "Every selection strategy", strategies),
            _dot_plot(context, entry, f"Sensitivity, {selection}", {"primary": entry} | variants),
        ]
        caption = f"{name}. {kind.CAPTION} The other panels give the estimate and interval of each analysis."
        blocks += [
            Paragraph(kind.findings(context, entry)),
            Figure(stem, caption, panels),
            kind.by_arm(context, entry, f"{stem} arms", f"{name}, by arm, under {selection}."),
            _controls(context, entry, f"{stem} controls", f"Controls for {name}, under {selection}"),
            Section(
                "Strategies and sensitivity analyses",
                entry_anchor("checks", entry),
                _checks(context, entry, stem, name),
                folded=True,
            ),
            Section(
                "Each replicate",
                entry_anchor("replicates", entry),
                kind.replicates(
                    context, entry, f"{stem} replicates", f"{name}, by replicate, under {selection}."
                ),
                folded=True,
                trail=True,
            ),
        ]
    return Section(name, entry_anchor("test", entry), blocks, folded=context.folded(entry["experiment"]))


def _checks(context: Context, entry: Json, stem: str, name: str) -> list[Block]:
    def table(first: str, caption: str, results: dict[str, Json]) -> Table:
        rows = [[label, *_cells(entry, result), verdict(result)] for label, result in results.items()]
        return Table(f"{stem} {first}", caption, [first, *_header(context, entry), "Verdict"], rows)

    strategies = {
        strategy_name(key) + (", primary" if key == entry["strategy"] else ""): (
            entry if key == entry["strategy"] else result
        )
        for key, result in entry["strategies"].items()
    }
    blocks: list[Block] = [
        table("Strategy", f"{name} under every strategy. Only the primary one is confirmatory.", strategies)
    ]
    if entry["sensitivity"]:
        analyses = {SENSITIVITY[key][1]: result for key, result in entry["sensitivity"].items()}
        blocks.append(table("Analysis", f"Sensitivity analyses of {name}. All are exploratory.", analyses))
    if entry.get("secondary_arms"):
        caption = f"Secondary arms in {entry['experiment']}, each alone against {entry['baseline']}."
        blocks.append(table("Secondary arm", caption, entry["secondary_arms"]))
    return blocks


def _controls(context: Context, entry: Json, name: str, title: str) -> Table:
    def ratio(summary: Json | None) -> Span:
        undefined = summary and not summary["erm_penalty_above_zero"]
        return Span("ERM's is about 0") if undefined else median(summary, ".2g")

    rows = [
        [
            context.arm_name(entry, arm),
            median(control["over_constant"], "+.1f"),
            ratio(control["penalty_over_erm"]),
            number(control["weight_norm"]["median"], ".3g"),
            number(control["erm_weight_norm"]["median"], ".3g"),
            ratio(control["oracle_penalty_over_erm"]),
            Span("; ".join(map(label_name, control["labels"])), "caveat") if control["labels"] else NONE,
        ]
        for arm, control in entry["controls"].items()
    ]
    oracle = next(iter(entry["controls"].values()))["oracle"]
    header = [
        "Arm",
        "Points over constant",
        "Penalty ÷ ERM's",
        "Weight norm",
        "ERM's norm",
        f"Penalty of {oracle or 'an oracle'} ÷ ERM's",
        "Labels",
    ]
    caption = (
        f"{title}: is the arm better than nothing, was its penalty enforced, and is it lower for the oracle? "
        "Medians over replicates, with intervals; the oracle is selected by S2, and ERM is that of the "
        "same trial. Rescaled weights can lower a penalty without changing the model, so compare the norms."
    )
    return Table(name, caption, header, rows)
