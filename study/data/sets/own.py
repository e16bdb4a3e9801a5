"""What the user's own data sets share: finding the path, and naming domains and classes."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from study.data.domains import identity
from study.data.io.tables import fold
from study.data.stored import StoredDomains
from study.errors import InputError, expected_one_of

MAX_CLASSES = 10_000
"""Classes in your own data."""
# How R, pandas and spreadsheets write a missing value. As a label it would pass for one more class.
NO_VALUE = ("", "na", "n/a", "nan", "null", "<na>", "#n/a", "?")
DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}", ".")  # missing too, unless other labels are signs


class Own(StoredDomains):
    """A subclass tells which labels each domain of its files holds."""

    path: Annotated[str, Field(min_length=1)]
    """If relative, it is looked for beside the protocol, and only then in the data folder."""

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        """(domain, label), at least once for each pair that occurs."""
        raise NotImplementedError

    def label_key(self, label: str) -> tuple[Any, ...]:
        """Equal for the spellings of one class."""
        return identity(label)

    def check_classes(self, root: Path, rows: Counter[str]) -> None:
        """`rows` counts each spelling of a label."""
        classes = distinct(rows, self.label_key)
        signs = [name for name in classes if name not in DASHES and not any(map(str.isalnum, name))]
        if absent := [name for name in classes if fold(name) in NO_VALUE or (name in DASHES and not signs)]:
            raise InputError(
                f"{self.location(root)}: the label '{absent[0]}' looks like a missing value; "
                "remove what has it, or rename it if it is a class"
            )
        if len(classes) > MAX_CLASSES:
            raise InputError(f"{self.location(root)}: {len(classes):,} classes; the limit is {MAX_CLASSES:,}")

    def location(self, root: Path) -> Path:
        if path := self._find(root):
            if not path.exists():
                raise InputError(f"{path} is a link to {os.readlink(path)}, which does not exist")
            return path
        if Path(self.path).expanduser().is_absolute():
            raise InputError(f"{self.path} does not exist")
        first, second = self._folders(root)
        raise InputError(f"{self.path} does not exist, in {first} or in {second}")

    def missing(self, root: Path) -> list[str]:
        return [] if self._find(root) else [self.path]

    def names_domains(self) -> bool:
        """Whether the options tell all the domains in use."""
        return bool(self.domains or (self.train and self.test))

    def found_domains(self, root: Path) -> list[str]:
        return distinct(domain for domain, _ in self.contents(root))

    def unused(self, root: Path) -> dict[str, str]:
        wanted = {identity(name) for name in self.in_use()}
        others = [name for name in self.found_domains(root) if identity(name) not in wanted]
        return dict.fromkeys(others, "a domain that the experiment does not name")

    def warnings(self, root: Path) -> list[str]:
        """A typing error in one row's environment would otherwise drop that row without a word."""
        lines = []
        if unused := list(self.unused(root).items()):
            lines.append(f"left out: {'; '.join(f'{name} ({why})' for name, why in unused[:10])}")
        for labels in self._labels(root).values():
            lines += self.merged("labels", labels)[:1]
        return [f"{self.location(root).name}: {line}" for line in lines]

    def merged(self, what: str, spellings: Iterable[str]) -> list[str]:
        """A warning, if some differ only in their letter case and count as one."""
        first: dict[tuple[Any, ...], str] = {}
        for name in sorted(set(spellings)):
            other = first.setdefault(self.label_key(name), name)
            if other != name and other.casefold() == name.casefold():
                way = "set `match_case: true`" if "match_case" in type(self).model_fields else "rename one"
                return [f"the {what} '{other}' and '{name}' count as one. If they are two, {way}"]
        return []

    def class_names(self, root: Path) -> list[str]:
        rows = sum(self._labels(root).values(), Counter[str]())
        self.check_classes(root, rows)
        return distinct((label for _, label in self.contents(root) if label in rows), self.label_key)

    def _labels(self, root: Path) -> dict[tuple[float, str], Counter[str]]:
        """Those of each domain in use."""
        pairs = Counter(self.contents(root))
        labels = {identity(name): Counter[str]() for name in self.in_use()}
        for (domain, label), count in pairs.items():
            labels.get(identity(domain), Counter())[label] += count
        for name in (name for name in self.in_use() if not labels[identity(name)]):
            found = distinct(domain for domain, _ in pairs)
            hint = expected_one_of(name, found) if found else "it holds no domain at all"
            raise InputError(f"{self.location(root)} has no domain '{name}': {hint}")
        return labels

    def _find(self, root: Path) -> Path | None:
        paths = (folder / Path(self.path).expanduser() for folder in self._folders(root))
        return next((path for path in paths if os.path.lexists(path)), None)

    def _folders(self, root: Path) -> tuple[Path, Path]:
        return (self.protocol_folder, root) if self.protocol_folder else (root, Path.cwd())


def distinct(names: Iterable[str], key: Callable[[str], tuple[Any, ...]] = identity) -> list[str]:
    """Sorted, each in the first of its spellings."""
    first = {key(name): name for name in reversed(dict.fromkeys(names))}
    return [first[each] for each in sorted(first)]
