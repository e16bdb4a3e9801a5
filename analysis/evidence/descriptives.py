"""What an experiment shows beside its tests: means over replicates of the selected runs' metrics.

Axes: R replicates, T trials, E environments.
"""

import json
from collections.abc import Iterable

import numpy as np
import pandas as pd

from analysis.evidence.choices import Choices
from analysis.evidence.grid import NO_ROW, Grid, Rows, values
from analysis.evidence.plain import Json
from analysis.inference.medians import median_interval
from analysis.inference.results import Array
from study.protocol.schema import Arm
from study.selection.rules import STRATEGIES


def mean(table: Array) -> Array:
    """Over the first axis, leaving out undefined values; NaN where none is left."""
    defined = np.isfinite(table)
    counts = defined.sum(axis=0)
    return np.where(defined, table, 0.0).sum(axis=0) / np.where(counts > 0, counts, np.nan)


def spread(sample: Array) -> Json:
    """The mean of [R] values, with its standard error."""
    error = sample.std(ddof=1) / np.sqrt(len(sample)) if len(sample) > 1 else None
    return {"mean": sample.mean(), "se": error}


def describe_arm(choices: Choices, arm: Arm, strategy: str) -> Json:
    """The runs that `strategy` selected, apart from `outcome`, which has every strategy."""
    grid = choices.grid
    rows, trials = choices.chosen(arm.name, strategy), grid.experiment.trials
    budgets = sorted({*(2**k for k in range(trials.bit_length())), trials})
    searches = [choices.score(arm.name, choices.within_budget(arm.name, strategy, n)).mean() for n in budgets]
    after = _adaptation(grid, grid.followups["readaptation"], grid.about("readaptation", rows))
    probes = grid.followups["probe"]
    return {
        "outcome": {name: spread(choices.outcomes(arm.name, name)) for name in STRATEGIES},
        "selected_collapsed": int(grid.collapsed(rows).sum()),
        "accuracy": mean(grid.by_environment("accuracy/test", rows)),
        "risk": mean(grid.by_environment("risk/test", rows)),
        "readapted": after if arm.mechanism else None,
        "sda": _adaptation(grid, grid.followups["sda"], grid.adapted("sda", arm.mechanism)),
        "joint": _adaptation(grid, grid.followups["joint"], grid.adapted("joint", arm.mechanism)),
        "penalties": {
            name: median_interval(np.maximum(grid.penalty(name, rows), 0)).median
            for name in grid.experiment.mechanisms
        },
        "budget": {"trials": budgets, "outcome": searches},
        "curve": _curve(grid.runs["curve"].iloc[rows[rows != NO_ROW]]),
        "sweep": _sweep(grid, rows),
        "probes": _means(probes, ("cka/", "cka_erm/", "decode/"), grid.about("probe", rows)),
    }


def _means(frame: pd.DataFrame, prefixes: tuple[str, ...], rows: Rows) -> dict[str, float]:
    names = [name for name in frame.columns if name.startswith(prefixes)]
    means = mean(values(frame, names, rows)).tolist()
    return {name: value for name, value in zip(names, means, strict=True) if np.isfinite(value)}


def _adaptation(grid: Grid, frame: pd.DataFrame, rows: Rows) -> Json | None:
    """[E] means of accuracy and risk, before and after."""
    if (rows == NO_ROW).all():
        return None
    environments = grid.experiment.environments
    return {
        f"{metric}_{when}": mean(values(frame, [f"{metric}/{when}/{name}" for name in environments], rows))
        for metric in ("accuracy", "risk")
        for when in ("before", "after")
    }


def _sweep(grid: Grid, rows: Rows) -> Json | None:
    points = sorted(
        (float(name.split("/")[1]), v) for name, v in _means(grid.runs, ("sweep/",), rows).items()
    )
    return {"correlation": [c for c, _ in points], "accuracy": [v for _, v in points]} if points else None


def _curve(texts: Iterable[str]) -> Json | None:
    """Medians at shares of training, because trials may differ in their number of steps."""
    curves = [curve for curve in map(json.loads, texts) if curve.get("step")]
    if not curves:
        return None
    shares = [np.array(curve["step"]) / max(curve["step"][-1], 1) for curve in curves]
    axis = max(shares, key=len)
    summary: Json = {"share": axis}
    for name in ("risk", "accuracy", "unseen_accuracy", "penalty"):
        lines = [
            np.interp(axis, share, np.array(curve[name], dtype=float), left=np.nan)
            for share, curve in zip(shares, curves, strict=True)
            if name in curve
        ]
        summary[name] = [median_interval(point).median for point in np.array(lines).T] or [None] * len(axis)
    return summary
