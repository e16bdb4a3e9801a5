"""The plugins of this process: installed packages' entry points, and the files named by `--plugin`.

Nothing else causes code to be loaded. A protocol or a store only names components.
"""

import hashlib
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.plugins import side_files
from study.plugins.imports import Code, source_files
from study.plugins.loading import FILE_PREFIX, importing, run_file
from study.plugins.origin import explain, is_built_in
from study.store.lock import Source

__all__ = ["code", "explain", "is_built_in", "load", "loaded_files", "modules_of", "source"]

GROUP = "girm.plugins"

_files: list[Path] = []
_entry_points: set[str] = set()
_code = cache(source_files)  # so that it stays the source that this process has loaded


def load(files: Sequence[Path] = (), modules: Sequence[str] = ()) -> None:
    """Runs every installed plugin, then these files and modules, each at most once in a process."""
    for entry in sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.value):
        if entry.value not in _entry_points:
            with importing(entry.module, f"the installed plugin '{entry.name}' ({entry.value})"):
                entry.load()
            _entry_points.add(entry.value)
    for given in files:
        path = Path(given).expanduser().resolve()
        if path not in _files:
            run_file(path, f"--plugin {given}")
            _files.append(path)
    for name in modules:
        with importing(name, f"the module {name}"):
            import_module(name)


def loaded_files() -> list[Path]:
    """Absolute paths, in the order of loading: what a worker process must load in its turn."""
    return list(_files)


def modules_of(components: Iterable[Any]) -> list[str]:
    """What a worker must import besides the files, where a script imported its components itself."""
    return sorted({one.__module__ for one in components if not one.__module__.startswith(FILE_PREFIX)})


def code(component: Any) -> dict[str, Code]:
    """The file that defines a component, and all that it imports except libraries."""
    module = sys.modules[component.__module__]
    if module.__name__ == "__main__" or not getattr(module, "__file__", None):
        raise InputError(
            f"{component.__name__} is defined in the running script or notebook, where workers cannot load "
            "it and no lock can hash it. Move it to a file of its own, and name that file in `plugins`."
        )
    return _code(module)


def source(
    component: Any, frozen: Source | None = None, options: Iterable[str] = (), *, declared: bool = False
) -> Source:
    """The checksums of a component's code, and of the files that it reads or that its `options` name.

    A file that it only names may be one that it writes. So beside the `frozen` source, a change to such a
    file counts once this process has seen it read, or where the user has `declared` an edit.
    """
    own = code(component)
    files = {name: hashlib.sha256(file.text).hexdigest() for name, file in own.items()}
    known: dict[str, str] = {}
    presumed_unchanged = False
    if frozen and frozen.files == files:
        if frozen.reads is None:  # with nothing to compare them to, no file can have changed
            return Source(files=files)
        known = frozen.reads
        presumed_unchanged = not declared

    folder = Path(sys.modules[component.__module__].__file__ or "").parent
    reads = {}
    for name, path in side_files.find(own.values(), [*options, *known], folder).items():
        if side_files.was_read(path) or not presumed_unchanged:
            reads[name] = side_files.checksum(path)
        elif name in known:
            reads[name] = known[name]
    return Source(files=files, reads=reads)
