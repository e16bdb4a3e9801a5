"""The later stages' records against selection. Made at training time, they witness what it chose."""

import json
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from analysis.evidence.grid import at_checkpoint, stages
from analysis.hooks import StoredRecord, Subject, extensions
from analysis.report.wording import listed
from study.protocol.plan import Replicate, model_id
from study.protocol.schema import MECHANISM_STAGES
from study.selection import rules
from study.store.contents import Contents


def followup_faults(contents: Contents, own: list[Replicate], runs: pd.DataFrame) -> Iterator[str]:
    """`own` are one experiment's replicates, and `runs` its records of kind `run`."""
    experiment, made, of_each_chosen = own[0].experiment, dict[str, list[StoredRecord]](), {"probe"}
    for kind in stages(experiment):
        for record in contents.frame(kind, experiment.name).to_dict("records"):
            details = json.loads(record["details"])
            record["strategies"] = details.get("strategies")
            record["subject"] = model_id(record["subject"], details.get("checkpoint"))
            if record["strategies"] is not None:
                of_each_chosen.add(kind)
            # What a plugin's stage records in a way of its own cannot be known without the plugin.
            if kind in MECHANISM_STAGES or record["strategies"] is not None:
                made.setdefault(record["unit"], []).append(record)
    for replicate in own:
        where, records = (
            f"{experiment.name}, replicate {replicate.index}",
            made.get(replicate.followup_id, []),
        )
        state = contents.followup_state(replicate)
        if state == "pending":
            yield f"{where}: the records of its later stages are missing"
        elif state != "failed":
            finite = runs[(runs["replicate"] == replicate.index) & (runs["status"] == "done")]
            by_id = {run["id"]: run for run in finite.to_dict("records")}
            yield from (f"{where}: {fault}" for fault in _compare(replicate, by_id, records, of_each_chosen))
        elif records:
            yield f"{where}: it is dropped for a failure, yet it was whole when its later stages ran"


def _compare(
    replicate: Replicate,
    finite: dict[str, StoredRecord],
    records: list[StoredRecord],
    of_each_chosen: set[str],
) -> Iterator[str]:
    experiment, chosen = (
        replicate.experiment,
        dict[str, list[str]](),
    )  # run id -> the strategies that choose it
    models: dict[str, StoredRecord] = {}  # each chosen checkpoint, as if it were its run's last
    for arm in experiment.arms:
        trials = {run["trial"]: run for run in finite.values() if run["arm"] == arm.name}
        for label, (trial, k) in rules.choices(experiment, replicate.protocol.analysis, arm, trials).items():
            own, model = trials[trial], model_id(trials[trial]["id"], k)
            chosen.setdefault(model, []).append(label)
            models[model] = own | {name: own[recorded] for recorded, name in at_checkpoint(own, k).items()}
    found = Counter(
        (r["kind"], "" if r["kind"] in of_each_chosen else r["mechanism"], r["subject"]) for r in records
    )
    expected = Counter((kind, "", run) for kind in of_each_chosen for run in chosen)
    expected.update(subject for each in extensions() for subject in each.expected(experiment, chosen, models))
    expected = Counter({subject: n for subject, n in expected.items() if subject[0] not in experiment.skip})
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
        if (record["trial"], record["arm"]) != (models[run]["trial"], models[run]["arm"]):
            yield f"{title} is filed under another trial or arm than its run {run}"
        if record["kind"] in of_each_chosen and (then := record["strategies"] or []) != chosen[run]:
            yield f"run {run} was selected by {listed(then)}; the metrics give {listed(chosen[run])}"
        for extension in extensions():
            yield from (f"{title} {fault}" for fault in extension.faults(experiment, record, models[run]))


def _described(subject: Subject) -> str:
    kind, mechanism, run = subject
    return f"one {kind} record{f' for {mechanism}' if mechanism else ''} about run {run or 'none'}"
