"""Which run each strategy selects, why, and what it scores. `study.selection` makes every choice."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from analysis.evidence.grid import NO_ROW, Grid, Rows, values
from analysis.evidence.models import Choice, Shortlist
from analysis.hooks import extensions
from analysis.inference.outcomes import Bracket, Score
from analysis.inference.results import Array
from study import plugins
from study.errors import InputError
from study.protocol.plan import model_id
from study.protocol.schema import Outcome, Selection, prefix
from study.selection import STRATEGIES, outcome, rules
from study.selection.base import Candidate, Strategy
from study.store.lock import Lock, changed_files


def require_strategies(locks: Sequence[Lock]) -> None:
    """Selection is made again here, so by the code that the last lock to name a strategy froze.

    Installed plugins may import torch, so they are loaded only for a strategy that is missing.
    """
    used = {
        s.strategy: (s, lock) for lock in locks for one in lock.protocol.experiments for s in one.selections
    }
    if not all(map(STRATEGIES.find, used)):
        plugins.load()
    for name, (selection, lock) in sorted(used.items()):
        rules.require(selection)
        if frozen := lock.plugins.get(f"{STRATEGIES.kind} {name}"):
            now = plugins.source(STRATEGIES[name], frozen)
            if now.checksum != frozen.checksum:
                raise InputError(
                    f"the source of the strategy '{name}' is not the frozen one: "
                    f"{', '.join(changed_files(frozen.checksums, now.checksums))}. Undo the edit, or declare "
                    "it to "
                    "`girm run` with --amend or --same-results."
                )


class _Columns(dict[str, Array]):
    """Each metric of every run, with a last place for `NO_ROW`. NaN where it was not recorded."""

    def __init__(self, grid: Grid) -> None:
        self.runs, self.rows = grid.runs, np.append(np.arange(len(grid.runs)), NO_ROW)

    def __missing__(self, name: str) -> Array:
        return values(self.runs, [name], self.rows)[:, 0]


class Choices:
    """Selection by one metric, and an outcome in it: in points, of which more are better."""

    def __init__(self, grid: Grid, target: Outcome | None = None) -> None:
        self.grid, self.target = grid, target or Outcome()
        self.measure, self._columns = grid.experiment.metric(self.target.metric), _Columns(grid)
        self._pools: dict[tuple[str, bool, str], list[list[Candidate]]] = {}
        self._chosen: dict[tuple[str, str], Rows] = {}
        self._changes: dict[tuple[int, str], Array] = {}

    def first(self, count: int) -> "Choices":
        """Among the replicates before this index."""
        grid = self.grid.first(count)
        return self if grid is self.grid else Choices(grid, self.target)

    def scoring(self, target: Outcome) -> "Choices":
        """The same choices, for another outcome in the same metric."""
        other = Choices(self.grid, target)
        other._pools, other._chosen = self._pools, self._chosen
        return other

    def rule(self, strategy: str) -> Strategy:
        return rules.strategy(strategy, self.grid.analysis)

    def strategies(self, arms: list[str], *, variants: bool = False) -> list[str]:
        """Those that can choose for all these arms. `variants` adds the extensions' own."""
        experiment = self.grid.experiment
        further = [name for extension in extensions() for name in extension.strategies] if variants else []
        names = dict.fromkeys([*rules.strategies(experiment), *further])
        return [name for name in names if all(self.rule(name).applies(experiment.arm(a)) for a in arms)]

    def outcome(self, rows: Rows) -> Array:
        return self._outcomes[rows]

    @cached_property
    def _outcomes(self) -> Array:
        return outcome.score(self._columns, self.grid.experiment, self.target)

    @cached_property
    def _any_run(self) -> Rows:
        """[R]. Every run records the constant predictor's scores, even one that diverged."""
        return self.grid.rows[self.grid.experiment.arms[0].name][:, 0]

    @cached_property
    def constant(self) -> Array:
        """[R]: the constant predictor's outcome."""
        scores = outcome.constant(self._columns, self.grid.experiment, self.target)
        return np.broadcast_to(scores, len(self.grid.runs) + 1)[self._any_run]

    def by_unit(self, arm: str | None, strategy: str, units: list[str]) -> Array:
        """[R, units]: the metric as recorded, of the selected runs or (None) of the constant predictor."""
        grid, start = self.grid, self.measure.constant("test")
        constant = values(grid.runs, [f"{start}/{unit}" for unit in units], self._any_run)
        constant = constant if start else np.full_like(constant, grid.experiment.zero_risk or np.nan)
        rows = np.full_like(self._any_run, NO_ROW) if arm is None else self.chosen(arm, strategy)
        own = values(grid.runs, [f"{self.measure.name}/test/{unit}" for unit in units], rows)
        return np.where(rows[:, None] == NO_ROW, constant, own)

    @cached_property
    def _metrics(self) -> list[dict[str, float]]:
        runs = self.grid.runs
        names = [name for name in runs.columns if "/fit/" in name or "/validation/" in name]
        return [dict(zip(names, row, strict=True)) for row in runs[names].to_numpy().tolist()]

    def _candidates(self, rows: Rows, mechanism: str | None, strategy: str) -> list[list[Candidate]]:
        """For each replicate of `rows` [R, T], every checkpoint of its finite trials."""
        grid, finite = self.grid, self.grid.finite.tolist()
        checkpoints = (*grid.experiment.evaluation.earlier, 0)

        def candidate(trial: int, row: int, k: int) -> Candidate:
            metrics = self._metrics[row + k * grid.count]
            found = rules.candidate(trial, metrics, grid.experiment, mechanism, strategy, self.measure.name)
            return replace(found, checkpoint=k) if k else found

        return [
            [candidate(t, row, k) for t, row in enumerate(line) if finite[row] for k in checkpoints]
            for line in rows.tolist()
        ]

    def _pool(self, arm: str, strategy: str) -> list[list[Candidate]]:
        rule = self.rule(strategy)
        if (key := (arm, rule.sees_unseen, rule.split)) not in self._pools:
            mechanism = self.grid.experiment.arm(arm).mechanism
            self._pools[key] = self._candidates(self.grid.rows[arm], mechanism, strategy)
        recorded = self.grid.recorded.get(Selection(strategy=strategy, metric=self.measure.name).label)
        if recorded is None:
            return self._pools[key]
        ids = self.grid.runs["id"].to_numpy()[self.grid.rows[arm]]
        return [
            [each for each in pool if model_id(own[each.trial], each.checkpoint) in recorded]
            for own, pool in zip(ids, self._pools[key], strict=True)
        ]

    def _choose(self, rows: Rows, pools: list[list[Candidate]], strategy: str) -> Rows:
        picked, count = (rules.pick(pool, strategy, self.grid.analysis) for pool in pools), self.grid.count
        found = [
            rows[r, c.trial] + (c.checkpoint or 0) * count if c else NO_ROW for r, c in enumerate(picked)
        ]
        return np.array(found, dtype=np.intp)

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

    def unit_scores(self, rows: Rows) -> tuple[Score, Array]:
        """[R, U] in points, for each unit of the outcome: the test and the validation scores of these runs.
        `NO_ROW` stands for the constant predictor."""
        grid, measure, lost = self.grid, self.measure, rows == NO_ROW
        units, rows = outcome.units(grid.experiment, self.target), np.where(lost, self._any_run, rows)

        def on(split: str) -> Array:
            own, constant = (
                values(grid.runs, [f"{start}/{unit}" for unit in units], rows)
                for start in (f"{measure.name}/{split}", measure.constant(split))
            )
            return measure.points * np.where(lost[:, None], constant, own)

        def changes(row: int, is_constant: bool) -> Array:
            start = (
                measure.constant("test")
                if is_constant
                else f"{prefix(grid.checkpoint(row))}{measure.name}/test"
            )
            if (key := (row, str(start))) not in self._changes:
                self._changes[key] = grid.changes(row, [f"{start}/{unit}" for unit in units])
            return measure.points * self._changes[key]

        return Score(on("test"), np.array([*map(changes, rows.tolist(), lost)])), on("validation")

    def bracket(self, rows: Rows, outcomes: Array) -> Bracket:
        """[R]: these runs' outcomes as estimates for new rows. `outcomes` are what `score` gave for them."""
        test, validation = self.unit_scores(rows)
        found = (
            Bracket.of_worst(test, validation) if self.target.aggregate == "worst" else Bracket.of_mean(test)
        )
        # A stand-in's score may have been lowered.
        high = found.high.value + outcomes - found.low.value
        return Bracket(replace(found.low, value=outcomes), replace(found.high, value=high))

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
                    finite_trials=len({c.trial for c in pool}),
                    shortlist=Shortlist(
                        trials=[c.trial for c in kept],
                        accuracy=[rule.score(c) for c in kept],
                        penalty=penalties if reads_penalty else None,
                    ),
                )
            )
            if pool:
                found[-1].hyperparameters = grid.drawn[row]
            if grid.experiment.evaluation.earlier:
                found[-1].checkpoint, found[-1].step = grid.checkpoint(row), grid.step(row)
                found[-1].shortlist.checkpoints = [c.checkpoint for c in kept]
        return found
