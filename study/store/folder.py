"""A store on disk.

lock.json             the protocol as first frozen
amendments/0001.json  a further lock for each amendment
protocol-path.txt     where the protocol's file was last seen from here; not evidence
shards/*.parquet      records, a file a unit of work
sources/              the plugins' code, as each lock hashes it
weights/              selected models; a cache, not evidence
scratch/              resume states, claims, and weights that await selection
set-aside/            damaged shards and those derived from them; never read
merged/               the locks of the stores that were merged into this one
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pydantic import ValidationError

from study.errors import InputError, RunError
from study.files.writing import write_whole
from study.protocol.schema import Defaults
from study.protocol.streams import digest
from study.store.lock import FORMAT_VERSION, Lock
from study.store.shards import Record, encode, read_index
from study.store.upgrade import RELEASES, upgraded_lock

T = TypeVar("T")


class Store:
    """Open it once and hand it on: it reads each lock, and each shard's index, only once.

    Messages call it by its `name`, which for an unpacked archive is the archive's path.
    """

    def __init__(self, root: Path | str, name: str = "") -> None:
        self.root = Path(root)
        self.name = name or str(root)
        self.weights = self.root / "weights"
        self.scratch = self.root / "scratch"
        self.protocol_note = self.root / "protocol-path.txt"
        self._read: dict[tuple[Path, int, int], Any] = {}

    def exists(self) -> bool:
        return (self.root / "lock.json").exists()

    def folders(self) -> list[Path]:
        """The folders whose files are read as the store's own."""
        names = ("amendments", "shards", "sources", "weights", "scratch", "set-aside", "merged")
        return [self.root / name for name in names]

    def named(self, path: Path) -> Path:
        """One of the store's files, as a message names it."""
        return self.name / path.relative_to(self.root)

    def weights_path(self, run_id: str) -> Path:
        return self.weights / f"{run_id}.safetensors"

    def lock_paths(self) -> list[Path]:
        return [self.root / "lock.json", *sorted(self.root.glob("amendments/[!.]*.json"))]

    def locks(self) -> list[Lock]:
        """The first lock, then one for each amendment. The last is in force."""
        if not self.exists():
            raise InputError(f"{self.name} is not a run store: it has no lock.json. `girm run` makes one.")
        locks = [self._once(path, self._read_lock) for path in self.lock_paths()]
        if not locks[-1].defaults.paths_beside_protocol:
            return locks
        file = self.protocol_file()
        folder = file.parent if file else Path.cwd()
        return [lock.model_copy(update={"protocol": lock.protocol.beside(folder)}) for lock in locks]

    def lock(self) -> Lock:
        return self.locks()[-1]

    def merged_locks(self) -> list[Lock]:
        """The last lock of each store that was merged into this one."""
        return [self._once(path, self._read_lock) for path in sorted(self.root.glob("merged/[!.]*.json"))]

    def defaults(self) -> Defaults:
        """The defaults of its protocol: today's until it is frozen, and from then on its lock's."""
        return self.lock().defaults if self.exists() else Defaults()

    def protocol_file(self) -> Path | None:
        """Where the protocol was last seen, or None if the store has been parted from it."""
        if not self.protocol_note.is_file():
            return None
        relative = os.fsdecode(self.protocol_note.read_bytes()).strip()
        file = Path(os.path.normpath(self.root.resolve() / relative))
        return file if file.is_file() else None

    def note_protocol_file(self, file: Path) -> None:
        """The path is relative to the store, so that a study's folder can be moved."""
        file = file.parent.resolve() / file.name
        if file != self.protocol_file():
            relative = os.path.relpath(file, self.root.resolve())
            write_whole(self.protocol_note, os.fsencode(f"{relative}\n"), replace=True)

    @contextmanager
    def naming_its_release(self) -> Iterator[None]:
        """Adds to a refusal the earlier release that made the store, if one did."""
        try:
            yield
        except InputError as error:
            release = RELEASES.get(self.lock().format_version) if self.exists() else None
            if release is None:
                raise
            hint = f"If the protocol and the data are unchanged, {release} resumes {self.name}."
            raise InputError(f"{error}\n{hint}") from error

    def source_path(self, name: str, checksum: str) -> Path:
        return self.root / "sources" / f"{checksum[:16]}-{Path(name).name}.txt"

    def freeze(self, lock: Lock, number: int) -> bool:
        """Write the first lock (number 0) or an amendment. False if another command just wrote it."""
        path = self.root / (f"amendments/{number:04}.json" if number else "lock.json")
        text = json.dumps(lock.model_dump(mode="json"), indent=1, ensure_ascii=False)
        return write_whole(path, f"{text}\n".encode())

    def shard_paths(self) -> list[Path]:
        # macOS leaves a `._NAME` beside each file that it copies to another system.
        return sorted(self.root.glob("shards/[!.]*.parquet"))

    def shard_path(self, unit: str, ids: Iterable[str], *, failed: bool = False) -> Path:
        """The name follows from the records' ids, so the same work is never kept twice."""
        name = f"{unit}-{digest(sorted(ids))[:8]}"
        if failed:
            name += "-failed"
        return self.root / "shards" / f"{name}.parquet"

    def shard_index(self, path: Path) -> pa.Table:
        """The columns of a shard that say which records it holds."""
        return self._once(path, read_index)

    def append(self, records: Sequence[Record]) -> Path:
        """Write one unit's records."""
        failed = any(record.status == "failed" for record in records)
        path = self.shard_path(records[0].unit, (record.id for record in records), failed=failed)
        write_whole(path, encode(records))
        return path

    def _once(self, path: Path, read: Callable[[Path], T]) -> T:
        """A store's files never change, but a user can replace one, as when restoring it from a copy."""
        status = path.stat()
        key = (path, status.st_size, status.st_ctime_ns)
        if key not in self._read:
            self._read[key] = read(path)
        return self._read[key]

    def _read_lock(self, path: Path) -> Lock:
        try:
            content = json.loads(path.read_bytes())
            version = content["format_version"]
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{self.named(path)} has format version {version}, and this girm reads up to version "
                    f"{FORMAT_VERSION}. Install a newer girm."
                )
            return Lock.model_validate(upgraded_lock(content))
        except (ValidationError, ValueError, KeyError, TypeError) as error:
            cause = str(error).splitlines()[0]
            raise RunError(
                f"the lock {self.named(path)} is damaged ({cause}). Restore it from a copy."
            ) from error
