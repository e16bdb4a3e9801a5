"""Which run each strategy selects, why, and what it scores. `study.selection` makes every choice."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np

from analysis.evidence.grid import NO_ROW, Grid, Rows, values
from analysis.evidence.models import Choice, Shortlist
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
    used: dict[str, tuple[Selection, Lock]] = {}
    for lock in locks:
        for experiment in lock.protocol.experiments:
            used |= {selection.strategy: (selection, lock) for selection in experiment.selections}
    if not all(map(STRATEGIES.find, used)):
        plugins.load()
    for name, (selection, lock) in sorted(used.items()):
        rules.require(selection)
        frozen = lock.plugins.get(f"{STRATEGIES.kind} {name}")
        if not frozen:
            continue
        now = plugins.source(STRATEGIES[name], frozen)
        if now.checksum != frozen.checksum:
            files = ", ".join(changed_files(frozen.checksums, now.checksums))
            raise InputError(
                f"the source of the strategy '{name}' is not the frozen one: {files}. "
                "Undo the edit, or declare it to `girm run` with --amend or --same-results."
            )


class _Columns(dict[str, Array]):
    """Each metric of every run, with a last place for `NO_ROW`. NaN where it was not recorded."""

    def __init__(self, grid: Grid) -> None:
        self.runs = grid.runs
        self.rows = np.append(np.arange(len(grid.runs)), NO_ROW)

    def __missing__(self, name: str) -> Array:
        return values(self.runs, [name], self.rows)[:, 0]


class Choices:
    """Selection by one metric, and an outcome in it: in points, of which more are better."""

    def __init__(self, grid: Grid, target: Outcome | None = None) -> None:
        self.grid = grid
        self.target = target or Outcome()
        self.measure = grid.experiment.metric(self.target.metric)
        self._columns = _Columns(grid)
        self._known_candidates: dict[tuple[str, bool, str], list[list[Candidate]]] = {}
        self._chosen: dict[tuple[str, str], Rows] = {}
        self._changes: dict[tuple[int, str], Array] = {}

    def first(self, count: int) -> "Choices":
        """The same choices, among the replicates before this index."""
        grid = self.grid.first(count)
        return self if grid is self.grid else Choices(grid, self.target)

    def scoring(self, target: Outcome) -> "Choices":
        """The same choices, for another outcome in the same metric."""
        other = Choices(self.grid, target)
        other._known_candidates = self._known_candidates
        other._chosen = self._chosen
        return other

    def rule(self, strategy: str) -> Strategy:
        return rules.strategy(strategy, self.grid.analysis)

    def strategies(self, arms: list[str], further: Iterable[str] = ()) -> list[str]:
        """Lists the experiment's strategies and the `further` ones, if they can choose for all these arms."""
        experiment = self.grid.experiment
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

    @cached_property
    def _stand_in(self) -> Array:
        """[R]. A script has no constant predictor, so the experiment's worst finite run stands in."""
        if not self.grid.experiment.script:
            return self.constant
        finite = self._outcomes[np.isfinite(self._outcomes)]
        return np.full(len(self.grid.replicates), finite.min() if len(finite) else 0.0)

    def by_unit(self, arm: str | None, strategy: str, units: list[str]) -> Array:
        """[R, units]: the metric as recorded, of the selected runs or (None) of the constant predictor."""
        grid = self.grid
        start = self.measure.constant("test")
        if start:
            constant = values(grid.runs, [f"{start}/{unit}" for unit in units], self._any_run)
        else:
            constant = np.full((len(grid.replicates), len(units)), grid.experiment.zero_risk or np.nan)
        rows = np.full_like(self._any_run, NO_ROW) if arm is None else self.chosen(arm, strategy)
        own = values(grid.runs, [f"{self.measure.name}/test/{unit}" for unit in units], rows)
        return np.where(rows[:, None] == NO_ROW, constant, own)

    @cached_property
    def _metrics(self) -> dict[int, dict[str, float]]:
        """What each row of the runs gives to selection. Most arms record few of the many penalties."""
        runs = self.grid.runs
        names = [name for name in runs.columns if "/fit/" in name or "/validation/" in name]
        table = runs[names].to_numpy(float)
        is_penalty = np.array([name.startswith("penalty/") for name in names], dtype=bool)
        found = {}
        for rows in runs.groupby("arm").indices.values():
            kept = ~(is_penalty & np.isnan(table[rows]).all(axis=0))
            own = list(compress(names, kept))
            for row, recorded in zip(rows.tolist(), table[rows][:, kept].tolist(), strict=True):
                found[row] = dict(zip(own, recorded, strict=True))
        return found

    def _candidates(self, rows: Rows, mechanism: str | None, strategy: str) -> list[list[Candidate]]:
        """Lists every checkpoint of the finite trials, for each replicate of `rows` [R, T]."""
        grid = self.grid
        finite = grid.finite.tolist()
        checkpoints = (*grid.experiment.evaluation.earlier, 0)  # 0 is the final one

        def candidate(trial: int, row: int, checkpoint: int) -> Candidate:
            metrics = self._metrics[row + checkpoint * grid.count]
            found = rules.candidate(
                rules.Choice(trial), metrics, grid.experiment, mechanism, strategy, self.measure.name
            )
            return replace(found, checkpoint=checkpoint) if checkpoint else found

        by_replicate = []
        for trials in rows.tolist():
            usable = [(trial, row) for trial, row in enumerate(trials) if finite[row]]
            by_replicate.append([candidate(trial, row, k) for trial, row in usable for k in checkpoints])
        return by_replicate

    def _candidates_of(self, arm: str, strategy: str) -> list[list[Candidate]]:
        """An arm's candidates in each replicate. An edited strategy gets only those that it once chose."""
        rule = self.rule(strategy)
        key = (arm, rule.sees_unseen, rule.split)
        if key not in self._known_candidates:
            mechanism = self.grid.experiment.arm(arm).mechanism
            self._known_candidates[key] = self._candidates(self.grid.rows[arm], mechanism, strategy)
        recorded = self.grid.recorded.get(Selection(strategy=strategy, metric=self.measure.name).label)
        if recorded is None:
            return self._known_candidates[key]
        ids = self.grid.runs["id"].to_numpy()[self.grid.rows[arm]]
        return [
            [each for each in candidates if model_id(own[each.trial], each.checkpoint) in recorded]
            for own, candidates in zip(ids, self._known_candidates[key], strict=True)
        ]

    def _choose(self, rows: Rows, by_replicate: list[list[Candidate]], strategy: str) -> Rows:
        found = np.full(len(rows), NO_ROW, dtype=np.intp)
        for place, candidates in enumerate(by_replicate):
            best = rules.pick(candidates, strategy, self.grid.analysis)
            if best:
                found[place] = rows[place, best.trial] + (best.checkpoint or 0) * self.grid.count
        return found

    def chosen(self, arm: str, strategy: str) -> Rows:
        """[R]: the selected runs; `NO_ROW` where every trial diverged."""
        if (arm, strategy) not in self._chosen:
            self._chosen[arm, strategy] = self.within_budget(arm, strategy, self.grid.experiment.trials)
        return self._chosen[arm, strategy]

    def chosen_or_constant(self, name: str, strategy: str) -> Rows:
        """[R]: as `chosen`, for a name that may be the constant predictor's, which has `NO_ROW`."""
        if self.grid.experiment.is_constant(name):
            return np.full_like(self._any_run, NO_ROW)
        return self.chosen(name, strategy)

    def within_budget(self, arm: str, strategy: str, trials: int) -> Rows:
        """[R]: the runs that a search of only the first `trials` trials would have selected."""
        early = [[c for c in own if c.trial < trials] for own in self._candidates_of(arm, strategy)]
        return self._choose(self.grid.rows[arm], early, strategy)

    def across_arms(self, arms: list[str], strategy: str) -> Rows:
        """[R]: the choice of one search of T trials, where trial t of replicate r uses arm (r + t) mod M."""
        grid = self.grid
        turn = np.add.outer(grid.replicates, np.arange(grid.experiment.trials)).astype(np.intp) % len(arms)
        rows = np.take_along_axis(np.stack([grid.rows[arm] for arm in arms]), turn[None], axis=0)[0]
        # Penalties of different mechanisms cannot be compared, so the strategy is told of none.
        return self._choose(rows, self._candidates(rows, None, strategy), strategy)

    def score(self, rows: Rows, *, cap: Array | None = None, zero: bool = False) -> Array:
        """[R] outcomes. Where no trial was finite: the constant predictor's, at most `cap`; or zero."""
        stand_in = self._stand_in if cap is None else np.minimum(self._stand_in, cap)
        return np.where(rows == NO_ROW, 0.0 if zero else stand_in, self.outcome(rows))

    def outcomes(self, arm: str, strategy: str, *, zero: bool = False) -> Array:
        return self.score(self.chosen(arm, strategy), zero=zero)

    def unit_scores(self, rows: Rows) -> tuple[Score, Array]:
        """[R, U] in points, for each unit of the outcome: the test and the validation scores of these runs.
        `NO_ROW` stands for the constant predictor."""
        grid = self.grid
        measure = self.measure
        units = outcome.units(grid.experiment, self.target)
        is_constant = rows == NO_ROW
        rows = np.where(is_constant, self._any_run, rows)

        def on(split: str) -> Array:
            own, constant = (
                values(grid.runs, [f"{start}/{unit}" for unit in units], rows)
                for start in (f"{measure.name}/{split}", measure.constant(split))
            )
            return measure.points * np.where(is_constant[:, None], constant, own)

        def changes(row: int, of_constant: bool) -> Array:
            own = f"{prefix(grid.checkpoint(row))}{measure.name}/test"
            start = str(measure.constant("test")) if of_constant else own
            if (row, start) not in self._changes:
                self._changes[row, start] = grid.changes(row, [f"{start}/{unit}" for unit in units])
            return measure.points * self._changes[row, start]

        test = Score(on("test"), np.array(list(map(changes, rows.tolist(), is_constant))))
        return test, on("validation")

    def bracket(self, rows: Rows, outcomes: Array) -> Bracket:
        """[R]: these runs' outcomes as estimates for new rows. `outcomes` are what `score` gave for them."""
        test, validation = self.unit_scores(rows)
        if self.target.aggregate == "worst":
            found = Bracket.of_worst(test, validation)
        else:
            found = Bracket.of_mean(test)
        # A stand-in's score may have been lowered.
        high = found.high.value + outcomes - found.low.value
        return Bracket(replace(found.low, value=outcomes), replace(found.high, value=high))

    def explain(self, arm: str, strategy: str) -> list[Choice]:
        """Each replicate's selected run, with the rivals that it beat."""
        grid = self.grid
        ids, shards, trials = (grid.runs[column].tolist() for column in ("id", "shard", "trial"))
        rows = self.chosen(arm, strategy)
        outcomes = self.score(rows)
        found = []
        for place, candidates in enumerate(self._candidates_of(arm, strategy)):
            row = rows[place]
            choice = Choice(
                replicate=grid.replicates[place],
                trial=trials[row] if candidates else None,
                run_id=ids[row] if candidates else None,
                shard=shards[row] if candidates else None,
                outcome=outcomes[place],
                finite_trials=len({each.trial for each in candidates}),
                shortlist=self._shortlist(candidates, strategy),
            )
            if candidates:
                choice.hyperparameters = grid.drawn[row]
            if grid.experiment.evaluation.earlier:
                choice.checkpoint = grid.checkpoint(row)
                choice.step = grid.step(row)
            found.append(choice)
        return found

    def _shortlist(self, candidates: list[Candidate], strategy: str) -> Shortlist:
        rule = self.rule(strategy)
        evaluation = self.grid.experiment.evaluation
        kept = rules.shortlist(candidates, strategy, self.grid.analysis)
        found = Shortlist(trials=[each.trial for each in kept], accuracy=[rule.score(each) for each in kept])
        penalties = [penalty for penalty in map(rule.penalty, kept) if penalty is not None]
        if penalties or (not kept and type(rule).penalty is not Strategy.penalty):
            found.penalty = penalties
        elif evaluation.with_mechanisms:
            found.penalty = None
        if evaluation.earlier:
            found.checkpoints = [each.checkpoint for each in kept]
        return found
