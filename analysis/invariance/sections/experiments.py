"""The ablation, the controls, adaptation and the penalties, in figures and tables."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from analysis.evidence.models import ArmSummary, EffectLine, Entry
from analysis.invariance.controls import PenaltyControl, Ratio
from analysis.invariance.descriptives import Adaptation, ArmPenalties, Calibration, Cloud, ErmPenalties
from analysis.report.charts import Chart, LinePlot, Series
from analysis.report.document import Block, Span, Table, Text
from analysis.report.sections.context import View
from analysis.report.sections.experiments import (
    FORMS,
    effect_plot,
    environment_plot,
    environment_tables,
)
from analysis.report.wording import CONSTANT_LINE, NONE, cell, counted, listed, median, number, shown
from study.invariance.selection import IRM
from study.protocol.schema import ERM


def panels(arms: list[ArmSummary]) -> dict[str, tuple[str, list[ArmSummary]]]:
    def order(arm: ArmSummary) -> tuple[list[str], int]:
        """Each mechanism alone, then with A1; A1 itself comes first."""
        parts = (arm.mechanism or "").split("+")
        return [part for part in parts if part != IRM], len(parts)

    main = [arm for arm in arms if arm.role == "mechanism"]
    baselines = [
        a for a in arms if a.role in ("baseline", "oracle") or (a.role, a.mechanism) == ("mechanism", IRM)
    ]
    return {
        "baseline": ("Baselines", baselines),
        "mechanism": ("Ablation: alone and with A1", sorted(main, key=order)),
    }


def control_columns(entry: Entry) -> tuple[str, dict[str, list[Text]]]:
    def ratio(found: Ratio | None) -> Span:
        if found and found.erm_penalty_above_zero:
            return median(found.median, found.interval, ".2g")
        return Span("ERM's is about 0" if found else NONE)

    controls = [control.part(PenaltyControl) for control in entry.controls.values()]
    caption = (
        "Was the penalty enforced, and is it lower for the oracle? The oracle is selected by S2, and ERM "
        "is that of the same trial. Rescaled weights can lower a penalty without changing the model, so "
        "compare the norms."
    )
    return caption, {
        "Penalty ÷ ERM's": [ratio(c.penalty_over_erm) for c in controls],
        "Weight norm": [number(c.weight_norm.median, ".3g") for c in controls],
        "ERM's norm": [number(c.erm_weight_norm.median, ".3g") for c in controls],
        f"Penalty of {controls[0].oracle or 'an oracle'} ÷ ERM's": [
            ratio(c.oracle_penalty_over_erm) for c in controls
        ],
    }


def _owners(view: View) -> dict[str, ArmSummary]:
    """mechanism -> the arm that stands for it. Arms with one mechanism would be drawn over each other."""
    arms = sorted(view.arms, key=lambda arm: arm.role == "secondary")
    return {arm.mechanism: arm for arm in reversed(arms) if arm.mechanism}


def adaptation(view: View) -> list[Block]:
    parts, owners = {arm.name: arm.part(ArmPenalties) for arm in view.arms}, _owners(view)
    readapted = {name: part.readapted for name, part in parts.items() if part.readapted}
    sda = {
        a.name: own for a in view.arms if (own := parts[a.name].sda) and owners.get(a.mechanism or "") is a
    }
    joint = {name: own for name in sda if (own := parts[name].joint)}

    def plot(title: str, lines: dict[str, list[float]]) -> LinePlot:
        series = view.series(lambda arm: (range(len(view.environments)), lines.get(arm.name, [])))
        return environment_plot(view, title, series)

    def cells(found: Adaptation, metric: str, form: str) -> list[Span]:
        pairs = zip(getattr(found, f"{metric}_before"), getattr(found, f"{metric}_after"), strict=True)
        return [
            cell(f"{shown(then, form)} → {shown(now, form)}", before=then, after=now) for then, now in pairs
        ]

    start = {ERM: next((own.accuracy_before for own in sda.values()), [])}
    plots = [
        plot(
            f"After adaptation, {view.strategy}",
            {name: own.accuracy_after for name, own in readapted.items()},
        ),
        plot(
            "SDA: ERM, and ERM adapted by each mechanism",
            start | {n: own.accuracy_after for n, own in sda.items()},
        ),
    ]
    every = [y for one in plots for series in one.series for y in series.y]
    caption = (
        "Mean accuracy once each arm is adapted with its own mechanism. An invariant model gains little."
    )
    blocks = view.figure("adaptation", caption, [replace(one, y_range=every) for one in plots])
    models = readapted | {
        f"{title}, {view.experiment.arm(name).mechanism}": own
        for title, found in (("SDA", sda), ("Joint SDA", joint))
        for name, own in found.items()
    }
    for metric, form in FORMS.items() if models else ():
        caption = (
            f"Mean test {metric} in each environment of {view.name}, before → after adaptation to it. "
            f"Arms are selected by {view.strategy}; SDA starts from the ERM run that S2 selects."
        )
        if shares := [share for own in sda.values() for share in own.converged]:
            caption += f" Of its adaptations, {np.nanmean(shares):.1%} converged within their steps."
        rows = {name: cells(own, metric, form) for name, own in models.items()}
        blocks += environment_tables(view, f"{metric} adapted", caption, rows)
    return blocks


def penalties(view: View, cloud: Cloud) -> list[Block]:
    looks, series, clipped = view.context.looks, dict[str, Series](), 0
    for name, (penalty, outcome) in cloud.items():
        if (penalty > 0).any():
            # Each arm on a scale of its own: penalties of different mechanisms differ by orders of magnitude.
            relative = penalty / np.median(penalty[penalty > 0])
            clipped += int((penalty == 0).sum())
            floored = np.maximum(relative, relative[relative > 0].min() / 2)
            series[name] = Series(name, floored.tolist(), outcome.tolist(), looks[name])
    charts: list[Chart] = [
        LinePlot(
            title,
            "Held-out penalty ÷ the arm's median",
            view.outcome,
            [one for name, one in series.items() if (view.experiment.arm(name).role == "mechanism") == main],
            log_x=True,
            reference=view.experiment.constant,
            scatter=True,
            reference_name=CONSTANT_LINE,
        )
        for title, main in (("All trials: mechanisms", True), ("All trials: other arms", False))
    ]
    owners = _owners(view)
    for name, effect in view.experiment.hyperparameters.items():
        if medians := effect.part(ErmPenalties).erm_penalties:
            lines = [
                (
                    mechanism,
                    EffectLine(values=effect.arms[ERM].values, outcome=line),
                    looks[owners[mechanism].name],
                )
                for mechanism, line in medians.items()
                if mechanism in owners
            ]
            charts.append(
                effect_plot(effect, (f"ERM's penalties by {name}", name, "Median penalty"), lines, True)
            )
    caption = (
        "Penalty against the outcome over all finite trials. An arm without a mechanism has A1's penalty."
    )
    if len(charts) > 2:
        caption += " Penalties also depend on the network's size, and selection does not correct for that."
    if clipped:
        caption += f" {counted(clipped, 'estimate')} at or below zero stand at half their arm's smallest."
    if absent := [name for name in cloud if name not in series]:
        caption += f" Not drawn, for want of any estimate above zero: {listed(absent)}."
    parts = {arm.name: arm.part(ArmPenalties) for arm in view.arms}
    rows: list[list[Text]] = [
        [
            name,
            number(part.penalty_accuracy_spearman, "+.2f"),
            *(number(v, ".2g") for v in part.penalties.values()),
        ]
        for name, part in parts.items()
    ]
    note = (
        f"Median held-out penalty of every mechanism (columns) on the models that {view.strategy} selects in "
        f"{view.name}. Compare within a column only. ρ is the rank correlation, over all trials, of an "
        "arm's own penalty with its outcome; selection by penalty needs it to be negative."
    )
    header = ["Arm", "ρ", *parts[view.arms[0].name].penalties]
    return [*view.figure("penalties", caption, charts), Table(f"{view.name} penalties", note, header, rows)]


def calibration(view: View) -> list[Block]:
    found = {arm.name: own for arm in view.arms if (own := arm.part(ArmPenalties).calibration)}

    def chosen(own: Calibration) -> str:
        counts = Counter(kappa for kappa in own.selected if math.isfinite(kappa))
        return ", ".join(f"{kappa:.3g} ({counts[kappa]})" for kappa in sorted(counts)) or NONE

    rows: list[list[Text]] = [
        [name, number(own.weight_per_kappa, ".2g"), number(own.sampling_share, ".2f"), chosen(own)]
        for name, own in found.items()
    ]
    caption = (
        f"Calibration in {view.name}, as medians over all finite trials. At the switch, λ is set to κ times "
        "the norm of the risk's gradient over that of the penalty's. Noise is the share of the squared "
        "penalty that is sampling variance there, which the estimator from two half batches removes."
    )
    header = ["Arm", "λ ÷ κ", "Noise", f"κ that {view.strategy} selects (replicates)"]
    return [Table(f"{view.name} calibration", caption, header, rows)] if rows else []
