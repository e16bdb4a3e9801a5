"""The `girm` command and the public Python API. Names load on first use, so `girm --help` is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from study.errors import InputError, RunError

if TYPE_CHECKING:
    from girm.api import Study
    from girm.findings import Finding, concordance_test, paired_test

__all__ = ["Finding", "InputError", "RunError", "Study", "concordance_test", "paired_test"]
_MODULES = {"Study": "api", "Finding": "findings", "concordance_test": "findings", "paired_test": "findings"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'girm' has no attribute {name!r}")
    return getattr(import_module(f"girm.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
