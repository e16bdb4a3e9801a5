"""Tiny studies, run in this process."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from study.data import DATA_SETS
from study.data.base import DataSet, Draw, Signature
from study.execution.queue import WorkQueue
from study.execution.search import run_unit
from study.execution.units import Unit
from study.execution.worker import Worker
from study.execution.workspace import Workspace
from study.methods import METHODS
from study.protocol import plan
from study.protocol.resolution.resolve import load_protocol
from study.protocol.streams import stream
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import Stacking
from study.store.shards import read_records
from study.trainers.resume import ResumeState

CPU = torch.device("cpu")


class Pictures(DataSet):
    """Random 6×6 images whose brightness tells a little of the label."""

    has_oracle = False
    sizes: list[int] = [40, 40, 40]  # noqa: RUF012
    classes: int = 2

    def environments(self):
        return [f"seen{i}" for i in range(len(self.sizes) - 1)], ["unseen"]

    def signature(self, root):
        return Signature((2, 6, 6), self.classes)

    def draw(self, root, key):
        found = []
        for i, (name, size) in enumerate(zip(sum(self.environments(), []), self.sizes, strict=True)):  # noqa: RUF017
            rng = stream(*key, name)
            y = rng.integers(self.classes, size=size)
            x = (rng.normal(size=(size, 2, 6, 6)) + 0.3 * y[:, None, None, None]).astype(np.float32)
            found.append(self.environment(name, x, y, 1000 * i + np.arange(size)))
        return Draw(found[:-1], found[-1:], self.classes)


DATA_SETS.add("test_pictures", Pictures)

EVERY_METHOD = [
    {"method": name, **({"mechanism": "A1+A2"} if METHODS[name].needs_mechanism else {})}
    for name in METHODS.names()
    if METHODS[name].__module__.startswith("study.") and name != "tied-oracle"  # which needs coloured images
]
BASE = {
    "replicates": 1,
    "trials": 3,
    "data": {"name": "teacher_anticausal", "samples": 200, "features": 6},
    "network": {"name": "mlp", "width": 8},
    "training": {},
    "search": {
        "lr": {"log_uniform": [3e-3, 3e-2]},
        "weight_decay": {"log_uniform": [1e-4, 1e-2]},
        "penalty_weight": {"log_uniform": [1, 1e4]},
        "warmup_fraction": {"uniform": [0.1, 0.9]},
        "environment_weight": {"log_uniform": [0.1, 10]},
        "batch_size": 16,
        "steps": 12,
    },
    "arms": ["erm", "A1", "A2"],
    "evaluation": {"probe_samples": 16, "curve_samples": 16, "curve_points": 3},
    "adaptation": {"samples": 16, "steps": 3, "learning_rates": [0.01, 0.1]},
    "probes": {"samples": 16, "folds": 2},
}


def tiny_protocol(folder, **changes):
    document = {
        "version": 1,
        "title": "tiny",
        "defaults": BASE,
        "profiles": {"p": {"seed": 5, "experiments": {"tiny": changes}}},
    }
    path = Path(folder) / "protocol.yaml"
    path.write_text(json.dumps(document, indent=1))
    return load_protocol(path, "p", Path(folder))


def search(folder, protocol, strategy=None, device=CPU, site=None, checkpoint=None):
    """Train the first replicate as one stack. Returns the site, the replicate and its records by run id."""
    replicate = plan.replicates(protocol)[0]
    site = site or Workspace(Path(folder), device, Store(Path(folder) / "runs"))
    trials = tuple(range(replicate.experiment.trials))
    unit = Unit(replicate, trials, strategy or Stacking(stack_size=len(trials)))
    records = run_unit(site, unit, {run.id for run in unit.runs}, checkpoint or ResumeState())
    return site, replicate, {record.id: record for record in records}


def work_through(store, data, device=CPU):
    """What a frozen store lacks, as one worker would do it. Returns the store's records by id."""
    with patch("study.execution.worker.tune_process"), Claims(store) as claims:
        worker = Worker(store.lock(), store, data, device)
        queue = WorkQueue(Contents(store), data)
        while task := queue.take(claims):
            assert not [
                record.message for record in worker.run(task, bool, bool) if record.status == "failed"
            ]
            queue.finish(task)
    return {record.id: record for path in store.shard_paths() for record in read_records(path)}
