"""Which run each strategy selects, why, and what it scores. `study.selection` makes every choice."""

from functools import cached_property

import numpy as np

from analysis.evidence.grid import NO_ROW, Grid, Rows
from analysis.evidence.plain import Json
from analysis.inference.results import Array
from study.selection.rules import Candidate, candidate, choose, shortlist

# Selection is never handed a test part.
VISIBLE = tuple(
    f"{metric}/{part}/"
    for metric in ("accuracy", "risk", "constant", "penalty")
    for part in ("fit", "validation")
)


class Choices:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._pools: dict[tuple[str, str], list[list[Candidate]]] = {}
        self._chosen: dict[tuple[str, str], Rows] = {}

    @cached_property
    def _metrics(self) -> list[dict[str, float]]:
        names = [name for name in self.grid.runs.columns if name.startswith(VISIBLE)]
        return [dict(zip(names, row, strict=True)) for row in self.grid.runs[names].to_numpy().tolist()]

    def _candidates(self, rows: Rows, mechanism: str | None, strategy: str) -> list[list[Candidate]]:
        """For each replicate of `rows` [R, T], its finite trials."""
        experiment, finite, metrics = self.grid.experiment, self.grid.finite.tolist(), self._metrics
        return [
            [
                candidate(t, metrics[row], experiment, mechanism, strategy, self.grid.measure)
                for t, row in enumerate(line)
                if finite[row]
            ]
            for line in rows.tolist()
        ]

    def _pool(self, arm: str, strategy: str) -> list[list[Candidate]]:
        # S3a and S3b, guarded or not, know the same of a trial.
        view = strategy if strategy in ("S1", "S2") else "S3a_fit" if strategy.endswith("_fit") else "S3a"
        if (arm, view) not in self._pools:
            mechanism = self.grid.experiment.arm(arm).mechanism
            self._pools[arm, view] = self._candidates(self.grid.rows[arm], mechanism, view)
        return self._pools[arm, view]

    def _choose(self, rows: Rows, pools: list[list[Candidate]], strategy: str) -> Rows:
        trials = [choose(pool, strategy, self.grid.analysis) for pool in pools]
        return np.array([NO_ROW if t is None else rows[r, t] for r, t in enumerate(trials)], dtype=np.intp)

    def chosen(self, arm: str, strategy: str) -> Rows:
        """[R]: the selected runs; `NO_ROW` where every trial diverged."""
        if (arm, strategy) not in self._chosen:
            self._chosen[arm, strategy] = self._choose(
                self.grid.rows[arm], self._pool(arm, strategy), strategy
            )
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
        # Penalties of different mechanisms cannot be compared, so S3 reads A1's.
        return self._choose(rows, self._candidates(rows, None, strategy), strategy)

    def score(self, arm: str, rows: Rows, *, cap: Array | None = None, zero: bool = False) -> Array:
        """[R] outcomes. Where no trial was finite: the constant predictor's, at most `cap`; or zero."""
        stand_in = self.grid.constant(arm) if cap is None else np.minimum(self.grid.constant(arm), cap)
        return np.where(rows == NO_ROW, 0.0 if zero else stand_in, self.grid.outcome(rows))

    def outcomes(self, arm: str, strategy: str, *, cap: Array | None = None, zero: bool = False) -> Array:
        return self.score(arm, self.chosen(arm, strategy), cap=cap, zero=zero)

    def all_diverged(self, arm: str) -> list[int]:
        """The replicates in which an arm has no finite trial."""
        finite = self.grid.finite[self.grid.rows[arm]]
        return [r for r, trials in zip(self.grid.replicates, finite, strict=True) if not trials.any()]

    def explain(self, arm: str, strategy: str) -> list[Json]:
        """For each replicate, the selected run, where it is stored, and the criteria of its rivals."""
        grid, uses_penalty = self.grid, strategy.startswith("S3")
        ids, shards, trials = (grid.runs[column].tolist() for column in ("id", "shard", "trial"))
        rows, outcomes, entries = self.chosen(arm, strategy), self.outcomes(arm, strategy), []
        for place, pool in enumerate(self._pool(arm, strategy)):
            row, kept = rows[place], shortlist(pool, strategy, grid.analysis)
            entries.append(
                {
                    "replicate": grid.replicates[place],
                    "trial": trials[row] if pool else None,
                    "run_id": ids[row] if pool else None,
                    "shard": shards[row] if pool else None,
                    "outcome": outcomes[place],
                    "finite_trials": len(pool),
                    "shortlist": {
                        "trials": [c.trial for c in kept],
                        "accuracy": [c.mean if uses_penalty else min(c.accuracies) for c in kept],
                        "penalty": [c.penalty for c in kept] if uses_penalty else None,
                    },
                }
            )
        return entries
