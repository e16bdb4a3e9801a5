"""Runs one unit of the search: trains its arms, measures them and makes their records."""

import math
import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import torch

from study.metrics.scores import Models, Observer, scores
from study.networks.base import Weights, stack
from study.plan import Run
from study.protocol import resolve
from study.protocol.schema import ERM, Arm, Training
from study.registry import METHODS
from study.stages.probes import light_probes
from study.store.shards import Record
from study.streams import digest
from study.trainers.checkpoint import Checkpoint
from study.trainers.stacked.loop import STREAMS, Job, train
from study.trainers.stacked.stack import Segment
from study.trainers.stacked.update import OWN
from study.units import Unit
from study.workspace import Site

SPLIT = "out of memory, so the stack was split"
ONE_BY_ONE = "out of memory, so the arms ran one at a time, without CUDA graphs"
CURVE_FIELDS = ("step", *Observer.FIELDS)


def shares_warmup(arm: Arm, erm: Arm) -> bool:
    """Whether the arm's runs are ERM's own until their switch, and then start with a fresh optimiser."""
    as_erm = arm.training.model_copy(update={"estimator": Training().estimator}) == erm.training
    same_draws = all(arm.search[name] == space for name, space in erm.search.items())
    return METHODS[arm.method].starts_as_erm and "warmup_fraction" in arm.search and as_erm and same_draws


def steps_to_train(unit: Unit, wanted: Collection[str]) -> int:
    """What `run_unit` will report to its checkpoint's `advance`."""
    erm = unit.replicate.experiment.arm(ERM)
    arms = {run.arm.name: run.arm for run in unit.runs if run.id in wanted}
    sharing = {name for name, arm in arms.items() if shares_warmup(arm, erm)}
    trained = {*arms, ERM} if sharing else arms
    return sum(
        run.steps - run.switch * (run.arm.name in sharing) for run in unit.runs if run.arm.name in trained
    )


def run_unit(site: Site, unit: Unit, wanted: Collection[str], checkpoint: Checkpoint) -> list[Record]:
    """The records of the wanted runs; their weights are left in `site.waiting`.

    An arm with a wanted run is trained on all the unit's trials, so no metric depends on what was pending.
    """
    marker = f"split {unit.trials} {unit.strategy.graph}"
    if marker not in checkpoint.pieces:
        try:
            return _Search(site, unit, checkpoint).records(wanted)
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error) or (len(unit.trials) == 1 and not unit.strategy.graph):
                raise
        checkpoint.forget(f"{unit.trials} ")
        checkpoint.pieces[marker] = {"split": torch.ones(1)}
        torch.cuda.empty_cache()
    middle, records = len(unit.trials) // 2, []
    if middle:
        smaller, note = [replace(unit, trials=t) for t in (unit.trials[:middle], unit.trials[middle:])], SPLIT
    else:  # several captured arms hold their memory at once
        smaller, note = (
            [replace(unit, strategy=unit.strategy.model_copy(update={"graph": False}))],
            ONE_BY_ONE,
        )
    for part in smaller:
        for record in run_unit(site, part, wanted, checkpoint):
            fallbacks = sorted({*record.details["fallbacks"], note})
            records.append(replace(record, unit=unit.id, details=record.details | {"fallbacks": fallbacks}))
    return records


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


class _Search:
    def __init__(self, site: Site, unit: Unit, checkpoint: Checkpoint) -> None:
        self.site, self.unit, self.checkpoint = site, unit, checkpoint
        self.loaded, self.experiment = site.load(unit.replicate), unit.replicate.experiment
        self.runs = {arm.name: [run for run in unit.runs if run.arm is arm] for arm in self.experiment.arms}
        self.network = self.loaded.network(unit.runs[0])
        erm = self.experiment.arm(ERM)
        self.sharing = [arm.name for arm in self.experiment.arms if shares_warmup(arm, erm)]
        segments = [
            Segment(run, (run.steps, *(self.runs[name][i].switch for name in self.sharing)))
            for i, run in enumerate(self.runs[ERM])
        ]
        self.erm_job = self._job(erm, segments)

    def records(self, wanted: Collection[str]) -> list[Record]:
        arms = [arm for arm in self.experiment.arms if any(run.id in wanted for run in self.runs[arm.name])]
        todo = [arm for arm in arms if self._piece(arm) not in self.checkpoint.pieces]
        if any(arm.name in (ERM, *self.sharing) for arm in todo):
            self._train([self.erm_job], measured=any(arm.name == ERM for arm in todo))
        others = [arm for arm in todo if arm.name != ERM]
        width = STREAMS if self.unit.strategy.graph else 1
        for first in range(0, len(others), width):
            self._train([self._job(arm, self._segments(arm)) for arm in others[first : first + width]])
        return [record for arm in arms for record in self._records(arm) if record.id in wanted]

    def _piece(self, arm: Arm, stage: str = "measured") -> str:
        return f"{self.unit.trials} {stage} {arm.name}"

    def _segments(self, arm: Arm) -> list[Segment]:
        runs = self.runs[arm.name]
        if arm.name not in self.sharing:
            return [Segment(run, (run.steps,)) for run in runs]
        return [
            Segment(run, (run.steps,), run.switch, self.erm_job.model(i, run.switch))
            for i, run in enumerate(runs)
        ]

    def _job(self, arm: Arm, segments: list[Segment]) -> Job:
        loaded, method = self.loaded, self.loaded.method(arm, self.network)
        settings = {
            key: value for key, value in arm.identity().items() if key not in ("search", "name", "role")
        }
        return Job(
            name=self._piece(arm, "trained"),
            method=method,
            pool=loaded.oracle_pool if method.needs_oracle else loaded.pool,
            segments=segments,
            strategy=self.unit.strategy,
            recipe=digest([settings, repr(self.network)]),
            observe=partial(loaded.observer, self.network),
            curve_points=self.experiment.evaluation.curve_points,
        )

    def _train(self, jobs: list[Job], *, measured: bool = True) -> None:
        started = time.perf_counter()
        train(jobs, self.checkpoint)
        seconds = (time.perf_counter() - started - sum(job.preparation for job in jobs)) / len(jobs)
        for job in jobs if measured else ():
            self.checkpoint.pieces[self._piece(job.segments[0].run.arm)] = self._measure(job, seconds)
            if job is not self.erm_job:
                del self.checkpoint.pieces[job.name]
            self.checkpoint.tick()

    def _measure(self, job: Job, training_seconds: float) -> Weights:
        """All that the records need, as tensors, so that a checkpoint can hold it."""
        started, loaded = time.perf_counter(), self.loaded
        finals = [job.model(i, segment.run.steps) for i, segment in enumerate(job.segments)]
        finals = [
            {name: model[name] for name in sorted(model) if not name.startswith(OWN)} for model in finals
        ]
        weights = {name: value.to(self.site.device).contiguous() for name, value in stack(finals).items()}
        models = Models(self.network, weights, loaded.draw)
        metrics = scores(models, self.experiment) | (
            light_probes(models, loaded.sample) if loaded.sample else {}
        )
        values = torch.stack([value.double() for value in metrics.values()]).cpu()
        found = {f"metric/{name}": row for name, row in zip(metrics, values, strict=True)}
        ends = loaded.observer(self.network, weights).tolist()
        for i, (segment, model) in enumerate(zip(job.segments, finals, strict=True)):
            self.site.write_weights(self.site.waiting(segment.run), model)
            points = (
                [point for point in self.erm_job.curve(i) if point[0] <= segment.start]
                if segment.start
                else []
            )
            points += [point for point in job.curve(i) if point[0] < segment.run.steps]
            found[f"curve/{i}"] = torch.tensor([*points, [segment.run.steps, *ends[i], job.last_penalty(i)]])
        seconds = [job.preparation, training_seconds, time.perf_counter() - started]
        found["seconds"] = torch.tensor(seconds) / len(job.segments)
        return found | {f"fallback/{text}": torch.ones(1) for text in job.fallbacks}

    def _records(self, arm: Arm) -> list[Record]:
        found, unit_id = self.checkpoint.pieces[self._piece(arm)], self.unit.id
        columns = {
            n.removeprefix("metric/"): found[n].tolist() for n in sorted(found) if n.startswith("metric/")
        }
        seconds = dict(zip(("prepare", "train", "evaluate"), found["seconds"].tolist(), strict=True))
        details = {
            "device": self.site.device.type,
            "threads": torch.get_num_threads(),
            "tactic": self.unit.strategy.model_dump(),
            "trials": list(self.unit.trials),
            "fallbacks": sorted(
                name.removeprefix("fallback/") for name in found if name.startswith("fallback/")
            ),
            "seconds": {stage: round(value, 5) for stage, value in seconds.items()},
        }
        if pretrained := resolve.architecture(self.experiment, self.runs[ERM][0].hyperparameters).prepare():
            details["pretrained"] = pretrained
        records = []
        for i, run in enumerate(self.runs[arm.name]):
            metrics = {name: values[i] for name, values in columns.items()}
            finite = all(map(math.isfinite, metrics.values()))
            curve = [
                [float(f"{v:.5g}") if math.isfinite(v) else None for v in row]
                for row in found[f"curve/{i}"].T.tolist()
            ]
            curve[0] = found[f"curve/{i}"][:, 0].tolist()
            weights = [f"weight/{k}" for k in range(len(curve) - len(CURVE_FIELDS) - 1)]
            records.append(
                replace(
                    run_record(run, unit_id),
                    status="done" if finite else "diverged",
                    seconds=sum(seconds.values()),
                    metrics=self.loaded.reference | (metrics if finite else {}),
                    curve=dict(zip((*CURVE_FIELDS, *weights, "penalty"), curve, strict=True)),
                    details=details,
                )
            )
        return records


def run_record(run: Run, unit: str) -> Record:
    """A run's record before anything is known of its outcome."""
    place = (run.experiment, run.replicate, run.trial, run.arm.name, run.arm.mechanism or "")
    return Record(run.id, "run", unit, *place, hyperparameters=run.hyperparameters)
