"""The links of the chain from a verdict: each replicate, and in it each arm's selected run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from statistics import fmean

from analysis.evidence.models import Choice, Entry, Results
from analysis.wording import counted, decimal, listed

STAND_IN = "†"


@dataclass(kw_only=True)
class Step:
    """An arm's outcome in one replicate, and its selected run. A test's subclass adds what it compares."""

    arm: str
    outcome: float
    why: str
    experiment: str
    trial: int | None = None
    checkpoint: int | None = None
    run_id: str | None = None
    shard: str | None = None
    stand_in: bool = False
    splits: list["Step"] = field(default_factory=list)  # in a pool, the steps that it is the mean of

    @property
    def mark(self) -> str:
        return STAND_IN if self.stand_in else ""

    def cell(self) -> str:
        return f"{decimal(self.outcome)}{self.mark}"

    def lines(self) -> list[str]:
        place = f", trial {self.trial}, run {self.run_id} in shards/{self.shard}" if self.run_id else ""
        found = [f"{self.arm}: {decimal(self.outcome)}{self.mark}{place}", f"  {self.why}"]
        for split in self.splits:
            found += [f"  {line}" for line in replace(split, arm=split.experiment).lines()]
        return found

    def runs(self) -> list[str]:
        return [step.run_id for step in (self, *self.splits) if step.run_id]

    def sources(self) -> list[str]:
        """The other runs on which its cell rests."""
        return []


@dataclass
class Row:
    replicate: int
    baselines: list[Step]
    arms: Sequence[Step]

    @property
    def steps(self) -> list[Step]:
        return [*self.baselines, *self.arms]


@dataclass(frozen=True)
class Trace:
    """How a test came from the selected runs to its result."""

    rows: list[Row]
    estimate: str = "The estimate"  # what it is an estimate of
    workings: Sequence[str] = ()  # lines on the test
    cells: str = ""  # what a cell of the table of replicates holds besides the outcome
    closing: Sequence[list[str]] = ()  # further rows of that table
    tables: Sequence[str] = ()  # those that a bundle needs besides `runs`


class Steps:
    """The selected runs behind an entry."""

    def __init__(self, entry: Entry, results: Results) -> None:
        self.entry = entry
        self._chosen: dict[tuple[str, str, int], Choice] = {}
        members = results.members(entry)
        for member in members:
            for arm, choices in member.selections[entry.selection].items():
                self._chosen |= {(member.name, arm, choice.replicate): choice for choice in choices}
        self._complete = sorted(set.intersection(*(set(member.replicates) for member in members)))

    def of(self, arm: str, replicate: int, outcome: float) -> Step:
        """An arm's selected run in a replicate, with the outcome that the test used."""
        entry = self.entry
        whole = Step(arm=arm, outcome=outcome, why="The constant predictor", experiment=entry.experiment)
        if (entry.experiments[0], arm, replicate) not in self._chosen:
            return whole
        runs = [self._run(name, arm, replicate) for name in entry.experiments]
        if not entry.pooled:
            return replace(runs[0], outcome=outcome)
        return replace(whole, why="The mean of", splits=runs, stand_in=any(one.stand_in for one in runs))

    def rows(self) -> list[Row]:
        """The selected runs with their recorded outcomes, for a test that shows no workings of its own."""
        entry = self.entry

        def recorded(arm: str, replicate: int) -> Step:
            outcome = fmean(self._chosen[name, arm, replicate].outcome for name in entry.experiments)
            return self.of(arm, replicate, outcome)

        found = []
        for replicate in self._complete[: entry.replicates]:
            trained = [
                arm for arm in entry.baselines if (entry.experiments[0], arm, replicate) in self._chosen
            ]
            baselines = [recorded(arm, replicate) for arm in trained]
            found.append(Row(replicate, baselines, [recorded(arm, replicate) for arm in entry.arms]))
        return found

    def _run(self, experiment: str, arm: str, replicate: int) -> Step:
        choice = self._chosen[experiment, arm, replicate]
        return Step(
            **choice.model_dump(include={"outcome", "trial", "checkpoint", "run_id", "shard"}),
            arm=arm,
            why=why(choice),
            experiment=experiment,
            stand_in=not choice.run_id,
        )


def why(choice: Choice) -> str:
    """Says what the strategy compared, and how near the best of the other runs came."""
    if choice.trial is None:
        return "Every trial diverged: it scores as a constant or a script's worst run, and cannot win."
    shortlist = choice.shortlist
    place = list(zip_longest(shortlist.trials, shortlist.checkpoints)).index(
        (choice.trial, choice.checkpoint)
    )

    def criterion(values: list[float], best: Callable[[list[float]], float], form: str) -> str:
        others = values[:place] + values[place + 1 :]
        own = format(values[place], form)
        return f"{own} (best other {best(others):{form}})" if others else own

    text = f"Score {criterion(shortlist.accuracy, max, '.4g')}"
    if shortlist.penalty:
        text += f" and penalty {criterion(shortlist.penalty, min, '.3g')}"
    text += f", of {counted(choice.finite_trials, 'finite trial')}"
    trials = list(dict.fromkeys(shortlist.trials))
    if len(trials) < choice.finite_trials:
        text += f", which it cut to {listed(trials, 9)}"
    if choice.step:
        text += f"; at step {choice.step:,}"
    return text
