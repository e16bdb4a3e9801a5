"""The registry of strategies. `import study` loads it, so it imports nothing heavy."""

import re
from functools import cache
from typing import TYPE_CHECKING

from study.errors import InputError
from study.registry import Registry

if TYPE_CHECKING:
    from study.selection.base import Strategy


class Strategies(Registry["Strategy"]):
    """The registered strategies. `NAME(TEXT)` names the strategy NAME with that argument."""

    def find(self, name: str) -> str | None:
        head, argument = _split(name)
        known = super().find(head)
        return f"{known}({argument})" if known and argument else known

    def is_built_in(self, name: str) -> bool:
        head, _ = _split(name)
        return super().is_built_in(head)

    def spell(self, name: str) -> str:
        head, argument = _split(name)
        known = super().spell(head)
        if argument and not self[known].takes_argument:
            raise InputError(f"the strategy {known} takes nothing in brackets")
        return f"{known}({argument})" if argument else known

    def __getitem__(self, name: str) -> type["Strategy"]:
        head, argument = _split(name)
        kind: type = super().__getitem__(head)
        return _with_argument(kind, argument) if argument else kind


@cache  # selection asks several times for every run
def _split(name: str) -> tuple[str, str]:
    """A strategy's registered name, and its argument or an empty text."""
    parts = re.fullmatch(r"([^(]+)\((.+)\)", "".join(name.split()))
    return (parts[1], parts[2]) if parts else (name, "")


@cache
def _with_argument(kind: type, argument: str) -> type["Strategy"]:
    # A lock hashes the source of a plugin's strategy, which it finds by the module.
    return type(kind.__name__, (kind,), {"argument": argument, "__module__": kind.__module__})
