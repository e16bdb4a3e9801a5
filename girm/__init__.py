"""The `girm` command and the public Python API. Names load on first use, so `girm --help` is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from girm import shadowing  # noqa: F401  # first, so that `study` is ours
from study.errors import InputError, RunError

if TYPE_CHECKING:
    from girm.api import Study
    from girm.findings import Finding, concordance_test, paired_test
    from girm.running import Slurm, register, run
    from study.invariance.plain_penalty import Penalty

__all__ = [
    "Finding",
    "InputError",
    "Penalty",
    "RunError",
    "Slurm",
    "Study",
    "concordance_test",
    "paired_test",
    "register",
    "run",
]
_MODULES = {
    "Finding": "girm.findings",
    "Penalty": "study.invariance.plain_penalty",
    "Slurm": "girm.running",
    "Study": "girm.api",
    "concordance_test": "girm.findings",
    "paired_test": "girm.findings",
    "register": "girm.running",
    "run": "girm.running",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'girm' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
