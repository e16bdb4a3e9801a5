"""The adaptation stages' records: as a tidy table, and as the audit expects them."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from analysis.hooks import StoredRecord, Subject
from analysis.tidy import PLACE, stacked
from study.protocol.schema import ERM, Experiment
from study.store.contents import Contents

KINDS = ("sda", "joint", "readaptation")
ADAPTED = ("accuracy/before", "accuracy/after", "risk/before", "risk/after", "lr")


def adaptations(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    parts, patient = [], any(each.adaptation.patience for each in experiments)
    metrics = (*ADAPTED, "step", "converged") if patient else ADAPTED
    for experiment in experiments:
        frame = stacked([contents.frame(kind, experiment.name) for kind in KINDS])
        head = frame.rename(columns={"subject": "run_id"})[[*PLACE, "kind", "mechanism", "status"]]
        for name in experiment.environments:
            columns = {f"{metric}/{name}": metric.replace("/", "_") for metric in metrics}
            values = frame.reindex(columns=[*columns, "parameters"]).rename(columns=columns)
            unseen = name in experiment.unseen_environments
            parts.append(pd.concat([head.assign(environment=name, unseen=unseen), values], axis=1))
    order = ["experiment", "replicate", "kind", "arm", "trial", "mechanism", "environment"]
    return stacked(parts).sort_values(order, ignore_index=True)


def expected(
    experiment: Experiment, chosen: dict[str, list[str]], finite: dict[str, StoredRecord]
) -> Iterator[Subject]:
    source = next((run for run, by in chosen.items() if "S2" in by and finite[run]["arm"] == ERM), "")
    for mechanism in {arm.mechanism for arm in experiment.arms if arm.mechanism and experiment.erm}:
        yield "sda", mechanism, source
        if experiment.adaptation.joint:
            yield "joint", mechanism, source
    yield from (("readaptation", finite[run]["mechanism"], run) for run in chosen if finite[run]["mechanism"])


def faults(experiment: Experiment, record: StoredRecord, run: StoredRecord) -> Iterator[str]:
    if record["kind"] not in KINDS:
        return
    if record["status"] == "done":
        for name in experiment.environments:
            then, now = record.get(f"accuracy/before/{name}", math.nan), run[f"accuracy/test/{name}"]
            if then != now:
                yield f"saw a test accuracy of {then:g} on {name}; its run {run['id']} has {now:g}"
    elif any(name.startswith("accuracy/") and pd.notna(value) for name, value in record.items()):
        yield "is not done, yet has accuracies"
