"""Rows that are a function of the other rows, such as their mean. For columns, transpose the scores."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from analysis.importers.names import SUMMARY, says
from analysis.inference.results import Array

BY_CHANCE = 1e-3  # a sign counts only if an ordinary table shows it less often than this


def summaries(frame: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Yield the title of each row that is a function of the others, with that function's name.

    Only the first and last ten rows are tried. Unless its title says that it is a summary, a row must be the
    first or one of the last three, and match better than by chance.
    """
    values = frame.to_numpy(float)[:, :1000]
    count = len(frame)
    ordinary = np.flatnonzero([not says(SUMMARY, title) for title in frame.index])
    tried = range(count) if count < 20 else [*range(10), *range(count - 10, count)]
    for row in tried:
        function = None
        if row not in ordinary:
            function = function_of(values[row], values[ordinary], 1.0)
        elif (row == 0 or row >= count - 3) and count < 10_000:
            others = ordinary[1:] if row == 0 else ordinary[ordinary < row]
            function = function_of(values[row], values[others], BY_CHANCE)
        if function:
            yield frame.index[row], function


def function_of(row: Array, others: Array, chance: float) -> str | None:
    """Name the function of other rows [n, m] that gives a row [m], to its printed digits.

    A match does not count if an ordinary row would make it with more than this `chance`.
    """
    others = others[:, np.isfinite(row)]
    row = row[np.isfinite(row)]
    is_plain = len({*row}) == 1 or (others == row).all(axis=1).any()  # as a constant arm, or a twin, is
    if len(others) < 2 or not len(row) or (chance < 1 and is_plain):
        return None
    tolerance = 0.501 * resolution(row) + 0.6 * resolution(others) / np.sqrt(len(others))
    with warnings.catch_warnings(action="ignore"):  # of gaps, and of huge scores
        spread = np.maximum(np.nanstd(others, axis=0, ddof=1), tolerance)
        near = np.abs(row - np.nanmean(others, axis=0)) < 10 * spread
        each = np.maximum(np.minimum(1, tolerance / spread), np.mean(others == row, axis=0))
        if np.prod(each) > chance and near.any():
            return None
        for name, values in _functions(others):
            if (np.abs(values - row) <= tolerance * (len(others) if name == "sum" else 1)).all():
                return name
    return None


def _functions(rows: Array) -> Iterator[tuple[str, Array]]:
    count = np.isfinite(rows).sum(axis=0)
    yield "mean", np.nanmean(rows, axis=0)
    yield "sum", np.nansum(rows, axis=0)
    yield "count", count
    quantiles = np.nanquantile(rows, [0, 0.25, 0.5, 0.75, 1], axis=0)
    yield from zip(("minimum", "quartile", "median", "quartile", "maximum"), quantiles, strict=True)
    for deviation in (np.nanstd(rows, axis=0), np.nanstd(rows, axis=0, ddof=1)):
        yield "deviation", deviation
        yield "variance", deviation**2
        yield "error", deviation / count**0.5
    for signed in (rows, -rows):
        best = signed == np.nanmax(signed, axis=1, keepdims=True)
        yield "wins", best.sum(axis=0)
        yield "wins", best[best.sum(axis=1) == 1].sum(axis=0)  # without ties
        yield "mean rank", pd.DataFrame(signed).rank(axis=1).mean().to_numpy()
        yield from (("difference", later - signed[0]) for later in signed[1:200])


def resolution(values: Array) -> float:
    """Return the place of the last decimal that any of the values needs, such as 0.01."""
    known = values[np.abs(values) < 1e9]
    return next((10.0**-at for at in range(7) if np.allclose(known, known.round(at), 0, 1e-11)), 1e-6)
