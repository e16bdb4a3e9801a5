"""What the user's own data sets share: finding the path, and naming domains and classes."""

import json
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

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
LISTED = 10  # names in a message
Values = list[str | int | float]


class Own(StoredDomains):
    """A subclass tells which labels each domain of its files holds."""

    units: ClassVar[str] = "class folders"  # what `contents` gives a pair for
    former_defaults: ClassVar[dict[str, Any]] = {"grey_range": [0, 65535]}  # of the data sets of images
    case_advice: ClassVar[str] = "Merge the two folders, or rename one"

    path: Annotated[str, Field(min_length=1)]
    """If relative, it is looked for beside the protocol, and only then in the data folder."""
    leave_out: Values | Literal["others"] = Field(default=[])
    """Domains, or values of `split_column`, that the files hold and the experiment does not use. `others`
    stands for all that it does not name."""

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        """Gives (domain, label) at least once for each pair that occurs in the files."""
        raise NotImplementedError

    def label_key(self, label: str) -> tuple[Any, ...]:
        """A key that is equal for all spellings of one class."""
        return identity(label)

    def check_classes(self, root: Path, rows: Counter[str]) -> None:
        """Refuses labels that are no classes. `rows` counts each spelling of a label."""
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
                raise InputError(f"{path} is a link to {path.readlink()}, which does not exist")
            return path
        if Path(self.path).expanduser().is_absolute():
            raise InputError(f"{self.path} does not exist")
        first, second = self._folders(root)
        raise InputError(f"{self.path} does not exist, in {first} or in {second}")

    def missing(self, root: Path) -> list[str]:
        return [] if self._find(root) else [self.path]

    def stored_files(self, root: Path) -> dict[str, Path]:
        in_data_folder = not Path(self.path).is_absolute() and self.location(root) == root / self.path
        return {self.path: root / self.path} if in_data_folder and ".." not in Path(self.path).parts else {}

    def names_domains(self) -> bool:
        """Whether the options tell all the domains in use."""
        return bool(self.domains or (self.train and self.test))

    def found_domains(self, root: Path) -> list[str]:
        return distinct(domain for domain, _ in self.contents(root))

    def unnamed(self, root: Path) -> Counter[str]:
        """How many `units` lie in each domain, or other part of the files, that the options do not name."""
        named = {identity(name) for name in (*self.in_use(), *(self.domains or ()))}
        counts = Counter(domain for domain, _ in self.contents(root))
        return Counter({name: count for name, count in counts.items() if identity(name) not in named})

    def unused(self, root: Path) -> dict[str, str]:
        """Refuses to leave out what `leave_out` does not name, so that a typing error drops no rows."""
        unnamed = self.unnamed(root)
        meant = {*unnamed} if self.leave_out == "others" else {*map(str, self.leave_out)}
        keys = {identity(name) for name in meant}
        if lost := {name: count for name, count in unnamed.most_common() if identity(name) not in keys}:
            counts = ", ".join(f"'{name}' ({count:,})" for name, count in list(lost.items())[:LISTED])
            names = json.dumps([*unnamed], ensure_ascii=False) if len(unnamed) <= LISTED else "others"
            raise InputError(
                f"{self.location(root)}: {sum(lost.values()):,} {self.units} would be left out, because the "
                f"experiment names no such domain or split: {counts}. If that is a slip, correct it. If it "
                f"is meant, set `leave_out: {names}`"
            )
        wanted = {identity(name) for name in self.in_use()}
        idle = [name for name in self.found_domains(root) if identity(name) not in wanted]
        return dict.fromkeys([*idle, *unnamed], "a domain or split that the experiment does not use")

    def check_case(self, root: Path, what: str, spellings: Iterable[str]) -> None:
        """One domain may write `Dog` where another writes `dog`. Within a domain they may be two things."""
        if twins := case_twins(spellings):
            raise InputError(
                f"{self.location(root)}: the {what} '{twins[0]}' and '{twins[1]}' differ only in their "
                f"letter case. {self.case_advice}"
            )

    def class_names(self, root: Path) -> list[str]:
        by_domain = self._labels(root).values()
        for labels in by_domain:
            self.check_case(root, "labels", labels)
        rows = sum(by_domain, Counter[str]())
        self.check_classes(root, rows)
        return distinct((label for _, label in self.contents(root) if label in rows), self.label_key)

    def _labels(self, root: Path) -> dict[tuple[float, str], Counter[str]]:
        """Counts the labels of each domain in use."""
        pairs = Counter(self.contents(root))
        labels = {identity(name): Counter[str]() for name in self.in_use()}
        for (domain, label), count in pairs.items():
            labels.get(identity(domain), Counter())[label] += count
        for name in self.in_use():
            if not labels[identity(name)]:
                found = distinct(domain for domain, _ in pairs)
                hint = expected_one_of(name, found) if found else "it holds no domain at all"
                raise InputError(f"{self.location(root)} has no domain '{name}': {hint}")
        return labels

    def _find(self, root: Path) -> Path | None:
        paths = (folder / Path(self.path).expanduser() for folder in self._folders(root))
        return next((path for path in paths if os.path.lexists(path)), None)

    def _folders(self, root: Path) -> tuple[Path, Path]:
        return (self.protocol_folder, root) if self.protocol_folder else (root, Path.cwd())


def is_no_value(cell: str) -> bool:
    return fold(cell) in NO_VALUE or cell in DASHES


def case_twins(spellings: Iterable[str]) -> tuple[str, str] | None:
    first: dict[str, str] = {}
    for name in sorted(set(spellings)):
        other = first.setdefault(name.casefold(), name)
        if other != name and math.isinf(identity(name)[0]):
            return other, name
    return None


def distinct(names: Iterable[str], key: Callable[[str], tuple[Any, ...]] = identity) -> list[str]:
    """The different names in sorted order, each in the first of its spellings."""
    first = {key(name): name for name in reversed(dict.fromkeys(names))}
    return [first[each] for each in sorted(first)]
