"""Loads users' components: installed packages' entry points, and the files named by `--plugin`.

Nothing else causes code to be loaded. A protocol or a store only names components.
"""

import hashlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from types import ModuleType

from study.errors import InputError
from study.registry import REGISTRIES

GROUP = "girm.plugins"

_files: list[Path] = []
_entry_points: set[str] = set()


def load(files: Sequence[Path] = ()) -> None:
    """Run every installed plugin, then these files, each at most once in a process."""
    for entry in sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.value):
        if entry.value not in _entry_points:
            with _explained(
                f"the installed plugin '{entry.name}' ({entry.value})", entry.module.split(".")[0]
            ):
                entry.load()
            _entry_points.add(entry.value)
    for given in files:
        path = Path(given).expanduser().resolve()
        if path not in _files:
            _run(path, str(given))
            _files.append(path)


def loaded_files() -> list[Path]:
    """Absolute paths, in the order of loading: what a worker process must load in its turn."""
    return list(_files)


def _run(path: Path, shown: str) -> None:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"--plugin {shown}: expected a Python file ({error.strerror})") from error
    # Named by its path, so that a file called torch.py or two called plugin.py shadow nothing.
    module = ModuleType(f"girm_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    with _explained(f"--plugin {shown}", module.__name__):
        exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)


@contextmanager
def _explained(plugin: str, package: str) -> Iterator[None]:
    """Name the plugin's own line at which it failed, and take back what it had registered."""
    before = [registry.names() for registry in REGISTRIES]
    try:
        yield
    except (Exception, SystemExit) as error:
        for registry, names in zip(REGISTRIES, before, strict=True):
            registry.keep(names)
        places = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").split(".")[0] == package
        ]
        reason = str(error)
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            places, reason = [(error.filename, error.lineno)], error.msg
        where = f"{Path(places[-1][0]).name}, line {places[-1][1]}: " if places else ""
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{plugin}: {where}{kind}{reason}") from error
