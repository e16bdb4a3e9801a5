"""A store that a login node froze for GPUs, and that nodes with several models of GPU then fill."""

import json
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from study.execution.freeze import freeze
from study.execution.queue import WorkQueue
from study.execution.worker import Worker
from study.protocol.resolution.resolve import load_protocol
from study.replay.retraining import replay
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.folder import Store
from tests.audit.forge import Case
from tests.tiny_study import BASE, work_through
from tests.trainers.pretend_gpu import pretend_gpu

GPU = torch.device("cuda", 0)


@contextmanager
def node(model):
    with pretend_gpu(), patch("torch.cuda.get_device_name", return_value=model):
        yield


@pytest.fixture
def case(tmp_path):
    experiment = {"trials": 1, "arms": ["erm", "A2"], "adaptation": {"steps": 2, "joint": False}}
    defaults = BASE | {"search": BASE["search"] | {"steps": 4}}
    profiles = {"p": {"seed": 5, "experiments": {"e": experiment}}}
    path = tmp_path / "p.yaml"
    path.write_text(json.dumps({"version": 1, "title": "t", "defaults": defaults, "profiles": profiles}))
    with patch("torch.cuda.is_available", return_value=False):
        freeze(Store(tmp_path / "runs"), load_protocol(path, "p", tmp_path), tmp_path, GPU)
    return Case(tmp_path)


def replayed(case, run, model):
    with node(model):
        (found,) = replay(Contents(case.store), [run.id], case.root, GPU)
    assert found.differences
    return found


def test_records_name_their_gpu_and_only_that_model_can_contradict_them(case):
    with node("A100"):
        records = work_through(case.store, case.root, GPU)
    assert "gpu" not in case.store.lock().hardware
    assert {record.details["gpu"] for record in records.values()} == {"A100"}

    sda = case.record(kind="sda")
    run = records[sda.subject]
    forged = replace(run, metrics=run.metrics | {"weight_norm": -1.0})
    case.rewrite(run, forged)
    assert replayed(case, run, "A100").contradicts
    assert not replayed(case, run, "H100").contradicts

    unnamed = {key: value for key, value in run.details.items() if key != "gpu"}
    case.rewrite(run, replace(forged, details=unnamed))
    assert "not recorded" in replayed(case, run, "A100").departures[0]

    case.rewrite(run, run)
    elsewhere = replace(sda, metrics=dict.fromkeys(sda.metrics, -1.0), details=sda.details | {"gpu": "H100"})
    case.rewrite(sda, elsewhere)
    assert not replayed(case, run, "A100").contradicts


def test_each_model_keeps_checkpoints_of_its_own(case):
    with patch("study.execution.worker.tune_process"), Claims(case.store) as claims:
        task = WorkQueue(Contents(case.store), case.root).take(claims)
        for model in ("A100", "H100", "A100"):
            with node(model):
                assert not Worker(case.store.lock(), case.store, case.root, GPU).run(task, lambda: True, bool)
    assert len(list(case.store.scratch.glob("*.checkpoint"))) == 2
