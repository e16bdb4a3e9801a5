"""However the work is divided, the records are the same, and none is made twice."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.execution.forkserver import start_forkserver
from study.execution.share import Share
from study.protocol.plan import Replicate
from study.store.claims import Claims
from study.store.folder import Store
from tests.execution.harness import PROBED, command, edited, files, records, run, until
from tests.synthetic_store import experiment


def log(orders):
    return [line.split() for line in (orders / "log").read_text().splitlines()]


def test_two_workers_give_one_worker_s_records(runs, orders, tmp_path):
    protocol = edited(tmp_path / "protocol.yaml", PROBED)
    run(runs, protocol, workers=2)
    assert len({pid for _, pid, _ in log(orders)}) == 2
    alone = run(tmp_path / "alone", protocol, workers=1)
    assert records(runs) == records(alone.root)
    assert "probe" in {record.kind for record in records(runs).values()}
    assert files(runs / "weights") == files(alone.weights)


def test_a_worker_that_is_spawned_as_for_a_gpu_gives_them_too(runs, unbroken, monkeypatch):
    monkeypatch.setattr("study.execution.workers.start_forkserver", lambda device: start_forkserver("cuda"))
    run(runs, workers=1, share=Share(1, 3))
    assert records(runs) == {name: record for name, record in unbroken.items() if record.replicate == 0}


def test_a_shard_writes_no_report(girm, runs):
    answer = girm(*command(runs, "--shard", "2/3", "--json"))
    assert (answer.status, answer.json["finished"], answer.json["done"]) == (0, True, 6)
    assert not (runs.parent / "report").exists()


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 40), st.integers(0, 100), st.integers(0, 1))
def test_shards_counted_from_0_or_1_cover_each_replicate_once(count, replicates, first):
    planned = [Replicate(None, experiment(replicates=100), index) for index in range(replicates)]
    parts = [Share.parse(f"{i}/{count}").of(planned) for i in range(first, count + first)]
    assert sorted(each.index for part in parts for each in part) == list(range(replicates))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@pytest.mark.parametrize("text", ["4/3", "1/0", "0/0", "2", "a/b", "-1/3"])
def test_other_shards_are_refused(girm, runs, text):
    answer = girm(*command(runs, f"--shard={text}"))
    assert answer.status == 2
    assert "expected i/n" in answer.err


def test_two_commands_share_the_work(runs, orders, unbroken):
    (orders / "hold").touch()
    with ThreadPoolExecutor(2) as threads:
        commands = [threads.submit(run, runs, workers=1) for _ in range(2)]
        # One is held in replicate 1, so the other must have done all the rest, and now waits for it.
        until(lambda: len(Store(runs).shard_paths()) == 4 or any(each.done() for each in commands))
        assert not any(each.done() for each in commands)
        (orders / "hold").unlink()
        for each in commands:
            each.result()
    assert sorted(replicate for replicate, _, _ in log(orders)) == ["0", "1", "2"]
    assert records(runs) == unbroken
    assert len(Store(runs).locks()) == 1


def test_two_commands_that_miss_each_other_s_claims_still_count_nothing_twice(runs, unbroken, monkeypatch):
    monkeypatch.setattr(Claims, "take", lambda *_: True)
    with ThreadPoolExecutor(2) as threads:
        for each in [threads.submit(run, runs, workers=1) for _ in range(2)]:
            each.result()
    assert records(runs) == unbroken
