"""Runs one unit of the search: has its arms trained, measures them and makes their records."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from study.devices.fallbacks import noting
from study.devices.timing import now
from study.execution.units import Unit
from study.execution.workspace import Workspace
from study.metrics.scores import BY_BLOCK, Models, Observer
from study.networks.base import Weights, stack
from study.networks.resolved import architecture_of
from study.protocol.plan import Run
from study.protocol.schema import STACKED, Arm, prefix
from study.store.blocks import pack
from study.store.lock import Stacking
from study.store.shards import Record
from study.trainers.base import (
    BY_ENVIRONMENT,
    NOT_CAPTURED,
    NOT_COMPILED,
    ONE_BY_ONE,
    SPLIT,
    Fit,
    Trained,
    by_trainer,
    train,
)
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState, too_large, under

CURVE_FIELDS = ("step", *Observer.FIELDS)


def run_unit(
    workspace: Workspace,
    unit: Unit,
    wanted: Collection[str],
    resume: ResumeState,
    taken: Collection[str] = (),
) -> list[Record]:
    """Gives the records of the wanted runs, and leaves their weights in `workspace.waiting`.

    An arm with a wanted run is trained on all the unit's trials, so no metric depends on what was pending.
    If memory runs out, the unit is run again in smaller parts. The fallbacks in `taken` are taken from the
    start, and not noted.
    """
    attempt = _Attempt(workspace, unit, wanted, resume, taken)
    if attempt.low_memory:  # nothing smaller is left to try
        with too_large(lambda: f"the arm '{attempt.current_arm()}'"):
            return attempt.run()
    name = f"split {unit.trials} {attempt.stacking.graph}"
    records = resume.unless_out_of_memory(name, attempt.run, forget=f"{unit.trials} ")
    if records is not None:
        return records

    fallback, parts = _smaller_parts(unit, attempt.stacking)
    records = []
    for part in parts:
        for record in run_unit(workspace, part, wanted, resume, [*taken, fallback]):
            fallbacks = sorted({*record.details["fallbacks"], fallback})
            records.append(replace(record, unit=unit.id, details=record.details | {"fallbacks": fallbacks}))
    return records


def _smaller_parts(unit: Unit, stacking: Stacking) -> tuple[str, list[Unit]]:
    """The next way to save memory, and the parts that the unit then has."""
    if len(unit.trials) > 1:
        middle = len(unit.trials) // 2
        return SPLIT, [replace(unit, trials=unit.trials[:middle]), replace(unit, trials=unit.trials[middle:])]
    if stacking.graph:  # several captured arms hold their memory at once
        return ONE_BY_ONE, [replace(unit, stacking=unit.stacking.model_copy(update={"graph": False}))]
    return BY_ENVIRONMENT, [unit]


def steps_to_train(unit: Unit, wanted: Collection[str]) -> int:
    """The steps that `run_unit` will report to its resume state's `advance`."""

    def steps(runs: list[Run]) -> int:
        trainers = by_trainer(runs, lambda run: run.arm.trainer)
        return sum(trainer.steps(unit.replicate, own) for trainer, own in trainers.items())

    runs = [run for group in _groups(unit, wanted) for run in group]
    repeated = [run for run in runs if run.arm.leave_one_out]
    return steps(runs) + len(unit.replicate.experiment.training_environments) * steps(repeated)


def run_record(run: Run, unit: str) -> Record:
    """A run's record before anything is known of its outcome."""
    return Record(
        id=run.id,
        kind="run",
        unit=unit,
        experiment=run.experiment,
        replicate=run.replicate,
        trial=run.trial,
        arm=run.arm.name,
        mechanism=run.arm.mechanism or "",
        hyperparameters=run.hyperparameters,
    )


def _goes_alone(arm: Arm) -> bool:
    """Whether its runs go one at a time: a unit's trials have one shape only in the experiment's network."""
    return bool(arm.network) or arm.trainer != STACKED


def _groups(unit: Unit, wanted: Collection[str]) -> list[list[Run]]:
    """The groups of runs that are trained as one, and that hold a wanted run."""
    runs = unit.runs
    groups: list[list[Run]] = []
    for arm in unit.replicate.experiment.arms:
        own = [run for run in runs if run.arm.name == arm.name]
        if _goes_alone(arm):
            groups += [[run] for run in own]
        else:
            groups.append(own)
    return [group for group in groups if any(run.id in wanted for run in group)]


class _Attempt:
    """One try at a unit. Whatever it has measured is a piece of the resume state, and is not done again."""

    def __init__(
        self,
        workspace: Workspace,
        unit: Unit,
        wanted: Collection[str],
        resume: ResumeState,
        taken: Collection[str],
    ) -> None:
        self.workspace = workspace
        self.unit = unit
        self.wanted = wanted
        self.resume = resume
        self.groups = _groups(unit, wanted)
        self.environments = unit.replicate.experiment.training_environments
        self.low_memory = BY_ENVIRONMENT in taken
        self.stacking = unit.stacking
        if NOT_COMPILED in taken:
            self.stacking = self.stacking.model_copy(update={"compile": False})
        if NOT_CAPTURED in taken:
            self.stacking = self.stacking.model_copy(update={"graph": False})

    def run(self) -> list[Record]:
        with noting(self.workspace.device, self.resume.note):
            loaded = self.workspace.load(self.unit.replicate)
            if self._pending(None):
                self._train(loaded)
            for environment in self.environments:
                if self._pending(environment):
                    self._train(loaded.without(environment))
            records = []
            for group in self.groups:
                records += [record for record in self._records(loaded, group) if record.id in self.wanted]
        return records

    def current_arm(self) -> str:
        group = (self._pending(None) or self.groups)[0]
        return group[0].arm.name

    def _pieces(self, group: Sequence[Run]) -> dict[str | None, str]:
        """The names of a group's measurements in the resume state, by the environment that is left out."""
        arm = group[0].arm
        name = f"{self.unit.trials} measured {arm.name}"
        if _goes_alone(arm):
            name += f"\t{group[0].trial}"
        names: dict[str | None, str] = {None: name}
        if arm.leave_one_out:
            names |= {environment: f"{name}\twithout {environment}" for environment in self.environments}
        return names

    def _pending(self, left_out: str | None) -> list[list[Run]]:
        """The groups that have yet to be trained without this environment, or for None on all of them."""
        pending = []
        for group in self.groups:
            name = self._pieces(group).get(left_out)
            if name is not None and name not in self.resume.pieces:
                pending.append(group)
        return pending

    def _train(self, loaded: Loaded) -> None:
        fits = []
        for group in self._pending(loaded.left_out):
            self.resume.working_on(group[0].arm.name)
            fits.append(Fit(loaded.method_of(group[0]), group))
        for trained in train(loaded, fits, self.stacking, self.resume, self.low_memory):
            name = self._pieces(trained.fit.runs)[loaded.left_out]
            self.resume.once(name, partial(_measure, self.workspace, loaded, trained))
            del trained  # or its weights would stay while the next arm trains
        self.resume.forget(f"{self.unit.trials} without ")

    def _records(self, loaded: Loaded, group: list[Run]) -> Iterator[Record]:
        pieces = [self.resume.pieces[name] for name in self._pieces(group).values()]
        found: Weights = {}
        # The first piece is of the runs themselves, and its curves are the ones kept.
        for piece in reversed(pieces):
            found |= piece
        spent = torch.stack([piece["seconds"] for piece in pieces]).sum(0).tolist()
        seconds = dict(zip(("prepare", "train", "evaluate"), spent, strict=True))
        details = self._details(loaded, group[0], under("fallback/", found), seconds)
        columns = {name: values.tolist() for name, values in under("metric/", found).items()}
        by_block = under(BY_BLOCK, found)
        measurements = self.workspace.measurements(self.unit.replicate)
        unit_id = self.unit.id

        for i, run in enumerate(group):
            own = {name: values[i] for name, values in columns.items()}
            finite = all(map(math.isfinite, own.values()))
            metrics = dict(measurements.reference)
            changes = dict(measurements.reference_changes)
            if finite:
                metrics |= own
                changes |= {name: rows[i] for name, rows in by_block.items()}
            yield replace(
                run_record(run, unit_id),
                status="done" if finite else "diverged",
                seconds=sum(seconds.values()),
                metrics=metrics,
                blocks={name: pack(row.numpy()) for name, row in changes.items()},
                curve=_curve(found[f"curve/{i}"]),
                details=details,
            )

    def _details(
        self, loaded: Loaded, run: Run, fallbacks: Iterable[str], seconds: dict[str, float]
    ) -> dict[str, Any]:
        """How a group was executed, which is all that a replay needs to repeat it."""
        details = {
            "device": loaded.device.type,
            "threads": torch.get_num_threads(),
            "tactic": self.unit.stacking.model_dump(),
            "trials": list(self.unit.trials),
            "fallbacks": sorted({*fallbacks, *self.resume.notes, *loaded.fallbacks}),
            "seconds": {stage: round(value, 5) for stage, value in seconds.items()},
        }
        if pretrained := architecture_of(loaded.experiment, run.hyperparameters, run.arm).prepare():
            details["pretrained"] = pretrained
        if loaded.features:
            details["features"] = loaded.features
        return details


def _measure(workspace: Workspace, loaded: Loaded, trained: Trained) -> Weights:
    """Stores the weights. Returns all that the records need, as tensors, which a resume state can hold."""
    started = now(loaded.device)
    runs = trained.fit.runs
    network = loaded.network(runs[0])
    measurements = workspace.measurements(loaded.replicate)
    by_checkpoint = [*enumerate(trained.earlier, 1), (None, trained.states)]
    metrics: Weights = {}
    changes: Weights = {}
    for checkpoint, states in by_checkpoint:
        models = Models(network, stack(states), loaded.draw, runs[0].arm)
        if loaded.left_out is None:
            for run, state in zip(runs, states, strict=True):
                workspace.write_weights(workspace.waiting(run.at(checkpoint)), state)
            measured = measurements(models)
        else:
            measured = measurements.left_out(models, loaded.left_out)
        for name, value in measured.items():
            if name.startswith(BY_BLOCK):
                changes[f"{BY_BLOCK}{prefix(checkpoint)}{name.removeprefix(BY_BLOCK)}"] = value
            else:
                metrics[f"metric/{prefix(checkpoint)}{name}"] = value.double()

    on_cpu = torch.stack(list(metrics.values())).cpu()  # one transfer for all of them
    found = dict(zip(metrics, on_cpu, strict=True)) | changes
    if loaded.left_out is None:
        found |= {f"metric/{name}": value for name, value in trained.metrics.items()}
    found |= {f"curve/{i}": torch.tensor(curve) for i, curve in enumerate(trained.curves)}
    found |= {f"fallback/{text}": torch.ones(1) for text in trained.fallbacks}
    seconds = [trained.preparation, trained.seconds, now(loaded.device) - started]
    found["seconds"] = torch.tensor(seconds) / len(runs)
    return found


def _curve(points: torch.Tensor) -> dict[str, list[float | None]]:
    """A point holds `CURVE_FIELDS`, then any weights that are watched, and last the penalty."""
    steps, *observed = points.T.tolist()
    columns = [steps]
    for values in observed:
        columns.append([float(f"{value:.5g}") if math.isfinite(value) else None for value in values])
    weights = [f"weight/{k}" for k in range(len(columns) - len(CURVE_FIELDS) - 1)]
    return dict(zip((*CURVE_FIELDS, *weights, "penalty"), columns, strict=True))
