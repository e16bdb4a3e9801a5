"""The files that a plugin reads besides its code, such as a table of constants.

A file counts if the plugin opens it while it is imported, or if a string in its source or its options names
it. Python's audit hook tells what is opened, so a file that is only written never counts as changed.
"""

import ast
import hashlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

CODE = (".py", ".pyc", ".so")
SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/")

_read_on_import: defaultdict[str, set[str]] = defaultdict(set)  # by the module's file
_watched: dict[str, bool] = {}  # a path -> whether it has been opened for reading


@cache
def install() -> None:
    """Once in a process, before any plugin is imported."""
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_WRONLY:
        return
    path = os.path.realpath(os.fsdecode(arguments[0]))
    if path in _watched:
        _watched[path] = True
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") != "__main__" and not path.endswith(CODE):
        _read_on_import[frame.f_code.co_filename].add(path)


def find(sources: Mapping[Path, bytes], options: Iterable[str], folder: Path) -> dict[str, Path]:
    """Of these source files, by their paths from `folder`. From here on they are watched."""
    found, names = set[str](), [(folder, text) for text in options]
    for source, code in sources.items():
        opened = _read_on_import[str(source)]
        _watched.update(dict.fromkeys(opened, True))
        found |= opened
        names += [(source.parent, text) for text in _strings(code)]
    found |= {
        os.path.realpath(Path(base, text)) for own, text in names if _is_name(text) for base in (own, ".")
    }
    files = {os.path.relpath(path, folder.resolve()): path for path in found if os.path.isfile(path)}  # noqa: PTH113
    files = {name: path for name, path in files.items() if not _is_incidental(name, path)}
    for path in files.values():
        _watched.setdefault(path, False)
    return {Path(name).as_posix(): Path(path) for name, path in sorted(files.items())}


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


def _is_name(text: str) -> bool:
    return text.isprintable() and not text.endswith(CODE)


def _is_incidental(name: str, path: str) -> bool:
    """What libraries read for themselves: the system's files, their own, and hidden caches and settings."""
    hidden = any(part.startswith(".") and part != ".." for part in Path(name).parent.parts)
    of_library = name.startswith("..") and "site-packages" in path
    return hidden or of_library or path.startswith(SYSTEM)
