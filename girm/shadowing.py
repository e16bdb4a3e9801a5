"""Keeps a user's `study.py` or `analysis.py` from being imported in place of our packages of those names.

Its folder moves to the end of `sys.path`. Worker processes inherit that order.
"""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

PACKAGES = ("study", "analysis")
ROOT = Path(__file__).resolve().parents[1]


def _is_foreign(origin: str | None) -> bool:
    return origin is not None and Path(origin).resolve().parents[1:2] != (ROOT,)


def _shadows(folder: str) -> bool:
    specs = (PathFinder.find_spec(name, [folder]) for name in PACKAGES)
    return any(spec and _is_foreign(spec.origin) for spec in specs)


for name in PACKAGES:
    origin = getattr(sys.modules.get(name), "__file__", None)
    if _is_foreign(origin):
        raise ImportError(f"girm has a package named '{name}', and {origin} was imported as that. Rename it.")
sys.path.sort(key=_shadows)
