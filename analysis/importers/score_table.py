"""Anyone's table of scores. Each row and column is accounted for by an option or by its cells, or it stops
the test: a seed column taken for an arm, or a row of means for a replicate, would change a verdict."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.importers import names
from analysis.importers.doubts import checked
from analysis.importers.names import says
from analysis.importers.runs import advice, check_kinds, read_runs, titles
from analysis.importers.scores import Layout, Scores, is_among, is_text, label_key, read_numbers
from analysis.inference.results import Array
from analysis.wording import some
from study.data.io.table_files import read_table
from study.data.io.tables import Format, Table, fold, is_number, name_key
from study.errors import InputError, expected_one_of

MAX_ROWS = 1_000_000
"""Rows of a table for `girm test`."""
MAX_BYTES = 2_000_000_000
"""Bytes of a table for `girm test`."""

_INDEX = re.compile(r"(unnamed: \d+)?")  # what pandas writes, and what it makes of that on a second pass


def open_table(path: Path, layout: Layout, said: Format) -> Table:
    named = [layout.arm_column] if layout.arm_column else [*layout.baselines, *layout.arms]
    return read_table(path, said, [*named, *layout.replicate_columns], MAX_BYTES, MAX_ROWS)


def read_scores(table: Table, layout: Layout) -> Scores:
    """Read the complete replicates of the chosen arms, with the baselines first."""
    for name in dict(layout.where):
        table = _rows_where(table, name, [value for column, value in layout.where if column == name])
    if layout.score_column:
        return checked(read_runs(table, layout), layout)
    if layout.arm_column:
        table = _transposed(table, layout)
    else:
        _check_header(table, layout)
    table.check_names()
    return checked(_row_a_replicate(table, layout), layout)


def _rows_where(table: Table, column: str, wanted: list[str]) -> Table:
    cells = table.cells(table.column(column))
    distinct = list(dict.fromkeys(cells))
    for value in wanted:
        if not any(is_among(cell, [value]) for cell in distinct):
            known = expected_one_of(value, distinct[:50])
            raise InputError(f"{table.path}: no row has '{value}' as its {column}; {known}")
    matching = {cell for cell in distinct if is_among(cell, wanted)}
    return table.take([row for row, cell in enumerate(cells) if cell in matching])


def read_counts(table: Table, arms: Sequence[str]) -> Array:
    """Read each arm's number of parameters, as the geometric mean of its column."""
    columns = []
    for arm in arms:
        counts, _ = read_numbers(table, table.column(arm), [])
        if not (counts > 0).all():
            raise InputError(f"{table.path}: expected a positive number of parameters for '{arm}'")
        columns.append(counts)
    return np.exp(np.log(columns).mean(axis=1))


def check_ignored(layout: Layout, tables: Sequence[Table]) -> None:
    """Refuse an --ignore that matches no column and no cell, since it is likely misspelt."""
    columns = [column for table in tables for column in table.names if column]
    for name in layout.ignore:
        if re.fullmatch(r"(line|row) \d+", name):
            continue
        if not any(is_among(known, [name]) for known in chain(columns, _distinct_cells(tables))):
            raise InputError(f"--ignore: no '{name}'; {expected_one_of(name, columns)}")


def _distinct_cells(tables: Sequence[Table]) -> Iterator[str]:
    for table in tables:
        for _, column in table.frame.items():
            yield from column.unique()


def _transposed(table: Table, layout: Layout) -> Table:
    """Turn a table that has a row for each arm into one that has a column for each."""
    column = table.column(str(layout.arm_column))
    arms = table.cells(column)
    if len({*map(name_key, arms)}) < len(arms):
        raise InputError(f"{table.path}: an arm has several rows. {advice(table, column)}")
    kept = [i for i, name in enumerate(table.names) if i != column and not _INDEX.fullmatch(fold(name))]
    frame = pd.DataFrame([[table.names[i], *table.cells(i)] for i in kept], np.add(kept, 1), dtype="string")
    return replace(table, names=("replicate", *arms), frame=frame, unit="column")


def _check_header(table: Table, layout: Layout) -> None:
    """Refuse a header that does not name the arms, and say which column seems to."""
    named = [*layout.baselines, *layout.arms][:1]
    if named and table.find(named[0]) is not None:
        return
    if all(is_number(name) for name in table.names if name):
        raise InputError(f"{table.path}: expected the arms' names in the header, found only numbers")
    for column, name in sorted(enumerate(table.names), key=lambda each: not says(names.ARM, each[1])):
        cells = {*map(name_key, table.cells(column))}
        holds_arms = name_key(named[0]) in cells if named else says(names.ARM, name) and is_text(cells)
        if holds_arms and len(cells) > 1 and not is_among(name, [*layout.ignore, *layout.replicate_columns]):
            raise InputError(f"{table.path}: the arms seem to be in '{name}'. {advice(table, column)}")


def _row_a_replicate(table: Table, layout: Layout) -> Scores:
    """Read every column that may be an arm, tested or not, since a summary column is of them all."""
    notes: list[str] = []
    table = _rows(table, layout, notes)
    ordinary = [row for row, cell in enumerate(table.cells(0)) if not says(names.SUMMARY, cell)]
    if len(ordinary) < 2:
        ordinary = list(range(table.length))
    core = table.take(ordinary)
    labels, arms = _columns(core, layout, notes)
    by = _labelling(core, labels, layout)
    index = [*titles(table, by)] if by else [None] * table.length
    index = [title if isinstance(title, str) else table.line(row) for row, title in enumerate(index)]
    others = [i for i in labels if i not in by and not _INDEX.fullmatch(fold(table.names[i]))]
    if others:
        check_kinds(core, others, pd.DataFrame({"replicate": index}).iloc[ordinary], layout)
        notes.append(f"no scores, and left out: {some([table.names[column] for column in others])}")
    chosen = layout.choose(str(table.path), [table.names[column] for column in arms])
    columns = {}
    percent = True
    for column in arms:
        try:
            columns[table.names[column]], signs = read_numbers(table, column, notes)
            if table.names[column] in chosen and not signs:
                percent = False
        except InputError:
            if table.names[column] in chosen:
                raise
    frame = pd.DataFrame(columns, index)
    if frame.index.has_duplicates and not layout.average:
        raise InputError(
            f"{table.path}: several rows are the replicate '{frame.index[frame.index.duplicated()][0]}'. "
            "Give --average, or tell them apart by another --replicate-column"
        )
    has_gap = frame.isna().groupby(level=0, sort=False).any()
    frame = frame.groupby(level=0, sort=False).mean().mask(has_gap)
    labelled_by = [table.names[column] or "row" for column in by]
    return Scores(str(table.path), frame, labelled_by, "", percent, notes, table.captions)


def _labelling(table: Table, labels: list[int], layout: Layout) -> list[int]:
    """Choose the columns that tell the replicates apart."""
    named = [column for column in labels if not _INDEX.fullmatch(fold(table.names[column]))]
    sizes = {column: table.frame.iloc[:, column].nunique() for column in (*named, *labels)}
    grouping = [column for column in named if layout.average and 1 < sizes[column] < table.length]
    usual = grouping + [column for column, size in sizes.items() if size == table.length]
    usual += [column for column in named if sizes[column] == 1 and is_number(table.cells(column)[0])]
    return [*map(table.column, layout.replicate_columns)] or usual[:1]


def _rows(table: Table, layout: Layout, notes: list[str]) -> Table:
    """Leave out a row of units, any notes below the table, and the rows that options exclude."""
    rows = table.frame.to_numpy().tolist()
    ignore = [name for name in layout.ignore if table.find(name) is None or not is_number(name)]
    title_column = table.column(layout.replicate_columns[0]) if layout.replicate_columns else 0
    captions = list(table.captions)
    kept = []
    dropped = []
    end = max((at for at, cells in enumerate(rows) if not is_text({*cells} - {""})), default=-1)
    for at, cells in enumerate(rows):
        title = cells[title_column]
        filled = [cell for cell in cells if cell]
        ignored = ignore and any(is_among(own, ignore) for own in (title, table.line(at)))
        unwanted = ignored or (layout.replicates and not is_among(title, layout.replicates))
        if unwanted or (layout.arm_column and is_text({*cells[1:]})):
            dropped.append(f"{table.line(at)} ('{filled[0]}')")
        elif (at > end and len(filled) == 1) or (at == 0 and is_text({*cells})):
            captions += filled
        else:
            kept.append(at)
    if not kept:
        raise InputError(f"{table.path}: no row of scores is left below the header")
    if dropped:
        notes.append(f"left out: {some(dropped)}")
    return replace(table.take(kept), captions=captions)


def _columns(table: Table, layout: Layout, notes: list[str]) -> tuple[list[int], list[int]]:
    """Return the columns that hold labels, and those that may be arms."""
    named = {table.find(name) for name in (*layout.baselines, *layout.arms)}
    labels = []
    arms = []
    for column, name in enumerate(table.names):
        if column in named:
            arms.append(column)
        elif name and layout.settles(name):
            notes.append(f"'{name}' is left out")
        elif is_among(name, layout.replicate_columns) or _holds_labels(table, column):
            labels.append(column)
        elif says(names.SETTING, name):
            notes.append(f"'{name}' is a setting, and is left out")
        elif name:
            arms.append(column)
        elif not layout.arms:
            raise InputError(f"{table.where(0, column)}: the column has no name")
    return labels, arms


def _holds_labels(table: Table, column: int) -> bool:
    """Whether a column has words, an index, or whole numbers that count the rows or are named like labels."""
    name = table.names[column]
    cells = set(table.cells(column))
    if is_text(cells) or (_INDEX.fullmatch(fold(name)) and (name or column == 0)):
        return True
    numbers = [label_key(cell) for cell in cells if is_number(cell)]
    if not numbers or not all(number.isdecimal() and len(number) < 30 for number in numbers):
        return False
    counting = column == 0 and len(numbers) > 2 and max(map(int, numbers)) <= len(numbers)
    return counting or any(says(kind, name) for kind in (names.REPLICATE, names.PROGRESS, names.STATUS))
