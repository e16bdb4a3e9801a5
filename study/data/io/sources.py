"""Published files of data sets: where a copy may lie, and fetching one when there is none."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from study.data.io.download import download
from study.errors import InputError, say
from study.files.archives import unpacked
from study.files.cache import cache_folder, locked, remembered_checksum


@dataclass(frozen=True)
class Published:
    """A published file or archive. It is downloaded only if it has a checksum to be verified by."""

    folder: str  # its place in the data folder
    name: str
    url: str
    checksum: str | None = None  # algorithm:hex
    copies: tuple[str, ...] = ()  # other files or folders that will do, the best first
    marks: tuple[str, ...] = ()  # an unpacked copy holds at least one of these names

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    def find(self, root: Path) -> Path | None:
        """A file, or an unpacked copy's folder. An unpacked one comes before the archive beside it."""
        places = [child(root, self.folder), root, cache_folder() / "downloads" / self.folder]
        for name in (self.folder, self.name, *self.copies):
            for place in filter(None, places):
                path = child(place, name)
                if path and path.is_file() and name != self.folder:
                    return path
                if path and name in self.marks:
                    return place
                if path and (folder := holding(path, self.marks, depth=1)):
                    return folder
        return None

    def locate(self, root: Path) -> Path:
        path = self.find(root)
        if path is None:
            raise InputError(f"{self.name} is not in the data folder. {instructions([self], root)}")
        return path

    def open(self, root: Path, within: str = "") -> Path:
        """The folder that holds the marks. Of an archive, it may hold only the folders named `within`."""
        path = self.locate(root)
        folder = path if path.is_dir() else holding(unpacked(path, within), self.marks)
        if folder is None:
            lacked = " or ".join(f"{mark}/{within}".rstrip("/") for mark in self.marks)
            raise InputError(f"{path} is not laid out as {self.name} is: it lacks {lacked}")
        return folder

    def sum_of(self, path: Path) -> str:
        """A copy's checksum, of the same kind as the published one."""
        return remembered_checksum(path, (self.checksum or "sha256").partition(":")[0])

    def differs(self, root: Path) -> bool:
        """Whether the copy is a file with another checksum than the published one."""
        path = self.locate(root)
        return bool(self.checksum) and path.is_file() and self.sum_of(path) != self.checksum


def child(folder: Path, name: str) -> Path | None:
    """What lies at a relative path, whatever its letter case."""
    for part in name.split("/"):
        if not folder.is_dir():
            return None
        if (folder / part).exists():
            folder = folder / part
        elif same := [path for path in folder.iterdir() if path.name.casefold() == part.casefold()]:
            folder = min(same)
        else:
            return None
    return folder


def subfolders(folder: Path) -> list[Path]:
    """The folders in a folder, sorted, without those that a file manager or an editor adds."""
    with os.scandir(folder) as entries:
        names = [each.name for each in entries if each.is_dir()]
    return [folder / name for name in sorted(names) if not name.startswith(".") and name != "__MACOSX"]


def holding(top: Path, marks: Sequence[str], depth: int = 2) -> Path | None:
    """`top`, or the nearest folder below it, that holds one of the marks."""
    wanted = {mark.casefold() for mark in marks}
    level = [top] if marks and top.is_dir() else []
    for remaining in range(depth, -1, -1):
        for folder in level:
            if any(path.name.casefold() in wanted for path in folder.iterdir()):
                return folder
        level = [below for folder in level for below in subfolders(folder)] if remaining else []
    return None


def absent(sources: Iterable[Published], root: Path) -> list[Published]:
    return list({source.path: source for source in sources if not source.find(root)}.values())


def located(sources: Iterable[Published], root: Path) -> dict[str, Path]:
    """Finds each file's copy, and keys it by a place in another data folder at which it would be found."""
    copies = {source: source.locate(root) for source in sources}
    return {one.folder if at.is_dir() else f"{one.folder}/{at.name}": at for one, at in copies.items()}


def instructions(sources: Sequence[Published], root: Path) -> str:
    lines = (f"\n  {root / source.path}  from {source.url}" for source in sources)
    return f"Put these files in place, packed or unpacked:{''.join(lines)}"


def fetch(sources: Sequence[Published], root: Path) -> None:
    """Download what is absent. What must be fetched by hand is asked for first, before any long download."""
    wanted = absent(sources, root)
    if by_hand := [source for source in wanted if not source.checksum]:
        raise InputError(
            f"no checksum is published for {', '.join(source.name for source in by_hand)}, so a download "
            f"could not be verified. {instructions(by_hand, root)}"
        )
    for source in wanted:
        try:
            _download(source, root)
        except OSError as error:
            todo = instructions(absent(sources, root), root)
            raise InputError(f"could not download {source.name} ({error}). {todo}") from None


def _download(source: Published, root: Path) -> None:
    mirror = os.environ.get("GIRM_MIRROR")
    url = f"{mirror.rstrip('/')}/{source.path}" if mirror else source.url
    downloads = cache_folder() / "downloads"
    with locked(downloads / f"{source.name}.lock"):
        if not source.find(root):  # else another process was quicker
            folder = (root if _writable(root / source.folder) else downloads) / source.folder
            say(f"Downloading {url} to {folder}")
            download(url, folder / source.name, str(source.checksum))


def _writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True
