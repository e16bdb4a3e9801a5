"""A store as one zip file, to carry between machines. It has the locks and the records, and no weights."""

import io
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from study.errors import InputError
from study.files.archives import unpack
from study.files.writing import write_whole
from study.store.folder import Store
from study.store.merge import merge

PARTS = ("lock.json", "amendments/*.json", "merged/*.json", "sources/*.txt", "shards/*.parquet")


@contextmanager
def travelling(store: Store, path: Path) -> Iterator[None]:
    """Adds the archive, if there is one, to the store. At the end, even after an error, writes it anew."""
    if path.suffix.lower() != ".zip" or path.is_dir():
        raise InputError(f"--archive: expected a file whose name ends in .zip, not {path}")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"--archive: {path.parent} is no folder that can be written to")
    if path.exists():
        with opened(path) as earlier:
            merge([earlier], store)
    try:
        yield
    finally:
        if store.exists():
            write_whole(path, _zipped(store), replace=True)


@contextmanager
def opened(path: Path) -> Iterator[Store]:
    """The store in a folder, or in an archive."""
    if not path.is_file():
        yield Store(path)
        return
    with tempfile.TemporaryDirectory(prefix="girm-archive-") as folder:
        store = Store(folder, name=str(path))
        if path.suffix.lower() == ".zip":
            unpack(path, store.root)
        files = {file for file in store.root.rglob("*") if file.is_file()}
        if not store.exists() or files != _files(store):
            raise InputError(f"{path} is not an archive that `girm run --archive` wrote. Name another file.")
        yield store


def _files(store: Store) -> set[Path]:
    return {file for part in PARTS for file in store.root.glob(part) if not file.name.startswith(".")}


def _zipped(store: Store) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(_files(store)):
            archive.writestr(file.relative_to(store.root).as_posix(), file.read_bytes())
    return packed.getvalue()
