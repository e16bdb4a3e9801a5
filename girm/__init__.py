"""The `girm` command and the public Python API. Names load on first use, so `girm --help` is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from study.errors import InputError, RunError

if TYPE_CHECKING:
    from girm.api import Finding, Study, concordance_test, paired_test

__all__ = ["Finding", "InputError", "RunError", "Study", "concordance_test", "paired_test"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'girm' has no attribute {name!r}")
    return getattr(import_module("girm.api"), name)


def __dir__() -> list[str]:
    return list(__all__)
