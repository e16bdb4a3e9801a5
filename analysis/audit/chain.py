"""The chain from a verdict to its test, to each replicate, to the selected runs, to their shards."""

from dataclasses import asdict, dataclass, replace

from analysis.evidence.models import Entry, Json, Results
from analysis.hooks import kind_of
from analysis.report.sections.trail import Row, Step, why
from analysis.report.wording import display
from study.errors import InputError, expected_one_of
from study.protocol.schema import Protocol
from study.protocol.streams import digest
from study.store.contents import Contents

PRIMES = str.maketrans(dict.fromkeys("'′’‘´`ʹ", "p") | dict.fromkeys('"″”“ʺ', "pp"))
# What belongs to the report's discussion of a verdict, or is in the chain's rows.
ASIDE = {"matrices", "sda_records", "sda_splits", "strategies", "sensitivity", "secondary_arms", "controls"}
ASIDE |= {"amended"}  # which has a chain of its own


@dataclass(frozen=True)
class Chain:
    entry: Entry
    rows: list[Row]

    def decides(self, step: Step) -> bool:
        return step.arm in (*self.entry.baselines, self.entry.winner)

    def to_json(self) -> Json:
        rows = [asdict(row) for row in self.rows]
        rows = [row | {"baseline": next(iter(row["baselines"]), None)} for row in rows]
        return self.entry.to_json(exclude=ASIDE) | {"symbol": display(self.entry.hypothesis), "chain": rows}


def named_hypothesis(protocols: list[Protocol], given: str) -> str:
    """A hypothesis's name in a store's protocols, from any letter case and any way of typing primes."""
    names = list(dict.fromkeys(one.name for protocol in protocols for one in protocol.hypotheses))
    if given in names:
        return given
    found = [n for n in names if n.translate(PRIMES).casefold() == given.strip().translate(PRIMES).casefold()]
    if len(found) != 1:
        raise InputError(f"no hypothesis '{given}': {expected_one_of(given, names)}")
    return found[0]


def chains(results: Results, hypothesis: str | None, experiments: list[str] | None = None) -> list[Chain]:
    entries = [
        e
        for e in results.every_entry
        if hypothesis in (None, e.hypothesis) and {*e.experiments} & {*(experiments or e.experiments)}
    ]
    return [_chain(entry, results) for entry in entries]


def _chain(entry: Entry, results: Results) -> Chain:
    chosen = {
        (member.name, arm, choice.replicate): choice
        for member in results.members(entry)
        for arm, choices in member.selections[entry.selection].items()
        for choice in choices
    }

    def run(name: str, arm: str, replicate: int) -> Step:
        choice = chosen[name, arm, replicate]
        place = choice.model_dump(include={"trial", "checkpoint", "run_id", "shard"})
        return Step(
            arm=arm,
            outcome=choice.outcome,
            why=why(choice),
            experiment=name,
            stand_in=not choice.run_id,
            **place,
        )

    def step(arm: str, replicate: int, outcome: float) -> Step:
        whole = Step(arm=arm, outcome=outcome, why="The constant predictor", experiment=entry.experiment)
        if (entry.experiments[0], arm, replicate) not in chosen:
            return whole
        runs = [run(name, arm, replicate) for name in entry.experiments]
        if not entry.pooled:
            return replace(runs[0], outcome=outcome)
        return replace(whole, why="The mean of", splits=runs, stand_in=any(one.stand_in for one in runs))

    return Chain(entry, list(kind_of(entry).chain(entry, step)))


def runs_to_replay(
    contents: Contents, traced: list[Chain], experiments: list[str], count: int, seed: int
) -> list[str]:
    """A seeded choice: runs on which a verdict turns, then the other selected ones, then the rest."""
    steps = [(chain, step) for chain in traced for row in chain.rows for step in row.steps]
    deciding = {run for chain, step in steps for run in (*step.runs() * chain.decides(step), *step.sources())}
    cited, index = deciding | {run for _, step in steps for run in step.runs()}, contents.index
    current = index["current"] & index["experiment"].isin(experiments)
    stored = (current | index["id"].isin(cited)) & (index["kind"] == "run") & (index["status"] != "failed")
    ids = set(index.loc[stored, "id"])
    return sorted(ids, key=lambda run: (run not in deciding, run not in cited, digest([seed, run])))[:count]
