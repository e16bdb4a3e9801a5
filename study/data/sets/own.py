"""What the user's own data sets share: finding the path, and naming domains and classes."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from study.data.domains import identity
from study.data.io.cache import say
from study.data.io.tables import Row, Table, fold, read_table
from study.data.stored import StoredDomains
from study.errors import InputError, expected_one_of

MAX_CLASSES = 10_000
LABEL_NAMES = ("label", "labels", "class", "y", "target")
ENVIRONMENT_NAMES = ("environment", "environments", "domain", "domains", "env")
# How R, pandas and spreadsheets write a missing value. As a label it would pass for one more class.
NO_VALUE = ("na", "n/a", "nan", "null", "<na>", "#n/a", "?")


class Own(StoredDomains):
    """A subclass tells which labels each domain of its files holds."""

    path: Annotated[str, Field(min_length=1)]

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        """(domain, label), at least once for each pair that occurs."""
        raise NotImplementedError

    def location(self, root: Path) -> Path:
        if path := self._find(root):
            return path
        places = "" if Path(self.path).is_absolute() else f", in {root} or in {Path.cwd()}"
        raise InputError(f"{self.path} does not exist{places}")

    def missing(self, root: Path) -> list[str]:
        return [] if self._find(root) else [self.path]

    def found_domains(self, root: Path) -> list[str]:
        return distinct(domain for domain, _ in self.contents(root))

    def unused(self, root: Path) -> dict[str, str]:
        """A typing error in one row's environment would otherwise drop that row without a word."""
        wanted = {identity(name) for name in self.in_use()}
        others = [name for name in self.found_domains(root) if identity(name) not in wanted]
        if others:
            say(f"Warning: {self.path} holds domains that are not used: {', '.join(others[:10])}")
        return dict.fromkeys(others, "a domain that the experiment does not name")

    def class_names(self, root: Path) -> list[str]:
        pairs = list(dict.fromkeys(self.contents(root)))
        found = distinct(domain for domain, _ in pairs)
        for name in self.in_use():
            if identity(name) not in map(identity, found):
                hint = expected_one_of(name, found) if found else "it holds no domain at all"
                raise InputError(f"{self.location(root)} has no domain '{name}': {hint}")
        wanted = {identity(name) for name in self.in_use()}
        classes = distinct(label for domain, label in pairs if identity(domain) in wanted)
        if absent := [name for name in classes if fold(name) in NO_VALUE]:
            raise InputError(
                f"{self.location(root)}: the label '{absent[0]}' looks like a missing value; "
                "remove what has it, or rename it if it is a class"
            )
        if len(classes) > MAX_CLASSES:
            raise InputError(f"{self.location(root)}: {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
        return classes

    def _find(self, root: Path) -> Path | None:
        given = Path(self.path).expanduser()
        return next((path for path in (root / given, given.absolute()) if path.exists()), None)


def distinct(names: Iterable[str]) -> list[str]:
    """Sorted, each in the first of its spellings."""
    first = {identity(name): name for name in reversed(dict.fromkeys(names))}
    return [first[key] for key in sorted(first)]


class Sheet:
    """A delimited file with a label and an environment in every row."""

    def __init__(self, path: Path, label: str | None, environment: str | None) -> None:
        self.table = read_table(
            path, expect=[label or "", environment or "", *LABEL_NAMES, *ENVIRONMENT_NAMES]
        )
        self.label = column(self.table, "label_column", label, LABEL_NAMES)
        self.environment = column(self.table, "environment_column", environment, ENVIRONMENT_NAMES)
        self.pairs = [
            (self.cell(row, self.environment), self.cell(row, self.label)) for row in self.table.rows
        ]

    def cell(self, row: Row, index: int) -> str:
        if not row.cells[index]:
            raise InputError(f"{self.table.where(row, index)}: the cell is empty")
        return row.cells[index]

    def rows(self, domain: str, classes: list[str]) -> list[tuple[Row, int]]:
        """A domain's rows, each with its class number."""
        numbers, wanted = {identity(name): number for number, name in enumerate(classes)}, identity(domain)
        ours = {pair: numbers[identity(pair[1])] for pair in set(self.pairs) if identity(pair[0]) == wanted}
        return [
            (row, ours[pair]) for row, pair in zip(self.table.rows, self.pairs, strict=True) if pair in ours
        ]


@lru_cache(maxsize=1)
def read_sheet(stamp: tuple[str, int, int], label: str | None, environment: str | None) -> Sheet:
    return Sheet(Path(stamp[0]), label, environment)


def column(table: Table, option: str, given: str | None, usual: tuple[str, ...]) -> int:
    if given:
        return table.column(given)
    return table.column(only(f"{table.path}, line {table.header.line}", option, table.header.cells, usual))


def only(where: str, option: str, names: Iterable[str], usual: tuple[str, ...]) -> str:
    """The one name that is usual for an option which was not given. The first usual name beats the others."""
    names = [name for name in names if name]
    found = [name for name in names if fold(name) == usual[0]] or [
        name for name in names if fold(name) in usual
    ]
    if len(found) != 1:
        problem = f"{' or '.join(found)} could be meant" if found else f"none is named {' or '.join(usual)}"
        raise InputError(f"{where}: set `{option}:` to one of {', '.join(names[:30])}; {problem}")
    return found[0]
