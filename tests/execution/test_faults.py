"""Dead workers, failing units, and bad disks lose nothing that was finished."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest

from study.errors import RunError
from study.execution.local import ATTEMPTS
from study.execution.workers import describe_exit
from study.files.writing import write_whole
from study.store.contents import Contents
from study.store.folder import Store
from tests.execution.harness import RUNS, command, files, frozen, records, run


def begun(orders):
    return sorted(int(line.split()[0]) for line in (orders / "log").read_text().splitlines())


@pytest.mark.parametrize(("order", "said"), [("die-once", "SIGKILL"), ("raise-once", "ordered to fail")])
def test_a_passing_fault_is_made_good_in_the_same_command(runs, orders, unbroken, capsys, order, said):
    (orders / order).touch()
    run(runs)
    assert said in capsys.readouterr().err
    assert begun(orders) == [0, 1, 1, 2]
    assert records(runs) == unbroken


@pytest.mark.parametrize(("order", "said"), [("die", "its worker was killed"), ("raise", "ordered to fail")])
@pytest.mark.usefixtures("no_report")
def test_a_unit_that_keeps_failing_is_recorded_and_the_rest_go_on(girm, runs, orders, order, said):
    (orders / order).touch()
    answer = girm(*command(runs))
    assert answer.status == 1
    assert "6 runs failed" in answer.err
    assert begun(orders) == [0, *[1] * ATTEMPTS, 2]
    status = girm("status", "--runs", runs, "--json").json
    assert (status["done"], status["failed"], status["pending"]) == (12, 6, 0)
    assert status["followups"] == {"done": 2, "diverged": 0, "failed": 1, "pending": 0}
    assert said in girm("status", "--runs", runs).out

    (orders / order).unlink()
    assert girm(*command(runs)).status == 0
    status = girm("status", "--runs", runs, "--json").json
    assert (status["done"], status["failed"], status["superseded"], status["failures"]) == (RUNS, 0, 0, {})


def test_workers_that_cannot_start_blame_no_unit(runs, orders):
    (orders / "stillborn").touch()
    with pytest.raises(RunError, match=r"workers cannot start.*status 9"):
        run(runs, workers=1)
    assert records(runs) == {}


def test_a_write_that_fails_halfway_stops_the_command_and_loses_nothing(girm, runs, orders, unbroken):
    (orders / "fill").touch()
    answer = girm(*command(runs, "--workers", "1"))
    assert answer.status == 1
    assert "File too large. Free some space" in answer.err
    assert str(runs) in answer.err
    assert records(runs) == {name: record for name, record in unbroken.items() if record.replicate == 0}
    assert not list(runs.rglob("*.tmp"))
    (orders / "fill").unlink()
    run(runs)
    assert records(runs) == unbroken


# One process, because each start imports torch.
ON_A_SMALL_DISK = """
import shutil, subprocess, sys
from girm import cli
disk, copy, *sys.argv[1:] = sys.argv[1:]
for options in ("size=80k", "remount,ro", "remount,rw,size=10m"):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk], check=True)
    try:
        cli.main()
    except SystemExit as stop:
        print("status", stop.code)
shutil.copytree(disk, copy)
"""


def test_a_read_only_disk_is_named(girm, runs, monkeypatch):
    def refuse(_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "fsync", refuse)
    answer = girm(*command(runs))
    assert answer.status == 1 and str(runs) in answer.err and "Read-only file system" in answer.err
    assert files(runs) == {}


@pytest.mark.slow
def test_a_full_disk_and_then_a_read_only_one(tmp_path, unbroken):
    private = ["unshare", "--map-root-user", "--mount"]
    probe = [*private, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    disk = tmp_path / "disk"
    disk.mkdir()
    arguments = [*command(disk / "runs"), "--reports", tmp_path / "report"]
    script = [sys.executable, "-c", ON_A_SMALL_DISK, disk, tmp_path / "copy", *arguments]
    answer = subprocess.run([*private, *script], capture_output=True, text=True)
    statuses = [line for line in answer.stdout.splitlines() if line.startswith("status")]
    assert statuses == ["status 1", "status 1", "status 0"], answer.stderr
    assert "No space left on device. Free some space" in answer.stderr
    assert "Read-only file system. Mend the permissions" in answer.stderr
    assert "Traceback" not in answer.stderr
    assert records(tmp_path / "copy/runs") == unbroken


@pytest.mark.parametrize("option", ["--runs", "--reports"])
def test_a_folder_that_cannot_be_made_is_refused_before_any_work(girm, runs, tmp_path, option):
    (tmp_path / "file").touch()
    answer = girm(*command(runs, option, tmp_path / "file/below"))
    assert answer.status == 2
    assert f"{option}: expected a folder" in answer.err
    assert not runs.exists()


def test_what_a_kill_leaves_is_ignored_and_then_removed(runs, unbroken, unbroken_store):
    store = frozen(runs)
    name = next(iter(unbroken.values())).unit
    whole = unbroken_store.shard_paths()[0].read_bytes()
    for litter in (
        f"shards/.{'0123' * 8}.tmp",
        f"weights/.{'4567' * 8}.tmp",
        f"scratch/{name}.cpu.checkpoint",
        "scratch/0000000000000000.cpu.checkpoint",
        "scratch/weights/0000000000000000.safetensors",
        f"scratch/claims/{name}.0",
    ):
        write_whole(runs / litter, whole[: len(whole) // 2])
    run(runs)
    assert records(runs) == unbroken
    assert files(store.scratch) == {}
    assert not list(runs.rglob("*.tmp"))
    write_whole(store.scratch / "weights" / f"{next(iter(unbroken))}.safetensors", b"after the last shard")
    run(runs)
    assert files(store.scratch) == {}


def test_lost_weights_are_retrained(finished, unbroken):
    weights = files(finished / "weights")
    index = Contents(Store(finished)).index
    for name in index.loc[index["kind"] == "followup", "shard"]:
        (finished / "shards" / name).unlink()
    for number, name in enumerate(weights):
        (finished / "weights" / name).write_bytes(weights[name][: 40 * number])
    run(finished)
    assert records(finished) == unbroken
    assert files(finished / "weights") == weights


def test_a_death_is_named_on_a_system_without_sigkill(monkeypatch):
    monkeypatch.delattr(signal, "SIGKILL")
    assert "status 3" in describe_exit(3)
