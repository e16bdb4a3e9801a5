"""Adaptations and probes against selection. Made at training time, they witness what it chose."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from analysis.evidence.grid import FOLLOWUP_KINDS
from analysis.report.wording import listed
from study.plan import Replicate
from study.protocol.schema import ERM
from study.selection.rules import STRATEGIES, select
from study.store.contents import Contents

Row = dict[Any, Any]
Subject = tuple[str, str, str]  # kind, mechanism, and the run that it is about


def followup_faults(contents: Contents, own: list[Replicate], runs: pd.DataFrame) -> Iterator[str]:
    """`own` are one experiment's replicates, and `runs` its records of kind `run`."""
    name = own[0].experiment.name
    made: dict[str, list[Row]] = {}
    for kind in FOLLOWUP_KINDS:
        for record in contents.frame(kind, name).to_dict("records"):
            made.setdefault(record["unit"], []).append(record)
    for replicate in own:
        where, records = f"{name}, replicate {replicate.index}", made.get(replicate.followup_id, [])
        state = contents.followup_state(replicate)
        if state == "pending":
            yield f"{where}: its adaptations and probes are missing"
        elif state != "failed":
            finite = runs[(runs["replicate"] == replicate.index) & (runs["status"] == "done")]
            by_id = {run["id"]: run for run in finite.to_dict("records")}
            yield from (f"{where}: {fault}" for fault in _compare(replicate, by_id, records))
        elif records:
            yield f"{where}: it is dropped for a failure, yet it was whole when adapted and probed"


def _compare(replicate: Replicate, finite: dict[str, Row], records: list[Row]) -> Iterator[str]:
    chosen = _chosen(replicate, finite)
    found = Counter(
        (r["kind"], "" if r["kind"] == "probe" else r["mechanism"], r["subject"]) for r in records
    )
    expected = Counter(_expected(replicate, chosen, finite))
    for subject in sorted(found - expected):
        yield f"there is {_described(subject)}, which selection does not give"
    for subject in sorted(expected - found):
        yield f"selection gives {_described(subject)}, which is missing"
    for record in records:
        title, run = f"the {record['kind']} record {record['id']}", record["subject"]
        if record["replicate"] != replicate.index:
            yield f"{title} is filed under replicate {record['replicate']}"
        if run not in chosen:
            continue
        if (record["trial"], record["arm"]) != (finite[run]["trial"], finite[run]["arm"]):
            yield f"{title} is filed under another trial or arm than its run {run}"
        if record["kind"] == "probe":
            if (then := json.loads(record["details"])["strategies"]) != chosen[run]:
                yield f"run {run} was selected by {listed(then)}; the metrics give {listed(chosen[run])}"
        elif record["status"] != "done":
            if any(name.startswith("accuracy/") and pd.notna(value) for name, value in record.items()):
                yield f"{title} is not done, yet has accuracies"
        else:
            for name in replicate.experiment.environments:
                then, now = (
                    record.get(f"accuracy/before/{name}", math.nan),
                    finite[run][f"accuracy/test/{name}"],
                )
                if then != now:
                    yield f"{title} saw a test accuracy of {then:g} on {name}; its run {run} has {now:g}"


def _chosen(replicate: Replicate, finite: dict[str, Row]) -> dict[str, list[str]]:
    """Run id -> the strategies that choose it."""
    experiment, chosen = replicate.experiment, dict[str, list[str]]()
    for arm in experiment.arms:
        trials = {run["trial"]: run for run in finite.values() if run["arm"] == arm.name}
        for strategy in STRATEGIES:
            trial = select(trials, experiment, arm.mechanism, strategy, replicate.protocol.analysis)
            if trial is not None:
                chosen.setdefault(trials[trial]["id"], []).append(strategy)
    return chosen


def _expected(
    replicate: Replicate, chosen: dict[str, list[str]], finite: dict[str, Row]
) -> Iterator[Subject]:
    experiment = replicate.experiment
    source = next((run for run, by in chosen.items() if "S2" in by and finite[run]["arm"] == ERM), "")
    for mechanism in {arm.mechanism for arm in experiment.arms if arm.mechanism}:
        yield "sda", mechanism, source
        if experiment.adaptation.joint:
            yield "joint", mechanism, source
    for run in chosen:
        yield "probe", "", run
        if finite[run]["mechanism"]:
            yield "readaptation", finite[run]["mechanism"], run


def _described(subject: Subject) -> str:
    kind, mechanism, run = subject
    return f"one {kind} record{f' for {mechanism}' if mechanism else ''} about run {run or 'none'}"
