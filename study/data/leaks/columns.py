"""Refusing a split or subjects that the user's table holds, and that the splits would not respect."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from study.data.dealing import SPLITS
from study.data.domains import identity
from study.data.io.decoded import DecodedDomain
from study.data.io.tables import Table, fold
from study.data.leaks.subjects import Column, find_subjects
from study.errors import InputError

# The numbers are those of Waterbirds and CelebA.
TRAINING = ("train", "training", 0)
VALIDATION = ("val", "valid", "validation", "dev", 1)
TEST = ("test", "testing", 2)
SPLIT_NAMES = {"split", "splits", "partition", "subset", "fold", "kfold"}
# As in S01_3, the third recording of subject S01.
NUMBERED = re.compile(r"^([^\W\d][\w-]*\d[^\W\d]*)[_-]\d+$")
MOST_SPLITS = 10
MOST_INDICATORS = 50
CROSSING = 0.01  # so large a share of leaking rows in a held-out split can move its accuracy by a point


class Evidence(NamedTuple):
    """What subjects are looked for in: the rows in use, without copies."""

    rows: np.ndarray  # [n], their numbers in the table, in order
    domains: np.ndarray  # [n]
    x: np.ndarray  # [n, features]; image files give none
    labels: np.ndarray  # [n]
    targets: np.ndarray  # [n, k]: the classes' indicators, or a regression's ranks
    features: dict[int, Column]  # the table's columns among x


def evidence_of(by_domain: dict[str, DecodedDomain]) -> Evidence:
    """The evidence about a manifest of images, which has no features to compare."""
    decoded = by_domain.values()
    domains = np.repeat(np.arange(len(decoded)), [len(each) for each in decoded])
    rows, labels, sources = np.hstack([[each.columns["origin"], each.y, each.source] for each in decoded])
    kept = np.unique(sources, return_index=True)[1]
    kept = kept[np.argsort(rows[kept])]
    no_features = np.zeros((len(kept), 0))
    return Evidence(rows[kept], domains[kept], no_features, labels[kept], indicators(labels[kept]), {})


def indicators(labels: np.ndarray) -> np.ndarray:
    """One-hot codes [n, classes] of the labels. Of very many classes, several share a column."""
    return labels[:, None] % MOST_INDICATORS == np.arange(min(labels.max() + 1, MOST_INDICATORS))


def refuse_unused_split(table: Table, columns: list[int], rows: np.ndarray) -> None:
    for column, cells in _readable(table, columns, rows):
        name = table.names[column]
        if _holds_split(name, cells):
            raise InputError(
                f"{table.path}: the column '{name}' holds a split, but each replicate would split the rows "
                f"afresh. Set `split_column: {name}` to keep it, or list it under `ignore`"
            )


def refuse_crossing(path: Path, sources: np.ndarray, splits: np.ndarray) -> None:
    """Refuses a fixed split that puts copies of one row into different splits."""
    for number in (2, 1):
        if copies := _crossing(sources, splits, number):
            raise InputError(
                f"{path}: {copies:,} of the {(splits == number).sum():,} {SPLITS[number]} rows of "
                f"`split_column` are copies of {' or '.join(SPLITS[:number])} rows, which a model can learn "
                "by heart. Remove them, or set `repeated_rows: independent` if they are separate cases"
            )


def refuse_subjects(
    table: Table,
    columns: list[int],
    evidence: Evidence,
    splits: np.ndarray | None,
    is_gap: Callable[[str], bool],
) -> None:
    """Refuses a column that looks like subjects, unless the fixed `splits` keep those apart already."""

    def candidates() -> Iterator[Column]:
        yield from evidence.features.values()
        others = [column for column in columns if column not in evidence.features]
        for column, cells in _readable(table, others, evidence.rows):
            yield from _columns(table.names[column], cells, is_gap)

    crossing = (each for each in candidates() if splits is None or _crossing(each.values, splits, 2))
    found = find_subjects(crossing, evidence.x, evidence.targets, evidence.domains)
    if found is None:
        return
    name = found.column.name
    sign = "share their label" if found.share_label else "are alike"
    way = f"Set `subject_column: {name}` to keep each one's rows in one split"
    if found.column.is_stem:
        sign += ", once the number at the end of each cell is dropped"
        way = "Put what is left in a column of its own and name that as `subject_column`"
    if splits is not None:
        way = "Mend `split_column` so that each one's rows are in one split"
    raise InputError(
        f"{table.path}: the column '{name}' looks like subjects: {found.values:,} of its values recur, and "
        f"the rows of each {sign}. A model would be tested on subjects that it was trained on. {way}, or "
        "set `subject_column: false` if the rows are independent"
    )


def _crossing(values: np.ndarray, splits: np.ndarray, number: int) -> int:
    """How many rows of a split have a value that an earlier split has too; 0 if too few to matter."""
    own = values[splits == number]
    count = int(np.isin(own, values[splits < number]).sum())
    return count if count > CROSSING * len(own) else 0


def _readable(table: Table, columns: Iterable[int], rows: np.ndarray) -> Iterator[tuple[int, list[str]]]:
    """The columns that have one cell for each row, with those cells. An .npz file may hold other arrays."""
    for column in columns:
        cells = None
        with suppress(InputError):
            cells = table.cells(column, rows)
        if cells and table.names[column]:
            yield column, cells


def _holds_split(name: str, cells: list[str]) -> bool:
    """Words tell by themselves. Codes such as 0, 1 and 2 could be any feature, so there the name decides."""
    spellings = set(cells) - {""}
    if len(spellings) > 2 * MOST_SPLITS:
        return False
    values = {fold(cell) for cell in spellings}
    words = re.findall(r"[a-z]+", fold(name))
    if values & {*TRAINING} and values & {*TEST, *VALIDATION}:
        return True
    if not 2 <= len(values) <= MOST_SPLITS:
        return False
    flag = words[:1] == ["is"] and {*words} & {*TRAINING, *VALIDATION, *TEST}
    coded = {*words} & SPLIT_NAMES and {identity(value)[0] for value in values} == {0, 1, 2}
    return bool(fold(name) in SPLIT_NAMES or flag or coded)


def _columns(name: str, cells: list[str], is_gap: Callable[[str], bool]) -> Iterator[Column]:
    yield _as_column(name, cells, is_gap)
    if all(map(NUMBERED.fullmatch, cells)):
        stems = [NUMBERED.sub(r"\1", cell) for cell in cells]
        yield _as_column(name, stems, is_gap)._replace(is_stem=True)


def _as_column(name: str, cells: list[str], is_gap: Callable[[str], bool]) -> Column:
    """A column that is no feature, with a number for each cell."""
    keys = {cell: identity(cell) for cell in set(cells) if not is_gap(cell)}
    places = {key: place for place, key in enumerate(sorted(set(keys.values())))}
    values = np.array([places[keys[cell]] if cell in keys else math.nan for cell in cells], float)
    return Column(name, values, is_text=any(math.isinf(key[0]) for key in places), is_feature=False)
