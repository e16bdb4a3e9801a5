"""Worker processes on this machine. Each has a pipe of its own, so one that dies takes no other with it."""

import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from study import plugins
from study.execution.forkserver import start_forkserver
from study.execution.serving import READY, STOP, Fault, Progress, Setup, serve
from study.execution.signals import withheld
from study.execution.sources import plugin_modules
from study.execution.task import Task
from study.store.folder import Store
from study.store.lock import Lock
from study.store.shards import Record

FALSE_STARTS = 3  # workers in a row that die before they are ready
SIGKILL = 9  # the module `signal` lacks it on Windows


@dataclass(frozen=True)
class Outcome:
    """How a task ended. With no records and no trouble, it was stopped and has saved its state."""

    task: Task
    records: Sequence[Record] = ()
    death: str = ""  # how its worker died
    fault: str = ""  # an error that every other task would meet too
    arm: str = ""  # that its worker died in, if in one alone

    @property
    def failed(self) -> list[Record]:
        return [record for record in self.records if record.status == "failed"]


@dataclass(frozen=True)
class Activity:
    """What a worker was busy with when it last reported."""

    task: Task
    arm: str = ""
    preparing: bool = False  # its data, before which it reports nothing
    since: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        if self.preparing:
            return f"the data of {self.task.experiment}"
        if self.task.is_followup:
            return f"a follow-up of {self.task.experiment}"
        if self.arm:
            return f"the arm '{self.arm}' of {self.task.experiment}"
        return f"a unit of {self.task.experiment}"


@dataclass
class _Slot:
    device: torch.device
    process: Any = None
    pipe: Any = None
    ready: bool = False
    activity: Activity | None = None


class LocalWorkers:
    """A worker starts when a task needs it, and another takes its place when it dies."""

    def __init__(self, lock: Lock, store: Store, data: Path, devices: Sequence[torch.device]) -> None:
        modules = plugin_modules(lock.protocol)
        self.setup = Setup(lock, store.root, data, plugins.loaded_files(), modules, dict(os.environ))
        self.slots = [_Slot(device) for device in devices]
        self.work: dict[str, float] = {}  # what each task under way has reported, by `Task.unit`
        self.false_starts = 0

    @property
    def busy(self) -> bool:
        return any(slot.activity for slot in self.slots)

    @property
    def has_room(self) -> bool:
        return not all(slot.activity for slot in self.slots)

    def silent(self, seconds: float) -> list[Activity]:
        """What the workers are doing that have reported nothing for so long."""
        limit = time.monotonic() - seconds
        return [slot.activity for slot in self.slots if slot.activity and slot.activity.since <= limit]

    def submit(self, task: Task) -> None:
        idle = [slot for slot in self.slots if slot.activity is None]
        slot = next((slot for slot in idle if slot.process), idle[0])
        if slot.process is None:
            self._start(slot)
        slot.activity = Activity(task, preparing=True)
        self.work[task.unit] = 0.0
        with suppress(OSError):  # it has died, as `collect` will find
            slot.pipe.send(task)

    def collect(self, timeout: float) -> Iterator[Outcome]:
        """Gives the tasks that end, and waits at most `timeout` seconds for any news."""
        slots = {slot.pipe: slot for slot in self.slots if slot.process}
        for pipe in wait(list(slots), timeout):
            slot = slots[pipe]
            try:
                message = slot.pipe.recv()
            except (EOFError, OSError):
                outcome = self._died(slot)
            else:
                outcome = self._heard(slot, message)
            if outcome:
                slot.activity = None
                yield outcome

    def stop(self) -> None:
        """Asks every worker to save its state and end its task."""
        for slot in self.slots:
            if slot.activity:
                with suppress(OSError):
                    slot.pipe.send(STOP)

    def close(self) -> None:
        """An idle worker ends by itself, so that the semaphores of its libraries are freed."""
        alive = [slot for slot in self.slots if slot.process]
        for slot in alive:
            slot.pipe.close()
        for slot in alive:
            _retire(slot, grace=0.0 if slot.activity else 2.0)

    def _start(self, slot: _Slot) -> None:
        context = start_forkserver(slot.device.type)
        slot.pipe, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, slot.device, self.setup))
        with withheld(), _without_main(), theirs:
            process.start()
        slot.process = process
        slot.ready = False

    def _heard(self, slot: _Slot, message: Any) -> Outcome | None:
        if message == READY:
            slot.ready = True
            self.false_starts = 0
            return None
        if slot.activity is None:
            return None
        task = slot.activity.task
        if isinstance(message, Progress):
            slot.activity = Activity(task, message.arm)
            self.work[task.unit] += message.work
            return None
        if isinstance(message, Fault):
            return Outcome(task, fault=message.message)
        outcome = Outcome(task, records=message)
        if outcome.failed:
            _retire(slot)  # after a CUDA error, nothing else works in that process
        return outcome

    def _died(self, slot: _Slot) -> Outcome | None:
        death = describe_exit(_retire(slot, grace=1.0))
        if not slot.ready:
            self.false_starts += 1
        if slot.activity is None:
            return None
        if self.false_starts >= FALSE_STARTS:
            return Outcome(slot.activity.task, fault=f"workers cannot start: the last one {death}")
        return Outcome(slot.activity.task, death=death, arm=slot.activity.arm)


def _retire(slot: _Slot, grace: float = 0.0) -> int:
    """Returns the exit code. Every file is written whole, so a worker can be killed at any moment."""
    process = slot.process
    slot.process = None
    process.join(grace)
    process.kill()
    process.join()
    slot.pipe.close()
    return process.exitcode


def describe_exit(code: int) -> str:
    """How a process ended, as the rest of a sentence. A negative code is a signal's number."""
    if code == -SIGKILL:
        return "was killed (SIGKILL), perhaps for lack of memory"
    if code < 0:
        return f"died of signal {-code} ({signal.strsignal(-code)})"
    return f"ended with status {code}"


@contextmanager
def _without_main() -> Iterator[None]:
    """A new process would otherwise run the user's script again, and with it `girm.run`."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
