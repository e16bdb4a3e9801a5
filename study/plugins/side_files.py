"""The files that a plugin reads besides its code, such as a table of constants.

A file counts if the plugin opens it while it is imported, or if a string in its source or its options names
it. Python's audit hook tells what is opened, so a file that is only written never counts as changed.
"""

import ast
import hashlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from study.plugins.imports import Code

CODE = (".py", ".pyc", ".so")
SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/")

_read_on_import: defaultdict[str, set[str]] = defaultdict(set)  # by the module's file
_watched: dict[str, bool] = {}  # a path -> whether it has been opened for reading


@cache
def install() -> None:
    """Starts to note the files that are opened. Call it before any plugin is imported."""
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open":
        return
    file, _, flags = arguments
    if isinstance(file, int) or flags & os.O_WRONLY:
        return
    path = os.path.realpath(os.fsdecode(file))
    if path in _watched:
        _watched[path] = True
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") != "__main__" and not path.endswith(CODE):
        _read_on_import[frame.f_code.co_filename].add(path)


def find(sources: Iterable[Code], options: Iterable[str], folder: Path) -> dict[str, Path]:
    """The files that these sources read or name, by their paths from `folder`. They are then watched."""
    candidates = _named_by(options, folder)
    for source in sources:
        opened = _read_on_import[str(source.path)]
        _watched.update(dict.fromkeys(opened, True))
        candidates |= opened | _named_by(_strings(source.text), source.path.parent)
    found = {}
    for path in filter(os.path.isfile, candidates):  # unlike pathlib, it raises nothing for any text
        name = os.path.relpath(path, folder.resolve())
        if not _is_incidental(name, path):
            _watched.setdefault(path, False)
            found[Path(name).as_posix()] = Path(path)
    return dict(sorted(found.items()))


def _named_by(texts: Iterable[str], folder: Path) -> set[str]:
    """The paths that these texts would name, from the folder or from the current one."""
    names = [text for text in texts if text.isprintable() and not text.endswith(CODE)]
    return {os.path.realpath(Path(base, name)) for name in names for base in (folder, ".")}


def was_read(path: Path) -> bool:
    return _watched.get(str(path), False)


def checksum(path: Path) -> str:
    status = path.stat()
    return _checksum(path, status.st_size, status.st_ctime_ns)


@cache
def _checksum(path: Path, size: int, changed_at: int) -> str:
    before = was_read(path)
    with path.open("rb") as file:
        _watched[str(path)] = before  # it is not the plugin that reads it here
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _strings(code: bytes) -> list[str]:
    nodes = ast.walk(ast.parse(code))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _is_incidental(name: str, path: str) -> bool:
    """Whether a library reads the file for itself: the system's, its own, or a hidden cache or setting."""
    hidden = any(part.startswith(".") and part != ".." for part in Path(name).parent.parts)
    of_library = name.startswith("..") and "site-packages" in path
    return hidden or of_library or path.startswith(SYSTEM)
