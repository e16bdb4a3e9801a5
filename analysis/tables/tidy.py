"""A store's current records as tidy tables. docs/python.md lists their columns."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from analysis.evidence.choices import Choices, require_strategies
from analysis.evidence.grid import NO_ROW, load, metric_names
from analysis.evidence.registry import TABLES
from analysis.evidence.results import analyse
from study.errors import InputError, expected_one_of
from study.protocol.schema import MECHANISM_STAGES, Experiment, Outcome, Protocol
from study.store.contents import Contents

TableMaker = Callable[[Contents, Sequence[Experiment]], pd.DataFrame]
PLACE = ["run_id", "experiment", "replicate", "trial", "arm"]
HEAD = [*PLACE, "status", "worst_case_error", "mechanism"]
TAIL = ["seconds", "shard", "message"]
NUMBERS = ["estimate", "lower", "upper", "p_two_sided", "p_holm", "alpha"]
DESIGN = ["confirmatory", "confirmed", "standing", "test", "strategy", "baseline", "best_arm", "replicates"]
DESIGN += ["outcome", "over", "aggregate", "stand_in", "baseline_diverged"]
DESIGN += ["scope", "inconclusive_because", "after_amendment"]
CURVE = ("step", "risk", "accuracy", "unseen_accuracy", "penalty")


def named_experiments(protocol: Protocol, name: str | None) -> list[Experiment]:
    """The experiment or the pool with this name, or else all. Case matters only where it tells two apart."""
    every = sorted(protocol.experiments, key=lambda experiment: experiment.name)
    if name is None:
        return every
    pooled = [e for e in every if e.pool and e.pool == name]
    if pooled:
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
    if not any(experiment.evaluation.with_mechanisms for experiment in contents.protocol.experiments):
        head = head.drop(columns="mechanism")
    return pd.concat([head, pd.DataFrame(settings, index=frame.index), frame[[*measured, *TAIL]]], axis=1)


def metrics(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    further = {name for experiment in experiments for name in experiment.evaluation.metrics}

    def fields(name: str) -> tuple[str | None, ...]:
        metric, _, rest = name.partition("/")
        if metric not in ("accuracy", "risk", "constant", "size", "penalty", *further):
            return name, None, None, None
        part, _, rest = rest.partition("/")
        inner, _, environment = rest.partition("/")
        if metric == "constant" and inner in further:
            return f"constant/{inner}", part, environment, None
        if metric == "penalty":
            return metric, part, environment, inner
        return metric, part, rest, None

    frames = (contents.frame("run", e.name).rename(columns={"id": "run_id"}) for e in experiments)
    titles = ["metric", "part", "environment", "penalty_of"]
    table = stacked([_long(frame, frame[PLACE], titles, fields) for frame in frames])
    if any("penalty" in experiment.stage_names for experiment in contents.protocol.experiments):
        return table
    return table.drop(columns="penalty_of")


def selections(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    require_strategies(contents.locks[-1:])
    frames = [frame for experiment in experiments for frame in _selected(contents, experiment)]
    table = stacked(frames).astype(dict.fromkeys(("trial", "checkpoint", "step"), "Int64"))
    return table.sort_values(["experiment", "replicate", "arm", "strategy"], ignore_index=True)


def _selected(contents: Contents, experiment: Experiment) -> Iterator[pd.DataFrame]:
    """A frame for each default strategy and each selection that a hypothesis makes, and each arm."""
    grid = load(contents, experiment)
    scoring = cache(partial(Choices, grid))
    hypotheses = [one for one in contents.protocol.hypotheses if experiment.contenders(one)]
    by_label = {each.label: each for each in experiment.all_selections}
    ids, trials = ([*grid.runs[column].tolist(), None] for column in ("id", "trial"))
    for selection in by_label.values():
        choices = scoring(Outcome(metric=selection.metric))
        rule = choices.rule(selection.strategy)
        own = [
            one for one in hypotheses if (one.strategy, one.outcome) == (selection.strategy, selection.metric)
        ]
        target = next((one.target for one in own + hypotheses), Outcome())
        for arm in filter(rule.applies, experiment.arms):
            rows = choices.chosen(arm.name, selection.strategy)
            columns = {
                "run_id": pd.array([ids[row] for row in rows], "str"),
                "experiment": experiment.name,
                "replicate": grid.replicates,
                "trial": [trials[row] for row in rows],
                "arm": arm.name,
                "strategy": selection.label,
                "oracle": rule.sees_unseen,
                "outcome": scoring(target).score(rows),
                "worst_case_accuracy": scoring(Outcome()).score(rows),
                "stand_in": rows == NO_ROW,
                "checkpoint": [*map(grid.checkpoint, rows)],
                "step": [*map(grid.step, rows)],
            }
            yield pd.DataFrame(
                columns | {f"outcome/{h.name}": scoring(h.target).score(rows) for h in hypotheses}
            )


def probes(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    def fields(kind: str, name: str) -> tuple[str | None, ...]:
        if kind != "probe":
            return kind, name, None, None
        measure, method, *target, depth = name.split("/")
        return measure, method, "/".join(target) or None, depth

    parts = []
    titles = ["measure", "method", "target", "depth"]
    for experiment in experiments:
        own_stages = [kind for kind in experiment.stages if kind not in MECHANISM_STAGES]
        for kind in ("probe", *own_stages):
            frame = contents.frame(kind, experiment.name)
            strategies = [" ".join(json.loads(text).get("strategies", ())) for text in frame["details"]]
            head = frame.rename(columns={"subject": "run_id"})[PLACE].assign(strategies=strategies)
            parts.append(_long(frame, head, titles, partial(fields, kind)))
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
    names = {experiment.name for experiment in experiments}
    rows = []
    for entry in analyse(contents).results.every_entry:
        if names.intersection(entry.experiments) or len(names) == len(contents.protocol.experiments):
            lower, upper = entry.interval or (np.nan, np.nan)
            texts = {"labels": "; ".join(entry.labels), "baseline": "; ".join(entry.baselines) or None}
            rows.append(dict(entry) | {"lower": lower, "upper": upper} | texts)
    table = pd.DataFrame(rows, columns=["hypothesis", "experiment", "verdict", "labels", *NUMBERS, *DESIGN])
    return table.astype(dict.fromkeys(NUMBERS, "float64"))


def tables() -> dict[str, TableMaker]:
    own = {table.__name__: table for table in (runs, metrics, selections, probes, curves, verdicts)}
    return own | {name: TABLES[name] for name in TABLES.names()}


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
