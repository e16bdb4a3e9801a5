"""A worker: takes a task, runs it, and writes its shard."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from study import plugins
from study.devices import tune_process
from study.devices.machine import departures, hardware
from study.errors import RunError
from study.execution import inputs
from study.execution.followup import clear_weights, run_followup
from study.execution.search import run_record, run_unit
from study.execution.units import Unit, units
from study.execution.workspace import Workspace
from study.files.writing import REMEDIES
from study.protocol.plan import Replicate
from study.protocol.streams import digest
from study.stages.followup import Finite, followup_record
from study.store.folder import Store
from study.store.lock import Lock
from study.store.shards import Record
from study.trainers.resume import ResumeState, Stopped

CHECKPOINT = ".checkpoint"


@dataclass(frozen=True)
class Task:
    """A unit of the search, or with no trials a replicate's follow-up. Small enough to send to a process."""

    experiment: str
    replicate: int
    trials: tuple[int, ...] = ()
    wanted: frozenset[str] = frozenset()  # the unit's runs that the store lacks
    finite: Finite | None = None  # what a follow-up selects from
    step_cost: float = 1.0  # the work that one step of one run counts as
    unit: str = ""  # its id, under which it is claimed
    work: float = 0.0  # what it is expected to report
    stacks: dict[str, tuple[int, ...]] = field(
        default_factory=dict
    )  # the trials each finite run had beside it


class Worker:
    def __init__(self, lock: Lock, store: Store, data: Path, device: torch.device) -> None:
        tune_process(lock.execution.threads)
        self.lock, self.workspace = lock, Workspace(data, device, store)
        self.departures = departures(lock, device)
        self.gpu = hardware(device).get("gpu")  # the lock may lack it, or name another node's
        self.sources = inputs.check_sources(lock)
        self.checked: Replicate | None = None
        self._inputs: dict[tuple[str, str], dict[str, str]] = {}  # by experiment, and a run's arm

    def run(
        self,
        task: Task,
        should_stop: Callable[[], bool],
        advance: Callable[[float], None],
        working_on: Callable[[str], None] = lambda arm: None,
    ) -> list[Record]:
        """The records that it stored; none if it was stopped.

        An error in the work gives failed records too. Those are not stored: the caller may try again.
        """
        store, (replicate, unit) = self.workspace.store, _locate(self.lock, task)
        # By device and GPU model, so that no run is trained partly on one kind and partly on another.
        kind = f"cuda_{digest([self.gpu])[:8]}" if self.gpu else self.workspace.device.type
        name = f"{unit.id if unit else replicate.followup_id}.{kind}{CHECKPOINT}"
        resume = ResumeState(
            store.scratch / name, should_stop, lambda steps: advance(steps * task.step_cost), working_on
        )
        try:
            self._load(replicate)
            if unit:
                records = self._search(unit, task, resume)
            else:
                finite, execution = task.finite or {}, self.lock.execution
                records = run_followup(self.workspace, replicate, execution, finite, resume, task.stacks)
        except Stopped:
            return []
        except Exception as error:
            records = self._failure(task, error)
        if any(source.reads for source in self.sources.values()):
            try:
                inputs.check_sources(self.lock)
            except inputs.ChangedData:
                resume.discard()
                raise
        failed = [record for record in records if record.status == "failed"]
        made = [self._disclosed(record) for record in records if record.status != "failed"]
        if made:
            store.append(made)
        resume.discard()  # after a failure too: it may be the cause
        if made and not unit:
            clear_weights(self.workspace, replicate)
        return made + failed

    def _search(self, unit: Unit, task: Task, resume: ResumeState) -> list[Record]:
        """An error that may be one arm's own fails no other: the arms are then tried one by one."""
        experiment, protocol = unit.replicate.experiment, self.lock.protocol
        try:
            return run_unit(self.workspace, unit, task.wanted, resume)
        except Stopped:
            raise
        except Exception as error:
            plugged = any(inputs.components(protocol, experiment, arm) for arm in experiment.arms)
            if not (plugged or isinstance(error, RunError)):
                raise
        records: list[Record] = []
        for arm in experiment.arms:
            wanted = runs_of(self.lock, task, arm.name)
            try:
                records += run_unit(self.workspace, unit, wanted, resume)
            except Stopped:
                raise
            except Exception as error:
                records += self._failure(replace(task, wanted=wanted), error, f"the arm '{arm.name}': ")
        return records

    def _failure(self, task: Task, error: Exception, who: str = "") -> list[Record]:
        if isinstance(error, inputs.ChangedData) or (isinstance(error, OSError) and error.errno in REMEDIES):
            raise error  # every further unit would meet it too
        return failure(self.lock, task, who + plugins.explain(error))

    def _load(self, replicate: Replicate) -> None:
        if replicate != self.checked:
            self.checked = None
            self.workspace.load(replicate)
            inputs.check_data(self.lock, replicate, self.workspace.data)
            self.checked = replicate

    def _disclosed(self, record: Record) -> Record:
        """With all that made it, and how this machine departs from the frozen one."""
        protocol, details = self.lock.protocol, dict(record.details)
        if (key := (record.experiment, record.arm if record.kind == "run" else "")) not in self._inputs:
            experiment = protocol.experiment(record.experiment)
            arms = [experiment.arm(record.arm)] if record.kind == "run" else experiment.arms
            used = {name for arm in arms for name in inputs.components(protocol, experiment, arm)}
            self._inputs[key] = self.lock.inputs(experiment.name) | {
                n: self.sources[n].checksum for n in used
            }
        details["inputs"] = dict(self._inputs[key])
        if self.gpu:
            details["gpu"] = self.gpu
        if self.departures and record.kind in ("run", "followup"):
            details["fallbacks"] = sorted({*details.get("fallbacks", []), *self.departures})
        return replace(record, details=details)


def failure(lock: Lock, task: Task, message: str) -> list[Record]:
    """The records of a task that could not be done."""
    replicate, unit = _locate(lock, task)
    blank = (
        [run_record(run, unit.id) for run in unit.runs if run.id in task.wanted]
        if unit
        else [followup_record(replicate)]
    )
    return [replace(record, status="failed", message=message) for record in blank]


def runs_of(lock: Lock, task: Task, arm: str) -> frozenset[str]:
    """The ids of one arm's runs among those that the task wants."""
    _, unit = _locate(lock, task)
    return task.wanted & {run.id for run in (unit.runs if unit else ()) if run.arm.name == arm}


def _locate(lock: Lock, task: Task) -> tuple[Replicate, Unit | None]:
    replicate = Replicate(lock.protocol, lock.protocol.experiment(task.experiment), task.replicate)
    return replicate, next((u for u in units(replicate, lock.execution) if u.trials == task.trials), None)
