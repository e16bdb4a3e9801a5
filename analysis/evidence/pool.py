"""Experiments that are read together, such as those that hold out each domain in turn."""

from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from analysis.evidence.choices import Choices
from analysis.evidence.descriptives import spread
from analysis.evidence.models import Breakdown, BreakdownRow
from analysis.inference.outcomes import Bracket, Score
from analysis.inference.results import Array
from study.protocol.schema import GROUP, Arm, Experiment


class Pool:
    """One experiment or several, over the R replicates that are complete in all of them."""

    def __init__(self, members: Sequence[Choices]) -> None:
        self.members = members
        self.first = members[0]
        self.replicates = sorted(set.intersection(*(set(one.grid.replicates) for one in members)))

    def each(self, read: Callable[[Choices], np.ndarray]) -> list[np.ndarray]:
        """`read` gives an array with a row for each of a member's own replicates."""
        return [read(one)[np.isin(one.grid.replicates, self.replicates)] for one in self.members]

    def mean(self, read: Callable[[Choices], np.ndarray]) -> Array:
        return np.mean(self.each(read), axis=0)

    @property
    def constant(self) -> Array:
        """[R]: the constant predictor's outcome."""
        return self.mean(lambda one: one.constant)

    def outcomes(self, arms: list[str], strategy: str) -> Array:
        """[R, M]: the outcomes of the runs that a strategy selects."""
        return self.mean(lambda one: np.column_stack([one.outcomes(arm, strategy) for arm in arms]))

    def arms_under(self, strategy: str) -> list[Arm]:
        """The arms for which a strategy can choose in every member."""
        arms = self.first.grid.experiment.arms
        return [arm for arm in arms if all(strategy in one.strategies([arm.name]) for one in self.members)]

    def brackets(self, read: Callable[[Choices], Bracket]) -> Bracket:
        """[D, R, ...]: what `read` gives for each member's own replicates."""
        found = []
        for member in self.members:
            kept = np.isin(member.grid.replicates, self.replicates)
            own = read(member)
            low, high = (Score(side.value[kept], side.changes[kept]) for side in (own.low, own.high))
            found.append(Bracket(low, high))
        return Bracket.stack(found, axis=0)

    def diverged(self, arm: str) -> np.ndarray:
        """[R]: whether every trial of an arm diverged, in any member."""
        return self.mean(lambda one: np.isin(one.grid.replicates, one.grid.all_diverged(arm))) > 0


def splits(experiments: Sequence[Experiment]) -> list[list[Experiment]]:
    """Groups neighbouring experiments that differ only in the domain which they hold out."""
    groups: list[list[Experiment]] = []
    for experiment in experiments:
        if groups and _belongs(experiment, groups[-1]):
            groups[-1].append(experiment)
        else:
            groups.append([experiment])
    return groups


def _belongs(experiment: Experiment, group: list[Experiment]) -> bool:
    def setting(one: Experiment) -> list[object]:
        options = {key: value for key, value in one.data.options.items() if key not in ("train", "test")}
        arms = [arm.name for arm in one.arms]
        return [one.pool, one.data.name, options, set(one.environments), one.network, arms]

    if experiment.pool and experiment.pool == group[0].pool:
        return True
    held_out = [name for each in (*group, experiment) for name in each.unseen_environments]
    holds_out_another = len(set(held_out)) == len(held_out) == len(group) + 1
    return holds_out_another and setting(experiment) == setting(group[0])


def common_name(experiments: Sequence[Experiment]) -> str:
    """The words with which all their names begin."""
    names = zip(*(one.name.split("-") for one in experiments), strict=False)
    shared = takewhile(lambda words: len(set(words)) == 1, names)
    return "-".join(word for word, *_ in shared) or experiments[0].name


def breakdown(pool: Pool, strategy: str, *, by_group: bool) -> Breakdown:
    """The field's table: each arm's test score in each held-out domain, or else in each group."""
    experiments = [one.grid.experiment for one in pool.members]

    def units(experiment: Experiment) -> list[str]:
        if by_group:
            return [GROUP + name for name in experiment.evaluation.groups]
        return experiment.unseen_environments

    def row(arm: str | None) -> BreakdownRow:
        table = np.hstack(pool.each(lambda one: one.by_unit(arm, strategy, units(one.grid.experiment))))
        stand_in = arm is not None and bool(pool.diverged(arm).any())
        cells = [spread(column) for column in table.T]
        return BreakdownRow(cells=cells, average=spread(table.mean(axis=1)), stand_in=stand_in)

    return Breakdown(
        name=common_name(experiments),
        strategy=strategy,
        metric=pool.first.measure.name,
        by="group" if by_group else "held-out domain",
        columns=[unit.removeprefix(GROUP) for one in experiments for unit in units(one)],
        replicates=len(pool.replicates),
        arms={arm.name: row(arm.name) for arm in pool.arms_under(strategy)},
        constant=row(None),
    )
