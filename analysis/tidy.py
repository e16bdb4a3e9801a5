"""A store's current records as tidy tables. docs/python.md lists their columns."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from analysis.evidence import gather
from analysis.evidence.choices import Choices
from analysis.evidence.grid import NO_ROW, load
from study.errors import InputError, expected_one_of
from study.protocol.schema import Experiment, Protocol
from study.selection.rules import STRATEGIES
from study.store.contents import Contents
from study.store.shards import SCHEMA, Kind

PLACE = ["run_id", "experiment", "replicate", "trial", "arm"]
HEAD = [*PLACE, "status", "worst_case_error", "mechanism"]
TAIL = ["seconds", "shard", "message"]
ADAPTED = ("accuracy/before", "accuracy/after", "risk/before", "risk/after", "lr")
CURVE = ("step", "risk", "accuracy", "unseen_accuracy", "penalty")


def named_experiments(protocol: Protocol, name: str | None) -> list[Experiment]:
    """All of them by name, or the one asked for. Letter case matters only where it tells two apart."""
    every = sorted(protocol.experiments, key=lambda experiment: experiment.name)
    if name is None:
        return every
    found = [e for e in every if e.name == name] or [e for e in every if e.name.casefold() == name.casefold()]
    if len(found) != 1:
        raise InputError(f"no experiment '{name}': {expected_one_of(name, (e.name for e in every))}")
    return found


def metric_names(frame: pd.DataFrame) -> list[str]:
    """The metrics among the columns of `Contents.frame`."""
    return [name for name in frame.columns if name not in (*SCHEMA.names, "shard")]


def runs(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    frame = _stacked([contents.frame("run", experiment.name) for experiment in experiments])
    measured = sorted(set(metric_names(frame)) - set(HEAD))
    drawn = [json.loads(text) for text in frame["hyperparameters"]]
    taken = {*HEAD, *TAIL, *measured}
    settings = {
        f"hyperparameter/{name}" if name in taken else name: _typed([row.get(name) for row in drawn])
        for name in sorted({name for row in drawn for name in row})
    }
    head = frame.rename(columns={"id": "run_id"}).reindex(columns=HEAD)
    return pd.concat([head, pd.DataFrame(settings, index=frame.index), frame[[*measured, *TAIL]]], axis=1)


def metrics(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    def fields(name: str) -> tuple[str | None, ...]:
        metric, _, rest = name.partition("/")
        if metric not in ("accuracy", "risk", "constant", "size", "penalty"):
            return name, None, None, None
        part, _, rest = rest.partition("/")
        penalty_of, _, environment = rest.partition("/") if metric == "penalty" else (None, "", rest)
        return metric, part, environment, penalty_of

    frames = (contents.frame("run", e.name).rename(columns={"id": "run_id"}) for e in experiments)
    titles = ["metric", "part", "environment", "penalty_of"]
    return _stacked([_long(frame, frame[PLACE], titles, fields) for frame in frames])


def selections(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    def rows(experiment: Experiment) -> Iterator[tuple[Any, ...]]:
        choices = Choices(grid := load(contents, experiment))
        ids, trials = grid.runs["id"].tolist(), grid.runs["trial"].tolist()
        for arm in experiment.arms if grid.replicates else ():
            for strategy in STRATEGIES:
                chosen, outcomes = choices.chosen(arm.name, strategy), choices.outcomes(arm.name, strategy)
                for replicate, row, outcome in zip(grid.replicates, chosen, outcomes, strict=True):
                    run, trial = (None, None) if row == NO_ROW else (ids[row], trials[row])
                    yield (
                        run,
                        experiment.name,
                        replicate,
                        trial,
                        arm.name,
                        strategy,
                        strategy == "S1",
                        outcome,
                        row == NO_ROW,
                    )

    found = [row for experiment in experiments for row in rows(experiment)]
    table = pd.DataFrame(found, columns=[*PLACE, "strategy", "oracle", "worst_case_accuracy", "stand_in"])
    order = ["experiment", "replicate", "arm", "strategy"]
    return table.astype({"trial": "Int64"}).sort_values(order, ignore_index=True)


def adaptations(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    kinds: tuple[Kind, ...] = ("sda", "joint", "readaptation")
    parts = []
    for experiment in experiments:
        frame = _stacked([contents.frame(kind, experiment.name) for kind in kinds])
        head = frame.rename(columns={"subject": "run_id"})[[*PLACE, "kind", "mechanism", "status"]]
        for name in experiment.environments:
            columns = {f"{metric}/{name}": metric.replace("/", "_") for metric in ADAPTED}
            values = frame.reindex(columns=[*columns, "parameters"]).rename(columns=columns)
            unseen = name in experiment.unseen_environments
            parts.append(pd.concat([head.assign(environment=name, unseen=unseen), values], axis=1))
    order = ["experiment", "replicate", "kind", "arm", "trial", "mechanism", "environment"]
    return _stacked(parts).sort_values(order, ignore_index=True)


def probes(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    def fields(name: str) -> tuple[str | None, ...]:
        measure, method, *target, depth = name.split("/")
        return measure, method, "/".join(target) or None, depth

    parts = []
    for experiment in experiments:
        frame = contents.frame("probe", experiment.name)
        strategies = [" ".join(json.loads(text)["strategies"]) for text in frame["details"]]
        head = frame.rename(columns={"subject": "run_id"})[PLACE].assign(strategies=strategies)
        parts.append(_long(frame, head, ["measure", "method", "target", "depth"], fields))
    return _stacked(parts)


def curves(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    parts = []
    for experiment in experiments:
        frame = contents.frame("run", experiment.name).rename(columns={"id": "run_id"})
        logged = [json.loads(text) for text in frame["curve"]]
        owners = frame.index.repeat([len(curve.get("step", ())) for curve in logged])
        points = {
            name: np.array([value for curve in logged for value in curve.get(name, ())], dtype=np.float64)
            for name in CURVE
        }
        parts.append(frame.loc[owners, PLACE].assign(**points).astype({"step": "int64"}))
    return _stacked(parts)


def verdicts(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    # Holm's correction covers the whole family, so every experiment is analysed.
    names, rows = {experiment.name for experiment in experiments}, []
    for entry in gather(contents)["hypotheses"]:
        if entry["experiment"] in names:
            lower, upper = entry["interval"] or (np.nan, np.nan)
            bounds = {
                "lower": -np.inf if lower is None else lower,
                "upper": np.inf if upper is None else upper,
            }
            rows.append(entry | bounds | {"labels": "; ".join(entry["labels"])})
    numbers = ["estimate", "lower", "upper", "p_two_sided", "p_holm"]
    design = [
        "confirmatory",
        "confirmed",
        "standing",
        "test",
        "strategy",
        "baseline",
        "best_arm",
        "replicates",
    ]
    table = pd.DataFrame(rows, columns=["hypothesis", "experiment", "verdict", "labels", *numbers, *design])
    return table.astype(dict.fromkeys(numbers, "float64"))


TABLES = {
    table.__name__: table for table in (runs, metrics, selections, adaptations, probes, curves, verdicts)
}


def _stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
    # An empty frame has no say in the columns' types.
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


def _long(
    frame: pd.DataFrame,
    head: pd.DataFrame,
    titles: list[str],
    fields: Callable[[str], tuple[str | None, ...]],
) -> pd.DataFrame:
    """A row for each metric of each record. `fields` splits a metric's name into the columns `titles`."""
    names = [name for name in metric_names(frame) if name not in head]
    values = frame[names].to_numpy(dtype=np.float64)
    records, columns = np.nonzero(~np.isnan(values))
    described = pd.DataFrame([fields(name) for name in names], columns=titles)
    sides = [head.iloc[records].reset_index(drop=True), described.iloc[columns].reset_index(drop=True)]
    return pd.concat(sides, axis=1).assign(value=values[records, columns])


def _typed(values: list[Any]) -> Any:
    """One hyperparameter's column. A whole number stays whole, and a mixture, like 64 and `full`, is text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({int}, {bool}):
        return pd.array(values)
    if kinds <= {int, float}:
        return np.array(values, dtype=np.float64)
    return [None if value is None else str(value) for value in values]
