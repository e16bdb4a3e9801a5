"""Loads users' components: installed packages' entry points, and the files named by `--plugin`.

Nothing else causes code to be loaded. A protocol or a store only names components.
"""

import ast
import hashlib
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from study.errors import InputError, RunError
from study.plugins import side_files
from study.registry import REGISTRIES
from study.store.lock import Source

GROUP = "girm.plugins"
OWN_PACKAGES = ("study", "analysis", "girm")
FILE_PREFIX = "girm_plugin_"

_files: list[Path] = []
_entry_points: set[str] = set()


def load(files: Sequence[Path] = (), modules: Sequence[str] = ()) -> None:
    """Run every installed plugin, then these files and modules, each at most once in a process."""
    for entry in sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.value):
        if entry.value not in _entry_points:
            side_files.install()
            with _explained(
                f"the installed plugin '{entry.name}' ({entry.value})", entry.module.split(".")[0]
            ):
                entry.load()
            _entry_points.add(entry.value)
    if files or modules:
        side_files.install()
    for given in files:
        path = Path(given).expanduser().resolve()
        if path not in _files:
            _run(path, str(given))
            _files.append(path)
    for name in modules:
        with _explained(f"the module {name}", name.split(".")[0]):
            import_module(name)


def loaded_files() -> list[Path]:
    """Absolute paths, in the order of loading: what a worker process must load in its turn."""
    return list(_files)


def is_built_in(component: Any) -> bool:
    return component.__module__.partition(".")[0] in OWN_PACKAGES


def explain(error: BaseException) -> str:
    """One line on an error, which starts with the last place in a user's own code that it passed."""
    added = (r[name] for r in REGISTRIES for name in r.names() if not r.is_built_in(name))
    packages = {component.__module__.partition(".")[0] for component in added}
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package, path = frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_filename
        if package not in OWN_PACKAGES and (package in packages or not _is_library(path)):
            where = f"{Path(path).name}, line {line}: "
    kind = "" if isinstance(error, InputError | RunError) else f"{type(error).__name__}: "
    return f"{where}{kind}{error}".strip()


def _is_library(path: str) -> bool:
    """Or code without a file."""
    folders = (sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    return "site-packages" in path or path.startswith("<") or any(map(Path(path).is_relative_to, folders))


def modules_of(components: Iterable[Any]) -> list[str]:
    """What a worker must import besides the files, where a script imported its components itself."""
    return sorted({one.__module__ for one in components if not one.__module__.startswith(FILE_PREFIX)})


class Code(NamedTuple):
    path: Path
    text: bytes  # as it was first read in this process


def source(
    component: Any, frozen: Source | None = None, options: Iterable[str] = (), *, declared: bool = False
) -> Source:
    """The checksums of a component's code, and of the files that it reads or that its `options` name.

    A file that it only names may be one that it writes. So beside the `frozen` source, a change to such a
    file counts once this process has seen it read, or where the user has `declared` an edit.
    """
    own, folder = code(component), Path(sys.modules[component.__module__].__file__ or "").parent
    files = {name: hashlib.sha256(each.text).hexdigest() for name, each in own.items()}
    known = frozen.reads if frozen and frozen.files == files else {}
    if known is None:
        return Source(files=files)
    unchanged_code = bool(frozen and frozen.files == files and not declared)
    reads = {}
    for name, path in side_files.find(dict(own.values()), [*options, *known], folder).items():
        if side_files.was_read(path) or not unchanged_code:
            reads[name] = side_files.checksum(path)
        elif name in known:
            reads[name] = known[name]
    return Source(files=files, reads=reads)


def code(component: Any) -> dict[str, Code]:
    """The file that defines a component, and all that it imports except libraries."""
    module = sys.modules[component.__module__]
    if module.__name__ == "__main__" or not getattr(module, "__file__", None):
        raise InputError(
            f"{component.__name__} is defined in the running script or notebook, where workers cannot load "
            "it and no lock can hash it. Move it to a file of its own, and name that file in `plugins`."
        )
    return _code(module)


@cache
def _code(module: ModuleType) -> dict[str, Code]:
    """Cached, so that it stays the source that this process has loaded."""
    start, own = Path(module.__file__ or ""), module.__name__.partition(".")[0]
    found, pending = dict[Path, bytes](), [(start, module.__package__ or "")]
    while pending:
        path, package = pending.pop()
        if path in found:
            continue
        text = path.read_bytes().replace(b"\r\n", b"\n")
        found[path] = text
        for name in _imported(text, package):
            top = name.partition(".")[0]
            with suppress(ImportError, ValueError):  # an optional import, or a name that is no module
                origin = getattr(find_spec(top), "origin", None) or ""
                if (
                    top in OWN_PACKAGES
                    or (top != own and _is_library(origin))
                    or top in sys.stdlib_module_names
                ):
                    continue
                if (spec := find_spec(name)) and spec.origin and spec.origin.endswith(".py"):
                    pending.append((Path(spec.origin), spec.parent or ""))
    names = [path.name for path in found]
    return {
        path.name if names.count(path.name) == 1 else f"{path.parent.name}/{path.name}": Code(path, text)
        for path, text in sorted(found.items())
    }


def _imported(source: bytes, package: str) -> Iterator[str]:
    """Every name in an import statement that may be a module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _run(path: Path, shown: str) -> None:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"--plugin {shown}: expected a Python file ({error.strerror})") from error
    # Named by its path, so that a file called torch.py or two called plugin.py shadow nothing.
    module = ModuleType(f"{FILE_PREFIX}{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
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
