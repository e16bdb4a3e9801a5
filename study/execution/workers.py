"""Worker processes on this machine. Each has a pipe of its own, so one that dies takes no other with it."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from study import plugins
from study.errors import InputError, RunError
from study.execution import inputs
from study.execution.forkserver import start_forkserver
from study.execution.signals import STOPS, withheld
from study.execution.worker import Task, Worker
from study.files.writing import explain
from study.store.folder import Store
from study.store.lock import Lock
from study.store.shards import Record

REPORT_SECONDS = 0.2  # between a worker's reports of its progress
SILENT_SECONDS = 30.0  # without one, after which a worker may be stuck
FALSE_STARTS = 3  # workers in a row that die before they are ready
STOP = "stop"
SIGKILL = 9  # the module `signal` lacks it on Windows


@dataclass(frozen=True)
class Outcome:
    """How a task ended. With no records and no trouble, it was stopped and has saved its checkpoint."""

    task: Task
    records: Sequence[Record] = ()
    death: str = ""  # how its worker died
    fault: str = ""  # an error that every other task would meet too
    arm: str = ""  # that its worker was last busy with, if with one alone


@dataclass
class _Slot:
    device: torch.device
    process: Any = None
    pipe: Any = None
    task: Task | None = None
    ready: bool = False
    arm: str = ""  # that it is busy with, if with one alone
    heard_at: float = 0.0  # of `time.monotonic`


class LocalWorkers:
    """A worker starts when a task needs it, and another takes its place when it dies."""

    def __init__(self, lock: Lock, store: Store, data: Path, devices: Sequence[torch.device]) -> None:
        modules = plugins.modules_of(inputs.all_components(lock.protocol).values())
        self.settings = (lock, store, data, plugins.loaded_files(), modules, dict(os.environ))
        self.slots = [_Slot(device) for device in devices]
        self.work: dict[str, float] = {}  # what each task under way has reported, by `Task.unit`
        self.false_starts = 0

    @property
    def busy(self) -> int:
        return sum(slot.task is not None for slot in self.slots)

    @property
    def has_room(self) -> bool:
        return self.busy < len(self.slots)

    def silent(self, seconds: float) -> list[tuple[Task, str]]:
        """The tasks that have reported nothing for so long, each with the arm that it is busy with."""
        since = time.monotonic() - seconds
        return [(s.task, s.arm) for s in self.slots if s.task and s.ready and s.heard_at <= since]

    def submit(self, task: Task) -> None:
        slot = min((slot for slot in self.slots if slot.task is None), key=lambda slot: slot.process is None)
        if slot.process is None:
            context = start_forkserver(slot.device.type)
            slot.pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, slot.device, *self.settings))
            with withheld(), _without_main(), theirs:
                process.start()
            slot.process, slot.ready = process, False
        slot.task, self.work[task.unit] = task, 0.0
        slot.arm, slot.heard_at = "", time.monotonic()
        with suppress(OSError):  # it has died, as `collect` will find
            slot.pipe.send(task)

    def collect(self, timeout: float) -> Iterator[Outcome]:
        """The tasks that end, waiting at most `timeout` seconds for any news."""
        slots = {slot.pipe: slot for slot in self.slots if slot.process}
        for pipe in wait(list(slots), timeout):
            slot = slots[pipe]
            slot.heard_at = time.monotonic()
            try:
                kind, content = slot.pipe.recv()
            except (EOFError, OSError):
                kind, content = "death", self._retire(slot, grace=1.0)
                self.false_starts += not slot.ready
                if self.false_starts >= FALSE_STARTS:
                    kind, content = "fault", f"workers cannot start: the last one {content}"
            if kind == "ready":
                slot.ready, self.false_starts = True, 0
            elif slot.task and kind == "progress":
                work, slot.arm = content
                self.work[slot.task.unit] += work
            elif slot.task:
                outcome, slot.task = Outcome(slot.task, arm=slot.arm, **{kind: content}), None
                if any(record.status == "failed" for record in outcome.records):
                    self._retire(slot)  # after a CUDA error, nothing else works in that process
                yield outcome

    def stop(self) -> None:
        """Ask every worker to save its checkpoint and end its task."""
        for slot in self.slots:
            if slot.task:
                with suppress(OSError):
                    slot.pipe.send(STOP)

    def close(self) -> None:
        """An idle worker ends by itself, so that the semaphores of its libraries are freed."""
        alive = [slot for slot in self.slots if slot.process]
        for slot in alive:
            slot.pipe.close()
        for slot in alive:
            self._retire(slot, grace=0.0 if slot.task else 2.0)

    def _retire(self, slot: _Slot, grace: float = 0.0) -> str:
        """Every file is written whole, so a worker can be killed at any moment. Returns how it ended."""
        process, slot.process = slot.process, None
        process.join(grace)
        process.kill()
        process.join()
        slot.pipe.close()
        if process.exitcode == -SIGKILL:
            return "was killed (SIGKILL), perhaps for lack of memory"
        if process.exitcode < 0:
            return f"died of signal {-process.exitcode} ({signal.strsignal(-process.exitcode)})"
        return f"ended with status {process.exitcode}"


@contextmanager
def _without_main() -> Iterator[None]:
    """A new process would otherwise run the user's script again, and with it `girm.run`."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class _Reporter:
    """A worker's end of the pipe during one task. Every call shows the parent that the task is not stuck."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.arm = pipe, ""
        self.unreported, self.sent_at = 0.0, time.monotonic()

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
        self.pipe.send(("progress", (self.unreported, self.arm)))
        self.unreported, self.sent_at = 0.0, time.monotonic()


def _serve(
    pipe: Connection,
    device: torch.device,
    lock: Lock,
    store: Store,
    data: Path,
    plugin_files: list[Path],
    plugin_modules: list[str],
    environment: dict[str, str],
) -> None:
    """A worker's whole life."""
    threading.Thread(target=_die_with_parent, daemon=True).start()
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)  # the parent decides when to stop
    os.environ.clear()  # the fork server's may be older
    os.environ.update(environment)
    os.dup2(2, 1)  # a plugin's prints must not spoil --json
    with suppress(EOFError, ConnectionError):
        try:
            plugins.load(plugin_files, plugin_modules)
            worker = Worker(lock, store, data, device)
            pipe.send(("ready", None))
            while True:
                if (task := pipe.recv()) != STOP:  # a request to stop may arrive after its task has ended
                    reporter = _Reporter(pipe)
                    records = worker.run(task, reporter.should_stop, reporter.advance, reporter.working_on)
                    reporter.send()
                    pipe.send(("records", records))
        except (InputError, RunError, OSError) as error:
            pipe.send(("fault", explain(error) if isinstance(error, OSError) else str(error)))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
