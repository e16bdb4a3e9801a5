"""Runs one unit of the search: trains its arms, measures them and makes their records."""

import math
import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import torch

from study import resolve
from study.measure.probes import light_probes
from study.measure.scores import Models, Observer, scores
from study.networks.base import Weights, stack
from study.plan import Run
from study.protocol.schema import ERM, Arm, Training
from study.registry import METHODS
from study.runner.site import Site
from study.runner.units import Unit
from study.store.shards import Record
from study.streams import digest
from study.training.journal import Journal
from study.training.loop import STREAMS, Job, train
from study.training.stack import Leg
from study.training.update import OWN

SPLIT = "out of memory, so the stack was split"
ONE_BY_ONE = "out of memory, so the arms ran one at a time, without CUDA graphs"
CURVE_FIELDS = ("step", *Observer.FIELDS)


def shares_warmup(arm: Arm, erm: Arm) -> bool:
    """Whether the arm's runs are ERM's own until their switch, and then start with a fresh optimiser."""
    as_erm = arm.training.model_copy(update={"estimator": Training().estimator}) == erm.training
    same_draws = all(arm.search[name] == space for name, space in erm.search.items())
    return METHODS[arm.method].starts_as_erm and "warmup_fraction" in arm.search and as_erm and same_draws


def steps_to_train(unit: Unit, wanted: Collection[str]) -> int:
    """What `run_unit` will report to its journal's `advance`."""
    erm = unit.replicate.experiment.arm(ERM)
    arms = {run.arm.name: run.arm for run in unit.runs if run.id in wanted}
    sharing = {name for name, arm in arms.items() if shares_warmup(arm, erm)}
    trained = {*arms, ERM} if sharing else arms
    return sum(
        run.steps - run.switch * (run.arm.name in sharing) for run in unit.runs if run.arm.name in trained
    )


def run_unit(site: Site, unit: Unit, wanted: Collection[str], journal: Journal) -> list[Record]:
    """The records of the wanted runs; their weights are left in `site.waiting`.

    An arm with a wanted run is trained on all the unit's trials, so no metric depends on what was pending.
    """
    marker = f"split {unit.trials} {unit.tactic.graph}"
    if marker not in journal.pieces:
        try:
            return _Search(site, unit, journal).records(wanted)
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error) or (len(unit.trials) == 1 and not unit.tactic.graph):
                raise
        journal.forget(f"{unit.trials} ")
        journal.pieces[marker] = {"split": torch.ones(1)}
        torch.cuda.empty_cache()
    middle, records = len(unit.trials) // 2, []
    if middle:
        smaller, note = [replace(unit, trials=t) for t in (unit.trials[:middle], unit.trials[middle:])], SPLIT
    else:  # several captured arms hold their memory at once
        smaller, note = [replace(unit, tactic=unit.tactic.model_copy(update={"graph": False}))], ONE_BY_ONE
    for part in smaller:
        for record in run_unit(site, part, wanted, journal):
            fallbacks = sorted({*record.details["fallbacks"], note})
            records.append(replace(record, unit=unit.id, details=record.details | {"fallbacks": fallbacks}))
    return records


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


class _Search:
    def __init__(self, site: Site, unit: Unit, journal: Journal) -> None:
        self.site, self.unit, self.journal = site, unit, journal
        self.loaded, self.experiment = site.load(unit.replicate), unit.replicate.experiment
        self.runs = {arm.name: [run for run in unit.runs if run.arm is arm] for arm in self.experiment.arms}
        self.network = self.loaded.network(unit.runs[0])
        erm = self.experiment.arm(ERM)
        self.sharing = [arm.name for arm in self.experiment.arms if shares_warmup(arm, erm)]
        legs = [
            Leg(run, (run.steps, *(self.runs[name][i].switch for name in self.sharing)))
            for i, run in enumerate(self.runs[ERM])
        ]
        self.trunk = self._job(erm, legs)

    def records(self, wanted: Collection[str]) -> list[Record]:
        arms = [arm for arm in self.experiment.arms if any(run.id in wanted for run in self.runs[arm.name])]
        todo = [arm for arm in arms if self._piece(arm) not in self.journal.pieces]
        if any(arm.name in (ERM, *self.sharing) for arm in todo):
            self._train([self.trunk], measured=any(arm.name == ERM for arm in todo))
        others = [arm for arm in todo if arm.name != ERM]
        width = STREAMS if self.unit.tactic.graph else 1
        for first in range(0, len(others), width):
            self._train([self._job(arm, self._legs(arm)) for arm in others[first : first + width]])
        return [record for arm in arms for record in self._records(arm) if record.id in wanted]

    def _piece(self, arm: Arm, stage: str = "measured") -> str:
        return f"{self.unit.trials} {stage} {arm.name}"

    def _legs(self, arm: Arm) -> list[Leg]:
        runs = self.runs[arm.name]
        if arm.name not in self.sharing:
            return [Leg(run, (run.steps,)) for run in runs]
        return [
            Leg(run, (run.steps,), run.switch, self.trunk.model(i, run.switch)) for i, run in enumerate(runs)
        ]

    def _job(self, arm: Arm, legs: list[Leg]) -> Job:
        loaded, method = self.loaded, self.loaded.method(arm, self.network)
        settings = {
            key: value for key, value in arm.identity().items() if key not in ("search", "name", "role")
        }
        return Job(
            name=self._piece(arm, "trained"),
            method=method,
            pool=loaded.oracle_pool if method.needs_oracle else loaded.pool,
            legs=legs,
            tactic=self.unit.tactic,
            recipe=digest([settings, repr(self.network)]),
            observe=partial(loaded.observer, self.network),
            curve_points=self.experiment.evaluation.curve_points,
        )

    def _train(self, jobs: list[Job], *, measured: bool = True) -> None:
        started = time.perf_counter()
        train(jobs, self.journal)
        seconds = (time.perf_counter() - started - sum(job.preparation for job in jobs)) / len(jobs)
        for job in jobs if measured else ():
            self.journal.pieces[self._piece(job.legs[0].run.arm)] = self._measure(job, seconds)
            if job is not self.trunk:
                del self.journal.pieces[job.name]
            self.journal.tick()

    def _measure(self, job: Job, training_seconds: float) -> Weights:
        """All that the records need, as tensors, so that a checkpoint can hold it."""
        started, loaded = time.perf_counter(), self.loaded
        finals = [job.model(i, leg.run.steps) for i, leg in enumerate(job.legs)]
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
        for i, (leg, model) in enumerate(zip(job.legs, finals, strict=True)):
            self.site.write_weights(self.site.waiting(leg.run), model)
            points = [point for point in self.trunk.curve(i) if point[0] <= leg.start] if leg.start else []
            points += [point for point in job.curve(i) if point[0] < leg.run.steps]
            found[f"curve/{i}"] = torch.tensor([*points, [leg.run.steps, *ends[i], job.last_penalty(i)]])
        seconds = [job.preparation, training_seconds, time.perf_counter() - started]
        found["seconds"] = torch.tensor(seconds) / len(job.legs)
        return found | {f"fallback/{text}": torch.ones(1) for text in job.fallbacks}

    def _records(self, arm: Arm) -> list[Record]:
        found, unit_id = self.journal.pieces[self._piece(arm)], self.unit.id
        columns = {
            n.removeprefix("metric/"): found[n].tolist() for n in sorted(found) if n.startswith("metric/")
        }
        seconds = dict(zip(("prepare", "train", "evaluate"), found["seconds"].tolist(), strict=True))
        details = {
            "device": self.site.device.type,
            "threads": torch.get_num_threads(),
            "tactic": self.unit.tactic.model_dump(),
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
