"""`girm status`."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Any

import girm
from girm import folders
from girm.commands import options

if TYPE_CHECKING:
    from study.store.contents import Contents

FOLLOWUPS = "follow-ups, by replicate"


def status(
    runs: options.Runs = None,
    profile: options.Profile = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Count the done, diverged, failed and pending runs.

    `--json` has the counts as `girm run` does, and `amendments`, `superseded`, `failures`, `fallbacks`
    and `stops`: the replicates of each experiment that a look has ended.
    """
    from study.store.contents import STATES

    study = girm.Study(folders.runs_folder(runs, profile), plugins or ())
    found = study.status() | _remarks(study.contents)
    if as_json:
        print(json.dumps(found))
        return
    rows = [*found["experiments"].items(), ("all runs", found), (FOLLOWUPS, found["followups"])]
    width = max(len(name) for name, _ in rows)
    print(f"Profile {found['profile']}: {'finished' if found['finished'] else 'unfinished'}")
    print(" " * width + "".join(f"{state:>10}" for state in STATES))
    for name, row in rows:
        print(name.ljust(width) + "".join(f"{row[state]:>10,}" for state in STATES))
    for name, count in found["stops"].items():
        print(f"{name} is decided after {count} replicates.")
    if found["amendments"]:
        print(f"Amendments: {found['amendments']}")
    if found["superseded"]:
        print(f"{found['superseded']:,} superseded records are kept.")
    for heading, key in (("Failed", "failures"), ("Fallback", "fallbacks")):
        for message, count in found[key].items():
            print(f"{heading} ({count:,}) in {message}")


def _remarks(contents: "Contents") -> dict[str, Any]:
    index = contents.index
    failures: Counter[str] = Counter()
    fallbacks: Counter[str] = Counter()
    for record in contents.records(index["current"]):
        if record.status == "failed":
            failures[f"{record.experiment}: {record.message}"] += 1
        fallbacks.update(f"{record.experiment}: {text}" for text in record.details.get("fallbacks", []))
    replaced = ~index["id"].isin(contents.status) & (index["kind"] == "run")
    return {
        "amendments": len(contents.locks) - 1,
        "stops": dict(contents.stops),
        "superseded": index.loc[replaced, "id"].nunique(),
        "failures": dict(failures),
        "fallbacks": dict(fallbacks),
    }
