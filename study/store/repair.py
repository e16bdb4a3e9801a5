"""Setting shards aside, so that the next run recomputes them. Nothing is deleted."""

import uuid
from contextlib import suppress
from pathlib import Path

from study.store.contents import Contents
from study.store.folder import Store
from study.store.shards import DamagedShard, read_records

FINAL = ("done", "diverged")  # a failed record is tried again


def set_aside_damaged(store: Store) -> list[Path]:
    """Read every shard in full. Returns the new paths of those that could not be read."""
    moved = []
    for path in store.shard_paths():
        try:
            read_records(path)
        except DamagedShard:
            moved.append(_set_aside(store, path))
    return moved


def set_aside_unfounded(contents: Contents) -> list[Path]:
    """The follow-ups of replicates that have lost runs.

    Recomputed on other hardware, those runs can differ enough to change the selection.
    """
    unfounded = {
        replicate.followup_id
        for replicate in contents.replicates
        if contents.status.get(replicate.followup_id) in FINAL
        and any(contents.status.get(run.id) not in FINAL for run in replicate.runs)
    }
    names = contents.index.loc[contents.index["unit"].isin(unfounded), "shard"].unique()
    return [_set_aside(contents.store, contents.store.root / "shards" / name) for name in names]


def _set_aside(store: Store, path: Path) -> Path:
    target = store.root / "set-aside" / f"{path.name}.{uuid.uuid4().hex[:8]}"
    target.parent.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):  # another command was first
        path.rename(target)
    return target
