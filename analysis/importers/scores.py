"""Anyone's scores, from a file or a DataFrame: pivoted, narrowed to the arms asked for, and paired."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from analysis.inference.results import Array
from study.data.io.tables import name_key
from study.errors import InputError, expected_one_of

MAX_ARMS = 200
"""Arms in a table for `girm test`."""
MAX_CELLS = 20_000_000

Labels = dict[str, tuple[str, ...]]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Scores:
    source: str
    arms: tuple[str, ...]
    values: Array
    """[R, arms], with NaN for a gap."""
    labels: Labels
    """The columns that name the rows. An unnamed index is under ''."""
    lines: Indices | None = None
    """[R, arms]: where in a file each score stands, or 0."""
    measure: str = ""
    """The name of the score's column, if it has one."""
    percent: bool = False
    """Whether the scores were written with percent signs."""
    notes: list[str] = field(default_factory=list)
    """How the table was read."""
    caveats: list[str] = field(default_factory=list)
    """What changes the meaning of a verdict."""

    @property
    def warnings(self) -> list[str]:
        return [f"{self.source}: {warning}" for warning in (*self.notes, *self.caveats)]

    @property
    def fractions(self) -> bool:
        return not self.percent and bool(np.abs(self.values).max() <= 1)

    def label(self, row: int) -> str:
        """A replicate as its user knows it: 'seed 3', or else by its place."""
        if named := [f"{name} {cells[row]}" for name, cells in self.labels.items() if name]:
            return "/".join(named)
        return f"row {self.labels[''][row] if self.labels else row + 1}"

    def place(self, row: int, arm: int = 0) -> str:
        return self.label(row) if self.lines is None else f"line {self.lines[row, arm]}"

    def take(self, rows: Sequence[int], arms: Sequence[int]) -> Self:
        cells = np.ix_(np.array(rows), np.array(arms))
        return replace(
            self,
            arms=tuple(self.arms[arm] for arm in arms),
            values=self.values[cells],
            labels={name: tuple(column[row] for row in rows) for name, column in self.labels.items()},
            lines=None if self.lines is None else self.lines[cells],
        )


@dataclass(frozen=True)
class Layout:
    """What the user has said of a table. The fields are the options of `girm test`."""

    baselines: Sequence[str] = ()
    arms: Sequence[str] = ()
    ignore: Sequence[str] = ()
    arm_column: str | None = None
    replicate_columns: Sequence[str] = ()
    score_column: str | None = None
    where: Sequence[tuple[str, str]] = ()
    average: bool = False
    drop_incomplete: bool = False
    as_is: bool = False
    rank: bool = False

    def __post_init__(self) -> None:
        if self.score_column and not (self.arm_column and self.replicate_columns):
            raise InputError("--score-column also needs --arm-column and --replicate-column")
        if self.arm_column and self.replicate_columns and not self.score_column:
            raise InputError("--arm-column and --replicate-column also need --score-column")
        if self.average and not self.score_column:
            raise InputError("--average is for a table with a row a run; give --score-column")

    def choose(self, source: str, offered: Sequence[str]) -> list[int]:
        """The indices of the arms to test, baselines first."""
        keys = {label_key(name): index for index, name in enumerate(offered)}
        keys |= {name: index for index, name in enumerate(offered)}
        first = []
        for name in (*self.baselines, *self.arms):
            if (index := keys.get(name, keys.get(label_key(name)))) is None:
                raise InputError(f"{source}: no arm '{name}'; {expected_one_of(name, offered[:MAX_ARMS])}")
            if index in first:
                raise InputError(f"'{name}' is named twice among the baselines and arms")
            first.append(index)
        ignored = {*map(label_key, self.ignore)}
        rest = [i for i, name in enumerate(offered) if i not in first and label_key(name) not in ignored]
        chosen = first if self.arms else first + rest
        if len(chosen) > MAX_ARMS:
            raise InputError(f"{source}: {len(chosen):,} arms; the limit is {MAX_ARMS}. Choose some by --arm")
        if len(chosen) < max(2, len(self.baselines) + 1):
            found = ", ".join(offered[index] for index in chosen) or "none"
            raise InputError(
                f"{source}: expected at least two arms, and one that is no baseline; found: {found}. "
                "For a table with a row a run, give --arm-column, --replicate-column and --score-column"
            )
        return chosen


def label_key(label: str) -> str:
    """For comparing: as `name_key`, and '01' and '1.0' are both '1'."""
    number = re.fullmatch(r"0*(\d+?)([.,]0*)?", label)
    return number[1] if number else name_key(label)


def listed(items: Sequence[object], most: int = 6) -> str:
    return ", ".join(map(str, items[:most])) + f" and {len(items) - most:,} more" * (len(items) > most)


def pivot(
    source: str, arms: Sequence[str], labels: Labels, values: Array, lines: Indices | None, layout: Layout
) -> Scores:
    """From a row a run to a row a replicate. The order of the runs changes nothing."""
    place = (lambda i: f"row {i + 1}") if lines is None else (lambda i: f"line {lines[i]}")
    codes, spellings = zip(*map(_numbered, labels.values()), strict=True)
    is_run = (np.min(codes, axis=0) >= 0) | np.isfinite(values)  # and not a note below the table
    arm_codes, names = _numbered([arm * run for arm, run in zip(arms, is_run.tolist(), strict=True)])
    chosen = layout.choose(source, names)
    column = np.full(len(names) + 1, -1)  # the last entry answers the code -1 of a run without an arm
    column[chosen] = range(len(chosen))
    wanted = (column[arm_codes] >= 0) | (arm_codes < 0)
    labelled = np.min([arm_codes, *codes], axis=0) >= 0
    caveats = []
    if (lost := np.flatnonzero(wanted & ~labelled & np.isfinite(values))).size:
        what = f"a score has no {' or no '.join([str(layout.arm_column), *labels])}"
        what += f" on {listed([place(run) for run in lost])}"
        if not layout.drop_incomplete:
            raise InputError(f"{source}: {what}. Fill it in, or leave it out by --drop-incomplete")
        caveats.append(f"{what}, and is left out")

    runs = np.flatnonzero(wanted & labelled)
    row = np.zeros(len(runs), dtype=np.intp)
    first = row
    for code, spelt in zip(codes, spellings, strict=True):
        _, first, row = np.unique(row * len(spelt) + code[runs], return_index=True, return_inverse=True)
    shape = (len(first), len(chosen))
    if not 0 < shape[0] * shape[1] <= MAX_CELLS:
        raise InputError(f"{source}: {shape[0]:,} replicates; is --replicate-column what the arms share?")
    named = {
        name: tuple(spelt[i] for i in code[runs[first]])
        for name, code, spelt in zip(labels, codes, spellings, strict=True)
    }

    cell, scored = row * shape[1] + column[arm_codes[runs]], np.isfinite(values[runs])
    counts = np.bincount(cell[scored], minlength=shape[0] * shape[1])
    with np.errstate(invalid="ignore"):
        means = np.bincount(cell[scored], values[runs[scored]], minlength=len(counts)) / counts
    places = np.zeros(len(counts), dtype=np.intp)
    if lines is not None:
        places[cell] = lines[runs]
        places[cell[scored]] = lines[runs[scored]]
    scores = Scores(
        source,
        tuple(names[index] for index in chosen),
        means.reshape(shape),
        named,
        None if lines is None else places.reshape(shape),
        str(layout.score_column),
        caveats=caveats,
    )
    if counts.max() > 1 and not layout.average:
        replicate, arm = divmod(int(counts.argmax()), shape[1])
        raise InputError(
            f"{source}: {scores.arms[arm]} has {counts.max():,} scores for {scores.label(replicate)} "
            f"({listed([place(run) for run in runs[scored & (cell == counts.argmax())]])}). Keep one by "
            "--where COLUMN=VALUE, tell them apart by another --replicate-column, or give --average. "
            "Of a search, keep the trial that was chosen on validation data"
        )
    if counts.max() > (fewest := counts[counts > 0].min(initial=counts.max())):
        caveats.append(f"the scores are means of unequally many runs, from {fewest} to {counts.max()}")
    if replaced := np.count_nonzero(counts[cell[~scored]]):
        caveats.append(f"{replaced:,} run(s) without a score are left out, as another run has their place")
    return scores


def _numbered(cells: Sequence[str]) -> tuple[Indices, list[str]]:
    """Each cell's place among the sorted labels, or -1 if it is empty; and those labels as first spelt."""
    keys = {cell: label_key(cell) for cell in dict.fromkeys(cells) if cell}
    spelling = {key: cell for cell, key in reversed(keys.items())}
    ordered = sorted(spelling, key=lambda key: (len(key) if key.isdecimal() else np.inf, key))
    places = {key: place for place, key in enumerate(ordered)}
    code = {"": -1} | {cell: places[key] for cell, key in keys.items()}
    return np.array([code[cell] for cell in cells], dtype=np.intp), [spelling[key] for key in ordered]


def complete(scores: Scores, drop: bool) -> Scores:
    """The replicates that every arm has. Unless `drop`, a gap is refused."""
    gaps = ~np.isfinite(scores.values)
    if not gaps.any():
        return scores
    kept = np.flatnonzero(~gaps.any(axis=1)).tolist()
    lacks = []
    for arm in np.flatnonzero(gaps.any(axis=0)).tolist():
        rows = [
            scores.label(row)
            + (f" ({scores.place(row, arm)})" if scores.lines is not None and scores.lines[row, arm] else "")
            for row in np.flatnonzero(gaps[:, arm]).tolist()
        ]
        lacks.append(f"'{scores.arms[arm]}' lacks {listed(rows)}")
    what = f"{len(gaps) - len(kept):,} of {len(gaps):,} replicates"
    who = "; ".join(lacks[:8]) + f"; and {len(lacks) - 8} more arms" * (len(lacks) > 8)
    if not (drop and kept):
        way = f"test the other {len(kept):,} by --drop-incomplete"
        if not kept:
            way = "see that --replicate-column names what the arms share, such as the seed"
        raise InputError(
            f"{scores.source}: {what} have a missing score: {who}. The tests are paired, so fill them in, "
            f"choose arms by --arm, or {way}"
        )
    caveat = f"{what} are left out, which flatters an arm whose bad runs are the missing ones: {who}"
    return replace(scores.take(kept, range(len(scores.arms))), caveats=[*scores.caveats, caveat])


def align(first: Scores, second: Scores) -> tuple[Scores, Scores]:
    """Both tables with the same arms and replicates, in the first one's order, matched by name."""
    own, other = ({name_key(arm): i for i, arm in enumerate(scores.arms)} for scores in (first, second))
    only_own = [first.arms[i] for key, i in own.items() if key not in other]
    only_other = [second.arms[i] for key, i in other.items() if key not in own]
    if only_own and only_other:
        raise InputError(
            f"{second.source}: no column '{only_own[0]}', which {first.source} has; "
            f"{expected_one_of(only_own[0], only_other)}"
        )
    shared = [key for key in own if key in other]

    def select(scores: Scores, rows: Sequence[int], columns: dict[str, int], extra: list[str]) -> Scores:
        notes = [f"column '{arm}' is not in the other table and is left out" for arm in extra]
        return replace(scores.take(rows, [columns[key] for key in shared]), notes=[*scores.notes, *notes])

    return (
        select(first, range(len(first.values)), own, only_own),
        select(second, _match_rows(first, second), other, only_other),
    )


def _match_rows(first: Scores, second: Scores) -> list[int]:
    """Each row of the first table's row in the second: by label if both have labels, else by position."""
    own, other = (
        {name_key(name): cells for name, cells in scores.labels.items() if name} or scores.labels
        for scores in (first, second)
    )
    common = [name for name in own if name in other]
    wanted, offered = (
        {
            " ".join(map(label_key, row)): index
            for index, row in enumerate(zip(*(labels[name] for name in common or labels), strict=True))
        }
        for labels in (own, other)
    )
    if not wanted or not offered:
        if len(first.values) != len(second.values):
            raise InputError(
                f"{first.source} has {len(first.values)} replicates and {second.source} has "
                f"{len(second.values)}; expected the same replicates in both"
            )
        return list(range(len(second.values)))
    for keys, scores, rest, elsewhere in ((wanted, first, offered, second), (offered, second, wanted, first)):
        if len(keys) != len(scores.values):
            raise InputError(f"{scores.source}: two rows have the same label, so they cannot be matched")
        if missing := [key for key in keys if key not in rest]:
            raise InputError(f"{elsewhere.source}: no replicate '{missing[0]}', which {scores.source} has")
    return [offered[key] for key in wanted]
