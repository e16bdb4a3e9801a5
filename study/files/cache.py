"""The cache: what is unpacked, decoded or summed once. It can be deleted whenever no study is running."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_dir

from study.protocol.streams import digest

HASHED_BYTES = 16_000_000  # a larger file is too dear to read whenever it is looked at


def cache_folder() -> Path:
    return Path(os.environ.get("GIRM_CACHE") or user_cache_dir("girm")).expanduser().absolute()


def stamp(path: Path) -> tuple[str, int, int]:
    """A file's path, its size and a number that changes with its content."""
    name, size, version = quick_stamp(path)
    if size <= HASHED_BYTES and path.is_file():
        version = int.from_bytes(hashlib.sha256(path.read_bytes()).digest()[:16])
    return name, size, version


def quick_stamp(path: Path) -> tuple[str, int, int]:
    """Stamps a file without reading it. A program can set its time of modification, but not of change."""
    status = path.stat()
    version = int(digest([status.st_mtime_ns, status.st_ctime_ns, status.st_ino])[:32], 16)
    return str(path.absolute()), status.st_size, version


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Takes a lock, and gives whether it is held. Some clusters have none, so use it only to save work."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            held = bool(stack.enter_context(FileLock(path)))
        except OSError:
            held = False
        yield held


def entry(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder for a key. `build` fills it once, however many processes ask, and it appears whole."""
    folder = cache_folder() / kind / digest(key)[:24]
    if folder.exists():
        return folder
    with locked(folder.with_suffix(".lock")) as alone:
        if folder.exists():
            return folder
        if alone:
            for abandoned in folder.parent.glob(f"{folder.name}.*.partial"):
                shutil.rmtree(abandoned, ignore_errors=True)
        partial = folder.with_suffix(f".{uuid.uuid4().hex}.partial")
        partial.mkdir()
        try:
            build(partial)
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # else another process was quicker
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


def remembered(kind: str, key: object, find: Callable[[], object]) -> Any:
    """What `find` returns, as JSON holds it. It is called only if the cache has no answer for this key."""

    def build(folder: Path) -> None:
        (folder / "found.json").write_text(json.dumps(find()))

    return json.loads((entry(kind, key, build) / "found.json").read_text())


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def file_checksum(path: Path, algorithm: str = "sha256") -> str:
    """The checksum of a file's bytes, written as `algorithm:hex`."""
    return f"{algorithm}:{file_hash(path, algorithm)}"


def remembered_checksum(path: Path, algorithm: str = "sha256") -> str:
    """Takes a file's checksum only once, because an archive can be tens of gigabytes."""
    return remembered("file checksums", [stamp(path), algorithm], lambda: file_checksum(path, algorithm))
