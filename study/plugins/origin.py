"""Tells a user's own code from girm's and from that of libraries."""

import sysconfig
import traceback
from pathlib import Path
from typing import Any

from study.errors import InputError, RunError
from study.registry import REGISTRIES

OWN_PACKAGES = ("study", "analysis", "girm")


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_built_in(component: Any) -> bool:
    return package_of(component.__module__) in OWN_PACKAGES


def is_library(path: str) -> bool:
    """Whether a file is of Python or of an installed package. Code without a file counts as such."""
    if "site-packages" in path or path.startswith("<"):
        return True
    folders = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
    return any(Path(path).is_relative_to(folder) for folder in folders)


def explain(error: BaseException) -> str:
    """One line on an error, which starts with the last place in a user's own code that it passed."""
    installed = _plugin_packages()
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = package_of(frame.f_globals.get("__name__", ""))
        path = frame.f_code.co_filename
        if package not in OWN_PACKAGES and (package in installed or not is_library(path)):
            where = f"{Path(path).name}, line {line}: "
    kind = "" if isinstance(error, InputError | RunError) else f"{type(error).__name__}: "
    return f"{where}{kind}{error}".strip()


def _plugin_packages() -> set[str]:
    packages = set()
    for registry in REGISTRIES:
        added = [name for name in registry.names() if not registry.is_built_in(name)]
        packages |= {package_of(registry[name].__module__) for name in added}
    return packages
