"""Finding features that restate the target.

A measurement may predict the target perfectly and still be valid, because it holds more than the target
does. A copy holds nothing else: it is the label under other names, or the target is its exact sum.
"""

import numpy as np
import pandas as pd

SLIPS = 0.02  # of the rows outside a feature's commonest value, so many may differ from the label
FEWEST_ROWS = 10  # that must bear a copy out
RESIDUAL = 0.02  # of the target's deviation: the most that rounding is taken to explain
MOST_COLUMNS = 1000  # that the target is regressed on
SAMPLE_ROWS = 3000


def copies_of_classes(x: np.ndarray, labels: np.ndarray) -> list[int]:
    """The columns of x [n, features] that follow from the class, if together they tell every class."""
    classes = len(np.unique(labels))
    found = {}
    for column, values in enumerate(x.T):
        known = ~np.isnan(values)
        if not 2 <= len(np.unique(values[known])) <= classes:
            continue
        counts = pd.crosstab(labels[known], values[known])
        unusual = known.sum() - counts.sum().max()
        slips = known.sum() - counts.max(axis=1).sum()
        if unusual >= FEWEST_ROWS and slips <= SLIPS * unusual:
            found[column] = counts.idxmax(axis=1)
    alone = [column for column, own in found.items() if own.nunique() == classes]
    if alone:
        return alone
    told_apart = len(pd.DataFrame(found).drop_duplicates())
    return list(found) if told_apart == classes else []


def copies_of_quantity(x: np.ndarray, y: np.ndarray) -> list[int]:
    """The columns that are y on another scale, or else those whose sum, difference or mean it is."""
    if rescaled := [column for column, values in enumerate(x.T) if _is_rescaled(values, y)]:
        return rescaled
    step = -(-len(y) // SAMPLE_ROWS)
    x, y = x[::step, :MOST_COLUMNS], y[::step]
    gaps = np.isnan(x)
    whole_columns = np.flatnonzero(~gaps.any(0))
    whole_rows = ~gaps.any(1)
    if parts := _parts(x[:, whole_columns], y):
        return whole_columns[parts].tolist()
    return _parts(x[whole_rows], y[whole_rows]) if gaps.any() else []


def _is_rescaled(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether the two are in exactly the same order, or in the opposite one."""
    values, y = values[~np.isnan(values)], y[~np.isnan(values)]
    # A few doses may be so far apart that their effects do not overlap.
    fewest = max(FEWEST_ROWS, min(np.sqrt(len(y)), len(np.unique(y))))
    if min(len(np.unique(values)), len(np.unique(y))) < fewest:
        return False
    return any((np.diff(y[np.lexsort([y, own])]) >= 0).all() for own in (values, -values))


def _parts(x: np.ndarray, y: np.ndarray) -> list[int]:
    """The columns of x of which y is the sum, the difference or the mean, up to rounding."""
    if len(y) < x.shape[1] + FEWEST_ROWS or not x.size or not np.ptp(y):
        return []
    scale = np.where(np.ptp(x, 0) > 0, x.std(0), 1)
    z = (x - x.mean(0)) / scale
    centred = y - y.mean()
    effects = np.linalg.lstsq(z, centred, rcond=1e-10)[0]
    residual = np.sqrt(((centred - z @ effects) ** 2).sum() / (len(y) - x.shape[1] - 1))
    rounding = np.linalg.norm([_rounding(y), *(effects / scale * [_rounding(own) for own in x.T])])
    if residual > min(RESIDUAL * y.std(), 1.2 * rounding + 1e-6 * y.std()):
        return []
    parts = np.flatnonzero(np.abs(effects) > max(residual, 1e-6 * y.std()))
    weights = (effects / scale)[parts]
    # Other weights are those of a law, or of a simulation without noise.
    is_sum = np.allclose(np.abs(weights), np.abs(weights[:1]), rtol=RESIDUAL, atol=0)
    is_mean = (weights > 0).all() and abs(weights.sum() - 1) < RESIDUAL / 4
    return parts.tolist() if is_sum or is_mean else []


def _rounding(values: np.ndarray) -> float:
    """The deviation of the error that the last written digit leaves. Whole numbers are taken as exact."""
    for digits in range(7):
        if (np.round(values, digits) == values).all():
            return 10.0**-digits / np.sqrt(12) if digits else 0.0
    return 0.0
