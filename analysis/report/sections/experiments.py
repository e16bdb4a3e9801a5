"""Each experiment in detail: its arms, environments, search and training. Descriptive throughout."""

import math
from collections.abc import Iterator, Sequence

from analysis.evidence.models import ArmSummary, Effect, EffectLine
from analysis.report.charts import Chart, Dot, DotPlot, LinePlot, Look, Numbers, Series
from analysis.report.document import Block, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, View, anchor
from analysis.report.sections.representations import details
from analysis.report.wording import (
    CONSTANT_LINE,
    STAND_IN_NOTE,
    arm_name,
    counted,
    listed,
    marked,
    number,
    shown,
    strategy_name,
    with_error,
)

CURVES = {
    "accuracy": "Training accuracy",
    "unseen_accuracy": "Accuracy, unseen",
    "risk": "Training risk",
    "penalty": "Own penalty",
}
FORMS = {"accuracy": ".1f", "risk": ".3f"}
ENVIRONMENTS_A_TABLE = 7


def experiments(context: Context) -> Section:
    blocks: list[Block] = [Paragraph("Everything in this section describes; nothing in it is tested.")]
    for one in context.results.experiments:
        inner = _blocks(View(context, one)) if one.replicates else [Paragraph("No replicate is complete.")]
        title = one.name + (" (secondary)" if one.role == "secondary" else "")
        blocks.append(Section(title, anchor("experiment", one.name), [*inner], folded=True))
    return Section("The experiments in detail", "experiments", blocks)


def _blocks(view: View) -> list[Block]:
    one, kept = view.experiment, view.context.evidence.kept[view.name]
    opening = (
        f"Over {counted(len(one.replicates), 'replicate')} of {counted(one.trials, 'trial')}, the constant "
        f"predictor's {view.outcome} averages {shown(one.constant)}."
    )
    if one.regression:
        opening += " Risk is the mean squared error, of targets scaled to variance 1 on the training splits."
    if any(arm.all_diverged for arm in view.arms):
        opening += f" {STAND_IN_NOTE}"
    return [
        Paragraph(opening),
        *_arms(view),
        *view.part("Environments", _environments(view)),
        *view.part("Search and training", [*_search(view), *_curves(view)]),
        *view.part("Representations", details(view)),
        *view.part("Further stages", _stages(view)),
        *(
            block
            for each in view.context.extensions
            for block in each.experiment(view, kept.get("invariance"))
        ),
    ]


def _arms(view: View) -> list[Block]:
    context, one = view.context, view.experiment

    def dot(arm: ArmSummary) -> Dot:
        found = arm.outcome[one.described_strategy]
        error = 0.0 if math.isnan(found.se) else found.se
        return Dot(
            arm_name(arm), found.mean, context.looks[arm.name], (found.mean - error, found.mean + error)
        )

    entries = view.entries
    contenders = {name for entry in entries for name in entry.arms}
    baselines = {name for entry in entries for name in entry.baselines}

    def role(arm: ArmSummary) -> str:
        """In the hypotheses."""
        own = ["contender"] * (arm.name in contenders) + ["baseline"] * (arm.name in baselines)
        return " and ".join(own) or ("oracle" if arm.role == "oracle" else "not in a hypothesis")

    kinds = {
        a.name: "mechanism" if a.name in contenders else a.role.replace("oracle", "baseline")
        for a in view.arms
    }
    titles = {"baseline": "For comparison", "mechanism": "Contenders", "secondary": "Secondary arms"}
    groups = {
        kind: (title, [a for a in view.arms if kinds[a.name] == kind]) for kind, title in titles.items()
    }
    for extension in context.extensions:
        groups |= extension.panels(view.arms)
    drawn = {arm.name for _, arms in groups.values() for arm in arms}
    groups["other"] = ("Further contenders", [arm for arm in view.arms if arm.name not in drawn])
    panels: list[Chart] = [
        DotPlot(
            f"{title}, {view.strategy}", view.outcome, [*map(dot, arms)], one.constant, None, CONSTANT_LINE
        )
        for title, arms in groups.values()
        if arms
    ]
    strategies = context.strategies(name for arm in view.arms for name in arm.outcome)
    rows: list[list[Text]] = [
        [arm.name, role(arm), *(marked(with_error(arm.outcome.get(s)), arm.all_diverged) for s in strategies)]
        for arm in view.arms
    ]
    caption = (
        f"{view.name} under each strategy: {view.outcome}, as mean ± standard error over replicates."
        + context.strategy_notes(view.experiment, [arm.name for arm in view.arms], strategies)
    )
    return [
        *view.figure("arms", "Means with one standard error.", panels),
        Table(f"{view.name} arms", caption, ["Arm", "Role", *map(strategy_name, strategies)], rows),
    ]


def environment_plot(view: View, title: str, series: list[Series]) -> LinePlot:
    return LinePlot(title, "Environment", "Test accuracy", series, x_names=view.environments)


def environment_tables(view: View, name: str, caption: str, rows: dict[str, list[Span]]) -> Iterator[Table]:
    """`rows` have a cell for each environment. Many environments take several tables."""
    for start in range(0, len(view.environments), ENVIRONMENTS_A_TABLE):
        part = slice(start, start + ENVIRONMENTS_A_TABLE)
        body: list[list[Text]] = [[model, *cells[part]] for model, cells in rows.items()]
        yield Table(f"{view.name} {name}", caption, ["Model", *view.environments[part]], body)


def _environments(view: View) -> list[Block]:
    sweeps = view.series(lambda arm: (arm.sweep.correlation, arm.sweep.accuracy) if arm.sweep else None)
    trained = view.series(lambda arm: (range(len(arm.accuracy)), arm.accuracy))
    panels: list[Chart] = [
        environment_plot(view, f"As trained, {view.strategy}", trained),
        LinePlot(f"Sweep of test sets, {view.strategy}", "Spurious correlation", "Test accuracy", sweeps),
    ]
    unseen, regression = listed(view.experiment.unseen_environments) or "none", view.experiment.regression
    caption = f"Mean accuracy in each environment. Unseen in training: {unseen}."
    blocks = [] if regression else view.figure("environments", caption, panels)
    for metric, form in list(FORMS.items())[regression:]:
        rows = {arm.name: [number(value, form) for value in getattr(arm, metric)] for arm in view.arms}
        caption = f"Mean test {metric} in each environment of {view.name}, selecting by {view.strategy}."
        blocks += environment_tables(view, f"{metric} by environment", caption, rows)
    return blocks


def effect_plot(
    effect: Effect,
    labels: tuple[str, str, str],
    lines: Sequence[tuple[str, EffectLine, Look]],
    log_y: bool = False,
) -> LinePlot:
    """Lines over a hyperparameter. `labels` are the title and the axes'."""
    values = list(dict.fromkeys(v for line in effect.arms.values() for v in line.values if effect.discrete))
    names = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]

    def positions(line: EffectLine) -> Numbers:
        return [values.index(value) if effect.discrete else float(value) for value in line.values]

    series = [Series(label, positions(line), line.outcome, look) for label, line, look in lines]
    return LinePlot(
        *labels, series, log_x=effect.logarithmic and not effect.discrete, log_y=log_y, x_names=names
    )


def _by_range(effect: Effect) -> list[Effect]:
    """Arms with unlike ranges, such as a grid from 0 to 1e9 and an interval, fit no one linear axis."""
    ranges: dict[tuple, dict[str, EffectLine]] = {}
    for arm, line in effect.arms.items():
        ranges.setdefault(tuple(line.values), {})[arm] = line
    if effect.discrete or effect.logarithmic or len(ranges) == 1:
        return [effect]
    return [Effect(discrete=True, logarithmic=False, arms=arms) for arms in ranges.values()]


def _search(view: View) -> list[Block]:
    budgets = [str(budget) for budget in view.arms[0].budget.trials]
    series = view.series(lambda arm: (range(len(budgets)), arm.budget.outcome))
    panels: list[Chart] = [
        LinePlot(f"Search budget, {view.strategy}", "Trials searched", view.outcome, series, x_names=budgets)
    ]
    for name, whole in view.experiment.hyperparameters.items():
        for place, effect in enumerate(_by_range(whole), 1):
            lines = [(arm, line, view.context.looks[arm]) for arm, line in effect.arms.items()]
            title = f"Effect of {name}" + f", range {place}" * (place > 1)
            panels.append(effect_plot(effect, (title, name, view.outcome), lines))
    caption = (
        "The selected trial's mean outcome had only the first trials been run; then the mean outcome of "
        "all finite trials at each value of a hyperparameter, or in each fifth of its range."
    )
    if lost := [arm.name for arm in view.arms if arm.runs.diverged]:
        caption += f" A search of {listed(lost)} with no finite trial scores as the constant predictor."
    return view.figure("search", caption, panels)


def _curves(view: View) -> list[Block]:
    def plot(key: str, label: str) -> LinePlot:
        series = view.series(lambda arm: (arm.curve.share, getattr(arm.curve, key)) if arm.curve else None)
        return LinePlot(
            f"{label}, {view.strategy}", "Share of training", label, series, log_y=key == "penalty"
        )

    panels: list[Chart] = [
        plot(*pair) for pair in CURVES.items() if not (view.experiment.regression and "accuracy" in pair[0])
    ]
    return view.figure("curves", "Training curves of the selected runs: medians over replicates.", panels)


def _stages(view: View) -> list[Block]:
    names = list(dict.fromkeys(name for arm in view.arms for name in arm.stages))
    rows: list[list[Text]] = [
        [arm.name, *(number(arm.stages.get(name), ".4g") for name in names)] for arm in view.arms
    ]
    caption = (
        f"What further stages measured of the models that {view.strategy} selects: means over replicates."
    )
    return [Table(f"{view.name} stages", caption, ["Arm", *names], rows)] if names else []
