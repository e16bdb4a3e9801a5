"""Anyone's table of scores: a row a replicate, a column an arm, in points.

Whatever is left out or looks wrong is named in `warnings`: a seed column taken for an arm, or a row of means
taken for a replicate, would change a verdict silently.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from analysis.inference.results import Array
from study.data.io.tables import Row, Table, fold, is_number, name_key, read_table
from study.errors import InputError, expected_one_of

MAX_BYTES = 5_000_000
MAX_REPLICATES = 5_000
MAX_ARMS = 200
MAX_SCORES = 50_000
MAX_MAGNITUDE = 1e6

_LABEL = re.compile(
    r"((random|rng|data|trial) ?)?"
    r"(replicates?|replication|repetition|repeat|rep|seeds?|runs?|trials?|folds?|split|row|index|idx|id|no|nr|#)"
    r"( ?(id|index|idx|number|num|no|nr|#))?"
)
_INDEX = re.compile(r"(unnamed: \d+)?")  # what pandas writes, and what it makes of that on a second pass
_UNIT = re.compile(r"[(\[]?(|-|%|pp|pts?|points?|percent|units?)[)\]]?")
_REMARKS = re.compile(r"notes?|comments?|remarks?")
_MISSING = re.compile(r"|[-–—?x]+|n/?a|nan|null|none|[+-]?inf|#.*|failed|diverged|missing")
# "61.5 ± 1.2" and "**61.5**" are scores written wrongly. Dropping them as text would change the test.
_DECORATED = re.compile(r"[*$]*\d+([.,]\d+)?[%\s]*([±*($].*|\+/?-.*|pp|pts?|points?)")
_SUMMARY = re.compile(
    r"((grand|overall) )?(mean|average|avg|median|std|sd|stdev|std dev|se|sem|standard (deviation|error)"
    r"|total|sum|min|max|overall|count)s?"
)


@dataclass(frozen=True)
class Scores:
    path: Path
    columns: tuple[str, ...]
    """Every name in the header."""
    arms: tuple[str, ...]
    values: Array
    """[R, arms]"""
    labels: dict[str, tuple[str, ...]]
    """The columns that name the rows, by folded name. An unnamed index is under ''."""
    warnings: tuple[str, ...]


def read_scores(path: Path, *, baseline: str | None = None, ignore: Sequence[str] = ()) -> Scores:
    """Read a score table. A baseline comes first among the arms; columns named in `ignore` are left out."""
    table = read_table(
        path, expect=[baseline] if baseline else [], max_bytes=MAX_BYTES, max_rows=MAX_REPLICATES
    )
    _check_layout(table, baseline)
    warnings: list[str] = []
    table = replace(table, rows=_replicate_rows(table, warnings))
    first = [] if baseline is None else [table.column(baseline)]
    skipped = {table.find(name) for name in ignore}
    others = [index for index in range(len(table.header.cells)) if index not in {*first, *skipped}]
    labels, arms = _sort_columns(table, others, warnings)
    arms = first + arms
    if len(arms) < 2:
        found = ", ".join(table.header.cells[index] for index in arms) or "none"
        raise InputError(f"{path}: expected at least two columns of scores, found: {found}")
    names = tuple(table.header.cells[index] for index in arms)
    values = np.array([[_score(table, row, index) for index in arms] for row in table.rows])
    warnings += _doubts(table, arms, values)
    return Scores(
        path, table.header.cells, names, values, labels, tuple(f"{path}: {warning}" for warning in warnings)
    )


def align(girm: Scores, sda: Scores) -> tuple[Scores, Scores]:
    """Both tables with the same arms and replicates, in the first one's order, matched by name."""
    own, other = ({name_key(arm): arm for arm in scores.arms} for scores in (girm, sda))
    only_own = [arm for key, arm in own.items() if key not in other]
    only_other = [arm for key, arm in other.items() if key not in own]
    if only_own and only_other:
        raise InputError(
            f"{sda.path}: no column '{only_own[0]}', which {girm.path} has; "
            f"{expected_one_of(only_own[0], only_other)}"
        )
    shared = [key for key in own if key in other]

    def select(scores: Scores, rows: Sequence[int], extra: list[str]) -> Scores:
        columns = [[name_key(arm) for arm in scores.arms].index(key) for key in shared]
        left_out = [
            f"{scores.path}: column '{arm}' is not in the other table and is left out" for arm in extra
        ]
        return Scores(
            scores.path,
            scores.columns,
            tuple(scores.arms[column] for column in columns),
            scores.values[np.ix_(rows, columns)],
            {name: tuple(cells[row] for row in rows) for name, cells in scores.labels.items()},
            (*scores.warnings, *left_out),
        )

    return select(girm, range(len(girm.values)), only_own), select(sda, _match_rows(girm, sda), only_other)


def _check_layout(table: Table, baseline: str | None) -> None:
    path, names, rows = table.path, table.header.cells, table.rows
    if len(names) > MAX_ARMS or len(rows) * len(names) > MAX_SCORES:
        raise InputError(
            f"{path}: {len(rows):,} rows of {len(names):,} columns; the limits are "
            f"{MAX_ARMS} columns and {MAX_SCORES:,} cells"
        )
    if len(names) < 2:
        raise InputError(f"{path}: one column only; separate the columns with commas, semicolons or tabs")
    if baseline is not None and table.find(baseline) is not None:
        return
    if all(is_number(name) for name in names if name):
        raise InputError(f"{path}, line {table.header.line}: expected the arms' names, found only numbers")
    for row in rows:
        if baseline and fold(baseline) in map(fold, row.cells):
            raise InputError(
                f"{path}, line {row.line}: '{baseline}' is in a row, not in the header; "
                "lay the table out with a row a replicate and a column an arm"
            )


def _replicate_rows(table: Table, warnings: list[str]) -> tuple[Row, ...]:
    """The rows without summaries, and without the notes below the last row that has a number."""
    end = max((i + 1 for i, row in enumerate(table.rows) if any(map(is_number, row.cells))), default=0)
    kept = []
    for index, row in enumerate(table.rows):
        first, *rest = filter(None, row.cells)
        if _SUMMARY.fullmatch(_words(first)):
            warnings.append(f"line {row.line} ('{first}') is a summary, not a replicate, and is left out")
        elif index == 0 and all(_UNIT.fullmatch(fold(cell)) for cell in row.cells):
            warnings.append(f"line {row.line} is read as units and is left out")
        elif index >= end and not rest and not _MISSING.fullmatch(fold(first).lstrip("#")):
            warnings.append(f"line {row.line} has no scores and is left out")
        else:
            kept.append(row)
    if not kept:
        raise InputError(f"{table.path}: no row of scores below the header on line {table.header.line}")
    return tuple(kept)


def _sort_columns(
    table: Table, columns: Sequence[int], warnings: list[str]
) -> tuple[dict[str, tuple[str, ...]], list[int]]:
    """The label columns by name, and the indices of the arms."""
    labels, arms = {}, []
    for index in columns:
        name, cells = table.header.cells[index], tuple(row.cells[index] for row in table.rows)
        is_text = _is_text(cells)
        if (name or index == 0) and _INDEX.fullmatch(fold(name)):
            labels[""] = cells
        elif _LABEL.fullmatch(_words(name)):
            labels[fold(name)] = cells
        elif index == 0 and len(set(cells)) == len(cells) and (is_text or _counts_rows(table, cells)):
            labels[fold(name)] = cells
            warnings.append(f"column '{name}' is read as the replicates' labels, not as an arm")
        elif is_text or _REMARKS.fullmatch(fold(name)):
            warnings.append(f"column {repr(name) if name else index + 1} holds no scores and is left out")
        elif not name:
            raise InputError(f"{table.where(table.header, index)}: the column has no name")
        else:
            arms.append(index)
    seen: dict[tuple[str, ...], int] = {}
    named = [cells for name, cells in labels.items() if name]
    for row, label in zip(table.rows, zip(*named, strict=True), strict=False):
        if seen.setdefault(label, row.line) != row.line:
            raise InputError(
                f"{table.path}, line {row.line}: replicate '{' '.join(label)}' is also on line "
                f"{seen[label]}; expected one row a replicate"
            )
    return labels, arms


def _is_text(cells: Sequence[str]) -> bool:
    """Whether a column holds words, as opposed to scores, even missing or ill-written ones."""
    scores = any(is_number(cell) or _DECORATED.fullmatch(cell) for cell in cells)
    return not scores and not all(_MISSING.fullmatch(fold(cell)) for cell in cells)


def _counts_rows(table: Table, cells: Sequence[str]) -> bool:
    """Whether distinct cells are 0, 1, 2, ... in some order, or whole numbers too large beside the scores."""
    if len(cells) < 3 or not all(cell.isdecimal() and len(cell) < 30 for cell in cells):
        return False
    numbers = [int(cell) for cell in cells]
    if min(numbers) <= 1 and max(numbers) - min(numbers) == len(cells) - 1:
        return True
    beside = (table.number(row, 1, unit="%") for row in table.rows if is_number(row.cells[1]))
    return max(numbers) > 100 and all(abs(score) <= 100 for score in beside)


def _score(table: Table, row: Row, column: int) -> float:
    if _MISSING.fullmatch(fold(row.cells[column])):
        found = f"'{row.cells[column][:40]}'" if row.cells[column] else "an empty cell"
        raise InputError(
            f"{table.where(row, column)}: the score is missing ({found}); the tests are paired, "
            "so fill it in or delete the whole row"
        )
    value = table.number(row, column, unit="%")
    if abs(value) > MAX_MAGNITUDE:
        raise InputError(f"{table.where(row, column)}: {value:g} is past the limit of ±{MAX_MAGNITUDE:,.0f}")
    return value


def _doubts(table: Table, arms: Sequence[int], values: Array) -> list[str]:
    """What suggests that the numbers are not one replicate's score in points."""
    names = np.array([f"'{table.header.cells[index]}'" for index in arms])
    percent = np.array([[row.cells[index].endswith("%") for index in arms] for row in table.rows])
    fraction = (np.abs(values) <= 1) & ~percent
    if percent.any() and (mixed := np.argwhere(fraction & (values != 0))).size:
        row, column = mixed[0]
        raise InputError(
            f"{table.where(table.rows[row], arms[column])}: {values[row, column]:g} has no percent sign, but "
            "other cells do; write all the scores in one way"
        )
    doubts = []
    if fraction.all() and values.any():
        doubts.append("every score is within ±1, like a fraction; the margin is in points: multiply by 100")
    elif (small := fraction.all(axis=0) & values.any(axis=0)).any():
        doubts.append(
            f"the scores of {', '.join(names[small])} look like fractions, and the rest like points"
        )
    if (large := (np.abs(values) > 100).any(axis=0)).any():
        doubts.append(
            f"the scores of {', '.join(names[large])} exceed 100, so they are not percentage points"
        )
    whole = values == np.round(values)
    for column in np.flatnonzero(whole.all(axis=0)):
        if len(values) > 3 and len(set(values[:, column])) == len(values) and not whole.all():
            doubts.append(f"{names[column]} is read as an arm; if it numbers the rows, name it 'replicate'")
    above = values[:-1]
    if len(above) > 2 and above.std(axis=0).min() > 0.2 and np.allclose(values[-1], above.mean(0), 0, 0.0051):
        doubts.append(f"line {table.rows[-1].line} equals the mean of the rows above; delete it if it is one")
    return doubts


def _match_rows(girm: Scores, sda: Scores) -> list[int]:
    """Each row of the first table's row in the second: by label if both have labels, else by position."""
    own, other = ([name for name in scores.labels if name] or list(scores.labels) for scores in (girm, sda))
    common = [name for name in own if name in other]
    wanted, offered = _row_keys(girm, common or own), _row_keys(sda, common or other)
    if not wanted or not offered:
        if len(girm.values) != len(sda.values):
            raise InputError(
                f"{girm.path} has {len(girm.values)} replicates and {sda.path} has {len(sda.values)}; "
                "expected the same replicates in both"
            )
        return list(range(len(sda.values)))
    for keys, scores, rest, elsewhere in ((wanted, girm, offered, sda), (offered, sda, wanted, girm)):
        if len(keys) != len(scores.values):
            raise InputError(f"{scores.path}: two rows have the same label, so they cannot be matched")
        if missing := [key for key in keys if key not in rest]:
            raise InputError(f"{elsewhere.path}: no replicate '{missing[0]}', which {scores.path} has")
    return [offered[key] for key in wanted]


def _row_keys(scores: Scores, columns: Sequence[str]) -> dict[str, int]:
    """Each row's index by its label. '01' and '1.0' are both '1'."""
    rows = zip(*(scores.labels[name] for name in columns), strict=True)
    return {
        " ".join(re.sub(r"^0*(\d+?)([.,]0*)?$", r"\1", fold(cell)) for cell in row): index
        for index, row in enumerate(rows)
    }


def _words(name: str) -> str:
    return fold(re.sub(r"[_.:-]", " ", name))
