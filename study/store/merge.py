"""Joining the stores of machines that have no common disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from study.errors import InputError, RunError
from study.files.writing import write_whole
from study.protocol.streams import digest
from study.store.claims import Claims
from study.store.folder import Store
from study.store.lock import Lock, conflicts, difference
from study.store.shards import DamagedShard, Record, read_records

DIFF_LINES = 20
BESIDE_SHARDS = (
    "sources/*.txt",
    "merged/[!.]*.json",
    "weights/*.safetensors",
    "scratch/weights/*.safetensors",
)


@dataclass(frozen=True)
class Merged:
    copied: int  # the shards that were new
    present: int  # the shards that the target already had
    notes: list[str]  # differences of software and hardware


def merge(sources: Sequence[Store], target: Store) -> Merged:
    """Copies what `target` lacks. All is checked before anything is written, and no source is changed."""
    if target.exists():
        stores = [target, *sources]
        reference = target
    else:
        stores = list(sources)
        # A new target inherits the history that admits most: an amendment after a run must not be lost.
        reference = max(stores, key=lambda store: (_late_amendments(store.locks()), len(store.locks())))
    for store in stores:
        _check_locks(store, reference)
    shards = {store.root: store.shard_paths() for store in stores}
    _check_records(stores, shards)

    # The first lock goes last, so that a merge that was cut short is not taken for an unamended store.
    for path in reversed(reference.lock_paths()):
        _copy(path, reference, target)
    protocol_file = reference.protocol_file()
    if protocol_file and not target.protocol_file():
        target.note_protocol_file(protocol_file)

    copied = sum(_add(store, shards[store.root], target) for store in sources)
    offered = sum(len(shards[store.root]) for store in sources)
    notes = [_other_machine(store, reference) for store in sources]
    return Merged(copied, offered - copied, [note for note in notes if note])


def _add(source: Store, shards: list[Path], target: Store) -> int:
    """Copies a source's files, with the shards last, and returns how many of its shards were new."""
    lock = source.lock_paths()[-1].read_bytes()
    write_whole(target.root / "merged" / f"{digest(lock.decode())[:16]}.json", lock)
    copied = 0
    with Claims(target) as presence:  # no other command may clear the files that are being written
        for pattern in BESIDE_SHARDS:
            for path in list(source.root.glob(pattern)):
                presence.renew()
                _copy(path, source, target)
        for path in shards:
            presence.renew()
            if _copy(path, source, target):
                copied += 1
    return copied


def _copy(path: Path, source: Store, target: Store) -> bool:
    """Returns False if the target already has the file."""
    copy = target.root / path.relative_to(source.root)
    return not copy.exists() and write_whole(copy, path.read_bytes())


def _other_machine(store: Store, reference: Store) -> str | None:
    """A note on how the software and hardware of two stores differ, if they do."""
    ours = reference.lock().software | reference.lock().hardware
    theirs = store.lock().software | store.lock().hardware
    changes = [f"{name} {value}" for name, value in theirs.items() if ours.get(name) != value]
    return f"{store.name} was made with {', '.join(changes)}, unlike {reference.name}" if changes else None


def _late_amendments(locks: list[Lock]) -> int:
    return len([lock for lock in locks if lock.after_runs])


def _history(locks: list[Lock]) -> list[str]:
    """The protocols that were in force, in turn."""
    return [protocol_hash for protocol_hash, _ in groupby(lock.protocol_hash for lock in locks)]


def _plugin_sources(locks: list[Lock]) -> set[tuple[str, str, str]]:
    return {(name, source.tag, source.checksum) for lock in locks for name, source in lock.plugins.items()}


def _check_locks(store: Store, reference: Store) -> None:
    """Refuses a store whose records may not stand beside the reference's."""
    theirs = store.locks()
    ours = reference.locks()
    if theirs[-1].protocol != ours[-1].protocol:
        lines = difference(ours[-1].protocol, theirs[-1].protocol).splitlines()[2:DIFF_LINES]
        raise InputError("\n".join([f"{store.name} holds another protocol than {reference.name}:", *lines]))
    if _history(theirs) != _history(ours):
        raise InputError(f"{store.name} came to this protocol by other amendments than {reference.name}")
    if _late_amendments(theirs) > _late_amendments(ours):
        raise InputError(
            f"{store.name} was amended after a run, and {reference.name} was not. Merge into a new one."
        )
    for lock in theirs:
        for name, _ in conflicts(ours, lock):
            raise InputError(
                f"{store.name} read other files than {reference.name} for the experiment '{name}'"
            )
    for name, _, _ in sorted(_plugin_sources(theirs) - _plugin_sources(ours)):
        raise InputError(f"{store.name} ran another source of the {name} than {reference.name}")
    if theirs[-1].execution.device != ours[-1].execution.device:
        raise InputError(
            f"{store.name} was frozen for {theirs[-1].execution.device}, and {reference.name} for "
            f"{ours[-1].execution.device}. All parts of a study must be frozen for one kind of --device."
        )
    if theirs[-1].execution != ours[-1].execution:
        raise InputError(
            f"{store.name} stacks its runs otherwise than {reference.name}. Use one version of girm."
        )


class _Sighting(NamedTuple):
    outcome: str
    store: Store
    shard: Path


def _check_records(stores: Sequence[Store], shards: dict[Path, list[Path]]) -> None:
    """Refuses a damaged shard, and a record that has other results in two stores."""
    seen: dict[str, _Sighting] = {}
    for store in stores:
        for path in shards[store.root]:
            for record in _finished_records(store, path):
                here = _Sighting(_outcome(record), store, store.named(path))
                first = seen.setdefault(record.id, here)
                if first.outcome != here.outcome and first.store.root != store.root:
                    raise InputError(
                        f"conflicting records: the {record.kind} {record.id} ({record.experiment}, replicate "
                        f"{record.replicate}) has other results in {here.shard} than in {first.shard}. "
                        "Nothing was merged. Leave one of the two stores out."
                    )


def _finished_records(store: Store, path: Path) -> list[Record]:
    try:
        return [record for record in read_records(path) if record.status != "failed"]
    except DamagedShard as error:
        raise RunError(f"{DamagedShard(store.named(path), error.cause)} Nothing was merged.") from error


def _outcome(record: Record) -> str:
    """A digest of all that a record found, without its timing."""
    metrics = {name: repr(value) for name, value in record.metrics.items()}
    blocks = {name: packed.hex() for name, packed in record.blocks.items()}
    return digest([record.status, record.subject, metrics, blocks, record.hyperparameters])
