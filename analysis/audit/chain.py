"""The chain from a verdict to its test, to each replicate, to the selected runs, to their shards."""

from collections.abc import Iterator

from analysis.evidence.hypotheses import selection_key
from analysis.evidence.plain import Json
from analysis.report.sections.trail import why
from analysis.report.wording import symbol
from study.errors import InputError, expected_one_of
from study.protocol.schema import Protocol
from study.store.contents import Contents
from study.streams import digest

PRIMES = str.maketrans(dict.fromkeys("'′’‘´`ʹ", "p") | dict.fromkeys('"″”“ʺ', "pp"))
# What belongs to the report's discussion of a verdict, and not to its derivation.
ASIDE = ("matrices", "sda_records", "strategies", "sensitivity", "secondary_arms", "controls")


def named_hypothesis(protocol: Protocol, given: str) -> str:
    """A hypothesis's name in the protocol, from any letter case and any way of typing primes."""
    names = [hypothesis.name for hypothesis in protocol.hypotheses]
    if given in names:
        return given
    found = [n for n in names if n.translate(PRIMES).casefold() == given.strip().translate(PRIMES).casefold()]
    if len(found) != 1:
        raise InputError(f"no hypothesis '{given}': {expected_one_of(given, names)}")
    return found[0]


def chains(results: Json, hypothesis: str | None, experiments: list[str]) -> list[Json]:
    """The entries of results.json, each with its `chain`: a list of its replicates."""
    selections = {experiment["name"]: experiment["selections"] for experiment in results["experiments"]}
    return [
        {key: value for key, value in entry.items() if key not in ASIDE}
        | {"symbol": symbol(entry["hypothesis"])}
        | {"chain": list(_replicates(entry, selections[entry["experiment"]][selection_key(entry)]))}
        for entry in results["hypotheses"]
        if hypothesis in (None, entry["hypothesis"]) and entry["experiment"] in experiments
    ]


def _replicates(entry: Json, selections: dict[str, list[Json]]) -> Iterator[Json]:
    if "matrices" not in entry:
        return
    matrices, paired = entry["matrices"], entry["test"] == "paired"
    chosen = {(arm, one["replicate"]): one for arm, choices in selections.items() for one in choices}

    def run(arm: str, replicate: int, outcome: float) -> Json:
        choice = chosen[arm, replicate]
        where = {key: choice[key] for key in ("trial", "run_id", "shard")}
        return {"arm": arm, "outcome": outcome, **where, "why": why(choice, selection_key(entry))}

    for r, replicate in enumerate(matrices["replicates"]):
        outcomes = matrices["outcomes" if paired else "girm"][r]
        arms = [run(arm, replicate, outcome) for arm, outcome in zip(entry["arms"], outcomes, strict=True)]
        for m, arm in enumerate(arms):
            if paired:
                arm["difference"] = matrices["differences"][r][m]
            else:
                arm["sda"] = {"gain": matrices["sda"][r][m]} | {
                    key: column[r][m] for key, column in entry["sda_records"].items()
                }
        baseline = run(entry["baseline"], replicate, matrices["baseline"][r]) if paired else None
        yield {"replicate": replicate, "baseline": baseline, "arms": arms}


def _runs_behind(traced: list[Json]) -> list[set[str]]:
    """The runs that the chains cite: first those on which a verdict turns, then all of them."""
    deciding, cited = set(), set()
    for entry in traced:
        for replicate in entry["chain"]:
            for run in filter(None, [replicate["baseline"], *replicate["arms"]]):
                cited.add(run["run_id"])
                if run["arm"] in (entry["baseline"], entry.get("winner")):
                    deciding.add(run["run_id"])
                if "sda" in run:
                    deciding.add(run["sda"]["subject"])
    return [deciding - {None}, (deciding | cited) - {None}]


def runs_to_replay(
    contents: Contents, traced: list[Json], experiments: list[str], count: int, seed: int
) -> list[str]:
    """A seeded choice: runs on which a verdict turns, then the other selected ones, then the rest."""
    deciding, cited = _runs_behind(traced)
    index = contents.index
    stored = index["current"] & (index["kind"] == "run") & (index["status"] != "failed")
    ids = index.loc[stored & index["experiment"].isin(experiments), "id"].tolist()
    return sorted(ids, key=lambda run: (run not in deciding, run not in cited, digest([seed, run])))[:count]
