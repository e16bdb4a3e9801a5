"""Joining the stores of machines that have no common disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from study.errors import InputError, RunError
from study.files.writing import write_whole
from study.protocol.streams import digest
from study.store.claims import Claims
from study.store.folder import Store
from study.store.lock import Lock, conflicts, difference
from study.store.shards import DamagedShard, Record, read_records

DIFF_LINES = 20


@dataclass(frozen=True)
class Merged:
    copied: int  # shards
    present: int  # shards that the target already had
    notes: list[str]  # differences of software and hardware


def merge(sources: Sequence[Store], target: Store) -> Merged:
    """Copy what `target` lacks. All is checked before anything is written, and no source is changed."""
    stores = [target, *sources] if target.exists() else [*sources]
    histories = {store.root: store.locks() for store in stores}
    # A new target inherits the history that admits most: an amendment after a run must not be lost.
    model = (
        stores[0]
        if target.exists()
        else max(stores, key=lambda s: (_late(histories[s.root]), len(histories[s.root])))
    )
    for store in stores:
        _check_locks(store.root, histories[store.root], model.root, histories[model.root])
    shards = _checked_shards(stores)

    # The first lock goes last, so that a merge that was cut short is not taken for an unamended store.
    for path in reversed(model.lock_paths()):
        write_whole(target.root / path.relative_to(model.root), path.read_bytes())
    if not target.protocol_file() and (file := model.protocol_file()):
        target.note_protocol_file(file)
    copied, notes, ours = 0, [], histories[model.root][-1]
    with Claims(target) as presence:
        for store in sources:
            content, theirs = store.lock_paths()[-1].read_bytes(), histories[store.root][-1]
            write_whole(target.root / "merged" / f"{digest(content.decode())[:16]}.json", content)
            here, there = ours.software | ours.hardware, theirs.software | theirs.hardware
            if changes := [f"{name} {value}" for name, value in there.items() if here.get(name) != value]:
                notes.append(f"{store.name} was made with {', '.join(changes)}, unlike {model.name}")
            weights = [*store.weights.glob("*.safetensors"), *store.scratch.glob("weights/*.safetensors")]
            history = [*store.root.glob("sources/*.txt"), *store.root.glob("merged/[!.]*.json")]
            for path in [*history, *weights, *shards[store.root]]:
                presence.renew()
                copy = target.root / path.relative_to(store.root)
                written = not copy.exists() and write_whole(copy, path.read_bytes())
                copied += written and path.suffix == ".parquet"
    return Merged(copied, sum(len(shards[store.root]) for store in sources) - copied, notes)


def _late(locks: list[Lock]) -> int:
    return sum(bool(lock.amendment and lock.amendment.after_runs) for lock in locks)


def _history(locks: list[Lock]) -> list[str]:
    """The protocols that were in force, in turn."""
    return [protocol_hash for protocol_hash, _ in groupby(lock.protocol_hash for lock in locks)]


def _check_locks(root: Path, locks: list[Lock], model_root: Path, model: list[Lock]) -> None:
    theirs, ours = locks[-1], model[-1]
    if theirs.protocol != ours.protocol:
        lines = difference(ours.protocol, theirs.protocol).splitlines()[2:DIFF_LINES]
        raise InputError("\n".join([f"{root} holds another protocol than {model_root}:", *lines]))
    if _history(locks) != _history(model):
        raise InputError(f"{root} came to this protocol by other amendments than {model_root}")
    if _late(locks) > _late(model):
        raise InputError(f"{root} was amended after a run, and {model_root} was not. Merge into a new one.")
    for name, _ in (conflict for lock in locks for conflict in conflicts(model, lock)):
        raise InputError(f"{root} read other files than {model_root} for the experiment '{name}'")
    known = {(name, one.tag, one.checksum) for lock in model for name, one in lock.plugins.items()}
    for name, one in (item for lock in locks for item in lock.plugins.items()):
        if ours.plugins and (name, one.tag, one.checksum) not in known:
            raise InputError(f"{root} ran another source of the {name} than {model_root}")
    if theirs.execution.device != ours.execution.device:
        raise InputError(
            f"{root} was frozen for {theirs.execution.device}, and {model_root} for {ours.execution.device}. "
            "All shards of a study must be frozen for one kind of --device."
        )
    if theirs.execution != ours.execution:
        raise InputError(f"{root} stacks its runs otherwise than {model_root}. Use one version of girm.")


def _checked_shards(stores: Sequence[Store]) -> dict[Path, list[Path]]:
    """Each store's shards, once no record is found to differ between two stores."""
    shards = {store.root: store.shard_paths() for store in stores}
    seen: dict[str, tuple[str, Path, Path]] = {}
    for root, paths in shards.items():
        for path in paths:
            try:
                records = [record for record in read_records(path) if record.status != "failed"]
            except DamagedShard as error:
                raise RunError(f"{error} Nothing was merged.") from error
            for record in records:
                outcome = _outcome(record)
                first, first_root, first_path = seen.setdefault(record.id, (outcome, root, path))
                if first != outcome and first_root != root:
                    raise InputError(
                        f"conflicting records: the {record.kind} {record.id} ({record.experiment}, replicate "
                        f"{record.replicate}) has other results in {path} than in {first_path}. "
                        "Nothing was merged. Leave one of the two stores out."
                    )
    return shards


def _outcome(record: Record) -> str:
    """All of a record but its timing."""
    metrics = {name: repr(value) for name, value in record.metrics.items()}
    blocks = {name: packed.hex() for name, packed in record.blocks.items()}
    return digest([record.status, record.subject, metrics, blocks, record.hyperparameters])
