"""Writing for the user without losing a file: girm replaces only its own unedited output.

It knows a single file by the hash that the cache has for that path, and a folder's files by their manifest.
Every refusal names `option`, the setting that chooses another place.
"""

import hashlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from study.errors import InputError, say
from study.files.cache import cache_folder, file_hash, locked
from study.files.writing import write_whole

INPUT = "input"  # in the place of a path's hashes
_SHA256 = re.compile("[0-9a-f]{64}")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def protect(paths: Iterable[Path]) -> None:
    """Mark files that a study reads, so that they stay even if girm once wrote them."""
    for path in paths:
        if _recalled(path) != [INPUT]:
            _remember(path, [INPUT])


def check_file(path: Path, option: str) -> None:
    """Refuse what `write_file` would. Call it before any work."""
    _check(path, _recalled(path), option)
    _check_parent(path, option)


def write_file(path: Path, content: bytes, option: str) -> None:
    check_file(path, option)
    # The record goes first and has both hashes, so a kill leaves a file that is known.
    replaced = [file_hash(path)] if path.exists() else []
    _remember(path, [*replaced, sha256(content)])
    write_whole(path, content, replace=True)


@dataclass(frozen=True)
class Folder:
    """The files of one kind of output in a folder, which may hold any others."""

    root: Path
    option: str
    manifest: str
    """The name of the JSON file that gives each file's SHA-256."""
    names: str
    """A regular expression for this kind's files. A manifest that lists any other is not girm's."""
    earlier: tuple[str, ...] = ()
    """Files of a release that kept no hashes. They may hold edits, so they are zipped before they go."""

    def check(self, names: Iterable[str] = ()) -> dict[str, str]:
        """Refuse unless the files listed and those named may be replaced. Returns girm's, with hashes."""
        with self._alone():
            return self._own(dict.fromkeys(names, ""))

    def write(self, files: Mapping[str, bytes], *, keep_others: bool = False) -> None:
        """Write all of the files or refuse, and remove the listed ones that are not among them."""
        new = {name: sha256(content) for name, content in files.items()}
        if not new:
            return
        with self._alone():
            old = self._own(new)
            self._zip_earlier()
            # Until the manifest is written, the journal vouches for each file as it was and as it will be.
            write_whole(self._journal, json.dumps([old, new]).encode(), replace=True)
            for name, content in files.items():
                if old.get(name) != new[name]:
                    write_whole(self.root / name, content, replace=True)
                    with suppress(OSError):
                        _record(self.root / name).unlink()
            if keep_others:
                new = old | new
            for name in old.keys() - new.keys():
                (self.root / name).unlink(missing_ok=True)
            text = json.dumps(new, indent=1, sort_keys=True)
            write_whole(self.root / self.manifest, f"{text}\n".encode(), replace=True)
            self._journal.unlink(missing_ok=True)

    @property
    def _journal(self) -> Path:
        return self.root / f".{self.manifest.lstrip('.')}.pending"

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Locks the folder, because commands that share a store finish together and each writes a report."""
        with ExitStack() as stack:
            with suppress(OSError):  # a read-only cache
                stack.enter_context(locked(_record(self.root).with_suffix(".lock")))
            yield

    def _own(self, new: Mapping[str, str]) -> dict[str, str]:
        """Gives the hashes of girm's files here, or refuses. A file that has its `new` hash is girm's."""
        if self.root.is_file():
            raise InputError(f"{self.option}: {self.root} is a file; expected a folder")
        _check_parent(self.root / self.manifest, self.option)
        listings = [*self._read(self.root / self.manifest), *self._read(self._journal)]
        listings.append({name: file_hash(self.root / name) for name in self.earlier})
        own = {}
        for name in sorted(set(new).union(*listings)):
            path = self.root / name
            if not path.parent.resolve().is_relative_to(self.root.resolve()):
                raise _refusal(path.parent, "is a symbolic link that leaves the folder", self.option)
            hashes = [listing[name] for listing in listings if name in listing]
            if not (path.is_file() and not path.is_symlink() and file_hash(path) == new.get(name)):
                _check(path, hashes, self.option)
                _check_parent(path, self.option)
            if path.exists():
                own[name] = file_hash(path)
        return own

    def _read(self, path: Path) -> list[dict[str, str]]:
        """The listings of a manifest or a journal."""
        if not os.path.lexists(path):
            return []
        with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
            content = json.loads(path.read_bytes())
            listings = content if path == self._journal else [content]
            entries = list(chain.from_iterable(listing.items() for listing in listings))
            valid = all(re.fullmatch(self.names, name) and _SHA256.fullmatch(own) for name, own in entries)
            if entries and valid and not path.is_symlink():
                return listings
        raise _refusal(path, "is not a list of girm's own files", self.option)

    def _zip_earlier(self) -> None:
        if not self.earlier:
            return
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name in self.earlier:
                archive.writestr(zipfile.ZipInfo(name), (self.root / name).read_bytes(), zipfile.ZIP_DEFLATED)
        path = self.root / f"earlier-{sha256(packed.getvalue())[:12]}.zip"
        write_whole(path, packed.getvalue())
        say(f"an earlier release kept no hashes of its files in {self.root}, so they are saved in {path}")


def _check(path: Path, hashes: list[str], option: str) -> None:
    """Refuse unless nothing is there, or a file with one of these hashes that no study reads."""
    if path.is_symlink():
        raise _refusal(path, "is a symbolic link, which girm did not make", option)
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{option}: {path} exists and is not a regular file")
    if _recalled(path) == [INPUT]:
        raise InputError(f"{path} is an input of a study, and is left as it is. Give another {option}.")
    if not hashes:
        raise _refusal(path, "exists, and girm has no record of writing it", option)
    if file_hash(path) not in hashes:
        raise _refusal(path, "has changed since girm wrote it", option)


def _check_parent(path: Path, option: str) -> None:
    above = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    if not (above.is_dir() and os.access(above, os.W_OK)):
        raise InputError(f"{option}: {above} is not a folder that you can write to")


def _refusal(path: Path, cause: str, option: str) -> InputError:
    return InputError(f"{path} {cause}. Nothing was written. Move or delete it, or give another {option}.")


def _record(path: Path) -> Path:
    return cache_folder() / "outputs" / sha256(os.fsencode(os.path.realpath(path)))[:32]


def _recalled(path: Path) -> list[str]:
    try:
        return _record(path).read_text(errors="replace").split()
    except OSError:
        return []


def _remember(path: Path, hashes: list[str]) -> None:
    """Without a cache the file is still written, and the next command refuses to replace it."""
    with suppress(OSError):
        write_whole(_record(path), " ".join(hashes).encode(), replace=True)
