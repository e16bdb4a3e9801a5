"""Runs one unit of the search: has its arms trained, measures them and makes their records."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from study.metrics.scores import Models, Observer
from study.networks.base import Weights, stack
from study.plan import Run
from study.protocol import resolve
from study.store.lock import ExecutionStrategy
from study.store.shards import Record
from study.timing import now
from study.trainers.base import BY_ENVIRONMENT, NOT_CAPTURED, NOT_COMPILED, ONE_BY_ONE, SPLIT, Fit, Trained
from study.trainers.checkpoint import Checkpoint, too_large
from study.units import Unit
from study.workspace import Loaded, Workspace, by_trainer

CURVE_FIELDS = ("step", *Observer.FIELDS)


def train(
    loaded: Loaded,
    fits: Sequence[Fit],
    strategy: ExecutionStrategy,
    checkpoint: Checkpoint,
    frugal: bool = False,
) -> Iterator[Trained]:
    """Each fit by its method's trainer. They must all be on the same trials."""
    for kind, own in by_trainer(fits, lambda fit: fit.method.trainer).items():
        yield from kind(loaded, strategy, checkpoint, frugal).train(own)


def steps_to_train(unit: Unit, wanted: Collection[str]) -> int:
    """What `run_unit` will report to its checkpoint's `advance`."""
    runs = [run for arm in _wanted_arms(unit, wanted) for run in arm]
    groups = by_trainer(runs, lambda run: run.arm.trainer)
    return sum(kind.steps(unit.replicate, own) for kind, own in groups.items())


def run_unit(
    workspace: Workspace,
    unit: Unit,
    wanted: Collection[str],
    checkpoint: Checkpoint,
    taken: Collection[str] = (),
) -> list[Record]:
    """The records of the wanted runs; their weights are left in `workspace.waiting`.

    An arm with a wanted run is trained on all the unit's trials, so no metric depends on what was pending.
    The fallbacks in `taken` are taken from the start, and not noted.
    """
    kept = {"compile": NOT_COMPILED not in taken, "graph": NOT_CAPTURED not in taken}
    strategy = unit.strategy.model_copy(update={name: False for name in kept if not kept[name]})
    arms, frugal = _wanted_arms(unit, wanted), BY_ENVIRONMENT in taken

    def piece(runs: Sequence[Run]) -> str:
        return f"{unit.trials} measured {runs[0].arm.name}"

    def pending() -> list[list[Run]]:
        return [runs for runs in arms if piece(runs) not in checkpoint.pieces]

    def attempt() -> list[Record]:
        loaded = workspace.load(unit.replicate)
        fits = [Fit(loaded.method_of(runs[0]), runs) for runs in pending()]
        for trained in train(loaded, fits, strategy, checkpoint, frugal):
            checkpoint.once(piece(trained.fit.runs), partial(_measure, workspace, loaded, trained))
        made = (_records(loaded, unit, runs, checkpoint.pieces[piece(runs)]) for runs in arms)
        return [record for records in made for record in records if record.id in wanted]

    if frugal:
        with too_large(lambda: f"the arm '{(pending() or arms)[0][0].arm.name}'"):
            return attempt()
    marker = f"split {unit.trials} {strategy.graph}"
    records = checkpoint.unless_out_of_memory(marker, attempt, forget=f"{unit.trials} ")
    if records is not None:
        return records
    if middle := len(unit.trials) // 2:
        note, parts = SPLIT, [replace(unit, trials=t) for t in (unit.trials[:middle], unit.trials[middle:])]
    elif strategy.graph:  # several captured arms hold their memory at once
        note, parts = ONE_BY_ONE, [replace(unit, strategy=unit.strategy.model_copy(update={"graph": False}))]
    else:
        note, parts = BY_ENVIRONMENT, [unit]
    return [
        replace(r, unit=unit.id, details=r.details | {"fallbacks": sorted({*r.details["fallbacks"], note})})
        for part in parts
        for r in run_unit(workspace, part, wanted, checkpoint, [*taken, note])
    ]


def run_record(run: Run, unit: str) -> Record:
    """A run's record before anything is known of its outcome."""
    place = (run.experiment, run.replicate, run.trial, run.arm.name, run.arm.mechanism or "")
    return Record(run.id, "run", unit, *place, hyperparameters=run.hyperparameters)


def _wanted_arms(unit: Unit, wanted: Collection[str]) -> list[list[Run]]:
    runs, count = unit.runs, len(unit.replicate.experiment.arms)
    return [runs[i::count] for i in range(count) if any(run.id in wanted for run in runs[i::count])]


def _measure(workspace: Workspace, loaded: Loaded, trained: Trained) -> Weights:
    """Stores the weights. Returns all that the records need, as tensors, which a checkpoint can hold."""
    started, runs = now(loaded.device), trained.fit.runs
    for run, state in zip(runs, trained.states, strict=True):
        workspace.write_weights(workspace.waiting(run), state)
    networks = [loaded.network(run) for run in runs]
    stacks = [(networks[0], trained.states)]
    if networks[0] is not networks[-1]:  # the states of another's learner need not have one shape
        stacks = [(network, [state]) for network, state in zip(networks, trained.states, strict=True)]
    measured = [loaded.measure(Models(network, stack(states), loaded.draw)) for network, states in stacks]
    values = torch.cat(
        [torch.stack([value.double() for value in each.values()]) for each in measured], 1
    ).cpu()
    found = {f"metric/{name}": row for name, row in zip(measured[0], values, strict=True)}
    found |= {f"curve/{i}": torch.tensor(curve) for i, curve in enumerate(trained.curves)}
    seconds = [trained.preparation, trained.seconds, now(loaded.device) - started]
    found["seconds"] = torch.tensor(seconds) / len(runs)
    return found | {f"fallback/{text}": torch.ones(1) for text in trained.fallbacks}


def _records(loaded: Loaded, unit: Unit, runs: list[Run], found: Weights) -> Iterator[Record]:
    def under(prefix: str) -> Weights:
        return {name.removeprefix(prefix): found[name] for name in sorted(found) if name.startswith(prefix)}

    columns, unit_id = {name: row.tolist() for name, row in under("metric/").items()}, unit.id
    seconds = dict(zip(("prepare", "train", "evaluate"), found["seconds"].tolist(), strict=True))
    details = {
        "device": loaded.device.type,
        "threads": torch.get_num_threads(),
        "tactic": unit.strategy.model_dump(),
        "trials": list(unit.trials),
        "fallbacks": list(under("fallback/")),
        "seconds": {stage: round(value, 5) for stage, value in seconds.items()},
    }
    if pretrained := resolve.architecture(loaded.experiment, runs[0].hyperparameters).prepare():
        details["pretrained"] = pretrained
    for i, run in enumerate(runs):
        metrics = {name: values[i] for name, values in columns.items()}
        finite = all(map(math.isfinite, metrics.values()))
        steps, *observed = found[f"curve/{i}"].T.tolist()
        curve = [steps, *([float(f"{v:.5g}") if math.isfinite(v) else None for v in row] for row in observed)]
        weights = [f"weight/{k}" for k in range(len(curve) - len(CURVE_FIELDS) - 1)]
        yield replace(
            run_record(run, unit_id),
            status="done" if finite else "diverged",
            seconds=sum(seconds.values()),
            metrics=loaded.measure.reference | (metrics if finite else {}),
            curve=dict(zip((*CURVE_FIELDS, *weights, "penalty"), curve, strict=True)),
            details=details,
        )
