"""The records against the plan. These checks read no report, so a regenerated one cannot hide a fault."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pandas as pd

from analysis.audit.followups import followup_faults
from analysis.audit.outcome import Check
from analysis.evidence.grid import metric_names
from analysis.wording import counted, listed
from study.protocol.plan import Replicate, Run, replicates
from study.protocol.schema import Experiment
from study.protocol.script import OUTCOME, REPORTED, SELECTED_BY, Reported
from study.protocol.streams import digest
from study.store.contents import Contents
from study.store.lock import registered
from study.store.shards import read_records

ROUNDING = 1e-6  # in points
REFERENCE = ("constant/", "size/")  # what depends on a replicate's data alone


def check_records(contents: Contents) -> list[Check]:
    planned = sum(len(replicate.runs) for replicate in contents.replicates)
    runs = Check("runs", f"{planned:,} planned, each there once with its seed's hyperparameters; arms paired")
    followups = Check("follow-ups", "the later stages' records are of the runs that selection gives")
    runs.faults += _inventory(contents)
    for experiment in contents.protocol.experiments:
        own = _replicates(contents, experiment)
        frame = contents.frame("run", experiment.name)
        faults = [*_against_plan(own, frame), *_missing(own, frame), *_incoherent(experiment, frame)]
        faults += _unpaired(frame)
        runs.faults += [*faults, *_other_inputs(contents, experiment.name, frame)]
        if faults:  # selection among faulty runs would only repeat their faults
            followups.claim = ""
        else:
            followups.faults += followup_faults(contents, own, frame)
        failed = sum(contents.followup_state(replicate) == "failed" for replicate in own)
        if failed:
            runs.notes.append(f"{experiment.name} has {counted(failed, 'replicate')} dropped for a failure")
    superseded = int((~contents.index["current"]).sum())
    if superseded:
        runs.notes.append(f"{counted(superseded, 'record')} superseded, or after the last look")
    for fault in _superseded_faults(contents):
        if fault not in runs.faults:
            runs.faults.append(fault)
    return [runs, followups]


def _replicates(contents: Contents, experiment: Experiment) -> list[Replicate]:
    return [one for one in contents.replicates if one.experiment.name == experiment.name]


def _superseded_faults(contents: Contents) -> Iterator[str]:
    """A registered verdict may rest on runs that an amendment has superseded, so those are checked too."""
    for lock in range(registered(contents.locks), len(contents.locks) - 1):
        earlier = contents.under(lock)
        for experiment in earlier.protocol.experiments:
            if experiment not in contents.protocol.experiments:
                frame = earlier.frame("run", experiment.name)
                yield from _against_plan(_replicates(earlier, experiment), frame)
                yield from _incoherent(experiment, frame)
                yield from _unpaired(frame)


def _inventory(contents: Contents) -> Iterator[str]:
    """Every stored record is planned by some lock, and stored once, in the shard that was written for it."""
    index = contents.index
    plans = [replicates(lock.protocol) for lock in contents.locks]
    runs = [{run.id for replicate in plan for run in replicate.runs} for plan in plans]
    units = [{replicate.followup_id for replicate in plan} for plan in plans]
    is_planned_run = index["id"].isin(set().union(*runs))
    is_of_planned_unit = index["unit"].isin(set().union(*units))
    known = is_planned_run.where(index["kind"] == "run", is_of_planned_unit)
    for shard, ids in index[~known].groupby("shard")["id"]:
        yield f"shards/{shard} holds what no protocol planned: {listed([*ids], 3)}"
    read = lru_cache(maxsize=8)(lambda shard: read_records(contents.store.root / "shards" / shard))
    kept = index[index["status"] != "failed"]
    for record, shards in kept[kept["id"].duplicated(keep=False)].groupby("id")["shard"]:
        copies = [one for shard in set(shards) for one in read(shard) if one.id == record]
        # Two merged machines can each have trained a run, one before an amendment and one after.
        agree = all(copy.metrics == copies[0].metrics for copy in copies)
        if not agree or len({copy.unit for copy in copies}) < len(copies) or len(contents.locks) == 1:
            yield f"record {record} is there {len(shards)} times, in {listed([*shards])}"
    for shard, ids in index.groupby("shard")["id"]:
        if f"-{digest(sorted(ids))[:8]}" not in str(shard):
            yield f"shards/{shard} does not hold the records that its name stands for"
    names = [experiment.name for experiment in contents.protocol.experiments]
    for record in index.loc[index["current"] & ~index["experiment"].isin(names), "id"]:
        yield f"record {record} names an experiment that the protocol lacks"
    first = registered(contents.locks)
    # Records that no later protocol plans can only have been made before the amendment.
    before = set().union(*runs[:first], *units[:first])
    since = set().union(*runs[first:], *units[first:])
    if set(kept["id"]) & (before - since):
        yield f"amendment {first} claims to precede every run, but the store has runs from before it"


def _other_inputs(contents: Contents, experiment: str, runs: pd.DataFrame) -> Iterator[str]:
    """Finds records that name other data, options or plugin source than the locks allow."""
    last = contents.locks[-1]
    allowed = defaultdict(set)
    for lock in contents.locks:
        allowed["options"].add(lock.inputs(experiment).get("options"))
        for name, source in lock.plugins.items():
            if name not in last.plugins or source.tag == last.plugins[name].tag:
                allowed[name].add(source.checksum)
    allowed["data"].add(last.inputs(experiment).get("data"))
    faulty = defaultdict(list)
    for run, details in zip(runs["id"].tolist(), runs["details"].tolist(), strict=True):
        for name, checksum in json.loads(details).get("inputs", {}).items():
            if checksum not in allowed[name]:
                faulty[name].append(run)
    for name, ids in faulty.items():
        yield f"in {experiment}, the {name} had another checksum than the frozen one for {listed(ids, 3)}"


def _named(run: Run) -> str:
    return f"run {run.id} ({run.experiment}, replicate {run.replicate}, trial {run.trial}, {run.arm.name})"


def _against_plan(own: list[Replicate], frame: pd.DataFrame) -> Iterator[str]:
    columns = ["id", "replicate", "trial", "arm", "mechanism", "hyperparameters", "shard"]
    stored = {record["id"]: record for record in frame[columns].to_dict("records")}
    for run in (run for replicate in own for run in replicate.runs):
        record = stored.get(run.id)
        if record is None:
            continue
        place = {"replicate": run.replicate, "trial": run.trial, "arm": run.arm.name}
        for name, planned in (place | {"mechanism": run.arm.mechanism or ""}).items():
            if record[name] != planned:
                yield f"{_named(run)} is recorded with {name} {record[name]!r}, in shards/{record['shard']}"
        drawn = json.loads(record["hyperparameters"])
        if drawn == run.hyperparameters:
            continue
        for name in sorted({*drawn, *run.hyperparameters}):
            if drawn.get(name) != run.hyperparameters.get(name):
                yield (
                    f"{_named(run)} has the hyperparameter {name} = {drawn.get(name)!r} in "
                    f"shards/{record['shard']}; its seed gives {run.hyperparameters.get(name)!r}"
                )


def _missing(own: list[Replicate], frame: pd.DataFrame) -> Iterator[str]:
    stored = set(frame["id"])
    missing = [run for replicate in own for run in replicate.runs if run.id not in stored]
    if missing:
        yield (
            f"{counted(len(missing), 'planned run')} missing, first {_named(missing[0])}: "
            "the study is unfinished, or records were removed"
        )


def _incoherent(experiment: Experiment, frame: pd.DataFrame) -> Iterator[str]:
    """A run's status and metrics must fit each other."""
    status = frame["status"].to_numpy()
    measured = frame[[name for name in metric_names(frame) if not name.startswith(REFERENCE)]].to_numpy(float)
    done = status == "done"
    rules = {
        "has an unknown status": ~np.isin(status, ["done", "diverged", "failed"]),
        "is not done, yet has a finished run's metrics": ~done & np.isfinite(measured).any(axis=1),
    }
    reported = experiment.evaluation.reported
    if_done = _of_script(reported, frame) if reported else _of_accuracies(experiment, frame)
    rules |= {fault: done & broken for fault, broken in if_done.items()}
    for fault, broken in rules.items():
        for run, shard in frame.loc[broken, ["id", "shard"]].itertuples(index=False):
            yield f"run {run} in shards/{shard} {fault}"


def _of_accuracies(experiment: Experiment, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    names = [f"accuracy/fit/{name}" for name in experiment.training_environments]
    names += [
        f"accuracy/{part}/{name}" for part in ("validation", "test") for name in experiment.environments
    ]
    accuracies = frame.reindex(columns=names).to_numpy(float)
    worst = accuracies[:, -len(experiment.environments) :].min(axis=1)
    error = frame.reindex(columns=["worst_case_error"]).to_numpy(float)[:, 0]
    return {
        "lacks an accuracy between 0 and 100": ~(np.abs(accuracies - 50) <= 50 + ROUNDING).all(axis=1),
        "has a worst_case_error that its test accuracies do not give": ~(
            np.abs(100 - worst - error) <= ROUNDING
        ),
    }


def _of_script(reported: Reported, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    def mean(names: list[str]) -> np.ndarray:
        return frame.reindex(columns=names).to_numpy(float).mean(axis=1)

    select, outcome = (
        mean([REPORTED + name for name in goal.names]) for goal in (reported.select, reported.outcome)
    )
    select *= reported.select.sign * reported.outcome.sign
    follows = np.isclose(select, mean([SELECTED_BY])) & np.isclose(outcome, mean([OUTCOME]))
    return {"has scores that its script's metrics do not give": ~follows}


def _unpaired(frame: pd.DataFrame) -> Iterator[str]:
    """A replicate's runs share its data, and so its parts' sizes and the constant predictor's scores."""
    names = [name for name in metric_names(frame) if name.startswith(REFERENCE)]
    measured = frame.loc[frame["status"] != "failed", ["id", "replicate", *names]]
    for replicate, runs in measured.groupby("replicate"):
        values = runs[names].to_numpy(float)
        apart = ~np.isclose(values, runs[names].median().to_numpy(float), 0, ROUNDING, equal_nan=True)
        for row in np.flatnonzero(apart.any(axis=1)):
            yield (
                f"run {runs['id'].iloc[row]} is not paired with the others of replicate {replicate}: "
                f"its {names[apart[row].argmax()]} shows other data"
            )
