"""The end of the chain from a verdict: each selected run, why it won, and the shard that holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from analysis.evidence.models import Choice, Entry, ExperimentSummary
from analysis.hooks import kind_of
from analysis.report.document import Block, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, anchor
from analysis.report.wording import NONE, STAND_IN, listed, marked, number, shown, strategy_name


@dataclass
class Step:
    """An arm's selected run in one replicate. A test's subclass adds what it compares."""

    arm: str
    outcome: float
    trial: int | None
    run_id: str | None
    shard: str | None
    why: str

    @property
    def mark(self) -> str:
        return "" if self.run_id else STAND_IN

    def cell(self) -> str:
        return f"{self.outcome:.2f}{self.mark}"

    def lines(self) -> list[str]:
        place = f"trial {self.trial}, run {self.run_id} in shards/{self.shard}" if self.run_id else NONE
        return [f"{self.arm}: {self.outcome:.2f}{self.mark}, {place}", f"  {self.why}"]

    def sources(self) -> list[str]:
        """The other runs on which its cell rests."""
        return []


@dataclass
class Row:
    replicate: int
    baseline: Step | None
    arms: Sequence[Step]

    @property
    def steps(self) -> list[Step]:
        return [step for step in (self.baseline, *self.arms) if step]


def selected_cell(context: Context, entry: Entry, arm: str, replicate: int, value: float, form: str) -> Span:
    """A number that leads to the selected run."""
    cell = number(value, form, anchor("run", entry.experiment, entry.selection, arm, replicate))
    return marked(cell, replicate in context.arm(entry, arm).all_diverged)


def shard_anchor(name: str) -> str:
    return anchor("shard", name)


def why(choice: Choice) -> str:
    if choice.trial is None:
        return "Every trial diverged: scored as the constant predictor, and no higher than a baseline."
    pool, place, parts = choice.shortlist, choice.shortlist.trials.index(choice.trial), []
    for name, values, best, form in (
        ("Score", pool.accuracy, max, ".2f"),
        ("penalty", pool.penalty, min, ".3g"),
    ):
        if values:
            rivals = [value for other, value in enumerate(values) if other != place]
            other = f" (best other {shown(best(rivals), form)})" if rivals else ""
            parts.append(f"{name} {shown(values[place], form)}{other}")
    kept = f", which it cut to {listed(pool.trials, 9)}" if len(pool.trials) < choice.finite_trials else ""
    return f"{' and '.join(parts)}, of {choice.finite_trials} finite{kept}"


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
    entries = [entry for entry in context.results.hypotheses if entry.experiment == name]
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
            f"Runs that {strategy_name(entry.strategy)} selected by {entry.outcome} in {name}. The score "
            "is the strategy's. Remaining ties go to the lowest trial. A run's id leads to its shard."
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
