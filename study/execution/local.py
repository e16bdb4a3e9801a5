"""Runs what a store lacks, on this machine."""

import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import torch

from study.errors import RunError, say
from study.execution import capacity, signals
from study.execution.progress import ProgressBar
from study.execution.queue import WorkQueue
from study.execution.scratch import sweep
from study.execution.share import EVERYTHING, Share
from study.execution.worker import Task, failure, runs_of
from study.execution.workers import SILENT_SECONDS, LocalWorkers, Outcome
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.folder import Store
from study.store.repair import set_aside_unfounded

ATTEMPTS = 3  # at a unit that fails or whose worker dies, in one command
TICK_SECONDS = 0.2
LOOK_SECONDS = 1.0  # between looks at the units that other commands hold
STOP_SECONDS = 20.0  # for workers to save their checkpoints; Slurm kills after 30


def execute(
    store: Store,
    data: Path,
    device: torch.device,
    *,
    workers: int | None = None,
    deadline: float | None = None,
    share: Share = EVERYTHING,
    wait_for_others: bool = True,
) -> None:
    """Returns when nothing is left, or at the deadline (of `time.monotonic`).

    Raises `Interrupted` after Ctrl-C or SIGTERM, and `RunError` after a fault of the disk. However it ends,
    the workers have saved their checkpoints and are gone.
    """
    contents = current_contents(store)
    queue = WorkQueue(contents, data, share.of(contents.replicates))
    if not queue:
        if any(store.scratch.glob("*/*")):  # killed after its last shard
            with suppress(OSError), Claims(store) as claims:
                sweep(store, claims, contents)
        return
    devices = capacity.worker_devices(device, workers)[: queue.size]
    room = capacity.workers_in_memory(queue.step_bytes if device.type == "cpu" else 0)
    if room < len(devices):
        say(f"there is memory for {room} of {len(devices)} workers")
    with signals.deferred() as interrupts, Claims(store) as claims:
        sweep(store, claims, contents)
        with (
            closing(LocalWorkers(contents.locks[-1], store, data, devices[:room])) as pool,
            ProgressBar(contents.protocol.profile, queue.work) as bar,
        ):
            dispatcher = _Dispatcher(queue, pool, claims, bar, interrupts)
            try:
                dispatcher.work(deadline, wait_for_others)
            finally:
                dispatcher.wind_down()
        if dispatcher.fault:
            raise RunError(dispatcher.fault)
        if not (queue or interrupts):
            sweep(store, claims)


def current_contents(store: Store) -> Contents:
    """The store's contents, less the follow-ups whose runs are gone."""
    contents = Contents(store)
    if moved := set_aside_unfounded(contents):
        say(f"follow-ups of replicates that lost runs are set aside and made again: {len(moved)}")
        return Contents(store)
    return contents


class _Dispatcher:
    """Hands tasks to workers and takes their outcomes."""

    def __init__(
        self, queue: WorkQueue, pool: LocalWorkers, claims: Claims, bar: ProgressBar, interrupts: list[int]
    ) -> None:
        self.queue, self.pool, self.claims, self.bar, self.interrupts = queue, pool, claims, bar, interrupts
        self.attempts: Counter[tuple[str, str]] = Counter()  # by unit, and the arm that its worker died in
        self.incomplete: set[str] = set()  # the units that go on without an arm that failed
        self.said: set[str] = set()
        self.done = 0.0  # the work that ended tasks reported
        self.fault = ""

    def work(self, deadline: float | None, wait_for_others: bool) -> None:
        queue, pool, looked = self.queue, self.pool, time.monotonic()
        while not (self.interrupts or self.fault or (deadline is not None and time.monotonic() >= deadline)):
            if not pool.busy or time.monotonic() - looked >= LOOK_SECONDS:
                queue.look_again()
                looked = time.monotonic()
            while pool.has_room and (task := queue.take(self.claims)):
                pool.submit(task)
            if not pool.busy:
                if not queue:
                    self.bar.show(self.done, finished=True)
                if not (queue and wait_for_others):
                    return
                self._say_once("waiting for units that another command holds (a minute at most, if it died)")
                time.sleep(TICK_SECONDS)
            self._collect()
            self.claims.renew()

    def wind_down(self) -> None:
        """Wait for the checkpoints, unless Ctrl-C comes again."""
        if not self.pool.busy:
            return
        self.pool.stop()
        if self.interrupts:
            say("saving checkpoints; Ctrl-C again stops at once")
        limit = time.monotonic() + STOP_SECONDS
        while (
            self.pool.busy and time.monotonic() < limit and self.interrupts[1:].count(signals.STOPS[0]) == 0
        ):
            self._collect()
        for task, arm in self.pool.silent(0):
            self._say_once(
                f"{_subject(task, arm)} did not stop when asked, and loses its work since the last checkpoint"
            )

    def _collect(self) -> None:
        for outcome in self.pool.collect(TICK_SECONDS):
            self._settle(outcome)
        stuck = sorted({_subject(task, arm) for task, arm in self.pool.silent(SILENT_SECONDS)})
        for subject in stuck:
            self._say_once(
                f"{subject} has reported no progress for {SILENT_SECONDS:g} seconds, and may be stuck. "
                "It is left running; Ctrl-C stops the command"
            )
        work = self.done + self.queue.work_elsewhere + sum(self.pool.work.values())
        self.bar.show(
            work, remark=", ".join(f"waiting for {subject}" for subject in stuck), stuck=bool(stuck)
        )

    def _settle(self, outcome: Outcome) -> None:
        task, records = outcome.task, outcome.records
        reported = self.pool.work.pop(task.unit)
        self.done += reported
        self.fault = self.fault or outcome.fault
        for note in sorted({text for record in records for text in record.details.get("fallbacks", [])}):
            self._say_once(note)
        failed = [record for record in records if record.status == "failed"]
        # A death fails only the arm in which it happened. After an error, the worker has told them apart.
        lock, arm, trouble = self.queue.contents.locks[-1], "", ""
        if outcome.death and task.trials and outcome.arm:
            arm, trouble = outcome.arm, f"the arm '{outcome.arm}': its worker {outcome.death}"
        elif outcome.death:
            trouble = f"its worker {outcome.death}"
        elif failed:
            trouble = failed[0].message
        if 0 < len(failed) < len(records):
            task = self.queue.narrowed(task, frozenset(record.id for record in failed))
        if trouble:
            self.attempts[task.unit, arm] += 1
            if self.attempts[task.unit, arm] < ATTEMPTS:
                self._say_once(f"a unit of {task.experiment} is tried again: {trouble}")
                self._retry(task, reported)
                return
            self._say_once(f"a unit of {task.experiment} failed {ATTEMPTS} times; the rest go on: {trouble}")
            lost = runs_of(lock, task, arm) or task.wanted
            self.queue.store.append(failed or failure(lock, replace(task, wanted=lost), trouble))
            if others := task.wanted - lost:
                self.incomplete.add(task.unit)
                self._retry(replace(task, wanted=others), reported)
                return
        elif not records:  # it was stopped
            self._retry(task, reported)
            return
        elif task.unit not in self.incomplete:
            self.queue.finish(task)
        self.bar.total -= task.work - reported  # a checkpoint held part of it, or it failed
        self.claims.release(task.unit)

    def _retry(self, task: Task, reported: float) -> None:
        self.bar.total += reported
        self.queue.retry(task)

    def _say_once(self, note: str) -> None:
        if note not in self.said:
            self.said.add(note)
            say(note)


def _subject(task: Task, arm: str) -> str:
    if not task.trials:
        return f"a follow-up of {task.experiment}"
    return f"the arm '{arm}' of {task.experiment}" if arm else f"a unit of {task.experiment}"
