"""Supervised domain adaptation of selected models: equations 2 and 3, and adapting a G-IRM model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean

import torch

from study.invariance import adaptation, early_stopping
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
        self,
        network: Network,
        weights: Weights,
        mechanism: str,
        start: Weights | None = None,
        low_memory: bool = False,
        fused: bool = False,
    ) -> Weights:
        given, budget = (
            (network.tapping([]), Adapter(mechanism, network), weights),
            self.experiment.adaptation,
        )
        if budget.patience:
            alpha, notes = early_stopping.fit_all(*given, self.draw, budget, start, low_memory, fused)
        else:
            alpha, notes = adaptation.fit_all(*given, self.draw, budget, start, low_memory, fused), {}
        limit = self.experiment.evaluation.max_samples
        return adaptation.score(*given, alpha, self.draw, budget, limit, notes)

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
            given = followup.loaded.network(run), followup.weights(run), mechanism
            return self.adapt(*given, None, followup.low_memory, followup.stacking[run.trial].fused)

        before = {
            f"{metric}/before/{name}": followup.finite[run.id][
                f"{prefix(run.checkpoint)}{metric}/test/{name}"
            ]
            for name in self.experiment.environments
            for metric in ("accuracy", "risk")
        }
        record = followup.record(kind, run, mechanism, adapt or as_it_is)
        return replace(record, metrics=record.metrics and record.metrics | before)

    def adapting_seconds(self, rehearsal: Rehearsal, mechanisms: list[str]) -> float:
        """Of adapting once with each, from the times of a few."""
        adapt = partial(self.adapt, rehearsal.network, rehearsal.weights, fused=True)
        return len(mechanisms) * fmean([rehearsal.time(partial(adapt, m)) for m in mechanisms[::4]] or [0])


class Readaptation(_Adapting):
    """Each selected run that has a mechanism, adapted with that mechanism."""

    def records(self, kind: str, followup: Followup) -> list[Record]:
        return [self.record(kind, followup, run, m) for run in followup.chosen if (m := run.arm.mechanism)]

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
        found = self.adapt(network, weights, mechanism, fused=stacking.fused)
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
        loaded, resume, low_memory = followup.loaded, followup.resume, followup.low_memory
        network, records = loaded.network(source), {}

        def adapt(name: str, trained: Trained) -> Weights:
            # A training environment starts from its own α, an unseen one from their mean.
            unseen = len(self.draw.unseen)
            start = {
                n: torch.cat([a, a.mean(0).expand(unseen, *a.shape[1:])]) for n, a in trained.own[0].items()
            }
            return self.adapt(network, trained.states[0], name, start, low_memory, stacking.fused)

        todo = [name for name in mechanisms if f"{kind} {name} {source.model_id}" not in resume.pieces]
        fits = [Fit(self._method(network, name), [source], f"equation 3 {name}") for name in todo]
        for name, trained in zip(todo, train(loaded, fits, stacking, resume, low_memory), strict=True):
            record = self.record(kind, followup, source, name, partial(adapt, name, trained))
            records[name] = replace(record, seconds=record.seconds + trained.preparation + trained.seconds)
        # The others are in the checkpoint.
        return [records.get(name) or self.record(kind, followup, source, name) for name in mechanisms]

    def _method(self, network: Network, mechanism: str) -> Joint:
        return Joint(Setup(network.tapping([]), len(self.draw.training), Adapter(mechanism, network)))
