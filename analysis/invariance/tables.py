"""The adaptation stages' records as a tidy table."""

from collections.abc import Sequence

import pandas as pd

from analysis.tables.tidy import PLACE, stacked
from study.protocol.schema import Experiment
from study.store.contents import Contents

KINDS = ("sda", "joint", "readaptation")


def adaptations(contents: Contents, experiments: Sequence[Experiment]) -> pd.DataFrame:
    metrics = ["accuracy/before", "accuracy/after", "risk/before", "risk/after", "lr"]
    if any(each.adaptation.patience for each in experiments):
        metrics += ["step", "converged"]
    parts = []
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
