"""Anyone's file of scores, with a row a replicate, a row an arm or a row a run.

Options say what the columns are. Without them only the usual names are recognised, and whatever is left out
is named: a seed column taken for an arm, or a row of means for a replicate, would change a verdict silently.
"""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from analysis.importers.doubts import PROGRESS, checked, words
from analysis.importers.scores import Labels, Layout, Scores, label_key, listed, pivot
from analysis.inference.results import Array
from study.data.io.tables import Row, Table, fold, is_number, name_key, read_table
from study.errors import InputError, expected_one_of

MAX_ROWS = 1_000_000
"""Rows of a table for `girm test`."""
MAX_BYTES_OF_RUNS = 2_000_000_000
"""Bytes of a table for `girm test` that has a row a run."""

_LABEL = re.compile(
    r"((random|rng|data|trial) ?)?"
    r"(replicates?|replication|repetition|repeat|rep|seeds?|runs?|trials?|folds?|split|row|index|idx|id|no|nr|#)"
    r"( ?(id|index|idx|number|num|no|nr|#))?"
)
_INDEX = re.compile(r"(unnamed: \d+)?")  # what pandas writes, and what it makes of that on a second pass
_SUMMARY = re.compile(
    r"((grand|overall).)?((mean|average|avg|median|std|stdev)\.?[ (±/+].*|(mean|average|avg|median|std|sd"
    r"|std.?dev|stdev|se|sem|standard.(deviation|error)|total|sum|min|max|overall|count)s?)"
)
_UNIT = re.compile(r"[(\[]?(|-|%|pp|pts?|points?|percent|units?)[)\]]?")
_REMARKS = re.compile(r"notes?|comments?|remarks?")
_MISSING = re.compile(r"|[-–—?x]+|<?n/?a>?|nan|null|none|[+-]?inf(inity)?|#.*|failed|diverged|missing")
# As papers print a score: 58.5(0.7), 61.5 ± 1.2, **61.5**, $61.5 \pm 1.2$.
_PRINTED = re.compile(
    r"[*$]*([-−+]?[\d.,]+ ?%?)[*$ ]*((±|\+/?-|\\pm)[$ ]*[\d.,]+ ?%?|\([± ]*[\d.,]+%?\))?[*$]*"
)
_ARM = re.compile("algo|method|model|classifier|approach")
_STATES = ("state", "status")
_FINISHED = ("finished", "complete", "completed")


def read_scores(path: Path, layout: Layout, *, seen: set[str] | None = None) -> Scores:
    """The complete replicates of the chosen arms, baselines first. `seen` gains the names that were there."""
    notes: list[str] = []
    read = _row_a_run if layout.score_column else _row_a_replicate
    scores = read(path, layout, notes, set() if seen is None else seen)
    return checked(replace(scores, notes=notes), layout)


def read_counts(path: Path, arms: Sequence[str]) -> Scores:
    """A column an arm. Counts may be large or equal, so they get none of the checks of scores."""
    try:
        return _row_a_replicate(path, Layout(arms=arms), [], set())
    except InputError as error:
        raise InputError(f"--parameters needs a column an arm, whatever the other options. {error}") from None


def check_ignored(layout: Layout, seen: set[str]) -> None:
    for name in layout.ignore:
        if label_key(name) not in map(label_key, seen):
            raise InputError(f"--ignore: no '{name}'; {expected_one_of(name, sorted(filter(None, seen)))}")


def _row_a_run(path: Path, layout: Layout, notes: list[str], seen: set[str]) -> Scores:
    names = [str(layout.arm_column), str(layout.score_column), *layout.replicate_columns]

    def keep(head: Table) -> list[int]:
        if len({*map(head.column, names)}) < len(names):
            raise InputError(
                "--arm-column, --replicate-column and --score-column must name different columns"
            )
        states = [index for index in map(head.find, _STATES) if index is not None][:1]
        return [*map(head.column, [*names, *dict(layout.where)]), *states]

    table = read_table(path, expect=names, keep=keep, max_bytes=MAX_BYTES_OF_RUNS, max_rows=MAX_ROWS)
    table = _filtered(table, layout)
    arm, score, *replicate = map(table.column, names)
    arms = _cells(table, arm)
    seen.update(arms)
    values, percent = _numbers(table, [score], notes)
    labels = {table.header.cells[index]: _cells(table, index) for index in replicate}
    lines = np.array([row.line for row in table.rows])
    scores = pivot(str(path), arms, labels, values[:, 0], lines, layout)
    return replace(
        scores, percent=percent, caveats=[*scores.caveats, *_unfinished(table, scores, layout.average)]
    )


def _unfinished(table: Table, scores: Scores, average: bool) -> list[str]:
    """Trackers give a crashed or pruned run the last score that it logged."""
    column = next((index for index in map(table.find, _STATES) if index is not None), None)
    if column is None or scores.lines is None:
        return []
    used = set(scores.lines[np.isfinite(scores.values)].tolist())
    states = Counter(row.cells[column] for row in table.rows if average or row.line in used)
    good = [state for state in states if fold(state) in _FINISHED]
    bad = [f"{count:,} {state}" for state, count in states.items() if state and state not in good]
    if not (good and bad):
        return []
    option = shlex.quote(f"{table.header.cells[column]}={good[0]}")
    return [f"unfinished runs count ({listed(bad)}); leave them out by --where {option}"]


def _row_a_replicate(path: Path, layout: Layout, notes: list[str], seen: set[str]) -> Scores:
    named = [layout.arm_column] if layout.arm_column else [*layout.baselines, *layout.arms]
    expect = [*named, *layout.replicate_columns]
    table = read_table(
        path, expect=expect, keep=lambda head: range(len(head.header.cells)), max_rows=MAX_ROWS
    )
    table = _filtered(table, layout)
    seen.update(table.header.cells)
    _check_layout(table, layout)
    table.check_names()
    if layout.arm_column:
        table = _transposed(table, layout)
        seen.update(table.header.cells)
        layout = replace(layout, arm_column=None, replicate_columns=table.header.cells[:1], where=())
    table = replace(table, rows=_replicate_rows(table, notes))
    labels, offered = _sort_columns(table, layout, notes)
    names = [table.header.cells[index] for index in offered]
    chosen = layout.choose(str(path), names)
    values, percent = _numbers(table, [offered[index] for index in chosen], notes)
    lines = np.broadcast_to([[row.line] for row in table.rows], values.shape)
    arms = tuple(names[index] for index in chosen)
    return Scores(str(table.path), arms, values, labels, lines, percent=percent)


def _cells(table: Table, column: int) -> tuple[str, ...]:
    return tuple([row.cells[column] for row in table.rows])


def _filtered(table: Table, layout: Layout) -> Table:
    for name in dict(layout.where):
        values = [value for column, value in layout.where if column == name]
        cells = _cells(table, table.column(name))
        keys = {cell: label_key(cell) for cell in dict.fromkeys(cells)}
        for value in values:
            if label_key(value) not in keys.values():
                known = expected_one_of(value, [*keys][:50])
                raise InputError(f"{table.path}: no row has '{value}' as its {name}; {known}")
        wanted = {*map(label_key, values)}
        rows = (row for row, cell in zip(table.rows, cells, strict=True) if keys[cell] in wanted)
        table = replace(table, rows=tuple(rows))
    return table


def _transposed(table: Table, layout: Layout) -> Table:
    """From a row an arm. Lines are then the file's columns."""
    column = table.column(str(layout.arm_column))
    arms = _cells(table, column)
    if len({*map(name_key, arms)}) < len(arms):
        raise InputError(f"{table.path}: an arm has several rows. {_advice(table, column)}")
    skipped = {column, *map(table.find, [*layout.ignore, *dict(layout.where)])}
    rows = tuple(
        Row(index + 1, (name, *_cells(table, index)))
        for index, name in enumerate(table.header.cells)
        if index not in skipped and name
    )
    return Table(Path(f"{table.path} (transposed)"), table.separator, Row(1, ("column", *arms)), rows)


def _check_layout(table: Table, layout: Layout) -> None:
    path, names = table.path, table.header.cells
    if len(names) < 2:
        raise InputError(f"{path}: one column only; separate the columns with commas, semicolons or tabs")
    if layout.arm_column or (layout.baselines and table.find(layout.baselines[0]) is not None):
        return
    if all(is_number(name) for name in names if name):
        raise InputError(f"{path}, line {table.header.line}: expected the arms' names, found only numbers")
    skipped = {*map(table.find, [*layout.ignore, *layout.replicate_columns])}
    if layout.rank and not layout.arms:  # no arm is named, by which to tell the layout
        columns = {i: _cells(table, i) for i in range(len(names)) if i not in skipped}
        sizes = {i: len({*cells}) for i, cells in columns.items() if _is_text(cells)}
        if grouping := [i for i, size in sizes.items() if 1 < size <= len(table.rows) / 2]:
            column = min(grouping, key=lambda i: (not _ARM.search(fold(names[i])), sizes[i]))
            raise InputError(
                f"{path}: if '{names[column]}' does not name the arms, --ignore it. {_advice(table, column)}"
            )
    for name in [*layout.baselines, *layout.arms][:1]:
        counts = [[*map(fold, _cells(table, index))].count(fold(name)) for index in range(len(names))]
        if any(counts) and table.find(name) is None:
            # A run's name may be its arm's too, but a setting that is the same everywhere is no arm.
            column = max(range(len(names)), key=lambda i: (counts[i] > 0, counts[i] % len(table.rows), i))
            raise InputError(f"{path}: '{name}' is in a row, not in the header. {_advice(table, column)}")


def _advice(table: Table, arm: int) -> str:
    """The options that would read a table whose arms are in this column. The user confirms by giving them."""
    names, options = table.header.cells, ["--arm-column", table.header.cells[arm]]
    if len({*_cells(table, arm)}) == len(table.rows):
        return f"With a row an arm, give {shlex.join(options)}"
    distinct = {name: {*_cells(table, i)} - {""} for i, name in enumerate(names) if name and i != arm}
    shared = [name for name, cells in distinct.items() if 1 < len(cells) < len(table.rows)]
    numeric = [
        name for name, cells in distinct.items() if any(is_number(c) and not c.isdecimal() for c in cells)
    ]
    replicates = [name for name in shared if _LABEL.fullmatch(words(name))]
    replicates += [name for name in shared if name not in numeric and fold(name) not in _STATES]
    numeric = [name for name in numeric if name not in replicates]
    numeric.sort(key=lambda name: (not re.search("test|^value$", fold(name)), -len(distinct[name])))
    options += ["--replicate-column", [*replicates, "COLUMN"][0], "--score-column", [*numeric, "COLUMN"][0]]
    return f"With a row a run, name its columns, perhaps: {shlex.join(options)}"


def _replicate_rows(table: Table, notes: list[str]) -> tuple[Row, ...]:
    """The rows without summaries, and without the notes below the last row that has a score."""
    end = len(table.rows)
    while end and not any(map(_is_score, table.rows[end - 1].cells)):
        end -= 1
    kept = []
    for index, row in enumerate(table.rows):
        first, *rest = filter(None, row.cells)
        if not first[0].isdigit() and _SUMMARY.fullmatch(fold(first).strip("*_.:- ")):
            notes.append(f"line {row.line} ('{first}') is a summary, not a replicate, and is left out")
        elif index == 0 and all(_UNIT.fullmatch(fold(cell)) for cell in row.cells):
            notes.append(f"line {row.line} is read as units and is left out")
        elif index >= end and not rest and not _MISSING.fullmatch(fold(first).lstrip("#")):
            notes.append(f"line {row.line} has no scores and is left out")
        else:
            kept.append(row)
    if not kept:
        raise InputError(f"{table.path}: no row of scores below the header on line {table.header.line}")
    return tuple(kept)


def _sort_columns(table: Table, layout: Layout, notes: list[str]) -> tuple[Labels, list[int]]:
    """The label columns by name, and the indices of the columns that may be arms."""
    given = {*map(table.column, layout.replicate_columns)}
    named = {*map(table.find, [*layout.baselines, *layout.arms])}
    skipped = {*map(table.find, [*layout.ignore, *dict(layout.where)])}
    labels, arms = {}, []
    for index, name in enumerate(table.header.cells):
        cells = _cells(table, index)
        distinct, is_text = {*cells}, _is_text(cells)
        if index in named:
            arms.append(index)
        elif index in given:
            labels[name] = cells
        elif index in skipped:
            continue
        elif (name or index == 0) and _INDEX.fullmatch(fold(name)):
            labels[""] = cells
        elif not given and (_LABEL.fullmatch(words(name)) or PROGRESS.fullmatch(words(name))):
            whole = all(label_key(cell).lstrip("-").isdecimal() for cell in distinct if is_number(cell))
            if len(distinct) > 1 and not whole and _LABEL.fullmatch(words(name)):
                raise InputError(
                    f"{table.path}: '{name}' is named like a label but holds scores. If it is an arm, name "
                    "the arms by --arm or the labels by --replicate-column; if not, --ignore it"
                )
            if any(labels) and len(distinct) == len(cells) and not is_text:
                notes.append(f"column '{name}' is read as the replicates' labels, not as an arm")
            labels[name] = cells
        elif not given and index == 0 and len(distinct) == len(cells) and (is_text or _counts_rows(table)):
            labels[name] = cells
            notes.append(f"column '{name}' is read as the replicates' labels, not as an arm")
        elif is_text or _REMARKS.fullmatch(fold(name)):
            notes.append(f"column {repr(name) if name else index + 1} holds no scores and is left out")
        elif not name and not layout.arms:
            raise InputError(f"{table.where(table.header, index)}: the column has no name")
        else:
            arms.append(index)
    _check_labels(table, [cells for name, cells in labels.items() if name])
    return labels, arms


def _check_labels(table: Table, columns: Sequence[Sequence[str]]) -> None:
    seen: dict[tuple[str, ...], int] = {}
    for row, label in zip(table.rows, zip(*columns, strict=True), strict=False):
        if seen.setdefault(label, row.line) != row.line:
            raise InputError(
                f"{table.path}, line {row.line}: replicate '{' '.join(label)}' is also on line "
                f"{seen[label]}; expected one row a replicate. With a row a run, give --arm-column, "
                "--replicate-column and --score-column"
            )
    for *above, last in columns:
        if len(above) > 2 and not is_number(last) and all(map(is_number, above)):
            raise InputError(
                f"{table.path}, line {table.rows[-1].line}: '{last}' is no number, unlike the labels above "
                "it; delete the row if it is a summary, and number it if not"
            )


def _is_score(cell: str) -> bool:
    """Even an ill-written one, like '61.5 pts': to drop its column as text would change the test."""
    return is_number(cell) or bool(
        re.fullmatch(r"[*$−+-]*\d+([.,]\d+)?[%\s]*([±*($\\].*|\+/?-.*|p\w+)", cell)
    )


def _is_text(cells: Sequence[str]) -> bool:
    return not any(map(_is_score, cells)) and not all(_MISSING.fullmatch(fold(cell)) for cell in cells)


def _counts_rows(table: Table) -> bool:
    """Whether the first column is 0, 1, 2, ... in some order, or whole numbers too large for scores."""
    cells = _cells(table, 0)
    if len(cells) < 3 or not all(cell.isdecimal() and len(cell) < 30 for cell in cells):
        return False
    numbers = [int(cell) for cell in cells]
    if min(numbers) <= 1 and max(numbers) - min(numbers) == len(cells) - 1:
        return True
    beside = (table.number(row, 1, unit="%") for row in table.rows if is_number(row.cells[1]))
    return max(numbers) > 100 and all(abs(score) <= 100 for score in beside)


def _numbers(table: Table, columns: Sequence[int], notes: list[str]) -> tuple[Array, bool]:
    """[rows, columns] with NaN for a gap, and whether every score has a percent sign."""
    cells = [row.cells[index] for row in table.rows for index in columns]
    shape = (len(table.rows), len(columns))
    with suppress(ValueError):  # what programs write
        return np.array([float("nan" if cell in ("", "-") else cell) for cell in cells]).reshape(shape), False
    printed = {cell: match for cell in dict.fromkeys(cells) if (match := _PRINTED.fullmatch(cell))}
    if spread := [cell for cell, match in printed.items() if match[2]]:
        notes.append(f"of cells like '{spread[0]}', only the first number is tested")
    plain = {cell: match[1].strip() for cell, match in printed.items()}
    rows = (Row(line, tuple(plain.get(cell, cell) for cell in cells)) for line, cells in table.rows)
    table = replace(table, rows=tuple(rows))
    values = [
        np.nan if _MISSING.fullmatch(fold(row.cells[index])) else table.number(row, index, unit="%")
        for row in table.rows
        for index in columns
    ]
    scores = np.array(values).reshape(shape)
    signs = np.array([[row.cells[index].endswith("%") for index in columns] for row in table.rows])
    for row, column in np.argwhere(~signs & (scores != 0) & (np.abs(scores) <= 1) & signs.any())[:1]:
        raise InputError(
            f"{table.where(table.rows[row], columns[column])}: {scores[row, column]:g} has no percent sign, "
            "but other cells do; write all the scores in one way"
        )
    return scores, bool(signs.any())
