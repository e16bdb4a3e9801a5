"""Setting shards aside, so that the next run recomputes them. Nothing is deleted."""

import uuid
from contextlib import suppress
from pathlib import Path

from study.errors import say
from study.store.contents import Contents
from study.store.folder import Store
from study.store.shards import FINAL, DamagedShard, read_records


def set_aside_damaged(store: Store) -> None:
    """Reads every shard in full, and moves those that cannot be read."""
    store.locks()  # refuses a store of a newer format, whose shards would only seem damaged
    for path in store.shard_paths():
        try:
            read_records(path)
        except DamagedShard:
            say(f"set a damaged shard aside as {_set_aside(store, path)}")


def contents_to_resume(store: Store) -> Contents:
    """The store's contents, once the follow-ups of replicates that have lost runs are set aside.

    Recomputed on other hardware, those runs can differ enough to change the selection.
    """
    contents = Contents(store)
    unfounded = {
        replicate.followup_id
        for replicate in contents.replicates
        if contents.status.get(replicate.followup_id) in FINAL and not contents.is_complete(replicate)
    }
    if not unfounded:
        return contents
    for name in contents.index.loc[contents.index["unit"].isin(unfounded), "shard"].unique():
        _set_aside(store, store.root / "shards" / name)
    say(f"follow-ups of replicates that lost runs are set aside and made again: {len(unfounded)}")
    return Contents(store)


def _set_aside(store: Store, path: Path) -> Path:
    target = store.root / "set-aside" / f"{path.name}.{uuid.uuid4().hex[:8]}"
    target.parent.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):  # another command was first
        path.rename(target)
    return target
