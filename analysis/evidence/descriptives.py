"""What an experiment shows beside its tests: means over replicates, and over all trials.

Axes: R replicates, T trials, E environments.
"""

import json
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from analysis.evidence.choices import Choices
from analysis.evidence.grid import NO_ROW, Grid, Rows, metric_names, values
from analysis.evidence.models import ArmSummary, Budget, Curve, Effect, EffectLine, RunCounts, Spread, Sweep
from analysis.inference.medians import median_interval
from analysis.inference.results import Array
from study.protocol.schema import MECHANISM_STAGES, Arm
from study.protocol.settings import Range, Value

BINS = 5


def mean(table: Array) -> Array:
    """Over the first axis, leaving out undefined values; NaN where none is left."""
    defined = np.isfinite(table)
    counts = defined.sum(axis=0)
    return np.where(defined, table, 0.0).sum(axis=0) / np.where(counts > 0, counts, np.nan)


def spread(sample: Array) -> Spread:
    error = sample.std(ddof=1) / np.sqrt(len(sample)) if len(sample) > 1 else np.nan
    return Spread(mean=sample.mean(), se=error)


def margin(table: Array, alpha: float) -> Array:
    """Half the width of the t interval of `mean(table)`. NaN with under two values."""
    counts = np.isfinite(table).sum(axis=0)
    freedom = np.where(counts > 1, counts - 1, np.nan)
    return stdtrit(freedom, 1 - alpha / 2) * np.sqrt(mean((table - mean(table)) ** 2) / freedom)


def describe_arm(choices: Choices, arm: Arm, strategy: str) -> ArmSummary:
    grid = choices.grid
    name = arm.name
    summary = ArmSummary(
        **arm.model_dump(include={"name", "method", "role"}),
        runs=RunCounts(**grid.states[name], collapsed=int(grid.collapsed(grid.rows[name]).sum())),
        all_diverged=grid.all_diverged(name),
    )
    if grid.experiment.evaluation.with_mechanisms:
        summary.mechanism = arm.mechanism
    if not grid.replicates:
        return summary
    rows = choices.chosen(name, strategy)
    trials = grid.experiment.trials
    budgets = sorted({*(2**k for k in range(trials.bit_length())), trials})
    searches = [choices.score(choices.within_budget(name, strategy, n)).mean() for n in budgets]
    summary.outcome = {each: spread(choices.outcomes(name, each)) for each in choices.strategies([name])}
    summary.selected_collapsed = int(grid.collapsed(rows).sum())
    summary.accuracy = mean(grid.by_environment("accuracy/test", rows)).tolist()
    summary.risk = mean(grid.by_environment("risk/test", rows)).tolist()
    summary.budget = Budget(trials=budgets, outcome=searches)
    summary.curve = _curve(grid.runs["curve"].iloc[rows[rows != NO_ROW]])
    summary.sweep = _sweep(grid, rows)
    if "probe" in grid.followups:
        probed = grid.about("probe", rows)
        summary.probes = _means(grid.stage("probe"), probed)
        margins = margin(values(grid.stage("probe"), list(summary.probes), probed), grid.analysis.alpha)
        summary.probe_margins = dict(zip(summary.probes, margins.tolist(), strict=True))
    for kind in grid.experiment.stages:
        if kind not in MECHANISM_STAGES:  # those have fields of their own
            means = _means(grid.stage(kind), grid.about(kind, rows))
            summary.stages = summary.stages | {f"{kind}/{key}": value for key, value in means.items()}
    return summary


def _means(frame: pd.DataFrame, rows: Rows, prefix: str = "") -> dict[str, float]:
    names = [name for name in metric_names(frame) if name.startswith(prefix)]
    means = mean(values(frame, names, rows)).tolist()
    return {name: value for name, value in zip(names, means, strict=True) if np.isfinite(value)}


def _sweep(grid: Grid, rows: Rows) -> Sweep | None:
    points = sorted((float(name.split("/")[1]), v) for name, v in _means(grid.runs, rows, "sweep/").items())
    return Sweep(correlation=[c for c, _ in points], accuracy=[v for _, v in points]) if points else None


def _curve(texts: Iterable[str]) -> Curve | None:
    curves = [curve for curve in map(json.loads, texts) if curve.get("step")]
    if not curves:
        return None
    shares = [np.array(curve["step"]) / max(curve["step"][-1], 1) for curve in curves]
    axis = max(shares, key=len)

    def medians(name: str) -> list[float]:
        lines = [
            np.interp(axis, share, np.array(curve[name], dtype=float), left=np.nan)
            for share, curve in zip(shares, curves, strict=True)
            if name in curve
        ]
        return [median_interval(point).median for point in np.array(lines).T] or [np.nan] * len(axis)

    return Curve(
        share=axis.tolist(), **{name: medians(name) for name in Curve.model_fields if name != "share"}
    )


def hyperparameter_effects(choices: Choices) -> dict[str, Effect]:
    grid = choices.grid
    effects: dict[str, Effect] = {}
    if not grid.replicates:
        return effects
    for arm in grid.experiment.arms:
        rows = grid.rows[arm.name].ravel()
        outcomes = choices.outcome(rows)
        for name, space in (grid.experiment.network.search | arm.search).items():
            if len(set(space.outcomes())) > 1:
                centres, places = bins(space, [grid.drawn[row][name] for row in rows])
                effect = effects.setdefault(name, Effect(discrete=True, logarithmic=True, arms={}))
                effect.discrete &= space.discrete
                effect.logarithmic &= space.kind in ("log_uniform", "powers_of_two")
                means = [float(mean(outcomes[places == b])) for b in range(len(centres))]
                effect.arms[arm.name] = EffectLine(values=centres, outcome=means)
    return effects


def bins(space: Range, drawn: list) -> tuple[list[Value], np.ndarray]:
    """The values that stand for the bins, and each trial's bin."""
    if space.discrete:
        outcomes = list(dict.fromkeys(space.outcomes()))
        return outcomes, np.array([outcomes.index(value) for value in drawn])
    edges = [space.draw(b / BINS) for b in range(1, BINS)]
    return [space.draw((b + 0.5) / BINS) for b in range(BINS)], np.searchsorted(edges, drawn)
