"""What follows a replicate's search: select, adapt, probe, and keep the selected weights."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from study.invariance import adaptation
from study.invariance.joint import Joint
from study.invariance.mechanisms.adapter import Adapter
from study.metrics.scores import Models
from study.networks.base import Weights, stack
from study.plan import ID_LENGTH, Replicate, Run
from study.protocol.schema import ERM
from study.selection import rules
from study.stages.probes import full_probes
from study.stages.sample import paired_sample
from study.store.lock import Execution
from study.store.shards import Kind, Record
from study.streams import digest
from study.trainers.checkpoint import Checkpoint
from study.trainers.stacked.loop import STREAMS, Job, train
from study.trainers.stacked.search import run_unit
from study.trainers.stacked.stack import Segment
from study.trainers.stacked.update import OWN
from study.units import shape, units
from study.workspace import Site

Finite = Mapping[str, Mapping[str, float]]  # run id -> metrics, for the runs that did not diverge
Stacks = Mapping[str, tuple[int, ...]]  # run id -> the trials of the stack that it was trained in


def selected(replicate: Replicate, finite: Finite) -> dict[str, list[str]]:
    """Run id -> the strategies that chose it."""
    experiment = replicate.experiment
    chosen: dict[str, list[str]] = {}
    for arm in experiment.arms:
        runs = {run.trial: run for run in replicate.runs if run.arm is arm and run.id in finite}
        metrics = {trial: finite[run.id] for trial, run in runs.items()}
        for strategy in rules.STRATEGIES:
            trial = rules.select(metrics, experiment, arm.mechanism, strategy, replicate.protocol.analysis)
            if trial is not None:
                chosen[runs[trial].id] = [*chosen.get(runs[trial].id, []), strategy]
    return chosen


def adapted_mechanisms(replicate: Replicate) -> list[str]:
    return list(dict.fromkeys(arm.mechanism for arm in replicate.experiment.arms if arm.mechanism))


def followup_record(replicate: Replicate) -> Record:
    """The record that marks a follow-up as finished, or as failed."""
    return Record(
        replicate.followup_id, "followup", replicate.followup_id, replicate.experiment.name, replicate.index
    )


def run_followup(
    site: Site,
    replicate: Replicate,
    execution: Execution,
    finite: Finite,
    checkpoint: Checkpoint,
    stacks: Stacks | None = None,
) -> list[Record]:
    return _Followup(site, replicate, execution, finite, checkpoint).records(stacks or {})


def clear_weights(site: Site, replicate: Replicate) -> None:
    """Once the follow-up is stored, only the selected weights are still wanted."""
    for run in replicate.runs:
        site.waiting(run).unlink(missing_ok=True)


class _Followup:
    def __init__(
        self, site: Site, replicate: Replicate, execution: Execution, finite: Finite, checkpoint: Checkpoint
    ) -> None:
        self.site, self.replicate, self.finite, self.checkpoint = site, replicate, finite, checkpoint
        self.loaded, self.experiment = site.load(replicate), replicate.experiment
        self.units = {trial: unit for unit in units(replicate, execution) for trial in unit.trials}
        self.strategies = selected(replicate, finite)
        self.chosen = [run for run in replicate.runs if run.id in self.strategies]
        self.erm = {run.trial: run for run in replicate.runs if run.arm.name == ERM and run.id in finite}
        self.sample = paired_sample(self.loaded.draw, self.experiment.probes.samples)
        self.source = next(
            (run for run in self.erm.values() if "S2" in self.strategies.get(run.id, [])), None
        )

    def records(self, stacks: Stacks) -> list[Record]:
        self._retrain_missing(
            [*self.chosen, *(self.erm[run.trial] for run in self.chosen if run.trial in self.erm)], stacks
        )
        mechanisms, source = adapted_mechanisms(self.replicate), self.source
        records = [
            self._record("sda", source, name, partial(self._adapt, source, name)) for name in mechanisms
        ]
        if self.experiment.adaptation.joint:
            width = STREAMS if source and self.units[source.trial].strategy.graph else 1
            for first in range(0, len(mechanisms), width):
                records += self._joint(mechanisms[first : first + width])
        for run in self.chosen:
            mechanism = run.arm.mechanism or ""
            if mechanism:
                records.append(
                    self._record("readaptation", run, mechanism, partial(self._adapt, run, mechanism))
                )
            probe = self._record("probe", run, mechanism, partial(self._probe, run))
            records.append(replace(probe, details={"strategies": self.strategies[run.id]}))
            self.site.write_weights(self.site.kept(run), self._weights(run))
        return [followup_record(self.replicate), *records]

    def _retrain_missing(self, runs: list[Run], stacks: Stacks) -> None:
        """Weights are only a cache. After an amendment, a merge or a clean-up they may be gone.

        An amendment can restack the trials. Only a run's first stack is sure to give its recorded metrics.
        """
        shapes = {run.trial: shape(self.experiment, run) for run in self.replicate.runs}
        lost: dict[tuple[int, ...], set[str]] = {}
        for run in (run for run in runs if self.site.read_weights(run) is None):
            first = stacks.get(run.id, ())
            intact = {shapes.get(trial) for trial in first} == {shapes[run.trial]}
            lost.setdefault(first if intact else self.units[run.trial].trials, set()).add(run.id)
        for trials, wanted in lost.items():
            self.checkpoint.forget(f"{trials} measured")
            run_unit(self.site, replace(self.units[trials[0]], trials=trials), wanted, self.checkpoint)
            self.checkpoint.forget(f"{trials} ")

    def _weights(self, run: Run) -> Weights:
        weights = self.site.read_weights(run)
        if weights is None:
            raise FileNotFoundError(f"the weights of run {run.id} were removed while they were in use")
        return weights

    def _adapt(
        self, run: Run | None, mechanism: str, model: Weights | None = None, start: Weights | None = None
    ) -> Weights:
        assert run
        network, experiment = self.loaded.network(run), self.experiment
        adapter, model, draw = Adapter(mechanism, network), model or self._weights(run), self.loaded.draw
        alpha = adaptation.fit_all(network, adapter, model, draw, experiment.adaptation, start)
        limit = experiment.evaluation.max_samples
        return adaptation.score(network, adapter, model, alpha, draw, experiment.adaptation, limit)

    def _joint(self, mechanisms: list[str]) -> list[Record]:
        """Equation 3, with the hyperparameters and the streams of the ERM run that S2 chose."""
        source, started = self.source, time.perf_counter()
        jobs = {}
        for name in mechanisms:
            if source and f"joint {name} {source.id}" not in self.checkpoint.pieces:
                method = Joint(self.loaded.setup(self.loaded.network(source), name))
                # One short run a mechanism does not repay a compilation.
                strategy = self.units[source.trial].strategy.model_copy(update={"compile": False})
                jobs[name] = Job(
                    f"equation 3 {name}",
                    method,
                    self.loaded.pool,
                    [Segment(source, (source.steps,))],
                    strategy,
                    "",
                )
        train(list(jobs.values()), self.checkpoint)
        seconds = (time.perf_counter() - started) / len(mechanisms)

        def adapt_jointly_trained(name: str) -> Weights:
            assert source
            trained = {
                n: w.to(self.site.device).contiguous()
                for n, w in sorted(jobs[name].model(0, source.steps).items())
            }
            own = {n.removeprefix(OWN): trained.pop(n) for n in list(trained) if n.startswith(OWN)}
            # A training environment starts from its own α, an unseen one from their mean.
            unseen = len(self.loaded.draw.unseen)
            start = {n: torch.cat([a, a.mean(0).expand(unseen, *a.shape[1:])]) for n, a in own.items()}
            metrics = self._adapt(source, name, trained, start)
            del self.checkpoint.pieces[jobs[name].name]
            return metrics

        records = [
            self._record("joint", source, name, partial(adapt_jointly_trained, name)) for name in mechanisms
        ]
        return [replace(record, seconds=record.seconds + seconds) for record in records]

    def _probe(self, run: Run) -> Weights:
        if self.sample is None:
            return {}

        def models(of: Run) -> Models:
            return Models(self.loaded.network(of), stack([self._weights(of)]), self.loaded.draw)

        erm = self.erm.get(run.trial) if run.arm.name != ERM else None
        metrics = full_probes(
            models(run), models(erm) if erm else None, self.sample, self.experiment.probes.folds
        )
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in metrics.items()}

    def _record(self, kind: Kind, run: Run | None, mechanism: str, measure: Callable[[], Weights]) -> Record:
        unit, subject = self.replicate.followup_id, run.id if run else ""
        record_id = digest([unit, kind, mechanism, subject])[:ID_LENGTH]
        place: dict[str, Any] = {"experiment": self.experiment.name, "replicate": self.replicate.index}
        record = Record(record_id, kind, unit, **place, mechanism=mechanism, subject=subject)
        if run is None:
            return replace(record, arm=ERM, status="diverged", message="every ERM trial diverged")
        started = time.perf_counter()
        found = self.checkpoint.once(f"{kind} {mechanism} {subject}", measure)
        metrics = {name: float(found[name]) for name in sorted(found)}
        if kind != "probe":
            for name in self.experiment.environments:
                metrics |= {
                    f"{m}/before/{name}": self.finite[run.id][f"{m}/test/{name}"]
                    for m in ("accuracy", "risk")
                }
        record = replace(record, trial=run.trial, arm=run.arm.name, seconds=time.perf_counter() - started)
        return (
            replace(record, metrics=metrics)
            if all(map(math.isfinite, metrics.values()))
            else replace(record, status="diverged")
        )
