"""Each experiment in detail: its arms, environments, search and training. Descriptive throughout."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from analysis.evidence.plain import Json
from analysis.report.charts import Chart, Dot, DotPlot, LinePlot, Look, Numbers, Series
from analysis.report.document import Block, Figure, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, anchor
from analysis.report.wording import (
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
from study.protocol.schema import ERM, IRM
from study.selection.rules import STRATEGIES

OUTCOME = "Worst-case accuracy"
CURVES = {
    "accuracy": "Training accuracy",
    "unseen_accuracy": "Accuracy, unseen",
    "risk": "Training risk",
    "penalty": "Own penalty",
}
ENVIRONMENTS_A_TABLE = 7


@dataclass(frozen=True)
class View:
    """One experiment that has complete replicates."""

    context: Context
    experiment: Json

    @property
    def name(self) -> str:
        return self.experiment["name"]

    @property
    def arms(self) -> list[Json]:
        return self.experiment["arms"]

    @property
    def strategy(self) -> str:
        return strategy_name(self.experiment["described_strategy"])

    @property
    def environments(self) -> list[str]:
        return self.experiment["training_environments"] + self.experiment["unseen_environments"]

    def series(self, line: Callable[[Json], tuple[Numbers, Numbers] | None]) -> list[Series]:
        """A series for each arm that has anything to show."""
        lines = {arm["name"]: line(arm) for arm in self.arms}
        return [
            Series(name, *points, self.context.looks[name])
            for name, points in lines.items()
            if points and any(y is not None for y in points[1])
        ]

    def figure(self, name: str, caption: str, panels: list[Chart]) -> list[Block]:
        filled = [panel for panel in panels if not isinstance(panel, LinePlot) or panel.series]
        return (
            [Figure(f"{self.name} {name}", f"{self.name}: {caption[0].lower()}{caption[1:]}", filled)]
            if filled
            else []
        )

    def part(self, title: str, blocks: list[Block]) -> list[Block]:
        return [Section(title, anchor("part", self.name, title), blocks, folded=True)] if blocks else []


def experiment_blocks(view: View) -> list[Block]:
    one = view.experiment
    erm = next(arm for arm in view.arms if arm["name"] == ERM)
    level = marked(number(_outcome(view, erm)["mean"]), erm["all_diverged"]).text
    opening = (
        f"Over {counted(len(one['replicates']), 'replicate')} of {counted(one['trials'], 'trial')}, and "
        f"selecting by {view.strategy}, ERM's worst-case accuracy averages {level} and the constant "
        f"predictor's {shown(one['constant'])}."
    )
    if trained := [arm for arm in view.arms if arm["role"] != "oracle" and not arm["all_diverged"]]:
        best = max(trained, key=lambda arm: _outcome(view, arm)["mean"])
        opening += (
            " The highest mean of an arm that is no oracle and trained in every replicate is "
            f"{shown(_outcome(view, best)['mean'])} ({best['name']})."
        )
    if any(arm["method"] == "oracle" for arm in view.arms):
        opening += " The method `oracle` is ERM trained with the spurious feature randomised."
    if any(arm["all_diverged"] for arm in view.arms):
        opening += f" {STAND_IN_NOTE}"
    return [
        Paragraph(opening),
        *_arms(view),
        *view.part("Environments and adaptation", _environments(view)),
        *view.part("Penalties", _penalties(view)),
        *view.part("Search and training", [*_search(view), *_curves(view)]),
    ]


def _outcome(view: View, arm: Json) -> Json:
    return arm["outcome"][view.experiment["described_strategy"]]


def _arms(view: View) -> list[Block]:
    def plot(title: str, arms: list[Json], strategy: str) -> DotPlot:
        dots = []
        for arm in arms:
            mean, error = arm["outcome"][strategy]["mean"], arm["outcome"][strategy]["se"] or 0.0
            dots.append(
                Dot(arm_name(arm), mean, view.context.looks[arm["name"]], (mean - error, mean + error))
            )
        return DotPlot(f"{title}, {strategy_name(strategy)}", OUTCOME, dots, view.experiment["constant"])

    strategy = view.experiment["described_strategy"]
    main = [arm for arm in view.arms if arm["role"] == "mechanism" and arm["mechanism"]]
    # Each mechanism alone, then with A1; A1 itself comes first.
    ablation = sorted(
        main, key=lambda a: ([p for p in a["mechanism"].split("+") if p != IRM], len(a["mechanism"]))
    )
    irm = [arm for arm in main if arm["mechanism"] == IRM]
    groups = {
        "Baselines": [arm for arm in view.arms if arm["role"] in ("baseline", "oracle") or arm in irm],
        "Ablation: alone and with A1": ablation,
        "Secondary arms": [arm for arm in view.arms if arm["role"] == "secondary"],
    }
    panels: list[Chart] = [plot(title, arms, strategy) for title, arms in groups.items() if arms]
    rows = [
        [a["name"], a["role"], *(marked(with_error(a["outcome"][s]), a["all_diverged"]) for s in STRATEGIES)]
        for a in view.arms
    ]
    caption = (
        f"Worst-case test accuracy in {view.name} under each strategy: mean ± standard error over replicates."
    )
    return [
        *view.figure(
            "arms", "Means with one standard error. The vertical line is the constant predictor.", panels
        ),
        Table(f"{view.name} arms", caption, ["Arm", "Role", *map(strategy_name, STRATEGIES)], rows),
    ]


def _environments(view: View) -> list[Block]:
    names, places = view.environments, list(range(len(view.environments)))

    def plot(title: str, label: str, value: Callable[[Json], Numbers | None]) -> LinePlot:
        series = view.series(lambda arm: (places, value(arm) or []))
        return LinePlot(title, "Environment", label, series, x_names=names)

    def sweep(arm: Json) -> tuple[Numbers, Numbers] | None:
        return arm["sweep"] and (arm["sweep"]["correlation"], arm["sweep"]["accuracy"])

    def sda(arm: Json) -> Numbers | None:
        start = next((one["sda"]["accuracy_before"] for one in view.arms if one["sda"]), None)
        if arm["name"] == ERM:
            return start
        # Arms with one mechanism share its adaptation, and would be drawn over each other.
        sharing = (one for one in view.arms if one["mechanism"] == arm["mechanism"])
        owner = min(sharing, key=lambda one: one["role"] == "secondary")
        return arm["sda"]["accuracy_after"] if arm["sda"] and arm is owner else None

    plots = [
        plot(f"As trained, {view.strategy}", "Test accuracy", lambda arm: arm["accuracy"]),
        plot(
            f"After adaptation, {view.strategy}",
            "Test accuracy",
            lambda a: a["readapted"] and a["readapted"]["accuracy_after"],
        ),
        plot("SDA: ERM, and ERM adapted by each mechanism", "Test accuracy", sda),
        LinePlot(
            f"Sweep of test sets, {view.strategy}",
            "Spurious correlation",
            "Test accuracy",
            view.series(sweep),
        ),
    ]
    every = [y for one in plots for series in one.series for y in series.y]
    panels: list[Chart] = [replace(one, y_range=every) for one in plots]
    unseen = listed(view.experiment["unseen_environments"])
    caption = (
        f"Mean accuracy in each environment. Unseen in training: {unseen}. Each arm is adapted with its own "
        "mechanism; an invariant model gains little from that."
    )
    return [
        *view.figure("environments", caption, panels),
        *(
            _by_environment(view, metric, slice(start, start + ENVIRONMENTS_A_TABLE))
            for metric in ("accuracy", "risk")
            for start in range(0, len(names), ENVIRONMENTS_A_TABLE)
        ),
    ]


def _by_environment(view: View, metric: str, part: slice) -> Table:
    form = ".1f" if metric == "accuracy" else ".3f"

    def cell(before: float | None, after: float | None) -> Span:
        text = shown(before, form) + ("" if after is None else f" → {shown(after, form)}")
        return Span(text, numbers={"before": before, "after": after})

    def models() -> Iterator[tuple[str, Numbers, Numbers]]:
        for arm in view.arms:
            adapted = arm["readapted"][f"{metric}_after"] if arm["readapted"] else [None] * len(arm[metric])
            yield arm["name"], arm[metric], adapted
        for kind, title in (("sda", "SDA"), ("joint", "Joint SDA")):
            for mechanism, record in {a["mechanism"]: a[kind] for a in view.arms if a[kind]}.items():
                yield f"{title}, {mechanism}", record[f"{metric}_before"], record[f"{metric}_after"]

    header = ["Model", *view.environments[part]]
    rows: list[list[Text]] = [
        [name, *map(cell, before[part], after[part])] for name, before, after in models()
    ]
    caption = (
        f"Mean test {metric} in each environment of {view.name}, before → after adaptation to it. Arms are "
        f"selected by {view.strategy}; SDA starts from the ERM run that S2 selects."
    )
    return Table(f"{view.name} {metric} by environment", caption, header, rows)


def _penalties(view: View) -> list[Block]:
    cloud, series, clipped = view.context.clouds[view.name], [], 0
    for arm in view.arms:
        penalty, outcome = cloud[arm["name"]]
        if (penalty > 0).any():
            # Each arm on a scale of its own: penalties of different mechanisms differ by orders of magnitude.
            relative = penalty / np.median(penalty[penalty > 0])
            clipped += int((penalty == 0).sum())
            floor = relative[relative > 0].min() / 2
            series.append(
                Series(
                    arm["name"],
                    np.maximum(relative, floor).tolist(),
                    outcome.tolist(),
                    view.context.looks[arm["name"]],
                )
            )
    roles = {arm["name"]: arm["role"] for arm in view.arms}
    panels: list[Chart] = [
        LinePlot(
            title,
            "Held-out penalty ÷ the arm's median",
            OUTCOME,
            [s for s in series if (roles[s.label] == "mechanism") == main],
            log_x=True,
            reference=view.experiment["constant"],
            scatter=True,
        )
        for title, main in (("All trials: mechanisms", True), ("All trials: other arms", False))
    ]
    owners = {arm["mechanism"]: view.context.looks[arm["name"]] for arm in reversed(view.arms)}
    for name, effect in view.experiment["hyperparameters"].items():
        if effect["erm_penalties"]:
            values = effect["arms"][ERM]["values"]
            lines = [
                Series(mechanism, _positions(effect, values), medians, owners.get(mechanism, Look()))
                for mechanism, medians in effect["erm_penalties"].items()
                if mechanism in owners
            ]
            panels.append(
                LinePlot(
                    f"ERM's penalties by {name}", name, "Median penalty", lines, log_y=True, **_axis(effect)
                )
            )
    caption = (
        "Penalty against test accuracy over all finite trials. An arm without a "
        "mechanism has A1's penalty. The dashed line is the constant predictor."
    )
    if len(panels) > 2:
        caption += " Penalties also depend on the network's size, and selection does not correct for that."
    if clipped:
        caption += f" {counted(clipped, 'estimate')} at or below zero stand at half their arm's smallest."
    if absent := [name for name in roles if name not in {one.label for one in series}]:
        caption += f" Not drawn, for want of any estimate above zero: {listed(absent)}."
    mechanisms = list(view.arms[0]["penalties"])
    rows = [
        [
            a["name"],
            number(a["penalty_accuracy_spearman"], "+.2f"),
            *(number(a["penalties"][m], ".2g") for m in mechanisms),
        ]
        for a in view.arms
    ]
    note = (
        f"Median held-out penalty of every mechanism (columns) on the models that {view.strategy} selects in "
        f"{view.name}. Compare within a column only. ρ is the rank correlation, over all trials, of an "
        "arm's own penalty with its worst-case accuracy; selection by penalty needs it to be negative."
    )
    return [
        *view.figure("penalties", caption, panels),
        Table(f"{view.name} penalties", note, ["Arm", "ρ", *mechanisms], rows),
    ]


def _categories(effect: Json) -> list[str]:
    """The values of a discrete hyperparameter, over all arms."""
    return list(dict.fromkeys(str(value) for arm in effect["arms"].values() for value in arm["values"]))


def _axis(effect: Json) -> Json:
    return {"x_names": _categories(effect)} if effect["discrete"] else {"log_x": effect["logarithmic"]}


def _positions(effect: Json, values: list) -> Numbers:
    return [_categories(effect).index(str(value)) for value in values] if effect["discrete"] else values


def _search(view: View) -> list[Block]:
    budgets = view.arms[0]["budget"]["trials"]
    series = view.series(lambda arm: (range(len(budgets)), arm["budget"]["outcome"]))
    names = [str(budget) for budget in budgets]
    panels: list[Chart] = [
        LinePlot(f"Search budget, {view.strategy}", "Trials searched", OUTCOME, series, x_names=names)
    ]
    for name, effect in view.experiment["hyperparameters"].items():
        series = [
            Series(arm, _positions(effect, line["values"]), line["outcome"], view.context.looks[arm])
            for arm, line in effect["arms"].items()
        ]
        panels.append(LinePlot(f"Effect of {name}", name, OUTCOME, series, **_axis(effect)))
    caption = (
        "The selected trial's mean outcome had only the first trials been run; then the mean outcome of "
        "all finite trials at each value of a hyperparameter, or in each fifth of its range."
    )
    if lost := [arm["name"] for arm in view.arms if arm["runs"]["diverged"]]:
        caption += f" A search of {listed(lost)} with no finite trial scores as the constant predictor."
    return view.figure("search", caption, panels)


def _curves(view: View) -> list[Block]:
    def plot(key: str, label: str) -> LinePlot:
        series = view.series(lambda arm: arm["curve"] and (arm["curve"]["share"], arm["curve"][key]))
        return LinePlot(
            f"{label}, {view.strategy}", "Share of training", label, series, log_y=key == "penalty"
        )

    panels: list[Chart] = [plot(key, label) for key, label in CURVES.items()]
    return view.figure("curves", "Training curves of the selected runs: medians over replicates.", panels)
