"""Experiments that are read together, such as those that hold out each domain in turn."""

from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from analysis.evidence.choices import Choices
from analysis.evidence.descriptives import spread
from analysis.evidence.models import Breakdown, BreakdownRow
from analysis.inference.outcomes import Bracket, Score
from analysis.inference.results import Array
from study.protocol.schema import GROUP, Experiment


class Pool:
    """One experiment or several, over the R replicates that are complete in all of them."""

    def __init__(self, members: Sequence[Choices]) -> None:
        self.members, self.first = members, members[0]
        self.replicates = sorted(set.intersection(*(set(one.grid.replicates) for one in members)))

    def each(self, read: Callable[[Choices], np.ndarray]) -> list[np.ndarray]:
        """`read` gives an array with a row for each of a member's own replicates."""
        return [read(one)[np.isin(one.grid.replicates, self.replicates)] for one in self.members]

    def mean(self, read: Callable[[Choices], np.ndarray]) -> Array:
        return np.mean(self.each(read), axis=0)

    def brackets(self, read: Callable[[Choices], Bracket]) -> Bracket:
        """[D, R, ...]: what `read` gives for each member's own replicates."""

        def common(one: Choices, score: Score) -> Score:
            kept = np.isin(one.grid.replicates, self.replicates)
            return Score(score.value[kept], score.changes[kept])

        found = ((one, read(one)) for one in self.members)
        return Bracket.stack([Bracket(common(one, b.low), common(one, b.high)) for one, b in found], axis=0)

    def lost(self, arm: str) -> np.ndarray:
        """[R]: whether every trial of an arm diverged, in any member."""
        return self.mean(lambda one: np.isin(one.grid.replicates, one.grid.all_diverged(arm))) > 0


def splits(experiments: Sequence[Experiment]) -> list[list[Experiment]]:
    """Neighbours that differ only in the domain which they hold out stand together."""

    def setting(one: Experiment) -> tuple[object, ...]:
        options = {key: value for key, value in one.data.options.items() if key not in ("train", "test")}
        return (
            one.pool,
            one.data.name,
            options,
            set(one.environments),
            one.network,
            [a.name for a in one.arms],
        )

    found: list[list[Experiment]] = []
    for one in experiments:
        last = found[-1] if found else []
        held_out = [name for each in (*last, one) for name in each.unseen_environments]
        another = len(set(held_out)) == len(held_out) == len(last) + 1
        if last and (
            (one.pool and one.pool == last[0].pool) or (another and setting(one) == setting(last[0]))
        ):
            last.append(one)
        else:
            found.append([one])
    return found


def common_name(experiments: Sequence[Experiment]) -> str:
    names = zip(*(one.name.split("-") for one in experiments), strict=False)
    shared = takewhile(lambda words: len(set(words)) == 1, names)
    return "-".join(word for word, *_ in shared) or experiments[0].name


def breakdown(pool: Pool, strategy: str, *, by_group: bool) -> Breakdown:
    """The field's table: each arm's test score in each held-out domain, or else in each group."""
    experiments = [one.grid.experiment for one in pool.members]

    def units(experiment: Experiment) -> list[str]:
        return (
            [GROUP + g for g in experiment.evaluation.groups] if by_group else experiment.unseen_environments
        )

    def row(arm: str | None) -> BreakdownRow:
        table = np.hstack(pool.each(lambda one: one.by_unit(arm, strategy, units(one.grid.experiment))))
        stand_in = arm is not None and bool(pool.lost(arm).any())
        return BreakdownRow(
            cells=[*map(spread, table.T)], average=spread(table.mean(axis=1)), stand_in=stand_in
        )

    arms = [
        a.name for a in experiments[0].arms if all(strategy in m.strategies([a.name]) for m in pool.members)
    ]
    return Breakdown(
        name=common_name(experiments),
        strategy=strategy,
        metric=pool.first.measure.name,
        by="group" if by_group else "held-out domain",
        columns=[unit.removeprefix(GROUP) for one in experiments for unit in units(one)],
        replicates=len(pool.replicates),
        arms={arm: row(arm) for arm in arms},
        constant=row(None),
    )
