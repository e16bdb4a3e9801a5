"""The chain from a verdict to its test, to each replicate, to the selected runs, to their shards."""

from dataclasses import asdict, dataclass

from analysis.audit.steps import Step, Steps, Trace
from analysis.evidence.models import Entry, Json, Results
from analysis.evidence.registry import TRACES
from analysis.wording import symbol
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
    trace: Trace

    def decides(self, step: Step) -> bool:
        return step.arm in (*self.entry.baselines, self.entry.winner)

    def to_json(self) -> Json:
        rows = [asdict(row) for row in self.trace.rows]
        for row in rows:
            row["baseline"] = row["baselines"][0] if row["baselines"] else None
        return self.entry.to_json(exclude=ASIDE) | {"symbol": symbol(self.entry.hypothesis), "chain": rows}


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
    """Traces the entries of one hypothesis or of all, in these experiments or in all."""
    found = []
    for entry in results.every_entry:
        is_asked = not experiments or set(entry.experiments) & set(experiments)
        if is_asked and hypothesis in (None, entry.hypothesis):
            steps = Steps(entry, results)
            trace = TRACES[entry.test](entry, steps) if TRACES.find(entry.test) else Trace(steps.rows())
            found.append(Chain(entry, trace))
    return found


def runs_to_replay(
    contents: Contents, traced: list[Chain], experiments: list[str], count: int, seed: int
) -> list[str]:
    """A seeded choice: runs on which a verdict turns, then the other selected ones, then the rest."""
    deciding: set[str] = set()
    cited: set[str] = set()
    for chain in traced:
        for row in chain.trace.rows:
            for step in row.steps:
                cited.update(step.runs(), step.sources())
                deciding.update(step.sources())
                if chain.decides(step):
                    deciding.update(step.runs())
    index = contents.index
    current = index["current"] & index["experiment"].isin(experiments)
    stored = (current | index["id"].isin(cited)) & (index["kind"] == "run") & (index["status"] != "failed")
    ids = set(index.loc[stored, "id"])
    return sorted(ids, key=lambda run: (run not in deciding, run not in cited, digest([seed, run])))[:count]
