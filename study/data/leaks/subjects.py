"""Finding a column that names subjects: it has many values, each repeated, whose rows belong together.

Rows with one value of a quantity, such as an age, are alike too. But so are rows with neighbouring values,
whereas the next subject is a stranger. So we compare pairs of rows that have the same value with pairs that
have neighbouring ones.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from study.protocol.streams import stream

FEWEST_VALUES = 10
FEWEST_REPEATED = 0.25  # the share of the rows whose value recurs
ALIKE = 0.5  # the share of the variance that a subject explains, of the label or of the features
BOTH_ALIKE = 0.25  # the same, where it explains so much of both
STANDARD_ERRORS = 4  # by which that share must exceed zero
# At most so many pairs of rows, pairs with one value, and features are compared.
PAIRS = 2000
PAIRS_OF_A_VALUE = 20
FEATURES = 60


class Column(NamedTuple):
    name: str
    values: np.ndarray  # [n], numbers that sort as the cells do; NaN for a gap
    is_text: bool
    is_feature: bool
    is_stem: bool = False  # its values are the cells without their last number


class Subjects(NamedTuple):
    column: Column
    values: int  # that recur
    share_label: bool
    likeness: float


class _Rows(NamedTuple):
    """What rows are compared by: as given, and standardised within each domain."""

    x: np.ndarray
    standard_x: np.ndarray
    targets: np.ndarray
    standard_targets: np.ndarray
    domains: np.ndarray


def find_subjects(
    columns: Iterable[Column], x: np.ndarray, targets: np.ndarray, domains: np.ndarray
) -> Subjects | None:
    """The column that is most like one of subjects, if any is.

    x [n, features] may have no columns. targets [n, k] holds a regression's label or the classes' indicators.
    """
    spread = np.linspace(0, x.shape[1] - 1, min(x.shape[1], FEATURES)).astype(int)
    x = x[:, spread]
    ranks = pd.DataFrame(x).rank().to_numpy(float)
    rows = _Rows(x, _standardised(ranks, domains), targets, _standardised(targets, domains), domains)
    found = (_judged(column, rows) for column in columns)
    # A subject's age is as constant as its number, but the number tells more subjects apart.
    return max(
        filter(None, found),
        key=lambda each: (each.values * each.likeness, not each.column.is_feature),
        default=None,
    )


def _judged(column: Column, compared: _Rows) -> Subjects | None:
    """What speaks for this column naming subjects, or None if too little does."""
    x, features, targets, labels, domains = compared
    codes = pd.factorize(column.values, sort=True)[0]
    sizes = np.bincount(codes[codes >= 0])
    count = int((sizes > 1).sum())
    rows = len(codes)
    if count < FEWEST_VALUES or sizes[sizes > 1].sum() < FEWEST_REPEATED * rows:
        return None
    if count < 2 * targets.shape[1]:  # it may only give the classes other names
        return None
    first, same, neighbour, stranger = _pairs(codes, sizes)
    if (targets[first] == targets[same]).all():
        # Subjects are often numbered class by class, and then their neighbours share their label too.
        as_many_each = sizes.var() <= sizes.mean() / 10 and count**2 >= rows  # unlike a measurement's values
        other = stranger if column.is_text or as_many_each or _in_blocks(codes, domains) else neighbour
        if _explained(labels, first, same, other) >= ALIKE:
            return Subjects(
                column, count, share_label=True, likeness=1 + _explained(features, first, same, neighbour)
            )
    label = _explained(labels, first, same, neighbour)
    # What merely restates the column, as its indicators or a region's size do, is no measurement.
    constant = ((x[first] == x[same]) | np.isnan(x[first] + x[same])).all(0)
    measured = _explained(features[:, ~constant], first, same, neighbour)
    itself = np.array([np.array_equal(own, column.values[first], equal_nan=True) for own in x[first].T], bool)
    described = _explained(features[:, ~itself], first, same, neighbour)
    # A feature with fewer values than rows to a value is a category, and may well predict the label.
    category = column.is_feature and count**2 < rows
    if measured >= ALIKE or (not category and (label >= ALIKE or min(label, described) >= BOTH_ALIKE)):
        return Subjects(column, count, share_label=label >= ALIKE, likeness=label + described)
    return None


def _in_blocks(codes: np.ndarray, domains: np.ndarray) -> bool:
    """Whether the rows of each value stand together in the file, at least within a domain."""
    blocks = 1 + np.count_nonzero(np.diff(codes))
    by_domain = np.unique([codes, domains], axis=1).shape[1]
    return bool(blocks == len(np.unique(codes)) or blocks <= min(by_domain, len(codes) / 2))


def _pairs(codes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Some rows, each with one of the same value, one of a neighbouring value and one of any value."""
    rng = stream("subjects")
    rows = rng.permutation(np.flatnonzero((codes >= 0) & (sizes[codes] > 1)))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    _, starts, group, counts = np.unique(
        codes[rows], return_index=True, return_inverse=True, return_counts=True
    )
    place = np.arange(len(rows)) - starts[group]
    at = rng.permutation(np.flatnonzero(place < np.minimum(counts[group] - 1, PAIRS_OF_A_VALUE)))[:PAIRS]

    def row_of(groups: np.ndarray) -> np.ndarray:
        return rows[starts[groups] + rng.integers(counts[groups])]

    step = np.where(place[at] % 2 == 0, 1, -1)
    beside = np.where(np.isin(group[at] + step, [-1, len(counts)]), group[at] - step, group[at] + step)
    anywhere = (group[at] + rng.integers(1, len(counts), len(at))) % len(counts)
    return rows[at], rows[at + 1], row_of(beside), row_of(anywhere)


def _explained(z: np.ndarray, first: np.ndarray, same: np.ndarray, other: np.ndarray) -> float:
    """How much nearer `first` is to `same` than to `other`, as a share of the variance; 0 if by chance."""
    variance = z[np.concatenate([first, same])].var(0).sum()
    if variance < 1e-9:
        return 0.0
    gain = ((z[first] - z[other]) ** 2 - (z[first] - z[same]) ** 2).sum(1) / (2 * variance)
    share = float(gain.mean())
    return min(share, 1.0) if share * np.sqrt(len(gain)) > STANDARD_ERRORS * gain.std() else 0.0


def _standardised(values: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Subtracts each domain's mean and divides by the deviation. A gap becomes that mean."""
    frame = pd.DataFrame(values, dtype=float)
    centred = (frame - frame.groupby(domains).transform("mean")).fillna(0).to_numpy(float)
    deviation = centred.std(0)
    return centred / np.where(deviation > 1e-9, deviation, 1)
