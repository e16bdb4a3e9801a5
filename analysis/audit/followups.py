"""The later stages' records against selection. Made at training time, they witness what it chose."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from analysis.evidence.grid import at_checkpoint, stages
from analysis.evidence.registry import STAGE_CHECKS
from analysis.wording import listed
from study.protocol.plan import Replicate, model_id
from study.protocol.schema import Experiment
from study.selection import rules
from study.store.contents import Contents

StoredRecord = dict[Any, Any]  # a row of `Contents.frame`


class Subject(NamedTuple):
    """What a stage's record is about."""

    kind: str
    mechanism: str
    model: str

    def __str__(self) -> str:
        mechanism = f" for {self.mechanism}" if self.mechanism else ""
        return f"one {self.kind} record{mechanism} about run {self.model or 'none'}"


@dataclass(frozen=True)
class Selected:
    """The models that a replicate's metrics select, by their ids."""

    strategies: dict[str, list[str]]  # those that choose each
    runs: dict[str, StoredRecord]  # each one's run, as if the chosen checkpoint were its last


@dataclass(frozen=True)
class StageCheck:
    """How to check a stage that does not simply make one record of each selected model."""

    expected: Callable[[str, Experiment, Selected], Iterable[Subject]]
    """Given the stage's name, it lists the records that there should be."""
    faults: Callable[[Experiment, StoredRecord, StoredRecord], Iterable[str]]
    """It says where a record contradicts the run that it is about."""


def followup_faults(contents: Contents, own: list[Replicate], runs: pd.DataFrame) -> Iterator[str]:
    """`own` are one experiment's replicates, and `runs` its records of kind `run`."""
    experiment = own[0].experiment
    by_unit: dict[str, list[StoredRecord]] = {}
    of_each_model = {"probe"} & set(stages(experiment))
    for kind in stages(experiment):
        for record in contents.frame(kind, experiment.name).to_dict("records"):
            details = json.loads(record["details"])
            record["strategies"] = details.get("strategies")
            record["subject"] = model_id(record["subject"], details.get("checkpoint"))
            if record["strategies"] is not None:
                of_each_model.add(kind)
            # What a plugin's stage records in a way of its own cannot be known without the plugin.
            if kind == "probe" or kind in STAGE_CHECKS.names() or record["strategies"] is not None:
                by_unit.setdefault(record["unit"], []).append(record)
    for replicate in own:
        where = f"{experiment.name}, replicate {replicate.index}"
        records = by_unit.get(replicate.followup_id, [])
        state = contents.followup_state(replicate)
        if state == "pending":
            yield f"{where}: the records of its later stages are missing"
        elif state != "failed":
            for fault in _compare(replicate, _select(replicate, runs), records, of_each_model):
                yield f"{where}: {fault}"
        elif records:
            yield f"{where}: it is dropped for a failure, yet it was whole when its later stages ran"


def _select(replicate: Replicate, runs: pd.DataFrame) -> Selected:
    finite = runs[(runs["replicate"] == replicate.index) & (runs["status"] == "done")].to_dict("records")
    found = Selected({}, {})
    for arm in replicate.experiment.arms:
        trials: dict[int, StoredRecord] = {run["trial"]: run for run in finite if run["arm"] == arm.name}
        chosen = rules.choices(replicate.experiment, replicate.protocol.analysis, arm, trials)
        for label, (trial, checkpoint) in chosen.items():
            run = trials[trial]
            model = model_id(run["id"], checkpoint)
            found.strategies.setdefault(model, []).append(label)
            renamed = at_checkpoint(run, checkpoint)
            found.runs[model] = run | {name: run[recorded] for recorded, name in renamed.items()}
    return found


def _compare(
    replicate: Replicate, selected: Selected, records: list[StoredRecord], of_each_model: set[str]
) -> Iterator[str]:
    experiment = replicate.experiment
    expected = Counter[Subject]()
    for kind in experiment.stage_names:
        if kind in of_each_model:
            expected.update(Subject(kind, "", model) for model in selected.runs)
        elif kind in STAGE_CHECKS.names():
            expected.update(STAGE_CHECKS[kind].expected(kind, experiment, selected))
    found = Counter[Subject]()
    for record in records:
        mechanism = "" if record["kind"] in of_each_model else record["mechanism"]
        found[Subject(record["kind"], mechanism, record["subject"])] += 1
    for subject in sorted(found - expected):
        yield f"there is {subject}, which selection does not give"
    for subject in sorted(expected - found):
        yield f"selection gives {subject}, which is missing"
    for record in records:
        kind = record["kind"]
        model = record["subject"]
        title = f"the {kind} record {record['id']}"
        if record["replicate"] != replicate.index:
            yield f"{title} is filed under replicate {record['replicate']}"
        if model not in selected.runs:
            continue
        run = selected.runs[model]
        if (record["trial"], record["arm"]) != (run["trial"], run["arm"]):
            yield f"{title} is filed under another trial or arm than its run {model}"
        then = record["strategies"] or []
        now = selected.strategies[model]
        if kind in of_each_model and then != now:
            yield f"run {model} was selected by {listed(then)}; the metrics give {listed(now)}"
        if kind in STAGE_CHECKS.names():
            for fault in STAGE_CHECKS[kind].faults(experiment, record, run):
                yield f"{title} {fault}"
