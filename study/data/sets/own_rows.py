"""The user's data sets that have a row for each example, with its label, domain, split, group and subject."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from study.data.dealing import SPLITS, Dealt, connected, deal, deal_fixed
from study.data.domains import identity
from study.data.io.decoded import DecodedDomain
from study.data.io.table_files import read_table
from study.data.io.tables import Format, Table, fold
from study.data.leaks.columns import (
    TEST,
    TRAINING,
    VALIDATION,
    Evidence,
    evidence_of,
    refuse_crossing,
    refuse_subjects,
    refuse_unused_split,
)
from study.data.sets.own import Own, Values, distinct, is_no_value
from study.errors import InputError
from study.files.cache import stamp
from study.protocol.settings import Settings

ALL = "all"  # the one environment of a fixed split that names no domains
MAX_GROUPS = 1000
"""Groups in your own data."""
LABEL_NAMES = ("label", "labels", "class", "y", "target")
ENVIRONMENT_NAMES = ("environment", "environments", "domain", "domains", "env")


class SplitValues(Settings):
    """What a split column calls each split."""

    train: Annotated[Values, Field(min_length=1)]
    """The values that mark a training row."""
    validation: Values = Field(default=[])
    """The values that mark a validation row."""
    test: Annotated[Values, Field(min_length=1)]
    """The values that mark a test row."""

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        if len(self.numbers()) < len(self.train + self.validation + self.test):
            raise ValueError("expected each value once")
        return self

    def numbers(self) -> dict[tuple[float, str], int]:
        splits = (self.train, self.validation, self.test)
        return {identity(str(value)): number for number, values in enumerate(splits) for value in values}


USUAL_SPLITS = SplitValues(train=[*TRAINING], validation=[*VALIDATION], test=[*TEST])


class Used(NamedTuple):
    """The rows that an experiment uses, in the file's order."""

    rows: np.ndarray  # [n], their numbers in the table
    domains: np.ndarray  # [n], places in `in_use`
    columns: dict[str, np.ndarray]  # any of split, group and subject, each [n]
    groups: list[str]


class OwnRows(Own):
    """Reads each row's label, domain, split, group and subject from a `table`."""

    units: ClassVar[str] = "rows"
    case_advice: ClassVar[str] = (
        "Set `match_case: true` if they are two, or `match_case: false` if they are one"
    )

    label_column: str | None = None
    """The column of labels. By default it is named label, labels, class, y or target."""
    environment_column: str | None = None
    """The column of domains. By default it is named environment(s), domain(s) or env."""
    split_column: str | None = None
    """Each row stays in the split that it names: train, training or 0; val, valid, validation, dev or 1;
    test, testing or 2. With no validation rows, `validation_share` of the training rows are taken."""
    split_values: SplitValues | None = None
    """Other names, as in `{train: [tr], validation: [id_val], test: [te]}`. `leave_out` takes the rest."""
    group_columns: list[str] = Field(default=[])
    """Each combination of their values is a group, named like `y=0, place=1`. The label and the
    environment may be among them. In a table they are features too, unless ignored."""
    subject_column: str | Literal[False] | None = None
    """One subject's rows stay in one kind of split, across all domains. Shares are then of subjects.
    `false` states that the rows are independent, although a column looks like subjects."""
    ignore: list[str] = Field(default=[])
    """Columns not to use."""
    repeated_rows: Literal["auto", "together", "independent"] = "auto"
    """Rows with the same inputs and label. `together` keeps them in one split. `auto` does, unless their
    values are so common that they recur by chance. `independent` states that they are separate cases, and
    lets a fixed split part them. Otherwise, image files with the same bytes always stay together."""
    stratify: bool = False
    """Each split gets its share of every class and group, as AUROC and `over: groups` need if one is rare."""
    match_case: bool | None = None
    """Whether `A` and `a` are two labels, categories, groups or subjects. By default they are one, but you
    must say so if a domain has both among its labels, categories or groups."""
    worksheet: str | None = None
    """The sheet to read, in a workbook that has several."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where a table's numbers leave it in doubt. The other then separates thousands."""

    @model_validator(mode="after")
    def _values_of_a_column(self) -> Self:
        if self.split_values and not self.split_column:
            raise ValueError("expected `split_column` beside `split_values`")
        return self

    def table(self, root: Path) -> Table:
        given = (self.label_column or "", self.environment_column or "")
        said = Format(self.worksheet, self.decimal)
        return _read_once(stamp(self.location(root)), said, (*given, *LABEL_NAMES, *ENVIRONMENT_NAMES))

    def holds_out(self) -> bool:
        return not self.split_column or self.test is not None

    def has_fixed_split(self) -> bool:
        return bool(self.split_column)

    def is_one_environment(self) -> bool:
        return not (self.holds_out() or self.domains or self.train or self.environment_column)

    def names_domains(self) -> bool:
        trains_on_all_named = bool(self.train) and not self.holds_out()
        return super().names_domains() or self.is_one_environment() or trains_on_all_named

    def variants(self) -> dict[str, dict[str, Any]]:
        return super().variants() if self.holds_out() else {}

    def environments(self) -> tuple[list[str], list[str]]:
        if self.holds_out():
            return super().environments()
        if self.is_one_environment():
            return [ALL], []
        training = self.train or self._rest([])
        return training, self._rest(training) if self.domains else []

    def label(self, table: Table) -> int:
        return table.chosen("label_column", self.label_column, LABEL_NAMES)

    def environment_of(self, table: Table) -> int | None:
        if self.is_one_environment():
            return None
        advice = ". A table with no environments needs `split_column`, and names no domains"
        return table.chosen("environment_column", self.environment_column, ENVIRONMENT_NAMES, advice)

    def label_key(self, label: str) -> tuple[Any, ...]:
        key = identity(label)
        capitals: tuple[bool, ...] = ()
        if self.match_case and math.isinf(key[0]):  # a word, and no number
            capitals = tuple(letter.isupper() for letter in label if letter.isalpha())
        return *key, capitals

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        table = self.table(root)
        label = self.label(table)
        rows = np.flatnonzero(self._splits(table) >= 0)
        return zip(self._domains(table, rows), table.filled(label, rows), strict=True)

    def check_classes(self, root: Path, rows: Counter[str]) -> None:
        counts = Counter[float]()
        for label, count in rows.items():
            counts[identity(label)[0]] += count
        low, high = min(counts), max(counts)
        numbered = len(counts) == high - low + 1 and all(value.is_integer() for value in counts)
        rare = len(counts) > 10 and min(counts.values()) < max(2, len(self.in_use()))
        unsaid = self.missing_classes == "refuse" and "task" not in self.model_fields_set
        if math.isfinite(high) and rare and unsaid and not numbered:
            raise InputError(
                f"{self.location(root)}: the labels look like a quantity, with {len(counts):,} values from "
                f"{low:g} to {high:g}. In a `table` or `npz`, set `task: regression` to predict it. If they "
                "are classes, set `missing_classes: allow`"
            )
        super().check_classes(root, rows)

    def groups(self, root: Path) -> list[str]:
        return self.used(self.table(root)).groups if self.group_columns else []

    def unnamed(self, root: Path) -> Counter[str]:
        table = self.table(root)
        found = super().unnamed(root)
        if self.split_column:
            left_out = np.flatnonzero(self._splits(table) < 0)
            found.update(table.cells(table.column(self.split_column), left_out))
        return found

    def check_case(self, root: Path, what: str, spellings: Iterable[str]) -> None:
        if self.match_case is None:
            super().check_case(root, what, spellings)

    def check_column_case(self, root: Path, used: Used, column: int) -> None:
        table = self.table(root)
        for domain in np.unique(used.domains):
            cells = table.cells(column, used.rows[used.domains == domain])
            values = [cell for cell in set(cells) if not self.is_gap(cell)]
            self.check_case(root, f"'{table.names[column]}' values", values)

    def is_gap(self, cell: str) -> bool:
        return is_no_value(cell)

    def taken(self, table: Table) -> set[int | None]:
        """The columns of the label, the environment, the split and the subject."""
        given = (table.column(name) for name in (self.split_column, self.subject_column) if name)
        return {self.label(table), self.environment_of(table), *given}

    def declared(self, table: Table) -> set[int | None]:
        """The columns whose use the options state."""
        return self.taken(table) | {*map(table.column, [*self.ignore, *self.group_columns])}

    def check_decoded(self, root: Path, by_domain: dict[str, DecodedDomain]) -> None:
        super().check_decoded(root, by_domain)
        self.check_columns(root, evidence_of(by_domain))
        if self.split_column and self.repeated_rows != "independent":
            sources = np.concatenate([decoded.source for decoded in by_domain.values()])
            splits = np.concatenate([decoded.columns["split"] for decoded in by_domain.values()])
            refuse_crossing(self.location(root), sources, splits)

    def check_columns(self, root: Path, evidence: Evidence) -> None:
        """Refuses a split or subjects that the file holds and the options do not mention."""
        table = self.table(root)
        every = {*range(len(table.names))}
        used = self.used(table)
        for name in self.group_columns:
            self.check_column_case(root, used, table.column(name))
        undeclared = sorted(every - self.declared(table))
        for column in undeclared:
            name = table.names[column]
            if self.is_one_environment() and fold(name) in ENVIRONMENT_NAMES:
                raise InputError(
                    f"{table.path}: no domain is named, so the column '{name}' would not part the rows. List "
                    "its values under `domains`, or the column under `ignore`"
                )
        if not self.split_column:
            refuse_unused_split(table, undeclared, used.rows)
        if self.subject_column is None:
            splits = self._splits(table)[evidence.rows] if self.split_column else None
            refuse_subjects(table, sorted(every - self.taken(table)), evidence, splits, self.is_gap)

    def used(self, table: Table) -> Used:
        splits = self._splits(table)
        rows = np.flatnonzero(splits >= 0)
        places = {identity(name): place for place, name in enumerate(self.in_use())}
        domains = mapped(self._domains(table, rows), lambda name: places.get(identity(name), -1))
        rows = rows[domains >= 0]
        domains = domains[domains >= 0]
        columns = {}
        groups: list[str] = []
        if self.split_column:
            columns["split"] = splits[rows]
        if self.subject_column:
            columns["subject"] = self._subjects(table, table.column(self.subject_column), rows, splits[rows])
        if self.group_columns:
            columns["group"], groups = self._groups(table, rows)
        return Used(rows, domains, columns, groups)

    def numbered(self, cells: Sequence[str], names: Sequence[str]) -> np.ndarray:
        """Gives each cell's place among the names, however it is spelt."""
        places = {self.label_key(name): place for place, name in enumerate(names)}
        return mapped(cells, lambda cell: places[self.label_key(cell)])

    def _subject_numbers(self, by_domain: dict[str, DecodedDomain]) -> dict[str, np.ndarray]:
        """Subjects that share a source count as one. Each is numbered by its lowest source, so that it has
        the same number in an experiment with other domains."""
        if not self.subject_column:
            return {}
        sources = {domain: decoded.source for domain, decoded in by_domain.items()}
        numbers = connected(
            sources, {domain: decoded.columns["subject"] for domain, decoded in by_domain.items()}
        )
        lowest = np.full(max(own.max() for own in numbers.values()) + 1, np.iinfo(np.int64).max)
        for domain, own in numbers.items():
            np.minimum.at(lowest, own, sources[domain])
        return {domain: lowest[own] for domain, own in numbers.items()}

    def _deal(self, by_domain: dict[str, DecodedDomain], rng: np.random.Generator) -> Dealt:
        def column(name: str) -> dict[str, np.ndarray]:
            return {domain: decoded.columns[name] for domain, decoded in by_domain.items()}

        sources = {domain: decoded.source for domain, decoded in by_domain.items()}
        if self.subject_column:
            sources = connected(sources, column("subject"))
        strata = None
        if self.stratify:
            strata = {
                domain: MAX_GROUPS * decoded.y + decoded.columns.get("group", 0)
                for domain, decoded in by_domain.items()
            }
        if self.split_column:
            return deal_fixed(sources, column("split"), self.validation_share, self.images, rng, strata)
        what = "subjects" if self.subject_column else "distinct rows"
        dealt = deal(sources, self.split, self.images, rng, what, strata)
        if not self.subject_column:
            return dealt
        # Otherwise the first rows of a split would be those of a few subjects.
        return {domain: [rng.permutation(rows) for rows in splits] for domain, splits in dealt.items()}

    def _domains(self, table: Table, rows: np.ndarray) -> list[str]:
        column = self.environment_of(table)
        return [ALL] * len(rows) if column is None else table.filled(column, rows)

    def _splits(self, table: Table) -> np.ndarray:
        """Gives each row its split's place in SPLITS, or -1 if it is left out. Unsplit rows all get 0."""
        if not self.split_column:
            return np.zeros(table.length, np.int64)
        column = table.column(self.split_column)
        numbers = (self.split_values or USUAL_SPLITS).numbers()
        cells = table.cells(column)
        splits = mapped(cells, lambda cell: numbers.get(identity(cell), -1))
        way = "Say which is which, as `split_values: {train: [...], validation: [...], test: [...]}`"
        holds = f"The column holds {', '.join(map(repr, distinct(cells)[:10]))}"
        if not self.split_values and splits.min() < 0:
            row = int(splits.argmin())
            raise InputError(f"{table.where(row, column)}: '{cells[row]}' is no usual split. {holds}. {way}")
        needed = [0, 2]
        if self.split_values and self.split_values.validation:
            needed.append(1)
        for number in needed:
            if number not in splits:
                raise InputError(
                    f"{table.path}: `split_column` gives no {SPLITS[number]} rows. {holds}. {way}"
                )
        return splits

    def _subjects(self, table: Table, column: int, rows: np.ndarray, splits: np.ndarray) -> np.ndarray:
        cells = table.cells(column, rows)
        gaps = mapped(cells, is_no_value)
        if gaps.any():
            raise InputError(f"{table.where(rows[gaps.argmax()], column)}: the subject is missing")
        subjects = self.numbered(cells, distinct(cells, self.label_key))
        first = splits[np.unique(subjects, return_index=True)[1]][subjects]
        if (splits != first).any():
            at = (splits != first).argmax()
            raise InputError(
                f"{table.where(rows[at], column)}: `split_column` puts the subject '{cells[at]}' in both the "
                f"{SPLITS[first[at]]} and the {SPLITS[splits[at]]} split. Leave out `split_column`, or "
                "set `subject_column: false` to keep the split as it is"
            )
        return subjects

    def _groups(self, table: Table, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        numbers = []
        values = []
        for column in dict.fromkeys(map(table.column, self.group_columns)):
            cells = table.filled(column, rows)
            names = distinct(cells, self.label_key)
            numbers.append(self.numbered(cells, names))
            values.append([f"{table.names[column]}={name}" for name in names])
        found, groups = np.unique(np.column_stack(numbers), axis=0, return_inverse=True)
        if len(found) > MAX_GROUPS:
            raise InputError(
                f"{table.path}: `group_columns` make {len(found):,} groups; the limit is {MAX_GROUPS:,}"
            )
        if len(found) < 2:
            raise InputError(f"{table.path}: `group_columns` make one group only; expected two or more")
        names = [", ".join(own[number] for own, number in zip(values, each, strict=True)) for each in found]
        return groups.ravel().astype(np.int64), names


@lru_cache(maxsize=1)
def _read_once(stamped: tuple[str, int, int], said: Format, expect: tuple[str, ...]) -> Table:
    table = read_table(Path(stamped[0]), said, expect)
    table.check_names()
    return table


def mapped(cells: Sequence[str], read: Callable[[str], int]) -> np.ndarray:
    """Turns cells into numbers, calling `read` only once for each spelling."""
    known = {cell: read(cell) for cell in dict.fromkeys(cells)}
    return np.array([known[cell] for cell in cells], np.int64)
