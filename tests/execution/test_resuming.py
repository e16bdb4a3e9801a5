"""Stopping inside a unit and resuming from its saved state changes no bit."""

import json
from itertools import count

import pytest
import torch
from safetensors.torch import load

from girm.extend import ArrayData, Signature
from study.data import DATA_SETS
from study.execution.queue import WorkQueue
from study.execution.worker import Worker
from study.store.claims import Claims
from study.store.contents import Contents
from study.trainers import resume
from study.trainers.stacked import loop
from tests.execution.harness import CPU, PROBED, command, edited, files, frozen, records, run


class Specks(ArrayData):
    def environments(self):
        return ["a", "b"], ["c"]

    def signature(self, root):
        return Signature((1, 4, 4), 2)

    def rows(self, root, environment, rng):
        x = rng.normal(size=(100, 1, 4, 4))
        return x, (x.sum((1, 2, 3)) > 0).astype(int)


ONE_REPLICATE = ("replicates: 3", "replicates: 1")
STATEFUL = ("[erm, A1, A2]", "[erm, groupdro, {mechanism: A1+A2, options: {balanced: true}}]")
CASES = {
    # Runs of unequal length in one stack, which shrinks as they end.
    "stack": [ONE_REPLICATE, STATEFUL, ("trials: 2", "trials: 3"), ("steps: 12", "steps: {choice: [5, 8]}")],
    "batch-norm": [
        ONE_REPLICATE,
        STATEFUL,
        ("trials: 2", "trials: 1"),
        ("steps: 12", "steps: 5"),
        ("name: mlp, depth: 1", "name: convnet, channels: 2, norm: batch"),
        ("teacher_anticausal\n      train: [0.95, 0.8]\n      test: [0.1]\n      samples: 120", "specks"),
    ],
}


@pytest.fixture
def here(monkeypatch):
    """Lets a `Worker` live in this process, and look up after every step."""
    monkeypatch.setattr(DATA_SETS, "_entries", DATA_SETS._entries | {"specks": Specks})
    monkeypatch.setattr("study.execution.worker.tune_process", lambda threads: None)
    monkeypatch.setattr(loop, "MAX_BURST", 1)


def work_through(store, after_stop=None):
    """Each attempt has a new worker, so only the saved state carries over. Returns the steps trained."""
    queue = WorkQueue(Contents(store), store.root)
    steps = []

    def attempt(task):
        before = len(steps)
        looks = count(1)

        def should_stop():
            return bool(after_stop) and (len(steps) >= before + 2 or next(looks) >= 4)

        return Worker(store.lock(), store, store.root, CPU).run(task, should_stop, steps.append)

    with Claims(store) as claims:
        for _ in range(200):
            if not (task := queue.take(claims)):
                return sum(steps)
            if attempt(task):
                queue.finish(task)
            else:
                after_stop(next(store.scratch.glob("*.checkpoint")))
                queue.retry(task)
    raise AssertionError("resuming makes no progress")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("here")
def test_stopping_after_every_other_step(tmp_path, case):
    protocol = edited(tmp_path / "protocol.yaml", PROBED, *CASES[case])
    whole = frozen(tmp_path / "whole", protocol)
    broken = frozen(tmp_path / "broken", protocol)
    saved = set()

    def note(path):
        saved.update(load(path.read_bytes()[resume.CHECKSUM_BYTES :]))

    assert work_through(broken, note) == pytest.approx(work_through(whole))  # no step is trained twice
    assert {record.status for record in records(whole.root).values()} == {"done"}
    assert records(broken.root) == records(whole.root)
    assert files(broken.weights) == files(whole.weights)
    expected = ["moment/1", "state/log_q", "state/scales", "equation 3", "probe"]
    if case == "batch-norm":
        expected.append("buffer/")
    for part in expected:
        assert any(part in name for name in saved), part


@pytest.mark.usefixtures("here")
def test_a_saved_state_with_one_wrong_bit_is_not_used(tmp_path):
    path = tmp_path / "checkpoint"
    first = resume.ResumeState(path)
    first.pieces["piece"] = {"weight": torch.arange(4.0)}
    first.save()
    assert resume.ResumeState(path).pieces["piece"]["weight"].tolist() == [0, 1, 2, 3]
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert resume.ResumeState(path).pieces == {}


def test_the_state_is_saved_at_least_once_a_minute(tmp_path):
    state = resume.ResumeState(tmp_path / "checkpoint")
    state.tick()
    assert not state.path.exists()
    state.saved_at -= 45
    state.tick()
    assert state.path.exists()


@pytest.mark.usefixtures("no_report")
def test_max_minutes_stops_inside_a_unit_and_the_same_command_resumes(girm, runs, orders, unbroken):
    (orders / "hold").touch()
    answer = girm(*command(runs, "--max-minutes", "0.03", "--json"))
    assert (answer.status, answer.json["finished"]) == (0, False)
    (orders / "hold").unlink()
    assert girm(*command(runs, "--max-minutes", "5", "--json")).json["finished"]
    assert records(runs) == unbroken


def test_a_stop_before_any_run_still_reports(girm, runs):
    answer = girm(*command(runs, "--max-minutes", "0", "--json"))
    assert (answer.status, answer.json["pending"]) == (0, 18)
    assert json.loads((runs.parent / "report/results.json").read_text())["provisional"]


def test_a_finished_store_is_left_as_it_is(finished):
    before = files(finished)
    run(finished)
    assert files(finished) == before


@pytest.mark.usefixtures("no_report")
def test_resuming_on_another_kind_of_device_is_disclosed(girm, runs):
    store = frozen(runs)
    lock = json.loads((runs / "lock.json").read_text())
    lock["execution"]["device"] = "cuda"
    lock["software"]["torch"] = "1.0"
    for stacking in lock["execution"]["tactics"]["teacher"].values():
        stacking["graph"] = True
    (runs / "lock.json").write_text(json.dumps(lock))
    answer = girm(*command(runs, "--device", "cpu"))
    assert answer.status == 0
    assert "cuda" in answer.err
    assert Contents(store).finished
    notes = girm("status", "--runs", runs, "--json").json["fallbacks"]
    assert [count for note, count in notes.items() if "cpu" in note and "cuda" in note] == [18 + 3]
    assert any("frozen for torch 1.0" in note for note in notes)


@pytest.mark.usefixtures("no_report")
def test_auto_keeps_a_store_on_the_cpu_that_it_was_frozen_for(girm, runs, unbroken, monkeypatch):
    frozen(runs)
    monkeypatch.setattr("study.devices.find_device", lambda asked: torch.device("cuda"))
    assert "--device cuda" in girm(*command(runs)).err
    assert records(runs) == unbroken
