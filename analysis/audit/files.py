"""The store's files: the locks against their own hashes, and every file against the report's list."""

from itertools import pairwise

from analysis.audit.outcome import Check
from analysis.evidence.models import Json
from analysis.wording import counted
from study.files.cache import file_hash
from study.protocol.streams import digest
from study.store.folder import Store
from study.store.lock import Lock, conflicts, difference
from study.store.shards import DamagedShard, read_table


def check_protocol(store: Store, locks: list[Lock]) -> Check:
    amended = f", through {counted(len(locks) - 1, 'amendment')}" if len(locks) > 1 else ""
    check = Check("protocol", f"it matches its frozen hash{amended}")
    names = [path.relative_to(store.root).as_posix() for path in store.lock_paths()]
    for name, lock in zip(names, locks, strict=True):
        if lock.protocol.hash() != lock.protocol_hash:
            check.faults.append(
                f"the protocol in {name} was altered: it hashes to {lock.protocol.hash()[:16]}, "
                f"and was frozen as {lock.protocol_hash[:16]}"
            )
        for source in lock.plugins.values():
            for file, checksum in source.files.items():
                copy = store.source_path(file, checksum)
                if copy.exists() and file_hash(copy) != checksum:
                    check.faults.append(f"sources/{copy.name} is not the {file} that {name} hashes")
    if locks[0].amendment:
        check.faults.append("lock.json holds an amendment, so the first protocol is gone")
    for number, (name, (before, after)) in enumerate(zip(names[1:], pairwise(locks), strict=True), 1):
        if name != f"amendments/{number:04}.json":
            check.faults.append(f"{name} stands where amendments/{number:04}.json should")
        check.faults += [f"{name} {fault}" for fault in _broken_links(before, after)]
        check.faults += [
            f"{name} gives '{experiment}' other files under earlier settings: {', '.join(files[:5])}"
            for experiment, files in conflicts(locks[:number], after)
        ]
        if after.amendment and after.amendment.same_results:
            check.notes.append(f"{name} states that edited plugins change no result; a replay can test that")
        if after.amendment:
            when = "after" if after.amendment.after_runs else "before"
            check.notes.append(f"{name} was made {when} the first run: {after.amendment.reason}")
    return check


def _broken_links(before: Lock, after: Lock) -> list[str]:
    amendment = after.amendment
    if amendment is None:
        return ["gives no reason and no diff"]
    faults = []
    if amendment.previous_hash != before.protocol_hash:
        faults.append("does not follow the protocol before it")
    made = difference(before.protocol, after.protocol, as_stored=True)
    if _changed_lines(amendment.diff) != _changed_lines(made):
        faults.append("has a diff that is not the change it made")
    if before.amendment and before.amendment.after_runs and not amendment.after_runs:
        faults.append("claims to precede every run, but follows an amendment made after one")
    if after.defaults != before.defaults:
        faults.append("has other defaults than the lock before it")
    return faults


def _changed_lines(diff: str) -> list[str]:
    """Leaves out the context and line numbers, which shift when a later version has more settings."""
    return [line for line in diff.splitlines() if line.startswith(("+", "-"))]


def file_hashes(store: Store) -> dict[str, str]:
    """The SHA-256 of every lock and shard, by its path in the store."""
    paths = [*store.lock_paths(), *store.shard_paths()]
    return {path.relative_to(store.root).as_posix(): file_hash(path) for path in paths if path.is_file()}


def fingerprint(hashes: dict[str, str]) -> str:
    """One hash for the whole store, short enough to publish."""
    return digest(hashes)


def check_files(hashes: dict[str, str], reported: Json) -> Check:
    shards = [name for name in hashes if name.startswith("shards/")]
    counts = f"{counted(len(hashes) - len(shards), 'lock')} and {counted(len(shards), 'shard')}"
    check = Check("files", f"{counts} are as the report lists them")
    try:
        provenance = reported["provenance"]
        listed = provenance["locks"] | {f"shards/{name}": own for name, own in provenance["shards"].items()}
    except (KeyError, TypeError, AttributeError):
        check.faults.append("results.json lacks the hashes of the store's files")
        listed = hashes
    if set(hashes.values()).isdisjoint(map(str, listed.values())):
        check.faults.append("the report lists none of this store's files: is it the report of another study?")
    for name in sorted({*hashes, *listed}):
        if name not in listed:
            check.faults.append(f"{name} was added since the report")
        elif name not in hashes:
            check.faults.append(f"{name} was removed since the report")
        elif hashes[name] != listed[name]:
            check.faults.append(f"{name} was altered since the report")
    return check


def damaged_shards(store: Store) -> list[str]:
    faults = []
    for path in store.shard_paths():
        try:
            read_table(path)
        except (DamagedShard, OSError) as error:
            faults.append(f"shards/{path.name} is damaged: {error.args[-1]}")
    return faults
