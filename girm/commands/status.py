"""`girm status`."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from girm.commands import options

if TYPE_CHECKING:
    from study.plan import Replicate
    from study.store.contents import Contents

FOLLOWUPS = "adapting and probing, by replicate"


def status(
    runs: options.Runs = None,
    profile: options.Profile = options.DEFAULT_PROFILE,
    as_json: options.Json = False,
) -> None:
    """Count the done, diverged, failed and pending runs."""
    from study.store.contents import STATES, Contents
    from study.store.folder import Store

    contents = Contents(Store(options.runs_folder(runs, profile)))
    found = tally(contents, contents.replicates) | _remarks(contents)
    if as_json:
        print(json.dumps(found))
        return
    rows = [*found["experiments"].items(), ("all runs", found), (FOLLOWUPS, found["followups"])]
    width = max(len(name) for name, _ in rows)
    print(f"Profile {found['profile']}: {'finished' if found['finished'] else 'unfinished'}")
    print(" " * width + "".join(f"{state:>10}" for state in STATES))
    for name, row in rows:
        print(name.ljust(width) + "".join(f"{row[state]:>10,}" for state in STATES))
    if found["amendments"]:
        print(f"Amendments: {found['amendments']}")
    if found["superseded"]:
        print(f"{found['superseded']:,} superseded records are kept.")
    for heading, key in (("Failed", "failures"), ("Fallback", "fallbacks")):
        for message, count in found[key].items():
            print(f"{heading} ({count:,}) in {message}")


def tally(contents: "Contents", replicates: Sequence["Replicate"]) -> dict[str, Any]:
    """These replicates' runs by state: in all, and for each experiment."""
    from study.store.contents import STATES

    counts = {experiment.name: dict.fromkeys(STATES, 0) for experiment in contents.protocol.experiments}
    followups = dict.fromkeys(STATES, 0)
    for replicate in replicates:
        followups[contents.followup_state(replicate)] += 1
        for run in replicate.runs:
            counts[run.experiment][contents.status.get(run.id, "pending")] += 1
    return {
        "profile": contents.protocol.profile,
        "finished": not any(map(contents.is_pending, replicates)),
        **{state: sum(row[state] for row in counts.values()) for state in STATES},
        "experiments": counts,
        "followups": followups,
    }


def _remarks(contents: "Contents") -> dict[str, Any]:
    from study.store.shards import read_records

    index, failures, fallbacks = contents.index, Counter[str](), Counter[str]()
    for shard, rows in index[index["current"]].groupby("shard")["row"]:
        records = read_records(contents.store.root / "shards" / str(shard))
        for record in (records[row] for row in rows):
            if record.status == "failed":
                failures[f"{record.experiment}: {record.message}"] += 1
            fallbacks.update(f"{record.experiment}: {text}" for text in record.details.get("fallbacks", []))
    replaced = ~index["id"].isin(contents.status) & (index["kind"] == "run")
    return {
        "amendments": len(contents.locks) - 1,
        "superseded": index.loc[replaced, "id"].nunique(),
        "failures": dict(failures),
        "fallbacks": dict(fallbacks),
    }
