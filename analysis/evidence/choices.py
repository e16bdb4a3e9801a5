"""Which run each strategy selects, why, and what it scores. `study.selection` makes every choice."""

from functools import cached_property

import numpy as np

from analysis.evidence.grid import NO_ROW, Grid, Rows
from analysis.evidence.models import Choice, Shortlist
from analysis.hooks import extensions
from analysis.inference.results import Array
from study import plugins, registry
from study.protocol.schema import Protocol
from study.selection import rules
from study.selection.base import Candidate, Strategy


def require_strategies(protocol: Protocol) -> None:
    """Installed plugins may import torch, so they are loaded only for a strategy that is missing."""
    if not all(
        registry.STRATEGIES.find(each.strategy) for one in protocol.experiments for each in one.selections
    ):
        plugins.load()
    rules.require(protocol)


class Choices:
    """Selection by one metric, and its outcomes: in points, of which more are better."""

    def __init__(self, grid: Grid, metric: str = "accuracy") -> None:
        self.grid, self.measure = grid, grid.experiment.metric(metric)
        self._pools: dict[tuple[str, bool, str], list[list[Candidate]]] = {}
        self._chosen: dict[tuple[str, str], Rows] = {}

    def rule(self, strategy: str) -> Strategy:
        return rules.strategy(strategy, self.grid.analysis)

    def strategies(self, arms: list[str], *, variants: bool = False) -> list[str]:
        """Those that can choose for all these arms. `variants` adds the extensions' own."""
        experiment = self.grid.experiment
        further = [name for extension in extensions() for name in extension.strategies] if variants else []
        names = dict.fromkeys([*rules.strategies(experiment), *further])
        return [name for name in names if all(self.rule(name).applies(experiment.arm(a)) for a in arms)]

    def outcome(self, rows: Rows) -> Array:
        return self._over_environments(f"{self.measure.name}/test", rows)

    @cached_property
    def constant(self) -> Array:
        """[R]: the constant predictor's outcome. Diverged runs record it too."""
        grid = self.grid
        if recorded := self.measure.constant("test"):
            return self._over_environments(recorded, grid.rows[grid.experiment.arms[0].name][:, 0])
        return np.full(len(grid.replicates), self.measure.points * (grid.experiment.zero_risk or np.nan))

    def _over_environments(self, prefix: str, rows: Rows) -> Array:
        """The one place that makes an outcome of the environments' scores: it is the worst of them."""
        return (self.measure.points * self.grid.by_environment(prefix, rows)).min(axis=-1)

    @cached_property
    def _metrics(self) -> list[dict[str, float]]:
        runs = self.grid.runs
        names = [name for name in runs.columns if "/fit/" in name or "/validation/" in name]
        return [dict(zip(names, row, strict=True)) for row in runs[names].to_numpy().tolist()]

    def _candidates(self, rows: Rows, mechanism: str | None, strategy: str) -> list[list[Candidate]]:
        """For each replicate of `rows` [R, T], its finite trials."""
        finite, given = (
            self.grid.finite.tolist(),
            (self.grid.experiment, mechanism, strategy, self.measure.name),
        )
        return [
            [rules.candidate(t, self._metrics[row], *given) for t, row in enumerate(line) if finite[row]]
            for line in rows.tolist()
        ]

    def _pool(self, arm: str, strategy: str) -> list[list[Candidate]]:
        rule = self.rule(strategy)
        if (key := (arm, rule.sees_unseen, rule.split)) not in self._pools:
            mechanism = self.grid.experiment.arm(arm).mechanism
            self._pools[key] = self._candidates(self.grid.rows[arm], mechanism, strategy)
        return self._pools[key]

    def _choose(self, rows: Rows, pools: list[list[Candidate]], strategy: str) -> Rows:
        trials = [rules.choose(pool, strategy, self.grid.analysis) for pool in pools]
        return np.array([NO_ROW if t is None else rows[r, t] for r, t in enumerate(trials)], dtype=np.intp)

    def chosen(self, arm: str, strategy: str) -> Rows:
        """[R]: the selected runs; `NO_ROW` where every trial diverged."""
        if (arm, strategy) not in self._chosen:
            self._chosen[arm, strategy] = self.within_budget(arm, strategy, self.grid.experiment.trials)
        return self._chosen[arm, strategy]

    def within_budget(self, arm: str, strategy: str, trials: int) -> Rows:
        """[R]: the runs that a search of only the first `trials` trials would have selected."""
        pools = [[c for c in pool if c.trial < trials] for pool in self._pool(arm, strategy)]
        return self._choose(self.grid.rows[arm], pools, strategy)

    def across_arms(self, arms: list[str], strategy: str) -> Rows:
        """[R]: the choice of one search of T trials, where trial t of replicate r uses arm (r + t) mod M."""
        grid = self.grid
        turn = np.add.outer(grid.replicates, np.arange(grid.experiment.trials)).astype(np.intp) % len(arms)
        rows = np.take_along_axis(np.stack([grid.rows[arm] for arm in arms]), turn[None], axis=0)[0]
        # Penalties of different mechanisms cannot be compared, so the strategy is told of none.
        return self._choose(rows, self._candidates(rows, None, strategy), strategy)

    def score(self, rows: Rows, *, cap: Array | None = None, zero: bool = False) -> Array:
        """[R] outcomes. Where no trial was finite: the constant predictor's, at most `cap`; or zero."""
        stand_in = self.constant if cap is None else np.minimum(self.constant, cap)
        return np.where(rows == NO_ROW, 0.0 if zero else stand_in, self.outcome(rows))

    def outcomes(self, arm: str, strategy: str, *, cap: Array | None = None, zero: bool = False) -> Array:
        return self.score(self.chosen(arm, strategy), cap=cap, zero=zero)

    def explain(self, arm: str, strategy: str) -> list[Choice]:
        grid, rule = self.grid, self.rule(strategy)
        ids, shards, trials = (grid.runs[column].tolist() for column in ("id", "shard", "trial"))
        rows, outcomes, found = self.chosen(arm, strategy), self.outcomes(arm, strategy), []
        for place, pool in enumerate(self._pool(arm, strategy)):
            row, kept = rows[place], rules.shortlist(pool, strategy, grid.analysis)
            penalties = [penalty for c in kept if (penalty := rule.penalty(c)) is not None]
            reads_penalty = penalties or (not kept and type(rule).penalty is not Strategy.penalty)
            found.append(
                Choice(
                    replicate=grid.replicates[place],
                    trial=trials[row] if pool else None,
                    run_id=ids[row] if pool else None,
                    shard=shards[row] if pool else None,
                    outcome=outcomes[place],
                    finite_trials=len(pool),
                    shortlist=Shortlist(
                        trials=[c.trial for c in kept],
                        accuracy=[rule.score(c) for c in kept],
                        penalty=penalties if reads_penalty else None,
                    ),
                )
            )
        return found
