"""Retrains stored runs and compares them with their records. Nothing is written into the store."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from study.data.resolved import prepare_data
from study.devices import tune_process
from study.devices.fallbacks import noting
from study.errors import RunError
from study.execution.inputs import check_data
from study.execution.runners import runner_of
from study.execution.units import Unit, units
from study.execution.workspace import Workspace
from study.files.writing import write_whole
from study.protocol.plan import Replicate, Run
from study.replay import departures
from study.replay.departures import Executed, how_executed
from study.stages import STAGES
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import Lock
from study.store.shards import Record
from study.trainers.resume import ResumeState

Destinations = Callable[[str], Path | None]  # `Run.model_id` -> the file for its weights, if they are wanted


@dataclass(frozen=True)
class Replay:
    record: Record
    compared: int  # values: the status, the metrics, the curve, and those of stages that started from the run
    differences: dict[str, tuple[Any, Any]]  # name -> recorded, replayed
    departures: list[str]  # how this hardware, software and execution differ from the record's
    worst_case_error: float | None  # replayed

    @property
    def contradicts(self) -> bool:
        """Whether it differs although nothing that could change a bit is known to have changed."""
        return bool(self.differences) and not self.departures


def replay(
    contents: Contents,
    run_ids: Sequence[str],
    data: Path,
    device: torch.device,
    *,
    weights: Destinations = lambda model: None,
) -> Iterator[Replay]:
    """Retrains each run in the stack that it had."""
    left = set(run_ids)
    for number in reversed(range(len(contents.locks))):  # a registered verdict may rest on superseded runs
        if not left:
            break
        planned = contents.under(number)
        own = left & planned.status.keys()
        left -= own
        with tempfile.TemporaryDirectory(prefix="girm-replay-") as scratch:
            replayer = _Replayer(planned, Workspace(data, device, Store(scratch)), weights)
            for records in _by_stack(planned, own):
                yield from replayer.replay(records)


def _by_stack(contents: Contents, run_ids: set[str]) -> list[list[Record]]:
    stacks: dict[tuple[str, int, str, str], list[Record]] = {}
    for record in contents.records(contents.index["id"].isin(run_ids)):
        how = how_executed(record).model_dump_json()
        stacks.setdefault((record.experiment, record.replicate, record.unit, how), []).append(record)
    return [stacks[key] for key in sorted(stacks)]


class _Replayer:
    """Replays runs that are current under the last of these contents' locks."""

    def __init__(self, contents: Contents, workspace: Workspace, destinations: Destinations) -> None:
        self.contents = contents
        self.workspace = workspace
        self.destinations = destinations
        self.checked: set[str] = set()  # the experiments whose data is the lock's

    def replay(self, records: list[Record]) -> list[Replay]:
        """The records must be of one stack."""
        executed = how_executed(records[0])
        locks, unit = _origin(self.contents, records[0], executed)
        self._check_data(locks[-1], unit.replicate)
        machine = departures.of_machine(self.contents.store, locks, executed, self.workspace.device)
        wanted = {record.id for record in records}
        with _as_a_worker(executed.threads):
            try:
                made = runner_of(unit.replicate.experiment).run_unit(
                    self.workspace, unit, wanted, ResumeState(), executed.fallbacks
                )
            except (RuntimeError, MemoryError) as error:
                raise RunError(f"run {records[0].id} could not be retrained: {error}") from error
            for record in (record for record in made if record.status == "failed"):
                raise RunError(f"run {record.id} could not be retrained: {record.message}")
            by_id = {record.id: record for record in made}
            found = [self._compare(unit, old, by_id[old.id], machine) for old in records]
        self._hand_over_weights(unit, wanted)
        return found

    def _check_data(self, lock: Lock, replicate: Replicate) -> None:
        if not replicate.experiment.script and replicate.experiment.name not in self.checked:
            with self.contents.store.naming_its_release():
                prepare_data(replicate.experiment, self.workspace.data, self.workspace.device)
            check_data(lock, replicate, self.workspace.data)
            self.checked.add(replicate.experiment.name)

    def _hand_over_weights(self, unit: Unit, wanted: set[str]) -> None:
        for run in unit.runs:
            for checkpoint in (*unit.replicate.experiment.evaluation.earlier, None):
                model = run.at(checkpoint)
                destination = self.destinations(model.model_id) if run.id in wanted else None
                if destination:
                    write_whole(destination, self.workspace.waiting(model).read_bytes(), replace=True)
                self.workspace.waiting(model).unlink(missing_ok=True)

    def _compare(self, unit: Unit, old: Record, new: Record, machine: list[str]) -> Replay:
        contents = self.contents
        run = next(run for run in unit.runs if run.id == old.id)
        current = Replicate(contents.protocol, contents.protocol.experiment(old.experiment), old.replicate)
        followup = list(contents.records(contents.index["unit"] == current.followup_id))
        then = _values(old)
        now = _values(new)
        fallbacks = set(new.details["fallbacks"])
        repeated = set()  # the kinds of stage
        for record in followup:
            if record.subject != old.id or new.status != "done":
                continue
            with noting(self.workspace.device, fallbacks.add):
                again = self._repeat_stage(unit, run, record)
            if again:
                repeated.add(record.kind)
                recorded = {"status": record.status, **record.metrics}
                for name, value in again.items():
                    then[f"{record.kind}/{record.mechanism}/{name}"] = recorded.get(name)
                    now[f"{record.kind}/{record.mechanism}/{name}"] = value

        causes = list(machine)
        if not current.experiment.script:
            causes += departures.of_code(self.workspace.load(unit.replicate), run)
        causes += departures.of_plugins(contents.locks, run)
        causes += [f"in the replay: {text}" for text in sorted(fallbacks)]
        for kind in sorted(repeated):
            notes = departures.of_followup(current.experiment, followup, old)
            causes += [f"its {kind.upper()} notes: {text}" for text in notes]
        names = sorted({*then, *now})
        differences = {
            name: (then.get(name), now.get(name)) for name in names if then.get(name) != now.get(name)
        }
        return Replay(old, len(names), differences, causes, new.metrics.get("worst_case_error"))

    def _repeat_stage(self, unit: Unit, run: Run, record: Record) -> dict[str, Any]:
        """A stage's status and scores from the retrained weights, if it can give them."""
        loaded = self.workspace.load(unit.replicate)
        weights = self.workspace.read_weights(run.at(record.details.get("checkpoint")))
        assert weights
        in_force = self.contents.protocol.experiment(run.experiment)
        stage = STAGES[record.kind](in_force, loaded.draw)
        scores = stage.repeat(loaded.network(run), weights, record.mechanism, unit.stacking)
        if not scores:
            return {}
        if all(map(math.isfinite, scores.values())):
            return {"status": "done", **scores}
        return {"status": "diverged"}


def _origin(contents: Contents, record: Record, executed: Executed) -> tuple[list[Lock], Unit]:
    """The locks that can have been in force, and the stack as it ran. An amendment may have regrouped it."""
    locks = []
    ran = None
    for lock in contents.locks:
        for unit in _units_under(lock, record):
            if unit.id == record.unit and executed.trials == [t for t in unit.trials if t in executed.trials]:
                locks.append(lock)
                ran = replace(unit, trials=tuple(executed.trials), stacking=executed.stacking)
    if ran is None or record.id not in {run.id for run in ran.runs}:
        raise RunError(f"run {record.id} names a unit of work that its protocol does not give")
    return locks, ran


def _units_under(lock: Lock, record: Record) -> list[Unit]:
    """The units of a record's replicate, which are none if the lock lacks its experiment."""
    for experiment in lock.protocol.experiments:
        if experiment.name == record.experiment and experiment.name in lock.execution.tactics:
            return units(Replicate(lock.protocol, experiment, record.replicate), lock.execution)
    return []


@contextmanager
def _as_a_worker(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    tune_process(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(False)  # it holds for NumPy too


def _values(record: Record) -> dict[str, Any]:
    blocks = {f"blocks/{name}": packed.hex() for name, packed in record.blocks.items()}
    return dict(record.metrics | blocks, status=record.status, curve=record.curve)
