"""The life of a worker process, and the messages that it exchanges with the command."""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import torch

from study import plugins
from study.errors import InputError, RunError
from study.execution.signals import STOPS
from study.execution.worker import Worker
from study.files.writing import explain
from study.store.folder import Store
from study.store.lock import Lock

REPORT_SECONDS = 0.2  # between a worker's reports of its progress

# The command sends a task, or STOP. A worker sends READY, and for each task `Progress` and then its records.
STOP = "stop"
READY = "ready"


class Progress(NamedTuple):
    work: float  # since the last report
    arm: str  # that the worker is busy with, if with one alone


class Fault(NamedTuple):
    """An error that every other task would meet too."""

    message: str


@dataclass(frozen=True)
class Setup:
    """What a new process needs in order to see what the command sees."""

    lock: Lock
    runs: Path
    data: Path
    plugin_files: list[Path]
    plugin_modules: list[str]
    environment: dict[str, str]


def serve(pipe: Connection, device: torch.device, setup: Setup) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    for number in (*STOPS, signal.SIGUSR2):  # the last is Slurm's warning of a time-out
        # The command decides when to stop. A script would inherit SIG_IGN, and a blocked signal.
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.environ.clear()  # the fork server's may be older
    os.environ.update(setup.environment)
    os.dup2(2, 1)  # a plugin's prints must not spoil --json
    with suppress(EOFError, ConnectionError):
        try:
            plugins.load(setup.plugin_files, setup.plugin_modules)
            worker = Worker(setup.lock, Store(setup.runs), setup.data, device)
            pipe.send(READY)
            while True:
                task = pipe.recv()
                if task == STOP:  # it came after its task had ended
                    continue
                reporter = _Reporter(pipe)
                records = worker.run(task, reporter.should_stop, reporter.advance, reporter.working_on)
                reporter.send()
                pipe.send(records)
        except (InputError, RunError, OSError) as error:
            pipe.send(Fault(explain(error) if isinstance(error, OSError) else str(error)))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


class _Reporter:
    """A worker's end of the pipe during one task. Every call shows the command that the task is not stuck."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe
        self.arm: str | None = None
        self.unreported = 0.0
        self.sent_at = time.monotonic()

    def should_stop(self) -> bool:
        self.advance(0.0)
        return self.pipe.poll()

    def advance(self, work: float) -> None:
        self.unreported += work
        if time.monotonic() - self.sent_at >= REPORT_SECONDS:
            self.send()

    def working_on(self, arm: str) -> None:
        """Another arm is reported at once, because its code may never return."""
        if arm == self.arm:
            self.advance(0.0)
        else:
            self.arm = arm
            self.send()

    def send(self) -> None:
        self.pipe.send(Progress(self.unreported, self.arm or ""))
        self.unreported = 0.0
        self.sent_at = time.monotonic()
