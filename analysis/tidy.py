"""A store's current records as tidy tables. docs/python.md lists their columns."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from analysis.evidence.choices import Choices, require_strategies
from analysis.evidence.grid import NO_ROW, load, metric_names
from analysis.evidence.results import analyse
from analysis.hooks import extensions
from study import registry
from study.errors import InputError, expected_one_of
from study.protocol.schema import Experiment, Outcome, Protocol, Selection
from study.store.contents import Contents

TableMaker = Callable[[Contents, Sequence[Experiment]], pd.DataFrame]
PLACE = ["run_id", "experiment", "replicate", "trial", "arm"]
HEAD = [*PLACE, "status", "worst_case_error", "mechanism"]
TAIL = ["seconds", "shard", "message"]
NUMBERS = ["estimate", "lower", "upper", "p_two_sided", "p_holm"]
DESIGN = ["confirmatory", "confirmed", "standing", "test", "strategy", "baseline", "best_arm", "replicates"]
DESIGN += ["outcome", "over", "aggregate", "stand_in", "baseline_diverged"]
CURVE = ("step", "risk", "accuracy", "unseen_accuracy", "penalty")


def named_experiments(protocol: Protocol, name: str | None) -> list[Experiment]:
    """All by name, or the one or the pool asked for. Letter case matters only where it tells two apart."""
    every = sorted(protocol.experiments, key=lambda experiment: experiment.name)
    if name is None:
        return every
    if pooled := [e for e in every if e.pool and e.pool == name]:
        return pooled
    found = [e for e in every if e.name == name] or [e for e in every if e.name.casefold() == name.casefold()]
    if len(found) != 1:
        raise InputError(f"no experiment '{name}': {expected_one_of(name, (e.name for e in every))}")
    return found


def runs(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    frame = stacked([contents.frame("run", experiment.name) for experiment in experiments])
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
    further = {name for experiment in experiments for name in experiment.evaluation.metrics}

    def fields(name: str) -> tuple[str | None, ...]:
        metric, _, rest = name.partition("/")
        if metric not in ("accuracy", "risk", "constant", "size", "penalty", *further):
            return name, None, None, None
        part, _, rest = rest.partition("/")
        if metric == "constant" and rest.partition("/")[0] in further:
            return "constant/" + rest.partition("/")[0], part, rest.partition("/")[2], None
        penalty_of, _, environment = rest.partition("/") if metric == "penalty" else (None, "", rest)
        return metric, part, environment, penalty_of

    frames = (contents.frame("run", e.name).rename(columns={"id": "run_id"}) for e in experiments)
    titles = ["metric", "part", "environment", "penalty_of"]
    return stacked([_long(frame, frame[PLACE], titles, fields) for frame in frames])


def selections(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    require_strategies(contents.locks[-1])
    found = []
    for experiment in experiments:
        accuracy = Choices(grid := load(contents, experiment))
        runs = list(zip(grid.runs["id"].tolist(), grid.runs["trial"].tolist(), strict=True))
        # Beyond the default strategies, only the selections that the hypotheses make.
        asked = {each.label: each for each in experiment.selections}
        usual = [name for name in accuracy.strategies([]) if name in registry.DEFAULT_STRATEGIES]
        for selection in ({name: Selection(strategy=name) for name in usual} | asked).values():
            choices = (
                Choices(grid, Outcome(metric=selection.metric))
                if selection.metric != "accuracy"
                else accuracy
            )
            rule = choices.rule(selection.strategy)
            for arm in filter(rule.applies, experiment.arms):
                chosen = choices.chosen(arm.name, selection.strategy)
                for replicate, row, outcome in zip(
                    grid.replicates, chosen, accuracy.score(chosen), strict=True
                ):
                    run, trial = (None, None) if row == NO_ROW else runs[row]
                    place = (
                        run,
                        experiment.name,
                        replicate,
                        trial,
                        arm.name,
                        selection.label,
                        rule.sees_unseen,
                    )
                    found.append((*place, outcome, row == NO_ROW, grid.checkpoint(row), grid.step(row)))
    columns = [*PLACE, "strategy", "oracle", "worst_case_accuracy", "stand_in", "checkpoint", "step"]
    table = pd.DataFrame(found, columns=columns)
    order = ["experiment", "replicate", "arm", "strategy"]
    return table.astype(dict.fromkeys(("trial", "checkpoint", "step"), "Int64")).sort_values(
        order, ignore_index=True
    )


def probes(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    def fields(kind: str, name: str) -> tuple[str | None, ...]:
        if kind != "probe":
            return kind, name, None, None
        measure, method, *target, depth = name.split("/")
        return measure, method, "/".join(target) or None, depth

    parts = []
    for name, kind in ((one.name, kind) for one in experiments for kind in ("probe", *one.stages)):
        frame = contents.frame(kind, name)
        strategies = [" ".join(json.loads(text).get("strategies", ())) for text in frame["details"]]
        head = frame.rename(columns={"subject": "run_id"})[PLACE].assign(strategies=strategies)
        parts.append(_long(frame, head, ["measure", "method", "target", "depth"], partial(fields, kind)))
    return stacked(parts)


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
    return stacked(parts)


def verdicts(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    # Holm's correction covers the whole family, so every experiment is analysed.
    names, rows = {experiment.name for experiment in experiments}, []
    for entry in analyse(contents).results.hypotheses:
        if names.intersection(entry.experiments):
            lower, upper = entry.interval or (np.nan, np.nan)
            texts = {"labels": "; ".join(entry.labels), "baseline": "; ".join(entry.baselines) or None}
            rows.append(dict(entry) | {"lower": lower, "upper": upper} | texts)
    table = pd.DataFrame(rows, columns=["hypothesis", "experiment", "verdict", "labels", *NUMBERS, *DESIGN])
    return table.astype(dict.fromkeys(NUMBERS, "float64"))


def tables() -> dict[str, TableMaker]:
    own = {table.__name__: table for table in (runs, metrics, selections, probes, curves, verdicts)}
    return own | {name: table for extension in extensions() for name, table in extension.tables.items()}


def stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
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
