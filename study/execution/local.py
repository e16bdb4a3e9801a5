"""Runs what a store lacks, on this machine."""

import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from signal import SIGINT

import torch

from study.errors import RunError, say
from study.execution import capacity, signals
from study.execution.progress import ProgressBar
from study.execution.queue import WorkQueue
from study.execution.scratch import sweep
from study.execution.share import EVERYTHING, Share
from study.execution.task import Task
from study.execution.workers import LocalWorkers, Outcome
from study.store.claims import Claims
from study.store.folder import Store
from study.store.repair import contents_to_resume

ATTEMPTS = 3  # at a unit that fails or whose worker dies, in one command
HOPELESS_UNITS = 3  # of a script that has given no result, after which the command stops
TICK_SECONDS = 0.2
RECHECK_SECONDS = 1.0  # between tries at the units that other commands hold
SILENT_SECONDS = 30.0  # without a report, after which a worker may be stuck
STOP_SECONDS = 20.0  # for workers to save their state; Slurm kills after 30


@dataclass(frozen=True)
class Extent:
    """How much of the work a command takes on."""

    share: Share = EVERYTHING
    workers: int | None = None
    deadline: float | None = None  # of `time.monotonic`
    waits_for_others: bool = True  # until the units that other commands hold are done too


def execute(store: Store, data: Path, device: torch.device, extent: Extent) -> None:
    """Returns when nothing is left, or at the deadline.

    Raises `Interrupted` after Ctrl-C or SIGTERM, and `RunError` after a fault of the disk. However it ends,
    the workers have saved their state and are gone.
    """
    contents = contents_to_resume(store)
    queue = WorkQueue(contents, data, extent.share.of(contents.replicates))
    if not queue:
        if any(store.scratch.glob("*/*")):  # killed after its last shard
            with suppress(OSError), Claims(store) as claims:
                sweep(store, claims, contents)
        return
    devices = capacity.worker_devices(device, extent.workers)[: len(queue.tasks)]
    room = capacity.workers_in_memory(queue.step_bytes if device.type == "cpu" else 0)
    if room < len(devices):
        say(f"there is memory for {room} of {len(devices)} workers")
    with signals.deferred() as interrupts, Claims(store) as claims:
        sweep(store, claims, contents)
        with (
            closing(LocalWorkers(queue.lock, store, data, devices[:room])) as workers,
            ProgressBar(contents.protocol.profile, queue.work) as bar,
        ):
            dispatcher = _Dispatcher(queue, workers, claims, bar, interrupts)
            try:
                dispatcher.work(extent)
            finally:
                dispatcher.wind_down()
        if dispatcher.fault:
            raise RunError(dispatcher.fault)
        if not (queue or interrupts):
            sweep(store, claims)


class _Dispatcher:
    """Hands tasks to workers and takes their outcomes."""

    def __init__(
        self, queue: WorkQueue, workers: LocalWorkers, claims: Claims, bar: ProgressBar, interrupts: list[int]
    ) -> None:
        self.queue = queue
        self.workers = workers
        self.claims = claims
        self.bar = bar
        self.interrupts = interrupts
        self.attempts: Counter[tuple[str, str]] = Counter()  # by unit, and the arm that its worker died in
        self.incomplete: set[str] = set()  # the units that go on without an arm that failed
        self.said: set[str] = set()
        index = queue.contents.index
        self.has_results = set(index.loc[index["current"] & (index["status"] != "failed"), "experiment"])
        self.failed_units: Counter[str] = Counter()  # by experiment
        self.done = 0.0  # the work that ended tasks reported
        self.fault = ""

    def work(self, extent: Extent) -> None:
        rechecked = time.monotonic()
        while not (self.interrupts or self.fault or signals.has_passed(extent.deadline)):
            if not self.workers.busy or time.monotonic() - rechecked >= RECHECK_SECONDS:
                self.queue.look_again()
                rechecked = time.monotonic()
            self._hand_out()
            if not self.workers.busy:
                if not self.queue:
                    self.bar.show(self.done, finished=True)
                    return
                if not extent.waits_for_others:
                    return
                self._say_once("waiting for units that another command holds (a minute at most, if it died)")
                time.sleep(TICK_SECONDS)
            self._collect()
            self.claims.renew()

    def wind_down(self) -> None:
        """Waits for the workers to save their state, unless Ctrl-C comes again."""
        if not self.workers.busy:
            return
        self.workers.stop()
        if self.interrupts:
            say("saving the work in progress; Ctrl-C again stops at once")
        limit = time.monotonic() + STOP_SECONDS
        while self.workers.busy and time.monotonic() < limit and SIGINT not in self.interrupts[1:]:
            self._collect()
        for activity in self.workers.silent(0):
            self._say_once(f"the work on {activity} did not stop when asked, and loses what it had not saved")

    def _hand_out(self) -> None:
        while self.workers.has_room:
            task = self.queue.take(self.claims)
            if task is None:
                return
            self.workers.submit(task)

    def _collect(self) -> None:
        for outcome in self.workers.collect(TICK_SECONDS):
            self._settle(outcome)
        silent = self.workers.silent(SILENT_SECONDS)
        for activity in silent:
            if not activity.preparing:  # extracting features can rightly take hours, and reports by itself
                self._say_once(
                    f"{activity} has reported no progress for {SILENT_SECONDS:g} seconds, and may be stuck. "
                    "It is left running; Ctrl-C stops the command"
                )
        remark = ", ".join(sorted({f"waiting for {activity}" for activity in silent}))
        work = self.done + self.queue.work_elsewhere + sum(self.workers.work.values())
        self.bar.show(work, remark=remark, stuck=bool(silent))

    def _settle(self, outcome: Outcome) -> None:
        """Puts what is left of a task back into the queue, or else lets go of it."""
        task = outcome.task
        reported = self.workers.work.pop(task.unit)
        self.done += reported
        self.fault = self.fault or outcome.fault
        if len(outcome.failed) < len(outcome.records):
            self.has_results.add(task.experiment)
        for record in outcome.records:
            if record.kind == "run" and record.status == "diverged" and record.message:
                self._say_once(record.message)
            for fallback in record.details.get("fallbacks", []):
                self._say_once(fallback)

        left: Task | None = None
        if outcome.death or outcome.failed:
            left = self._after_failure(outcome)
        elif not outcome.records:  # it was stopped
            left = task
        elif task.unit not in self.incomplete:
            self.queue.finish(task)

        if left:
            self.bar.total += reported
            self.queue.retry(left)
        else:
            self.bar.total -= task.work - reported  # its resume state held part of it, or it failed
            self.claims.release(task.unit)

    def _after_failure(self, outcome: Outcome) -> Task | None:
        """What is still to be tried. After the last attempt, the failure is stored."""
        task = outcome.task
        if 0 < len(outcome.failed) < len(outcome.records):
            task = self.queue.narrowed(task, frozenset(record.id for record in outcome.failed))
        # A death fails only the arm in which it happened. After an error, the worker has told them apart.
        arm = outcome.arm if outcome.death and not task.is_followup else ""
        trouble = f"its worker {outcome.death}" if outcome.death else outcome.failed[0].message
        if arm:
            trouble = f"the arm '{arm}': {trouble}"

        self.attempts[task.unit, arm] += 1
        if self.attempts[task.unit, arm] < ATTEMPTS:
            self._say_once(f"a unit of {task.experiment} is tried again: {trouble}")
            return task
        self._say_once(f"a unit of {task.experiment} failed {ATTEMPTS} times; the rest go on: {trouble}")
        for message in dict.fromkeys(record.message for record in outcome.failed):
            if message != trouble:
                self._say_once(message)
        lost = task.of_arm(self.queue.lock, arm)
        if not lost.wanted:
            lost = task
        self.queue.store.append(outcome.failed or lost.failed(self.queue.lock, trouble))
        self._stop_if_broken(task.experiment)
        others = task.wanted - lost.wanted
        if not others:
            return None
        self.incomplete.add(task.unit)
        return replace(task, wanted=others)

    def _stop_if_broken(self, name: str) -> None:
        """A script that has never given a result is most likely called or read wrongly."""
        self.failed_units[name] += 1
        is_script = self.queue.lock.protocol.experiment(name).script
        if is_script and name not in self.has_results and self.failed_units[name] >= HOPELESS_UNITS:
            self.fault = (
                f"no run of '{name}' has given a result, so the rest were not started. Mend the script or "
                'the protocol, check it with `girm try ARM`, and go on with `girm run --amend "reason"`.'
            )

    def _say_once(self, note: str) -> None:
        if note not in self.said:
            self.said.add(note)
            say(note)
