"""Rows that are a function of the other rows, such as their mean. For columns, transpose the scores."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from analysis.importers.names import SUMMARY, says
from analysis.inference.results import Array

BY_CHANCE = 1e-3  # a sign counts only if an ordinary table shows it less often than this


def summaries(frame: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """The title of each of the first and last rows that is a function of the others, and that function."""
    values, count = frame.to_numpy(float)[:, :1000], len(frame)
    inner = np.flatnonzero([not says(SUMMARY, title) for title in frame.index])
    for row in [*range(count)] if count < 20 else [*range(10), *range(count - 10, count)]:
        if row not in inner:
            others, chance = values[inner], 1.0
        else:
            others, chance = values[inner[inner < row] if row else inner[1:]], BY_CHANCE
        is_edge = row not in inner or ((row == 0 or row >= count - 3) and count < 10_000)
        if is_edge and (function := function_of(values[row], others, chance)):
            yield frame.index[row], function


def function_of(row: Array, others: Array, chance: float) -> str | None:
    """What a row [m] is of other rows [n, m], as far as it is printed. A match does not count if an ordinary
    row would make it with more than this `chance`."""
    row, others = row[np.isfinite(row)], others[:, np.isfinite(row)]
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
    yield from (("mean", np.nanmean(rows, axis=0)), ("sum", np.nansum(rows, axis=0)), ("count", count))
    quantiles = np.nanquantile(rows, [0, 0.25, 0.5, 0.75, 1], axis=0)
    yield from zip(("minimum", "quartile", "median", "quartile", "maximum"), quantiles, strict=True)
    for deviation in (np.nanstd(rows, axis=0), np.nanstd(rows, axis=0, ddof=1)):
        yield from (("deviation", deviation), ("variance", deviation**2), ("error", deviation / count**0.5))
    for signed in (rows, -rows):
        best = signed == np.nanmax(signed, axis=1, keepdims=True)
        yield from (("wins", best.sum(axis=0)), ("wins", best[best.sum(axis=1) == 1].sum(axis=0)))
        yield "mean rank", pd.DataFrame(signed).rank(axis=1).mean().to_numpy()
        yield from (("difference", later - signed[0]) for later in signed[1:200])


def resolution(values: Array) -> float:
    """The place of the last decimal that any of them needs."""
    known = values[np.abs(values) < 1e9]
    return next((10.0**-at for at in range(7) if np.allclose(known, known.round(at), 0, 1e-11)), 1e-6)
