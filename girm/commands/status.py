"""`girm status`."""

import json
from collections import Counter

from girm.commands import options


def status(
    runs: options.Runs = None,
    profile: options.Profile = options.DEFAULT_PROFILE,
    as_json: options.Json = False,
) -> None:
    """Count the done, diverged, failed and pending runs."""
    from study.store.contents import STATES, Contents
    from study.store.folder import Store
    from study.store.shards import read_records

    contents = Contents(Store(options.runs_folder(runs, profile)))
    index, progress = contents.index, contents.progress
    counts = {name: {state: each.runs[state] for state in STATES} for name, each in progress.items()}
    total = {state: sum(row[state] for row in counts.values()) for state in STATES}
    followups = {state: sum(each.followups[state] for each in progress.values()) for state in STATES}
    failed = index[index["current"] & (index["status"] == "failed")]
    failures = Counter(
        f"{record.experiment}: {record.message}"
        for shard in failed["shard"].unique()
        for record in read_records(contents.store.root / "shards" / shard)
        if contents.status.get(record.id) == "failed"
    )
    superseded = int((~index["current"] & (index["kind"] == "run")).sum())
    if as_json:
        rest = {"followups": followups, "superseded": superseded, "failures": dict(failures)}
        head = {"profile": contents.protocol.profile, "finished": contents.finished}
        print(json.dumps(head | total | {"experiments": counts} | rest))
        return
    rows = [*counts.items(), ("all runs", total), ("adapting and probing, by replicate", followups)]
    width = max(len(name) for name, _ in rows)
    print(f"Profile {contents.protocol.profile}: {'finished' if contents.finished else 'unfinished'}")
    print(" " * width + "".join(f"{state:>10}" for state in STATES))
    for name, row in rows:
        print(name.ljust(width) + "".join(f"{row[state]:>10,}" for state in STATES))
    if superseded:
        print(f"{superseded:,} superseded records are kept.")
    for message, count in failures.items():
        print(f"Failed ({count}) in {message}")
