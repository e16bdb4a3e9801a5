"""Anyone's scores, with a row for each replicate and a column for each arm, and how to read them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from analysis.inference.results import Array
from analysis.wording import some
from study.data.io.tables import Table, fold, name_key
from study.errors import InputError, expected_one_of

MAX_ARMS = 200
"""Arms in a table for `girm test`."""
MISSING = re.compile(r"|[-–—?x]+|<?n/?a>?|nan|null|none|[+-]?inf(inity)?|#.*|failed|diverged|missing")
# As papers print a score: 61.5%, 58.5(0.7), 61.5 ± 1.2, **61.5**, $61.5 \pm 1.2$.
PRINTED = re.compile(
    r"[*$']*([-−+]?[\d.,]+(?:[eE][-+]?\d+)?) ?(%?)[*$ ]*"
    r"((±|\+/?-|\\pm)[$ ]*[\d.,]+ ?%?|\([± ]*[\d.,]+%?\))?[*$]*"
)


@dataclass(frozen=True)
class Scores:
    source: str
    frame: pd.DataFrame  # NaN is a gap. A row's title is its label, or else its place, such as 'line 5'
    by: Sequence[str] = ()  # the columns of those labels
    measure: str = ""  # what the scores are of, if the table says
    percent: bool = False  # they were written with percent signs
    notes: list[str] = field(default_factory=list)  # how the table was read
    captions: Sequence[str] = ()  # the words above and below it
    caveats: list[str] = field(default_factory=list)  # what the user has accepted by an option

    @property
    def values(self) -> Array:
        return self.frame.to_numpy(float)

    @property
    def arms(self) -> tuple[str, ...]:
        return tuple(self.frame.columns)

    def label(self, row: int) -> str:
        return f"{'/'.join(self.by)} {self.frame.index[row]}".strip()

    def describe(self) -> list[str]:
        arms = some(self.arms, 30)
        rows = f"{'/'.join(self.by)} {some(self.frame.index, 30)}".strip()
        what = f"{self.measure or 'scores'} of {arms} in {len(self.frame):,} replicates: {rows}"
        return [what, *self.captions, *self.notes]


@dataclass(frozen=True)
class Layout:
    """The fields are the options of `girm test`."""

    baselines: Sequence[str] = ()
    arms: Sequence[str] = ()
    replicates: Sequence[str] = ()
    against: bool = False
    ignore: Sequence[str] = ()
    arm_column: str | None = None
    replicate_columns: Sequence[str] = ()
    score_column: str | None = None
    where: Sequence[tuple[str, str]] = ()
    average: bool = False
    drop_incomplete: bool = False
    as_is: bool = False
    lower_is_better: bool | None = None
    folds: int | None = None

    def __post_init__(self) -> None:
        if self.score_column and not (self.arm_column and self.replicate_columns):
            raise InputError("--score-column also needs --arm-column and --replicate-column")
        if self.arm_column and self.replicate_columns and not self.score_column:
            raise InputError("--arm-column and --replicate-column also need --score-column")
        if self.folds and (self.folds < 2 or not self.baselines):
            raise InputError("--folds takes 0, or with --baseline a number of folds from 2")

    def settles(self, column: str) -> bool:
        """Whether an option says that a column's values do not matter, or which of them count."""
        return is_among(column, [*self.ignore, *dict(self.where)])

    def choose(self, source: str, offered: Sequence[str]) -> list[str]:
        """The arms to test, baselines first."""
        keys = {label_key(name): name for name in offered} | {name: name for name in offered}
        first = []
        for name in (*self.baselines, *self.arms):
            arm = keys.get(name, keys.get(label_key(name)))
            if arm is None:
                raise InputError(f"{source}: no arm '{name}'; {expected_one_of(name, offered[:MAX_ARMS])}")
            if arm in first:
                raise InputError(f"'{name}' is named twice among the baselines and arms")
            first.append(arm)
        rest = [name for name in offered if name not in first and not is_among(name, self.ignore)]
        chosen = first if self.arms else first + rest
        if len(chosen) > MAX_ARMS:
            raise InputError(f"{source}: {len(chosen):,} arms; the limit is {MAX_ARMS}. Choose some by --arm")
        if len(chosen) < max(2, len(self.baselines) + 1):
            raise InputError(
                f"{source}: expected at least two arms, and one that is no baseline; found {chosen}. "
                "If each row is a run, give --arm-column, --replicate-column and --score-column"
            )
        return chosen


def label_key(label: str) -> str:
    """Return a label's form for comparison, in which '01' and '1.0' are both '1'."""
    number = re.fullmatch(r"0*(\d+?)([.,]0*)?", label)
    return number[1] if number else name_key(label)


def is_among(name: str, given: Sequence[str]) -> bool:
    """Whether the name is one of those given, which may have wildcards."""
    return any(label_key(name) == label_key(one) or fnmatchcase(name, one) for one in given)


def is_text(cells: set[str]) -> bool:
    """Whether the cells hold words and no score.

    An ill-written score, like '61.5 pts', is no text: to leave it out would change the test.
    """
    if any(PRINTED.fullmatch(cell) or re.fullmatch(r"[\d.,]+ ?p[a-z]+", cell) for cell in cells):
        return False
    return not all(MISSING.fullmatch(fold(cell)) for cell in cells)


def read_numbers(table: Table, column: int, notes: list[str]) -> tuple[Array, bool]:
    """Return a column's numbers, with NaN for a gap, and whether they all have percent signs."""
    values = np.full(table.length, np.nan)
    signs = np.zeros(table.length, bool)
    advice = "If its row or column holds no scores, leave that out by --ignore"
    note = "of a score with a spread, only the first number is tested"
    for row, cell in enumerate(table.cells(column)):
        if printed := PRINTED.fullmatch(cell):
            values[row] = table.number(printed[1], row, column, advice)
            signs[row] = bool(printed[2])
            if printed[3] and note not in notes:
                notes.append(note)
        elif not MISSING.fullmatch(fold(cell)):
            values[row] = table.number(cell, row, column, advice)
    return values, bool(signs[np.isfinite(values)].all())


def complete(scores: Scores, drop: bool) -> Scores:
    """Keep the replicates that every arm has. Unless `drop` is true, a missing score is refused."""
    kept = scores.frame.dropna()
    gaps = scores.frame.isna()
    if len(kept) == len(gaps):
        return scores
    lacking = {
        arm: [*map(scores.label, np.flatnonzero(own).tolist())] for arm, own in gaps.items() if own.any()
    }
    who = some([f"'{arm}' lacks {some(rows, 6)}" for arm, rows in lacking.items()])
    what = f"{len(gaps) - len(kept):,} of {len(gaps):,} replicates"
    if not (drop and len(kept)):
        way = "see that --replicate-column names what the arms share, such as the seed"
        if len(kept):
            way = f"test the other {len(kept):,} by --drop-incomplete"
        raise InputError(
            f"{scores.source}: {what} have a missing score: {who}. The tests are paired, so fill them in, "
            f"choose arms by --arm, or {way}"
        )
    caveat = f"{what} are left out, which flatters an arm whose bad runs are the missing ones: {who}"
    return replace(scores, frame=kept, caveats=[*scores.caveats, caveat])


def align(first: Scores, second: Scores) -> tuple[Scores, Scores]:
    """Keep the arms that both tables have. Rows match by label if both have labels, or else by place."""
    own = {name_key(arm): arm for arm in first.arms}
    other = {name_key(arm): arm for arm in second.arms}
    only_own = [arm for key, arm in own.items() if key not in other]
    only_other = [arm for key, arm in other.items() if key not in own]
    if only_own and only_other:
        known = expected_one_of(only_own[0], only_other)
        raise InputError(f"{second.source}: no column '{only_own[0]}', which {first.source} has; {known}")
    shared = [key for key in own if key in other]
    left = first.frame[[own[key] for key in shared]]
    right = second.frame[[other[key] for key in shared]]
    if first.by and second.by:
        left = left.rename(label_key)
        right = right.rename(label_key)
        unmatched = left.index.symmetric_difference(right.index)
        if len(unmatched):
            raise InputError(
                f"the replicate '{unmatched[0]}' is in only one of {first.source} and {second.source}"
            )
        right = right.loc[left.index]
    if len(left) != len(right):
        raise InputError(f"{first.source} has {len(left)} replicates and {second.source} has {len(right)}")
    notes = [f"'{arm}' is not in the other table, and is left out" for arm in only_own + only_other]
    return replace(first, frame=left, notes=first.notes + notes), replace(second, frame=right)
