"""Runs a plugin's code, and names the line at which it fails."""

import hashlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from study.errors import InputError
from study.plugins import side_files
from study.plugins.origin import package_of
from study.registry import REGISTRIES

FILE_PREFIX = "girm_plugin_"


def run_file(path: Path, label: str) -> None:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"{label}: expected a Python file ({error.strerror})") from error
    # Named by its path, so that a file called torch.py or two called plugin.py shadow nothing.
    module = ModuleType(f"{FILE_PREFIX}{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    with importing(module.__name__, label):
        exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)


@contextmanager
def importing(module: str, label: str) -> Iterator[None]:
    """Notes the files that the module reads. If it fails, takes back what it had registered."""
    side_files.install()
    before = [registry.names() for registry in REGISTRIES]
    try:
        yield
    except (Exception, SystemExit) as error:
        for registry, names in zip(REGISTRIES, before, strict=True):
            registry.keep(names)
        raise InputError(f"{label}: {_failure(error, package_of(module))}") from error


def _failure(error: BaseException, package: str) -> str:
    """The error, after the last line of the plugin's own package that it passed."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{Path(error.filename).name}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if package_of(frame.f_globals.get("__name__", "")) == package:
            where = f"{Path(frame.f_code.co_filename).name}, line {line}: "
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return f"{where}{kind}{error}"
