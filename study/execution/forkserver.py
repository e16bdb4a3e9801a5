"""Where workers come from: one process that has imported torch, and forks them in milliseconds.

It never computes, so it holds no OpenMP threads, which do not survive a fork. No torch here: a command
opens the fork server first, and the two then import at the same time.
"""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker
from typing import Any

from study.execution.signals import withheld

PRELOADED = ["study.execution.preload"]
TETHERED = "GIRM_FORKSERVER_TETHERED"  # tells the server to end when the command does


def start_forkserver(device: str = "cpu") -> Any:
    """Gives a context of `multiprocessing`. It returns at once, and costs nothing when called again.

    A GPU's worker is always spawned afresh: one imported module that asks for CUDA would spoil every fork.
    """
    if os.name == "posix":
        with withheld():
            resource_tracker.ensure_running()  # first and apart, because it unblocks the signals
    if sys.platform != "linux" or device.lower().startswith("cuda"):
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(PRELOADED)
    try:
        with withheld(), _server_environment():
            forkserver.ensure_running()
    except OSError:  # its socket's path is too long under some clusters' TMPDIR
        return multiprocessing.get_context("spawn")
    return multiprocessing.get_context("forkserver")


@contextmanager
def _server_environment() -> Iterator[None]:
    """The server would otherwise import from the current folder first, and might find another `study`."""
    wanted = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
    if threading.current_thread() is threading.main_thread():
        wanted[TETHERED] = "1"  # Linux ties a process to the thread that started it
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted:
            del os.environ[name]
        os.environ.update(before)
