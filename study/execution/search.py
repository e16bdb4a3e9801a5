"""Runs one unit of the search: has its arms trained, measures them and makes their records."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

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
from study.stages.measurements import Measurements
from study.store.blocks import pack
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


def steps_to_train(unit: Unit, wanted: Collection[str]) -> int:
    """What `run_unit` will report to its checkpoint's `advance`."""
    runs = [run for together in _together(unit, wanted) for run in together]
    again = len(unit.replicate.experiment.training_environments)
    return sum(
        times * kind.steps(unit.replicate, own)
        for times, some in ((1, runs), (again, [run for run in runs if run.arm.leave_one_out]))
        for kind, own in by_trainer(some, lambda run: run.arm.trainer).items()
    )


def run_unit(
    workspace: Workspace,
    unit: Unit,
    wanted: Collection[str],
    resume: ResumeState,
    taken: Collection[str] = (),
) -> list[Record]:
    """The records of the wanted runs; their weights are left in `workspace.waiting`.

    An arm with a wanted run is trained on all the unit's trials, so no metric depends on what was pending.
    The fallbacks in `taken` are taken from the start, and not noted.
    """
    kept = {"compile": NOT_COMPILED not in taken, "graph": NOT_CAPTURED not in taken}
    stacking = unit.stacking.model_copy(update={name: False for name in kept if not kept[name]})
    arms, low_memory = _together(unit, wanted), BY_ENVIRONMENT in taken
    environments = unit.replicate.experiment.training_environments

    def pieces(runs: Sequence[Run]) -> dict[str | None, str]:
        """The names of its measurements in the checkpoint, by the environment that is left out."""
        arm = runs[0].arm
        name = f"{unit.trials} measured {arm.name}" + f"\t{runs[0].trial}" * _alone(arm)
        return {None: name, **{e: f"{name}\twithout {e}" for e in environments if arm.leave_one_out}}

    def pending(left_out: str | None) -> list[list[Run]]:
        return [r for r in arms if (name := pieces(r).get(left_out)) and name not in resume.pieces]

    @noting(workspace.device, resume.note)
    def attempt() -> list[Record]:
        whole = workspace.load(unit.replicate)
        for left_out in filter(pending, (None, *environments)):
            loaded = whole if left_out is None else whole.without(left_out)
            fits = []
            for runs in pending(left_out):
                resume.working_on(runs[0].arm.name)
                fits.append(Fit(loaded.method_of(runs[0]), runs))
            for trained in train(loaded, fits, stacking, resume, low_memory):
                measure = partial(_measure, workspace, loaded, trained)
                resume.once(pieces(trained.fit.runs)[left_out], measure)
                del trained, measure  # or their weights would stay while the next arm trains
            resume.forget(f"{unit.trials} without ")
        measurements = workspace.measurements(unit.replicate)
        notes = resume.notes | whole.fallbacks
        made = (
            _records(whole, measurements, unit, r, [resume.pieces[n] for n in pieces(r).values()], notes)
            for r in arms
        )
        return [record for records in made for record in records if record.id in wanted]

    if low_memory:
        with too_large(lambda: f"the arm '{(pending(None) or arms)[0][0].arm.name}'"):
            return attempt()
    marker = f"split {unit.trials} {stacking.graph}"
    records = resume.unless_out_of_memory(marker, attempt, forget=f"{unit.trials} ")
    if records is not None:
        return records
    if middle := len(unit.trials) // 2:
        note, parts = SPLIT, [replace(unit, trials=t) for t in (unit.trials[:middle], unit.trials[middle:])]
    elif stacking.graph:  # several captured arms hold their memory at once
        note, parts = ONE_BY_ONE, [replace(unit, stacking=unit.stacking.model_copy(update={"graph": False}))]
    else:
        note, parts = BY_ENVIRONMENT, [unit]
    return [
        replace(r, unit=unit.id, details=r.details | {"fallbacks": sorted({*r.details["fallbacks"], note})})
        for part in parts
        for r in run_unit(workspace, part, wanted, resume, [*taken, note])
    ]


def run_record(run: Run, unit: str) -> Record:
    """A run's record before anything is known of its outcome."""
    place = (run.experiment, run.replicate, run.trial, run.arm.name, run.arm.mechanism or "")
    return Record(run.id, "run", unit, *place, hyperparameters=run.hyperparameters)


def _alone(arm: Arm) -> bool:
    """Whether its runs go one at a time: a unit's trials have one shape only in the experiment's network."""
    return bool(arm.network) or arm.trainer != STACKED


def _together(unit: Unit, wanted: Collection[str]) -> list[list[Run]]:
    """The groups of runs that are trained as one, and that hold a wanted run."""
    runs, arms = unit.runs, unit.replicate.experiment.arms
    groups: list[list[Run]] = []
    for i, arm in enumerate(arms):
        groups += [[run] for run in runs[i :: len(arms)]] if _alone(arm) else [runs[i :: len(arms)]]
    return [group for group in groups if any(run.id in wanted for run in group)]


def _measure(workspace: Workspace, loaded: Loaded, trained: Trained) -> Weights:
    """Stores the weights. Returns all that the records need, as tensors, which a checkpoint can hold."""
    started, runs, metrics = now(loaded.device), trained.fit.runs, dict[str, torch.Tensor]()
    network, changes = loaded.network(runs[0]), dict[str, torch.Tensor]()
    measurements = workspace.measurements(loaded.replicate)
    for k, states in (*enumerate(trained.earlier, 1), (None, trained.states)):
        models = Models(network, stack(states), loaded.draw, runs[0].arm)
        if loaded.left_out is None:
            for run, state in zip(runs, states, strict=True):
                workspace.write_weights(workspace.waiting(run.at(k)), state)
            measured = measurements(models)
        else:
            measured = measurements.left_out(models, loaded.left_out)
        for name, value in measured.items():
            if name.startswith(BY_BLOCK):
                changes[f"{BY_BLOCK}{prefix(k)}{name.removeprefix(BY_BLOCK)}"] = value
            else:
                metrics[f"metric/{prefix(k)}{name}"] = value.double()
    found = dict(zip(metrics, torch.stack(list(metrics.values())).cpu(), strict=True)) | changes
    if loaded.left_out is None:
        found |= {f"metric/{name}": value for name, value in trained.metrics.items()}
    found |= {f"curve/{i}": torch.tensor(curve) for i, curve in enumerate(trained.curves)}
    seconds = [trained.preparation, trained.seconds, now(loaded.device) - started]
    found["seconds"] = torch.tensor(seconds) / len(runs)
    return found | {f"fallback/{text}": torch.ones(1) for text in trained.fallbacks}


def _records(
    loaded: Loaded,
    measurements: Measurements,
    unit: Unit,
    runs: list[Run],
    pieces: list[Weights],
    notes: set[str],
) -> Iterator[Record]:
    """The first piece is of the runs themselves, and any others of their trainings without an environment."""
    found = {name: tensor for piece in reversed(pieces) for name, tensor in piece.items()}
    columns, unit_id = {name: row.tolist() for name, row in under("metric/", found).items()}, unit.id
    spent = torch.stack([piece["seconds"] for piece in pieces]).sum(0).tolist()
    seconds = dict(zip(("prepare", "train", "evaluate"), spent, strict=True))
    details = {
        "device": loaded.device.type,
        "threads": torch.get_num_threads(),
        "tactic": unit.stacking.model_dump(),
        "trials": list(unit.trials),
        "fallbacks": sorted({*under("fallback/", found), *notes}),
        "seconds": {stage: round(value, 5) for stage, value in seconds.items()},
    }
    if pretrained := architecture_of(loaded.experiment, runs[0].hyperparameters, runs[0].arm).prepare():
        details["pretrained"] = pretrained
    if loaded.features:
        details["features"] = loaded.features
    for i, run in enumerate(runs):
        metrics = {name: values[i] for name, values in columns.items()}
        finite = all(map(math.isfinite, metrics.values()))
        steps, *observed = found[f"curve/{i}"].T.tolist()
        curve = [steps, *([float(f"{v:.5g}") if math.isfinite(v) else None for v in row] for row in observed)]
        weights = [f"weight/{k}" for k in range(len(curve) - len(CURVE_FIELDS) - 1)]
        changes = {name: rows[i] for name, rows in under(BY_BLOCK, found).items()} if finite else {}
        yield replace(
            run_record(run, unit_id),
            status="done" if finite else "diverged",
            seconds=sum(seconds.values()),
            metrics=measurements.reference | (metrics if finite else {}),
            blocks={
                name: pack(row.numpy()) for name, row in (measurements.reference_changes | changes).items()
            },
            curve=dict(zip((*CURVE_FIELDS, *weights, "penalty"), curve, strict=True)),
            details=details,
        )
