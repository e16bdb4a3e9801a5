"""A plugin that makes workers misbehave, as the files in the folder $GIRM_TEST_FAULTS order.

Each fault hits the search of replicate 1. `log` gets a line for every unit that a worker begins.
"""

import multiprocessing
import os
import resource
import signal
import time
from dataclasses import replace
from pathlib import Path

from study.execution import runners, workspace

orders = Path(os.environ["GIRM_TEST_FAULTS"])
run_unit = runners.OWN.run_unit
Loaded = workspace.Loaded


def consumed(name):
    try:
        (orders / name).unlink()
    except FileNotFoundError:
        return False
    return True


def faulty_unit(workspace, unit, wanted, resume):
    with (orders / "log").open("a") as file:
        file.write(f"{unit.replicate.index} {os.getpid()} {'resumed' if resume.pieces else 'fresh'}\n")
    if unit.replicate.index == 1:
        if consumed("die-once") or (orders / "die").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if consumed("raise-once") or (orders / "raise").exists():
            raise ArithmeticError("ordered to fail")
        if (orders / "fill").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        if (orders / "hold").exists():
            hold_midway(resume)
    return run_unit(workspace, unit, wanted, resume)


def slow_data(*arguments):
    """As when features are extracted: it takes until the order is lifted."""
    while (orders / "slow-data").exists():
        time.sleep(0.02)
    return Loaded(*arguments)


def hold_midway(resume):
    """In the middle of a stack, wait until the order is lifted or the worker is asked to stop."""
    should_stop = resume.should_stop

    def wait():
        if resume.live and (orders / "hold").exists():
            (orders / "held-by").write_text(os.environ.get("SLURM_JOB_ID", ""))
            (orders / "held-by").replace(orders / "held")
            while (orders / "hold").exists() and not should_stop():
                time.sleep(0.02)
        return should_stop()

    resume.should_stop = wait


print("a plugin's chatter, which must not reach standard output")
if multiprocessing.parent_process():
    (orders / f"worker-{os.getpid()}").touch()
    if (orders / "stillborn").exists():
        os._exit(9)
    runners.OWN = replace(runners.OWN, run_unit=faulty_unit)
    workspace.Loaded = slow_data
