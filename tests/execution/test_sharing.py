"""However the work is divided, the records are the same, and none is made twice."""

import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from study.execution import capacity
from study.execution.forkserver import start_forkserver
from study.execution.share import Share
from study.protocol.plan import Replicate
from study.store import claims
from study.store.claims import Claims
from study.store.folder import Store
from study.store.shards import encode, read_records
from tests.execution.harness import CPU, PROBED, RUNS, command, edited, files, frozen, records, run, until
from tests.synthetic_store import experiment


def log(orders):
    return [line.split() for line in (orders / "log").read_text().splitlines()]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    return [run(folder / str(i), share=Share(i, 3)).root for i in (1, 2, 3)]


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


def test_three_merged_shards_give_the_same(girm, shards, runs, unbroken, unbroken_store):
    assert [{record.replicate for record in records(shard).values()} for shard in shards] == [{0}, {1}, {2}]
    before = [files(shard) for shard in shards]
    partial = girm("merge", *shards[:2], "--runs", runs, "--json").json
    assert (partial["finished"], partial["pending"], partial["copied"]) == (False, 6, 4)
    whole = girm("merge", *shards, unbroken_store.root, "--runs", runs, "--json").json
    assert (whole["finished"], whole["done"], whole["copied"]) == (True, RUNS, 2)
    assert records(runs) == unbroken
    assert files(runs / "weights") == files(unbroken_store.weights)
    assert [files(shard) for shard in shards] == before


def test_a_shard_writes_no_report(girm, runs):
    answer = girm(*command(runs, "--shard", "2/3"))
    assert answer.status == 0
    assert "Shard 2/3 is finished, with 6 runs" in answer.out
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


def another_protocol(copy):
    shutil.rmtree(copy)
    frozen(copy, edited(copy.with_name("other.yaml"), ("seed: 7", "seed: 8")))


def another_history(copy):
    frozen(copy, edited(copy.with_name("other.yaml"), ("seed: 7", "seed: 8")), "there")
    frozen(copy, amend="and back")


def another_device(copy):
    (copy / "lock.json").write_text((copy / "lock.json").read_text().replace('ce": "cpu"', 'ce": "cuda"'))


def another_result(copy):
    path = next(path for path in Store(copy).shard_paths() if read_records(path)[0].kind == "run")
    first, *rest = read_records(path)
    path.write_bytes(encode([replace(first, metrics=first.metrics | {"worst_case_error": 1.5}), *rest]))


def a_damaged_shard(copy):
    Store(copy).shard_paths()[0].write_bytes(b"")


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (another_protocol, 2, "+seed: 8"),
        (another_history, 2, "other amendments"),
        (another_device, 2, "frozen for cuda"),
        (another_result, 2, "conflicting records"),
        (a_damaged_shard, 1, "is damaged"),
        (shutil.rmtree, 2, "is not a run store"),
    ],
)
def test_a_refused_merge_writes_nothing(girm, shards, runs, tmp_path, change, status, message):
    change(shutil.copytree(shards[0], tmp_path / "copy"))
    answer = girm("merge", *shards, tmp_path / "copy", "--runs", runs)
    assert (answer.status, runs.exists()) == (status, False)
    assert message in answer.err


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


def test_another_host_s_claim_holds_until_its_lease_ends(runs, monkeypatch):
    store = Store(runs)
    with monkeypatch.context() as patch:
        patch.setattr(claims, "host", lambda: "elsewhere")
        far = Claims(store)
    with far, Claims(store) as near, Claims(store) as third:
        assert far.take("unit")
        far.lock.release()  # locks need not reach across hosts
        assert not near.take("unit")
        assert near.take("another")
        long_ago = time.time() - claims.LEASE_SECONDS - 10
        os.utime(far.commands / far.token, (long_ago, long_ago))
        assert near.take("unit")
        assert not third.take("unit")
        assert third.others() == [near.token]
        near.release("unit")
        assert third.take("unit")


def test_of_many_that_race_for_a_dead_command_s_unit_one_wins(runs):
    store = Store(runs)
    with Claims(store) as dead:
        dead.take("unit")
        dead.held.clear()
    racers = [Claims(store).__enter__() for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda racer: racer.take("unit"), racers)) == 1
    for racer in racers:
        racer.__exit__()


@pytest.mark.parametrize(
    ("device", "workers", "expected"),
    [
        ("cuda", None, [0, 1, 2, 3]),
        ("cuda", 2, [0, 1]),
        ("cuda", 6, [0, 1, 2, 3, 0, 1]),
        ("cuda:2", None, [2]),
    ],
)
def test_each_gpu_gets_a_worker(monkeypatch, device, workers, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert capacity.worker_devices(torch.device(device), workers) == [
        torch.device("cuda", i) for i in expected
    ]
    assert capacity.worker_devices(CPU, 3) == [CPU] * 3


def test_no_more_workers_start_than_there_is_work_for(runs, orders):
    run(runs, workers=16, share=Share(1, 3))
    assert len(list(orders.glob("worker-*"))) == 1


def test_no_more_workers_start_than_there_is_memory_for(runs, orders, monkeypatch, capsys):
    monkeypatch.setattr(capacity, "free_memory", lambda: 100 * 2**20)
    run(runs, workers=3)
    assert "memory for 1 of 3 workers" in capsys.readouterr().err
    assert len({pid for _, pid, _ in log(orders)}) == 1


@pytest.mark.parametrize(
    ("line", "limit"),
    [("0::/slurm/job", "slurm/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_job_s_memory_limit_counts(tmp_path, monkeypatch, line, limit):
    for name, text in {"meminfo": "MemTotal: 99999999 kB\nMemAvailable: 8000000 kB", "own": line}.items():
        (tmp_path / name).write_text(text)
    for name, path in {"MEMINFO": "meminfo", "OWN_CGROUP": "own", "CGROUPS": "."}.items():
        monkeypatch.setattr(capacity, name, tmp_path / path)
    monkeypatch.setattr(capacity, "_peak_memory", lambda: 10**9)
    assert capacity.workers_in_memory(10**9) == 4
    (tmp_path / limit).parent.mkdir(parents=True)
    (tmp_path / limit).write_text(f"{5 * 10**9}\n")
    assert capacity.workers_in_memory(10**9) == 2


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOTSUP])
def test_where_no_lock_is_to_be_had_the_lease_decides(runs, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    with Claims(Store(runs)) as first, Claims(Store(runs)) as second:
        assert first.take("unit")
        monkeypatch.setattr(claims.FileLock, "acquire", refuse)
        with Claims(Store(runs)) as third:
            assert third.take("other") and not (second.take("unit") or third.take("unit"))
