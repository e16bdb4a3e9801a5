"""Finds the source files behind a plugin: its own, and all that it imports except libraries."""

import ast
import sys
from collections import Counter
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from study.plugins.origin import OWN_PACKAGES, is_library, package_of


class Code(NamedTuple):
    path: Path
    text: bytes


def source_files(module: ModuleType) -> dict[str, Code]:
    """Each file goes by its name, with its folder's before it where two have one name."""
    texts: dict[Path, bytes] = {}
    pending = [(Path(module.__file__ or ""), module.__package__ or "")]
    while pending:
        path, package = pending.pop()
        if path in texts:
            continue
        texts[path] = path.read_bytes().replace(b"\r\n", b"\n")
        for name in _imported(texts[path], package):
            spec = _users_module(name, package_of(module.__name__))
            if spec and spec.origin and spec.origin.endswith(".py"):
                pending.append((Path(spec.origin), spec.parent or ""))
    counts = Counter(path.name for path in texts)
    found = {}
    for path, text in sorted(texts.items()):
        name = path.name if counts[path.name] == 1 else f"{path.parent.name}/{path.name}"
        found[name] = Code(path, text)
    return found


def _imported(source: bytes, package: str) -> Iterator[str]:
    """Every name in an import statement that may be a module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _users_module(name: str, plugin_package: str) -> ModuleSpec | None:
    """None for a module of girm, of Python or of a library other than the plugin's own package."""
    package = package_of(name)
    if package in OWN_PACKAGES or package in sys.stdlib_module_names:
        return None
    try:
        origin = getattr(find_spec(package), "origin", None) or ""
        if package != plugin_package and is_library(origin):
            return None
        return find_spec(name)
    except (ImportError, ValueError):  # an optional import, or a name that is no module
        return None
