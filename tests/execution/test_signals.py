"""Real processes, stopped and killed."""

import os
import signal
import time

import pytest

from scripts.kill_test import await_no_survivors, kill_test, survivors
from tests.execution.harness import FAULTS, TINY, command, files, launch, records, run, until


def held_midway(runs, orders):
    (orders / "hold").touch()
    process = launch(command(runs, "--plugin", FAULTS))
    until((orders / "held").exists)
    return process


# A terminal signals the whole group, and `kill` the parent alone.
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), pytest.param(os.kill, signal.SIGTERM, marks=pytest.mark.slow)],
)
def test_a_signal_saves_the_work_and_says_how_to_resume(runs, orders, unbroken, send, number):
    process = held_midway(runs, orders)
    send(process.pid, number)
    out, err = process.communicate(timeout=60)
    await_no_survivors(process.pid)
    assert (process.returncode, out) == (128 + number, "")
    assert "the same command resumes" in err
    assert "Traceback" not in err
    assert not list(runs.glob("scratch/claims/*"))

    (orders / "hold").unlink()
    run(runs)
    attempts = [line.split()[2] for line in (orders / "log").read_text().splitlines() if line[0] == "1"]
    assert attempts == ["fresh", "resumed"]
    assert records(runs) == unbroken


def test_ctrl_c_while_torch_is_imported(runs):
    process = launch(command(runs))
    until(lambda: len(survivors(process.pid)) > 2)  # the fork server has just been started
    time.sleep(0.3)
    os.killpg(process.pid, signal.SIGINT)
    _, err = process.communicate(timeout=60)
    await_no_survivors(process.pid)
    assert process.returncode == 130
    (line,) = err.splitlines()
    assert "resumes" in line


def test_killing_the_parent_alone_leaves_no_worker_and_no_wait(
    runs, orders, unbroken, unbroken_store, capsys
):
    process = held_midway(runs, orders)
    process.kill()
    await_no_survivors(process.pid)
    assert list(runs.glob("scratch/claims/*"))
    (orders / "hold").unlink()
    run(runs)  # before the dead command has even been reaped
    process.communicate()
    assert "waiting" not in capsys.readouterr().err
    assert records(runs) == unbroken
    assert files(runs / "weights") == files(unbroken_store.weights)


@pytest.mark.slow  # the test above, and those of test_faults.py, kill at chosen moments
def test_random_kills(tmp_path):
    assert kill_test([str(TINY), "--profile", "tiny"], 5, 0, tmp_path).total() == 5
