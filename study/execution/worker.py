"""A worker: takes a task, runs it, and writes its shard."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from study import plugins
from study.devices import tune_process
from study.devices.machine import departures, hardware
from study.errors import RunError
from study.execution.followup import clear_weights
from study.execution.inputs import ChangedData
from study.execution.runners import runner_of
from study.execution.scratch import RESUME_SUFFIX
from study.execution.sources import check_sources, components
from study.execution.task import Task
from study.execution.units import Unit
from study.execution.workspace import Workspace
from study.files.writing import REMEDIES
from study.protocol.schema import Experiment
from study.protocol.streams import digest
from study.store.folder import Store
from study.store.lock import Lock
from study.store.shards import Record
from study.trainers.resume import ResumeState, Stopped


class Worker:
    def __init__(self, lock: Lock, store: Store, data: Path, device: torch.device) -> None:
        tune_process(lock.execution.threads)
        check_sources(lock)
        self.lock = lock
        self.store = store
        self.workspace = Workspace(data, device, store)
        self.departures = departures(lock, device)
        self.gpu = hardware(device).get("gpu")  # the lock may lack it, or name another node's
        self._inputs: dict[tuple[str, str | None], dict[str, str]] = {}  # by experiment, and a run's arm

    def run(
        self,
        task: Task,
        should_stop: Callable[[], bool],
        advance: Callable[[float], None],
        working_on: Callable[[str], None] = lambda arm: None,
    ) -> list[Record]:
        """Returns the records that it stored, which are none if it was stopped.

        An error in the work gives failed records too. Those are not stored: the caller may try again.
        `working_on` is first called once the data is ready.
        """
        unit = None if task.is_followup else task.unit_in(self.lock)
        replicate = unit.replicate if unit else task.replicate_in(self.lock)
        path = self._resume_path(unit.id if unit else replicate.followup_id)
        resume = ResumeState(path, should_stop, lambda steps: advance(steps * task.step_cost), working_on)
        try:
            runner = runner_of(replicate.experiment)
            runner.prepare(self.workspace, replicate, self.lock)
            working_on("")
            if unit:
                records = self._search(unit, task, resume)
            else:
                execution = self.lock.execution
                records = runner.follow_up(
                    self.workspace, replicate, execution, task.finite, resume, task.stacks
                )
        except Stopped:
            self._check_files_read(replicate.experiment, resume)
            return []
        except Exception as error:
            records = self._failure(task, error)
        self._check_files_read(replicate.experiment, resume)

        failed = [record for record in records if record.status == "failed"]
        made = [self._disclosed(record) for record in records if record.status != "failed"]
        if made:
            self.store.append(made)
        resume.discard()  # after a failure too: it may be the cause
        if made and task.is_followup:
            clear_weights(self.workspace, replicate)
        return made + failed

    def _resume_path(self, unit: str) -> Path:
        """Each model of GPU has its own, so that no run is trained partly on one and partly on another."""
        kind = f"cuda_{digest([self.gpu])[:8]}" if self.gpu else self.workspace.device.type
        return self.store.scratch / f"{unit}.{kind}{RESUME_SUFFIX}"

    def _search(self, unit: Unit, task: Task, resume: ResumeState) -> list[Record]:
        """An error that may be one arm's own fails no other: the arms are then tried one by one."""
        experiment = unit.replicate.experiment
        run_unit = runner_of(experiment).run_unit
        try:
            return run_unit(self.workspace, unit, task.wanted, resume)
        except Stopped:
            raise
        except Exception as error:
            if not (components(experiment, experiment.arms) or isinstance(error, RunError)):
                raise
        records: list[Record] = []
        for arm in experiment.arms:
            alone = task.of_arm(self.lock, arm.name)
            try:
                records += run_unit(self.workspace, unit, alone.wanted, resume)
            except Stopped:
                raise
            except Exception as error:
                records += self._failure(alone, error, f"the arm '{arm.name}': ")
        return records

    def _failure(self, task: Task, error: Exception, culprit: str = "") -> list[Record]:
        of_the_disk = isinstance(error, OSError) and error.errno in REMEDIES
        if of_the_disk or isinstance(error, ChangedData):
            raise error  # every further unit would meet it too
        return task.failed(self.lock, culprit + plugins.explain(error))

    def _check_files_read(self, experiment: Experiment, resume: ResumeState) -> None:
        """A script or a plugin may read a file only as it trains. If that has changed, no work counts."""
        if experiment.script or any(source.reads for source in self.lock.plugins.values()):
            try:
                check_sources(self.lock)
            except ChangedData:
                resume.discard()
                raise

    def _disclosed(self, record: Record) -> Record:
        """The record with all that made it, and with how this machine departs from the frozen one."""
        arm = record.arm if record.kind == "run" else None
        if (record.experiment, arm) not in self._inputs:
            self._inputs[record.experiment, arm] = self._checksums(record.experiment, arm)
        details = record.details | {"inputs": dict(self._inputs[record.experiment, arm])}
        if self.gpu:
            details["gpu"] = self.gpu
        if self.departures and record.kind in ("run", "followup"):
            details["fallbacks"] = sorted({*details.get("fallbacks", []), *self.departures})
        return replace(record, details=details)

    def _checksums(self, name: str, arm: str | None) -> dict[str, str]:
        """The checksums of an experiment's data and options, and of the plugins behind one arm or all."""
        experiment = self.lock.protocol.experiment(name)
        used = components(experiment, experiment.arms if arm is None else [experiment.arm(arm)])
        sources = {each: source.checksum for each, source in self.lock.plugins.items() if each in used}
        return self.lock.inputs(name) | sources
