"""Every stored run as a row, with its scores, the strategies that select it and the file that holds it."""

import json
from typing import Any

import numpy as np
import pandas as pd

from analysis.evidence.choices import Choices
from analysis.evidence.grid import NO_ROW, load
from analysis.evidence.models import ExperimentSummary
from analysis.evidence.results import Evidence
from study.protocol.schema import Outcome, Selection

DIGITS = 6
Row = dict[tuple[str, str], Any]  # keyed by a column's kind and its name


def run_table(evidence: Evidence) -> dict[tuple[str, str], list[Any]]:
    """The columns, by kind and name. The kinds are `run`, `score` and `setting`, for a hyperparameter.

    An earlier checkpoint that a strategy selects has a row of its own, with its `step`. An experiment that a
    registered test reads as it was before an amendment has its runs again, under that `protocol`.
    """
    results = evidence.results
    rows: list[Row] = []
    for summary in (*results.experiments, *results.earlier_experiments):
        rows += _rows(evidence, summary)
    columns = dict.fromkeys(key for row in rows for key in row)
    return {key: [row.get(key) for row in rows] for key in columns}


def _rows(evidence: Evidence, summary: ExperimentSummary) -> list[Row]:
    contents = evidence.contents
    if summary.lock < len(contents.locks) - 1:
        contents = contents.under(summary.lock)
    grid = load(contents, contents.protocol.experiment(summary.name))
    entries = [
        entry
        for entry in evidence.results.every_entry
        if summary.name in entry.experiments and entry.lock == summary.lock
    ]
    targets = dict.fromkeys([summary.described_outcome, *(entry.target for entry in entries)])
    by_metric = {target.metric: Choices(grid, Outcome(metric=target.metric)) for target in targets}

    selected: dict[int, list[str]] = {row: [] for row in range(grid.count)}
    for metric, choices in by_metric.items():
        for arm in grid.experiment.arms if grid.replicates else ():
            for strategy in choices.strategies([arm.name]):
                label = Selection(strategy=strategy, metric=metric).label
                chosen = choices.chosen(arm.name, strategy)
                for row in chosen[chosen != NO_ROW].tolist():
                    selected.setdefault(row, []).append(label)

    places = np.array(list(selected), dtype=np.intp)
    rows = _described(grid.runs.iloc[places], summary)
    for row, place in zip(rows, selected, strict=True):
        row["run", "selection"] = tuple(selected[place])
        if grid.experiment.evaluation.earlier:
            row["run", "step"] = grid.step(place)
    for target in targets if grid.replicates else ():
        choices = by_metric[target.metric].scoring(target)
        name = (
            target.metric if target.of_script else f"{target.metric}, {target.aggregate} over {target.over}"
        )
        for row, score in zip(rows, choices.outcome(places) / choices.measure.points, strict=True):
            row["score", name] = _rounded(float(score))

    if len(grid.replicates) < grid.experiment.replicates:  # the runs of the others count for no arm
        stored = contents.frame("run", summary.name)
        rows += _described(stored[~stored["replicate"].isin(grid.replicates)], summary)
    return rows


def _described(runs: pd.DataFrame, summary: ExperimentSummary) -> list[Row]:
    names = ["id", "experiment", "arm", "replicate", "trial", "status", "shard"]
    rows = []
    for run in runs[[*names, "hyperparameters"]].to_dict("records"):
        row: Row = {("run", name): run[name] for name in names}
        row["run", "protocol"] = summary.lock
        for name, value in json.loads(run["hyperparameters"]).items():
            row["setting", name] = _rounded(value) if isinstance(value, float) else value
        rows.append(row)
    return rows


def _rounded(value: float) -> float | None:
    return float(f"{value:.{DIGITS}g}") if np.isfinite(value) else None
