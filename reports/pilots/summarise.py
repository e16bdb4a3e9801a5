"""Writes summary.csv from the pilots' stores. Run it in this folder, after `girm run` for each profile."""

from pathlib import Path

import pandas as pd

import girm

tables = []
for store in sorted(Path("runs").iterdir()):
    study = girm.Study(store)
    chosen = study.selections()
    by_oracle = chosen[chosen["strategy"] == "S1"]
    runs = study.runs()[["run_id", "penalty_weight", "warmup_fraction"]]
    table = (
        by_oracle.merge(runs, on="run_id")
        .groupby(["experiment", "arm"], sort=False)
        .agg(
            replicates=("replicate", "count"),
            accuracy_S1=("worst_case_accuracy", "mean"),
            standard_error=("worst_case_accuracy", "sem"),
            median_kappa=("penalty_weight", "median"),
            median_switch=("warmup_fraction", "median"),
        )
    )
    by_penalty = chosen[chosen["strategy"] == "S3a"]
    table["accuracy_S3a"] = by_penalty.groupby(["experiment", "arm"])["worst_case_accuracy"].mean()
    tables.append(table.reset_index().assign(profile=store.name).set_index("profile"))
pd.concat(tables).to_csv("summary.csv", float_format="%.3g")
