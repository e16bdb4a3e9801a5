"""The end of the chain from a verdict: each selected run, its hyperparameters, and the file that holds it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from analysis.evidence.models import Choice, Entry, ExperimentSummary
from analysis.hooks import kind_of
from analysis.report.document import Block, Paragraph, Section, Span, Table, Text, words
from analysis.report.sections.context import Context, anchor, entry_anchor
from analysis.report.wording import (
    NONE,
    STAND_IN,
    counted,
    display,
    listed,
    marked,
    number,
    outcome_name,
    shown,
    strategy_name,
)
from study.protocol.settings import Value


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
    """A number that leads to the selected run. In a pool it is a mean, and leads nowhere."""
    first = context.results.members(entry)[0]
    linked = not entry.pooled and arm in first.selections[entry.selection]
    link = anchor("run", first.name, first.lock, entry.selection, arm, replicate) * linked
    return marked(number(value, form, link), replicate in context.results.diverged(entry, arm))


def shard_anchor(name: str) -> str:
    return anchor("shard", name)


def _criteria(choice: Choice) -> dict[str, tuple[float, float | None, str]]:
    """What the strategy compared: the run's own value, the best of its rivals', and their format."""
    pool, found = choice.shortlist, {}
    for name, values, best, form in (
        ("Score", pool.accuracy, max, ".2f"),
        ("penalty", pool.penalty, min, ".3g"),
    ):
        if values:
            place = list(zip_longest(pool.trials, pool.checkpoints)).index((choice.trial, choice.checkpoint))
            found[name] = values[place], best([*values[:place], *values[place + 1 :]], default=None), form
    return found


def _reasons(choice: Choice) -> dict[str, Text]:
    cells: dict[str, Text] = {"Step": number(choice.step, ",")} if choice.step else {}
    for name, (own, other, form) in _criteria(choice).items():
        cells |= {name.capitalize(): number(own, form), f"Best other {name.lower()}": number(other, form)}
    return cells


def why(choice: Choice) -> str:
    if choice.trial is None:
        return "Every trial diverged: scored as the constant predictor, and no higher than a baseline."
    parts = [
        f"{name} {shown(own, form)}" + f" (best other {shown(other, form)})" * (other is not None)
        for name, (own, other, form) in _criteria(choice).items()
    ]
    pool = choice.shortlist
    trials = list(dict.fromkeys(pool.trials))
    kept = f", which it cut to {listed(trials, 9)}" if len(trials) < choice.finite_trials else ""
    step = f"; at step {choice.step:,}" if choice.step else ""
    return f"{' and '.join(parts)}, of {counted(choice.finite_trials, 'finite trial')}{kept}{step}"


def trail(context: Context) -> Section:
    opening: Text = [
        "Each verdict leads to its test, the test to each replicate, and that to the selected run, with its "
        "hyperparameters and the file that holds its record. ",
        Span("results.json", "code"),
        " has the same chain with every rival of each run, ",
        Span("girm audit", "code"),
        " checks it against the store, and ",
        Span("girm replay", "code"),
        " trains a run again. Hashes show that files are unchanged since this report. "
        "They cannot show that the runs were trained as recorded, or that no other study was run "
        "and discarded.",
    ]
    results, sections = context.results, list[Block]()
    for question in results.questions:
        entries = (entry for entry in results.every_entry if entry.hypothesis == question.name)
        if own := [_replicates(context, entry) for entry in entries if entry.statistics]:
            title = f"{display(question.name)}, replicate by replicate"
            sections.append(Section(title, anchor("replicates", question.name), [*own], True, trail=True))
    experiments = (*results.earlier_experiments, *results.experiments)
    sections += [_experiment(context, one) for one in experiments if one.replicates and one.selections]
    return Section(
        "From a verdict to its runs",
        "trail",
        [Paragraph(opening), *sections, *([_files(context)] if sections else [])],
    )


def _replicates(context: Context, entry: Entry) -> Section:
    name = f"{display(entry.hypothesis)} in {entry.place}"
    caption = f"{name}, by replicate, under {strategy_name(entry.strategy)}."
    tables = kind_of(entry).replicates(
        context, entry, f"{entry.hypothesis} {entry.place} replicates", caption
    )
    splits = [
        part
        for one in entry.pooled
        for part in (", ", Span(one, link=anchor("runs", one, entry.lock, entry.selection)))
    ]
    opening: Text = (
        ["Each number is a mean over the runs selected in ", *splits[1:], "."]
        if splits
        else "Each number leads to its record."
    )
    return Section(name, entry_anchor("replicates", entry), [Paragraph(opening), *tables], folded=True)


def _setting(value: Value | None) -> Text:
    if isinstance(value, bool | str):
        return str(value)
    return number(value, "d" if isinstance(value, int) else ".3g")


def _runs(experiment: ExperimentSummary, entry: Entry) -> Section:
    name, selection = experiment.name, entry.selection
    choices = [(arm, choice) for arm, own in experiment.selections[selection].items() for choice in own]
    drawn: dict[str, dict[Value, None]] = {}
    for _, choice in choices:
        for key, value in choice.hyperparameters.items():
            drawn.setdefault(key, {})[value] = None
    varied = [key for key, values in drawn.items() if len(values) > 1]
    fixed = [f"{key} = {words(_setting(*values))}" for key, values in drawn.items() if key not in varied]
    reasons = [_reasons(choice) for _, choice in choices]
    columns = list(dict.fromkeys(key for own in reasons for key in own))
    rows: list[list[Text]] = [
        [
            arm,
            number(choice.replicate, "d"),
            number(choice.trial, "d"),
            marked(number(choice.outcome, ".2f"), choice.trial is None),
            *(_setting(choice.hyperparameters.get(key)) for key in varied),
            choice.run_id or NONE,
            Span(choice.shard, link=shard_anchor(choice.shard)) if choice.shard else NONE,
            *(own.get(key, number(None)) for key in columns),
        ]
        for (arm, choice), own in zip(choices, reasons, strict=True)
    ]
    caption = (
        f"Runs that {strategy_name(entry.strategy)} selected in {name}. The outcome is "
        f"{outcome_name(entry.target, entry.points)}. The score is that by which the run won its shortlist."
        + f" The same wherever they apply: {listed(fixed, len(fixed))}."
        * bool(fixed)
    )
    header = ["Arm", "Replicate", "Trial", "Outcome", *varied, "Run", "File in shards/", *columns]
    anchors = [anchor("run", name, entry.lock, selection, arm, choice.replicate) for arm, choice in choices]
    table = Table(f"{name} selected by {selection}", caption, header, rows, anchors)
    return Section(f"Selected by {selection}", anchor("runs", name, entry.lock, selection), [table])


def _experiment(context: Context, experiment: ExperimentSummary) -> Section:
    name, results = experiment.name, context.results
    entries = [e for e in results.every_entry if name in e.experiments and e.lock == experiment.lock]
    blocks: list[Block] = [_runs(experiment, entry) for entry in {e.selection: e for e in entries}.values()]
    title = f"The selected runs of {name}"
    if experiment.lock < len(results.provenance.amendments):
        title += f", before amendment {experiment.lock + 1}"
    return Section(title, anchor("trail", name, experiment.lock), blocks, folded=True, trail=True)


def _files(context: Context) -> Section:
    """Each once, because a shard may hold records of several experiments."""
    results = context.results
    selected = (
        own
        for one in (*results.earlier_experiments, *results.experiments)
        for arms in one.selections.values()
        for own in arms.values()
    )
    cited = {choice.shard for own in selected for choice in own if choice.shard}
    shards = sorted(cited.union(*(kind_of(entry).shards(entry) for entry in results.every_entry)))
    rows: list[list[Text]] = [[f"shards/{shard}", results.provenance.shards[shard]] for shard in shards]
    caption = "The files of the run store that hold the tested records."
    table = Table("shards", caption, ["File", "SHA-256"], rows, [*map(shard_anchor, shards)])
    return Section("Files and their hashes", "shards", [table], folded=True, trail=True)
