"""Retrains stored runs and compares them with their records. Nothing is written into the store."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import Field, ValidationError

from study.data import DATA_SETS
from study.data.resolved import prepare_data
from study.devices import tune_process
from study.devices.fallbacks import noting
from study.devices.machine import hardware, software
from study.errors import RunError
from study.execution import inputs
from study.execution.search import run_unit
from study.execution.units import Unit, units
from study.execution.workspace import Workspace
from study.files.writing import write_whole
from study.invariance.mechanisms import MECHANISMS, mechanism_names
from study.methods import METHODS
from study.networks import NETWORKS
from study.protocol.plan import Replicate, Run
from study.protocol.resolution import resolve
from study.protocol.schema import Arm
from study.protocol.settings import Settings
from study.stages import STAGES
from study.store.contents import Contents
from study.store.folder import Store, read_lock
from study.store.lock import Lock, Stacking
from study.store.shards import Record
from study.trainers.base import FALLBACKS
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState

WITHOUT_EFFECT = ("cores", "pyarrow")  # recorded in a lock, but part of no computation


class _Executed(Settings, extra="ignore"):
    """How a record says that it was made."""

    device: str
    gpu: str | None = None
    threads: int = Field(ge=1, le=1024)
    stacking: Stacking = Field(alias="tactic")
    trials: list[int]
    fallbacks: list[str]


@dataclass(frozen=True)
class Replay:
    record: Record
    compared: int  # values: the status, the metrics, the curve, and the SDA that started from this run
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
    weights: Callable[[str], Path | None] | None = None,
) -> Iterator[Replay]:
    """Each run is retrained in the stack that it had. `weights` gives a model's id a file, or none."""
    left = set(run_ids)
    for lock in reversed(range(len(contents.locks))):  # a registered verdict may rest on superseded runs
        planned = contents.under(lock)
        if own := left & planned.status.keys():
            yield from _replay(planned, sorted(own), data, device, weights)
        if not (left := left - own):
            break


def _replay(
    contents: Contents,
    run_ids: Sequence[str],
    data: Path,
    device: torch.device,
    weights: Callable[[str], Path | None] | None,
) -> Iterator[Replay]:
    stacks: dict[tuple[str, int, str, str], list[Record]] = {}
    for record in contents.records(contents.index["id"].isin(run_ids)):
        how = _executed(record).model_dump_json()
        stacks.setdefault((record.experiment, record.replicate, record.unit, how), []).append(record)
    with tempfile.TemporaryDirectory(prefix="girm-replay-") as scratch:
        workspace, checked = Workspace(data, device, Store(scratch)), set()
        for _, records in sorted(stacks.items()):
            executed = _executed(records[0])
            locks, unit = _origin(contents, records[0], executed)
            if records[0].experiment not in checked:
                with contents.store.naming_its_release():
                    prepare_data(unit.replicate.experiment, data, device)
                inputs.check_data(locks[-1], unit.replicate, data)
                checked.add(records[0].experiment)
            departures = _departures(contents.store, locks, executed, device)
            with _as_a_worker(executed.threads):
                try:
                    ids = [record.id for record in records]
                    made = {
                        r.id: r for r in run_unit(workspace, unit, ids, ResumeState(), executed.fallbacks)
                    }
                except (RuntimeError, MemoryError) as error:
                    raise RunError(f"run {records[0].id} could not be retrained: {error}") from error
                found = [
                    _compare(workspace, contents, unit, old, made[old.id], departures) for old in records
                ]
            earlier = unit.replicate.experiment.evaluation.earlier
            for model in (run.at(k) for run in unit.runs for k in (*earlier, None)):
                if weights and model.id in made and (path := weights(model.model_id)):
                    write_whole(path, workspace.waiting(model).read_bytes(), replace=True)
                workspace.waiting(model).unlink(missing_ok=True)
            yield from found


def _executed(record: Record) -> _Executed:
    try:
        return _Executed.model_validate(record.details)
    except ValidationError as error:
        raise RunError(
            f"run {record.id} does not say how it was executed, so it cannot be retrained"
        ) from error


def _origin(contents: Contents, record: Record, executed: _Executed) -> tuple[list[Lock], Unit]:
    """The locks that can have been in force, and the stack as it ran. An amendment may have regrouped it."""
    found = [
        (lock, unit)
        for lock in contents.locks
        for experiment in lock.protocol.experiments
        if experiment.name == record.experiment and experiment.name in lock.execution.tactics
        for unit in units(Replicate(lock.protocol, experiment, record.replicate), lock.execution)
        if unit.id == record.unit and executed.trials == [t for t in unit.trials if t in executed.trials]
    ]
    if found:
        unit = replace(found[-1][1], trials=tuple(executed.trials), stacking=executed.stacking)
        if any(run.id == record.id for run in unit.runs):
            return [lock for lock, _ in found], unit
    raise RunError(f"run {record.id} names a unit of work that its protocol does not give")


def _departures(store: Store, locks: list[Lock], executed: _Executed, device: torch.device) -> list[str]:
    here = software() | hardware(device) | {"device": device.type}
    machines = [lock.software | lock.hardware for lock in locks]
    for path in sorted(store.root.glob("merged/[!.]*.json")):  # the record may come from any of those stores
        merged = read_lock(path)
        machines.append(merged.software | merged.hardware)
    machines.append({"device": executed.device})
    if executed.gpu or (executed.device == "cuda" and not all("gpu" in lock.hardware for lock in locks)):
        machines.append({"gpu": executed.gpu or "not recorded"})
    found = {
        f"{name} was {then}, and is {here.get(name, 'absent')} here"
        for machine in machines
        for name, then in machine.items()
        if name not in WITHOUT_EFFECT and here.get(name) != then
    }
    return sorted(found | {f"the record notes: {text}" for text in set(executed.fallbacks) - FALLBACKS})


def _revised(loaded: Loaded, run: Run) -> list[str]:
    """The code behind a run that has been changed since, under any version number."""
    experiment, arm = loaded.experiment, run.arm
    network = arm.network or experiment.network
    # A network's revision is the highest that any of its trials has.
    built = max(loaded.architecture(other).revision for other in loaded.replicate.runs if other.arm == arm)
    mechanisms = sum(MECHANISMS[term].revision - 1 for term in mechanism_names(arm.mechanism))
    revisions = {
        "trainer": resolve.REVISION - experiment.revision,
        "data set": DATA_SETS[experiment.data.name].revision - experiment.data.revision,
        "network": NETWORKS[network.name].revision + built - network.revision,
        "arm": METHODS[arm.method].revision_on(loaded.signature) + mechanisms - arm.revision,
    }
    return [f"the code of its {part} has another revision" for part, change in revisions.items() if change]


def _edited(contents: Contents, replicate: Replicate, arm: Arm) -> list[str]:
    """A source that was stated to give the same results is held to that."""
    frozen, protocol = contents.locks[-1].plugins, contents.protocol
    now, used = (
        inputs.sources(protocol, contents.locks),
        inputs.components(protocol, replicate.experiment, arm),
    )
    return [
        f"the {name} has another source"
        for name in used
        if name in frozen and now[name].tag != frozen[name].tag
    ]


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


def _compare(
    workspace: Workspace, contents: Contents, unit: Unit, old: Record, new: Record, known: list[str]
) -> Replay:
    then, now = _values(old), _values(new)
    departures, notes = list(known), set(new.details["fallbacks"])
    current = Replicate(contents.protocol, contents.protocol.experiment(old.experiment), old.replicate)
    followup = list(contents.records(contents.index["unit"] == current.followup_id))
    run = next(run for run in unit.runs if run.id == old.id)
    loaded, repeated = workspace.load(unit.replicate), set()
    departures += _revised(loaded, run) + _edited(contents, current, run.arm)
    for record in (r for r in followup if r.subject == old.id and new.status == "done"):
        checkpoint = record.details.get("checkpoint")
        weights = workspace.read_weights(run.at(checkpoint))
        assert weights
        stage = STAGES[record.kind](current.experiment, loaded.draw)  # with the protocol in force
        with noting(workspace.device, notes.add):
            scores = stage.repeat(loaded.network(run), weights, record.mechanism, unit.stacking)
        if scores:
            repeated.add(record.kind)
            prefix, finite = f"{record.kind}/{record.mechanism}", all(map(math.isfinite, scores.values()))
            then[f"{prefix}/status"], now[f"{prefix}/status"] = (
                record.status,
                "done" if finite else "diverged",
            )
            for name, value in scores.items() if finite else ():
                then[f"{prefix}/{name}"], now[f"{prefix}/{name}"] = record.metrics.get(name), value
    departures += [f"in the replay: {text}" for text in sorted(notes)]
    for kind in sorted(repeated):
        elsewhere = {text for record in followup for text in record.details.get("fallbacks", [])} - FALLBACKS
        gpus = {record.details.get("gpu") for record in followup} - {None, old.details.get("gpu")}
        elsewhere |= {f"ran on {gpu}" for gpu in gpus}
        if current.experiment.followup_revision != resolve.FOLLOWUP_REVISION:
            elsewhere.add("the code has another revision")
        departures += [f"its {kind.upper()} notes: {text}" for text in sorted(elsewhere)]
    names = sorted({*then, *now})
    differences = {name: (then.get(name), now.get(name)) for name in names if then.get(name) != now.get(name)}
    return Replay(old, len(names), differences, departures, new.metrics.get("worst_case_error"))
