"""Batches that are read ahead, against those that are held in memory."""

import threading
from itertools import count

import pytest
import torch

from study.data.io.decoded import DiskRows
from study.store.lock import Stacking
from study.trainers.feed import NOT_PINNED, Feed
from study.trainers.resume import ResumeState, Stopped
from tests.data.made_up import write_folders
from tests.tiny_study import CPU, search, tiny_protocol
from tests.trainers.pretend_gpu import pretend_gpu
from tests.trainers.test_real_gpu import DOMAINS, GPU


@pytest.fixture(autouse=True)
def however_small(monkeypatch):
    monkeypatch.setattr("study.trainers.feed.FEWEST_BYTES", 0)


@pytest.fixture
def protocol(tmp_path):
    write_folders(tmp_path / "pets", ["home", "street", "zoo"], ["cat", "dog"], 5)
    changes = {"data": DOMAINS | {"size": 8}, "search": {"batch_size": 4}}
    return tiny_protocol(tmp_path, arms=["erm", "A1"], **changes)


def test_later_steps_are_read_before_they_are_asked_for_and_fail_only_then():
    reached = threading.Event()
    read = []

    def rows(step, out):
        read.append(step)
        if step == 2:
            reached.set()
            raise OSError
        return torch.tensor(step)

    feed = Feed(rows, 3, CPU, ahead=2)
    assert feed(0) == 0 and reached.wait(10) and feed(1) == 1
    with pytest.raises(OSError):
        feed(2)
    assert sorted(read) == [0, 1, 2]


@pytest.mark.parametrize("thread_safe", [True, False])
def test_streaming_and_stops_change_no_bit(tmp_path, monkeypatch, protocol, thread_safe):
    expected = search(tmp_path, protocol)[2]
    threads = set()
    read = DiskRows.__getitem__
    monkeypatch.setenv("GIRM_MEMORY_MB", "0")
    monkeypatch.setattr(DiskRows, "thread_safe", thread_safe)
    monkeypatch.setattr(DiskRows, "__getitem__", lambda *a: threads.add(threading.get_ident()) or read(*a))
    ticks = count(1)
    path = tmp_path / "state"
    for _ in range(2):
        with pytest.raises(Stopped):
            search(tmp_path, protocol, checkpoint=ResumeState(path, lambda: next(ticks) % 3 == 0))
    found = search(tmp_path, protocol, checkpoint=ResumeState(path))[2]
    assert [(r.metrics, r.curve) for r in found.values()] == [(r.metrics, r.curve) for r in expected.values()]
    assert (len(threads) > 1) == thread_safe


def test_without_pinned_memory_a_run_goes_on_and_says_so_after_a_stop(tmp_path, monkeypatch, protocol):
    def refusing(*args, pin_memory=False, empty=torch.empty, **options):
        if pin_memory:
            raise RuntimeError("CUDA error: out of memory")
        return empty(*args, **options)

    monkeypatch.setenv("GIRM_MEMORY_MB", "0")
    stacking = Stacking(stack_size=3, graph=True)
    path = tmp_path / "state"
    with pretend_gpu():
        with monkeypatch.context() as patch, pytest.raises(Stopped):
            patch.setattr(torch, "empty", refusing)
            search(tmp_path, protocol, stacking, GPU, checkpoint=ResumeState(path, lambda: True))
        records = search(tmp_path, protocol, stacking, GPU, checkpoint=ResumeState(path))[2].values()
    assert all(record.details["fallbacks"] == [NOT_PINNED] for record in records)
