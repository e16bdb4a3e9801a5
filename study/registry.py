"""A registry holds the components of one kind by name. Each folder of components makes its own."""

from functools import cache
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from study.errors import InputError, expected_one_of

T = TypeVar("T")
PLUGIN_HINT = "(if it is your own, give its file with --plugin)"
_imported = cache(resolve_name)  # selection asks once for every run


class Registry(Generic[T]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._entries: dict[str, str | type[T]] = {}
        REGISTRIES.append(self)

    def build_in(self, package: str, places: dict[str, str]) -> None:
        """Lists components as `module:Class` within a package. Each is imported when it is asked for."""
        for name, place in places.items():
            self._entries[name] = f"{package}.{place}"

    def names(self) -> list[str]:
        return list(self._entries)

    def find(self, name: str) -> str | None:
        """The registered spelling of a name, whatever its letter case."""
        return {known.casefold(): known for known in self._entries}.get(name.casefold())

    def is_built_in(self, name: str) -> bool:
        return isinstance(self._entries[name], str)

    def add(self, name: str, component: type[T]) -> None:
        if self.find(name):
            raise InputError(f"there is already a {self.kind} named '{name}'")
        self._entries[name] = component

    def keep(self, names: list[str]) -> None:
        """Forget all the others."""
        self._entries = {name: self._entries[name] for name in names}

    def spell(self, name: str) -> str:
        """Gives the registered spelling of a name, and refuses an unknown one."""
        known = self.find(name)
        if known is None:
            raise InputError(
                f"unknown {self.kind} '{name}' {PLUGIN_HINT}: {expected_one_of(name, self._entries)}"
            )
        return known

    def __getitem__(self, name: str) -> type[T]:
        entry = self._entries[self.spell(name)]
        return _imported(entry) if isinstance(entry, str) else entry


REGISTRIES: list[Registry[Any]] = []  # every kind, so that a plugin which fails can be taken back
