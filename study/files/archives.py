"""Unpacking zip, tar, gzip and bzip2 files, within limits and never outside their folder."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from study.errors import InputError, say
from study.files.cache import entry, stamp

# An archive may unpack to ALLOWANCE + EXPANSION times its own size. MNIST, which is mostly black, gives 5.
ALLOWANCE = 100_000_000
EXPANSION = 100
BLOCK = 4096  # what a file costs at least, so that the same limit bounds their number

_DAMAGE = (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, UnicodeDecodeError)


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is truncated or corrupt ({cause}). Replace it with a complete copy")


def content(path: Path) -> bytes:
    """A file's bytes, decompressed if it ends in .gz or .bz2."""
    budget = _Budget(path)
    opener = {".gz": gzip.open, ".bz2": bz2.open}.get(path.suffix.lower(), open)
    chunks = []
    with _reading(path), opener(path, "rb") as file:  # type: ignore[operator]
        while chunk := file.read(1 << 24):
            budget.spend(len(chunk))
            chunks.append(chunk)
    return b"".join(chunks)


def unpacked(archive: Path, within: str = "") -> Path:
    """The folder in the cache that holds a zip or tar archive's files: all, or those in folders so named."""

    def build(folder: Path) -> None:
        say(f"Unpacking {archive.name}")
        unpack(archive, folder, within)

    return entry("unpacked", (*stamp(archive), within) if within else stamp(archive), build)


def unpack(archive: Path, folder: Path, within: str = "") -> None:
    files = _zip_files if archive.suffix.lower() in (".zip", ".npz") else _tar_files
    with _reading(archive):
        for name, file in files(archive, _Budget(archive)):
            inside = PurePosixPath(name.replace("\\", "/")).parts
            target = folder.joinpath(*inside)
            if ".." in inside or not inside or not target.is_relative_to(folder):
                raise InputError(f"{archive}: {name!r} would lie outside the archive's folder")
            if not within or within in inside[:-1]:
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as output:
                    shutil.copyfileobj(file, output)


class _Budget:
    """Counts the bytes that an archive unpacks to, and refuses it once they pass its limit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.limit = ALLOWANCE + EXPANSION * path.stat().st_size
        self.left = self.limit

    def spend(self, size: int) -> None:
        self.left -= max(size, BLOCK)
        if self.left < 0:
            raise InputError(
                f"{self.path} unpacks to more than its limit of {self.limit / 1e6:,.0f} MB "
                f"({ALLOWANCE / 1e6:g} MB plus {EXPANSION} times its size). To use it, unpack it yourself"
            )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise damaged(path, str(error).splitlines()[0].rstrip(":")) from None
    except OSError as error:
        if error.errno:  # from the system, such as a full disk; gzip and bz2 raise theirs without a number
            raise
        raise damaged(path, error) from None
    except RuntimeError as error:  # zipfile's answer to a password, or to a method that it lacks
        raise InputError(f"{path} cannot be unpacked here ({error}). Unpack it yourself") from None


def _zip_files(archive: Path, budget: _Budget) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            budget.spend(member.file_size)  # zipfile reads no more than is declared
        for member in zipped.infolist():
            if not member.is_dir():
                with zipped.open(member) as file:
                    yield member.filename, file


def _tar_files(archive: Path, budget: _Budget) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(archive) as tar:
        for member in tar:
            budget.spend(member.size)
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, file
            elif not member.isdir():
                raise InputError(
                    f"{archive}: {member.name!r} is a link or a device; expected plain files only"
                )
        # tarfile takes a cut or a damaged header for the end, and gzip checks its sum only at the very end.
        padding = 0
        while tar.fileobj and (chunk := tar.fileobj.read(1 << 20)):
            budget.spend(len(chunk))
            if any(chunk):
                raise EOFError("a damaged header")
            padding += len(chunk)
        if not padding:
            raise EOFError("no end marker")
