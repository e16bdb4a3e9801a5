"""The end of the chain from a verdict: each selected run, why it won, and the shard that holds it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from analysis.evidence.models import Choice, Entry, ExperimentSummary
from analysis.hooks import kind_of
from analysis.report.document import Block, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, anchor
from analysis.report.wording import (
    NONE,
    STAND_IN,
    counted,
    listed,
    marked,
    number,
    outcome_name,
    shown,
    strategy_name,
)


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
    splits: list["Step"] = field(default_factory=list)  # in a pool, those that it is the mean of

    @property
    def mark(self) -> str:
        return STAND_IN * self.stand_in

    def cell(self) -> str:
        return f"{self.outcome:.2f}{self.mark}"

    def lines(self) -> list[str]:
        place = f", trial {self.trial}, run {self.run_id} in shards/{self.shard}" if self.run_id else ""
        inner = [f"  {line}" for one in self.splits for line in replace(one, arm=one.experiment).lines()]
        return [f"{self.arm}: {self.outcome:.2f}{self.mark}{place}", f"  {self.why}", *inner]

    def runs(self) -> list[str | None]:
        return [step.run_id for step in (self, *self.splits)]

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


def selected_cell(context: Context, entry: Entry, arm: str, replicate: int, value: float, form: str) -> Span:
    """A number that leads to the selected run: in a pool, to that of its first experiment."""
    first = context.results.experiment(entry.experiments[0])
    link = anchor("run", first.name, entry.selection, arm, replicate) * (
        arm in first.selections[entry.selection]
    )
    return marked(number(value, form, link), replicate in context.results.diverged(entry, arm))


def shard_anchor(name: str) -> str:
    return anchor("shard", name)


def why(choice: Choice) -> str:
    if choice.trial is None:
        return "Every trial diverged: scored as the constant predictor, and no higher than a baseline."
    pool, parts = choice.shortlist, []
    place = list(zip_longest(pool.trials, pool.checkpoints)).index((choice.trial, choice.checkpoint))
    for name, values, best, form in (
        ("Score", pool.accuracy, max, ".2f"),
        ("penalty", pool.penalty, min, ".3g"),
    ):
        if values:
            rivals = [value for other, value in enumerate(values) if other != place]
            other = f" (best other {shown(best(rivals), form)})" if rivals else ""
            parts.append(f"{name} {shown(values[place], form)}{other}")
    trials = list(dict.fromkeys(pool.trials))
    kept = f", which it cut to {listed(trials, 9)}" if len(trials) < choice.finite_trials else ""
    step = f"; at step {choice.step:,}" if choice.step else ""
    return f"{' and '.join(parts)}, of {counted(choice.finite_trials, 'finite trial')}{kept}{step}"


def trail(context: Context) -> Section:
    opening: Text = [
        "Each verdict leads to its test, the test to each replicate's difference, that to the "
        "selected run, and the run to its shard. ",
        Span("results.json", "code"),
        " has the same chain with every shortlist and the hash of every shard, and ",
        Span("girm audit", "code"),
        " checks it against the store. Hashes show that files are unchanged since this report. "
        "They cannot show that the runs were trained as recorded, or that no other study was run "
        "and discarded.",
    ]
    sections = [_experiment(context, one) for one in context.results.experiments if one.replicates]
    return Section("Audit trail", "trail", [Paragraph(opening), *sections])


def _experiment(context: Context, experiment: ExperimentSummary) -> Section:
    name, blocks = experiment.name, list[Block]()
    entries = [entry for entry in context.results.hypotheses if name in entry.experiments]
    cited = {shard for entry in entries for shard in kind_of(entry).shards(entry)}
    for selection, entry in {entry.selection: entry for entry in entries}.items():
        choices = [(arm, choice) for arm, own in experiment.selections[selection].items() for choice in own]
        cited |= {choice.shard for _, choice in choices if choice.shard}
        rows: list[list[Text]] = [
            [
                arm,
                number(choice.replicate, "d"),
                number(choice.trial, "d"),
                Span(choice.run_id, "code", shard_anchor(choice.shard or "")) if choice.run_id else NONE,
                marked(number(choice.outcome, ".2f"), choice.trial is None),
                why(choice),
            ]
            for arm, choice in choices
        ]
        caption = (
            f"Runs that {strategy_name(entry.strategy)} selected in {name}. The outcome is "
            f"{outcome_name(entry.target, entry.points)}, and the score is the strategy's. "
            "A run's id leads to its shard."
        )
        header = ["Arm", "Replicate", "Trial", "Run", "Outcome", "Why it won"]
        anchors = [anchor("run", name, selection, arm, choice.replicate) for arm, choice in choices]
        blocks.append(Table(f"{name} selected by {selection}", caption, header, rows, anchors))
    shards, hashes = sorted(cited), context.results.provenance.shards
    files = [[Span(shard, "code"), Span(hashes[shard], "code")] for shard in shards]
    caption = f"The shards that hold the tested records of {name}."
    blocks.append(Table(f"{name} shards", caption, ["Shard", "SHA-256"], files, [*map(shard_anchor, shards)]))
    return Section(
        f"Selected runs and shards of {name}", anchor("trail", name), blocks, folded=True, trail=True
    )
