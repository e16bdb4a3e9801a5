"""What a stage is, and what an experiment's stages measure on every run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from torch import Tensor

from study.data.base import Draw
from study.methods.base import Method
from study.metrics.scores import Models
from study.networks.base import Network, Weights, stack
from study.protocol.plan import Replicate, Run
from study.protocol.schema import Experiment
from study.stages.followup import Followup, Numbers
from study.store.lock import Stacking
from study.store.shards import Record


@dataclass(frozen=True)
class Rehearsal:
    """An untrained model and two stopwatches, with which a stage predicts its own time."""

    network: Network
    weights: Weights
    time: Callable[[Callable[[], object]], float]  # the seconds of one call
    train: Callable[[Method], float]  # the seconds of one whole run


class Stage:
    """One replicate's further measurements. A subclass needs `measure`, `every_run` or `records`."""

    revision: ClassVar[int] = 1

    def __init__(self, experiment: Experiment, draw: Draw) -> None:
        self.experiment = experiment
        self.draw = draw

    def every_run(self, models: Models) -> dict[str, Tensor]:
        """Further metrics [S] of a stack of finished runs, for their own records."""
        return {}

    @classmethod
    def measures_every_run(cls) -> bool:
        return cls.every_run is not Stage.every_run

    def measure(self, model: Models) -> Numbers:
        """Measures one selected model. `model.network` and `model.weights` are a stack of one,
        `model.outputs(split, rows)` gives its logits, and `self.draw.environments` has the splits."""
        return {}

    def records(self, kind: str, followup: Followup) -> list[Record]:
        """Makes its records once the replicate has been selected from. `kind` is the stage's name."""

        def measure(run: Run) -> Numbers:
            return self.measure(followup.model(run))

        return self.each_chosen(kind, followup, measure) if self._measures else []

    @staticmethod
    def each_chosen(kind: str, followup: Followup, measure: Callable[[Run], Numbers]) -> list[Record]:
        records = []
        for run in followup.chosen:
            record = followup.record(kind, run, run.arm.mechanism or "", partial(measure, run))
            details = record.details | {"strategies": followup.strategies[run.model_id]}
            records.append(replace(record, details=details))
        return records

    def needs(self, followup: Followup) -> list[Run]:
        """The runs whose weights `records` reads, besides the chosen ones."""
        return []

    def repeat(
        self, network: Network, weights: Weights, mechanism: str, stacking: Stacking
    ) -> dict[str, float]:
        """For a replay, measures one of its records again from the subject's weights. The result is empty
        if the stage cannot do that."""
        return {}

    @classmethod
    def steps(cls, replicate: Replicate) -> float:
        """How many steps of training `records` takes."""
        return 0

    def seconds(self, rehearsal: Rehearsal) -> float:
        """What `records` will take, roughly."""
        if not self._measures:
            return 0
        model = Models(rehearsal.network, stack([rehearsal.weights]), self.draw)
        return len(self.experiment.arms) * self.expected_chosen * rehearsal.time(partial(self.measure, model))

    @property
    def expected_chosen(self) -> float:
        """How many distinct runs of an arm the strategies would choose by chance."""
        trials = self.experiment.trials
        return trials * (1 - (1 - 1 / trials) ** len(self.experiment.all_selections))

    @property
    def _measures(self) -> bool:
        return type(self).measure is not Stage.measure
