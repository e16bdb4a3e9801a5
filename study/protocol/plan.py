"""The runs that a protocol calls for, with their hyperparameters and identifiers. No torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from study.protocol.schema import Arm, Experiment, Protocol
from study.protocol.settings import Value
from study.protocol.streams import Key, digest, stream, uniform

ID_LENGTH = 16


def model_id(run: str, checkpoint: int | None) -> str:
    return f"{run}.{checkpoint}" if checkpoint else run


@dataclass(frozen=True, slots=True)
class Run:
    """One arm on one trial. `key` names the trial's random streams, which all arms share."""

    id: str
    key: Key
    experiment: str
    replicate: int
    trial: int
    arm: Arm
    hyperparameters: dict[str, Value]
    checkpoint: int | None = None  # which of its weights are meant; None: the final ones

    def at(self, checkpoint: int | None) -> "Run":
        return replace(self, checkpoint=checkpoint)

    @property
    def model_id(self) -> str:
        """The name of its weights at this checkpoint."""
        return model_id(self.id, self.checkpoint)

    @property
    def steps(self) -> int:
        return int(self.hyperparameters["steps"])

    @property
    def switch(self) -> int:
        """The step at which the warm-up ends; 0 for an arm without one."""
        return min(round(float(self.hyperparameters.get("warmup_fraction", 0)) * self.steps), self.steps - 1)


@dataclass(frozen=True)
class Replicate:
    """A fresh data draw, split and list of trials."""

    protocol: Protocol
    experiment: Experiment
    index: int

    @property
    def key(self) -> Key:
        return (self.protocol.seed, self.experiment.name, self.index)

    @cached_property
    def runs(self) -> list[Run]:
        """Its runs, by trial and then in the order of the arms."""
        experiment = self.experiment
        common = [
            experiment.revision,
            experiment.data.identity(),
            experiment.network.model_copy(update={"search": {}}).identity(),
            experiment.evaluation.identity(),
        ]
        # Ranges and roles are left out: a run depends only on the values that it drew.
        recipes = [
            digest([common, {k: v for k, v in arm.identity().items() if k not in ("search", "role")}])
            for arm in experiment.arms
        ]
        spaces = [experiment.network.search | arm.search for arm in experiment.arms]
        names = {name for space in spaces for name in space}
        strata = {}
        if experiment.stratified:
            strata = {
                name: stream(*self.key, "strata", name).permutation(experiment.trials) for name in names
            }
        runs = []
        for trial in range(experiment.trials):
            key = (*self.key, trial)
            quantiles = {name: uniform(*key, "hyperparameter", name) for name in names}
            for name, order in strata.items():
                quantiles[name] = (int(order[trial]) + quantiles[name]) / experiment.trials
            for arm, recipe, space in zip(experiment.arms, recipes, spaces, strict=True):
                drawn = {name: space[name].draw(quantiles[name]) for name in sorted(space)}
                run_id = digest([key, recipe, drawn])[:ID_LENGTH]
                runs.append(Run(run_id, key, experiment.name, self.index, trial, arm, drawn))
        return runs

    @cached_property
    def followup_id(self) -> str:
        """Identifies the selection and the stages that follow this replicate's runs."""
        settings = self.protocol.followup_identity(self.experiment)
        return digest([sorted(run.id for run in self.runs), *settings])[:ID_LENGTH]


def replicates(protocol: Protocol) -> list[Replicate]:
    """Every replicate, in the order of the experiments. Each works out its runs when first asked."""
    return [
        Replicate(protocol, experiment, index)
        for experiment in protocol.experiments
        for index in range(experiment.replicates)
    ]


def within(some: Sequence[Replicate], limits: Mapping[str, int]) -> list[Replicate]:
    """Keeps the replicates whose index is below their experiment's limit, if it has one."""
    return [one for one in some if one.index < limits.get(one.experiment.name, one.experiment.replicates)]


def count_runs(experiment: Experiment) -> int:
    return experiment.replicates * experiment.trials * len(experiment.arms)
