"""Supervised domain adaptation of selected models: equations 2 and 3, and adapting a G-IRM model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean

import torch

from study.invariance import early_stopping
from study.invariance.adaptation import Mode, Problem
from study.invariance.joint import Joint
from study.invariance.mechanisms.adapter import Adapter
from study.methods.base import Setup
from study.networks.base import Network, Weights
from study.protocol.plan import Replicate, Run
from study.protocol.schema import ERM, Experiment, prefix
from study.stages.base import Rehearsal, Stage
from study.stages.followup import Followup
from study.store.lock import Stacking
from study.store.shards import Record
from study.trainers.base import Fit, Trained, train


class _Adapting(Stage):
    def adapt(
        self, network: Network, weights: Weights, mechanism: str, mode: Mode, start: Weights | None = None
    ) -> Weights:
        """Adapts one model to each environment, and returns the metrics of its record."""
        settings = self.experiment.adaptation
        problem = Problem(
            network.tapping([]), Adapter(mechanism, network), weights, self.draw, settings, start
        )
        limit = self.experiment.evaluation.max_samples
        if not settings.patience:
            return problem.score(problem.fit(mode), limit)
        alpha, notes = early_stopping.fit(problem, mode)
        return problem.score(alpha, limit, notes)

    def record(
        self,
        kind: str,
        followup: Followup,
        run: Run,
        mechanism: str,
        adapt: Callable[[], Weights] | None = None,
    ) -> Record:
        """The run's scores before adapting, and after."""

        def as_it_is() -> Weights:
            mode = Mode(followup.low_memory, followup.stacking[run.trial].fused)
            return self.adapt(followup.loaded.network(run), followup.weights(run), mechanism, mode)

        record = followup.record(kind, run, mechanism, adapt or as_it_is)
        if not record.metrics:  # it diverged
            return record
        recorded = followup.finite[run.id]
        before = {
            f"{metric}/before/{name}": recorded[f"{prefix(run.checkpoint)}{metric}/test/{name}"]
            for name in self.experiment.environments
            for metric in ("accuracy", "risk")
        }
        return replace(record, metrics=record.metrics | before)

    def adapting_seconds(self, rehearsal: Rehearsal, mechanisms: list[str]) -> float:
        """The time to adapt once with each mechanism, estimated from every fourth of them."""
        adapt = partial(self.adapt, rehearsal.network, rehearsal.weights, mode=Mode(fused=True))
        timed = [rehearsal.time(partial(adapt, mechanism)) for mechanism in mechanisms[::4]]
        return len(mechanisms) * fmean(timed) if timed else 0


class Readaptation(_Adapting):
    """Each selected run that has a mechanism, adapted with that mechanism."""

    def records(self, kind: str, followup: Followup) -> list[Record]:
        return [self.record(kind, followup, r, r.arm.mechanism) for r in followup.chosen if r.arm.mechanism]

    def seconds(self, rehearsal: Rehearsal) -> float:
        mechanisms = [arm.mechanism for arm in self.experiment.arms if arm.mechanism]
        return self.expected_chosen * self.adapting_seconds(rehearsal, mechanisms)


class _FromErm(_Adapting):
    """A record for each arm's mechanism, about the ERM run that S2 chose. None without an `erm` arm."""

    @classmethod
    def mechanisms(cls, experiment: Experiment) -> list[str]:
        return list(dict.fromkeys(a.mechanism for a in experiment.arms if a.mechanism and experiment.erm))

    def records(self, kind: str, followup: Followup) -> list[Record]:
        mechanisms = self.mechanisms(self.experiment)
        for run in followup.chosen:
            if run.arm.name == ERM and "S2" in followup.strategies[run.model_id]:
                return self.starting_from(kind, followup, run, mechanisms)
        blanks = [followup.blank(kind, "", mechanism) for mechanism in mechanisms]
        return [
            replace(each, arm=ERM, status="diverged", message="every ERM trial diverged") for each in blanks
        ]

    def starting_from(
        self, kind: str, followup: Followup, source: Run, mechanisms: list[str]
    ) -> list[Record]:
        return [self.record(kind, followup, source, mechanism) for mechanism in mechanisms]

    def seconds(self, rehearsal: Rehearsal) -> float:
        return self.adapting_seconds(rehearsal, self.mechanisms(self.experiment))


class Sda(_FromErm):
    """Equation 2: each arm's mechanism adapts the ERM run that S2 chose."""

    def repeat(
        self, network: Network, weights: Weights, mechanism: str, stacking: Stacking
    ) -> dict[str, float]:
        found = self.adapt(network, weights, mechanism, Mode(fused=stacking.fused))
        return {name: float(value) for name, value in found.items()}


class JointSda(_FromErm):
    """Equation 3: trained anew with that ERM run's hyperparameters and streams, and then adapted."""

    @classmethod
    def mechanisms(cls, experiment: Experiment) -> list[str]:
        return super().mechanisms(experiment) if experiment.adaptation.joint else []

    @classmethod
    def steps(cls, replicate: Replicate) -> float:
        steps = sum(run.steps for run in replicate.runs if run.arm.name == ERM) / replicate.experiment.trials
        return steps * len(cls.mechanisms(replicate.experiment))

    def seconds(self, rehearsal: Rehearsal) -> float:
        methods = [self._method(rehearsal.network, name) for name in self.mechanisms(self.experiment)]
        return sum(map(rehearsal.train, methods)) + super().seconds(rehearsal)

    def starting_from(
        self, kind: str, followup: Followup, source: Run, mechanisms: list[str]
    ) -> list[Record]:
        # One short run a mechanism does not repay a compilation.
        stacking = followup.stacking[source.trial].model_copy(update={"compile": False})
        mode = Mode(followup.low_memory, stacking.fused)
        network = followup.loaded.network(source)

        def adapt(name: str, trained: Trained) -> Weights:
            # A training environment starts from its own α, an unseen one from their mean.
            unseen = len(self.draw.unseen)
            start = {
                n: torch.cat([a, a.mean(0).expand(unseen, *a.shape[1:])]) for n, a in trained.own[0].items()
            }
            return self.adapt(network, trained.states[0], name, mode, start)

        todo = [
            name for name in mechanisms if f"{kind} {name} {source.model_id}" not in followup.resume.pieces
        ]
        fits = [Fit(self._method(network, name), [source], f"equation 3 {name}") for name in todo]
        trainings = train(followup.loaded, fits, stacking, followup.resume, followup.low_memory)
        records = {}
        for name, trained in zip(todo, trainings, strict=True):
            record = self.record(kind, followup, source, name, partial(adapt, name, trained))
            records[name] = replace(record, seconds=record.seconds + trained.preparation + trained.seconds)
        # The others were measured before the follow-up was stopped.
        return [records.get(name) or self.record(kind, followup, source, name) for name in mechanisms]

    def _method(self, network: Network, mechanism: str) -> Joint:
        return Joint(Setup(network.tapping([]), len(self.draw.training), Adapter(mechanism, network)))
