"""Units of work. They follow from the protocol and the frozen execution settings, never from what is
pending, because a run's last bits depend on its neighbours in the stack. No torch."""

from dataclasses import dataclass

from study.protocol.plan import ID_LENGTH, Replicate, Run
from study.protocol.schema import Experiment
from study.protocol.streams import digest
from study.store.lock import Execution, Stacking


def shape(experiment: Experiment, run: Run) -> str:
    """A label that is the same for runs that can share a stack."""
    if experiment.script:
        return ""
    return " ".join(
        f"{name}={run.hyperparameters[name]}" for name in ("batch_size", *sorted(experiment.network.search))
    )


@dataclass(frozen=True)
class Unit:
    """Every arm of some trials of one shape. It is written as one shard."""

    replicate: Replicate
    trials: tuple[int, ...]
    stacking: Stacking

    @property
    def runs(self) -> list[Run]:
        arms = len(self.replicate.experiment.arms)
        runs = []
        for trial in self.trials:
            runs += self.replicate.runs[trial * arms : (trial + 1) * arms]
        return runs

    @property
    def id(self) -> str:
        return digest([run.id for run in self.runs])[:ID_LENGTH]


def units(replicate: Replicate, execution: Execution) -> list[Unit]:
    experiment = replicate.experiment
    by_shape: dict[str, list[int]] = {}
    for run in replicate.runs[:: len(experiment.arms)]:
        by_shape.setdefault(shape(experiment, run), []).append(run.trial)
    found = []
    for label, trials in by_shape.items():
        stacking = execution.tactics[experiment.name][label]
        starts = range(0, len(trials), stacking.stack_size)
        found += [Unit(replicate, tuple(trials[i : i + stacking.stack_size]), stacking) for i in starts]
    return found
