"""Finding copies of rows, and telling them from cases that are equal by chance."""

import hashlib

import numpy as np
import pandas as pd

SAMPLE_ROWS = 10_000  # from which a column's usual values are judged
BY_CHANCE = 0.1  # a row is a copy if independent columns would give it less often than this
TIMES_CHANCE = 4  # columns depend on each other, so chance gives more equal rows than it seems to
CUTS = 7  # places at which the columns are cut in two


def first_copies(x: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each of the `rows` of x, finds the first of them that has the same inputs and label."""
    hashes = [
        hashlib.sha256(x[row].tobytes() + label.tobytes()).digest()
        for row, label in zip(rows, labels, strict=True)
    ]
    _, first, same = np.unique(np.array(hashes), return_index=True, return_inverse=True)
    return rows[first][same]


def likely_by_chance(x: np.ndarray, rows: np.ndarray, labels: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Says whether the `asked` places among `rows` have values so common that whole rows must recur."""
    sample = _sample(len(rows))
    chance = np.full(len(asked), float(len(rows)))
    known, values = (np.column_stack([x[rows[at]], labels[at]]) for at in (sample, asked))
    different = np.unique(np.nan_to_num(known), axis=0)
    if any(len(np.unique(column)) >= max(10, 0.9 * len(different)) for column in different.T[:-1]):
        return np.zeros(len(asked), bool)  # a measurement so fine that it tells different rows apart
    for column, own in zip(np.sort(known, 0).T, values.T, strict=True):
        count = column.searchsorted(own, "right") - column.searchsorted(own, "left")
        chance *= count.clip(min=1) / len(column)
    return chance >= BY_CHANCE


def beyond_chance(x: np.ndarray, labels: np.ndarray) -> bool:
    """Whether more rows of x [n, features] are equal than chance explains.

    Two different cases may agree in their first columns, or in their last. From how often each happens
    among the rows of one label, we know how often both would.
    """

    def pairs(columns: np.ndarray) -> pd.Series:
        keys = pd.DataFrame(columns).assign(label=labels)
        counts = pd.Series(labels).groupby([labels, pd.util.hash_pandas_object(keys, index=False)]).size()
        return (counts * (counts - 1) / 2).groupby(level=0).sum()

    possible = pairs(x[:, :0]).clip(lower=1)
    equal = pairs(x).sum()
    cuts = np.unique(np.linspace(0, x.shape[1], CUTS + 2).astype(int))[1:-1]
    expected = [(pairs(x[:, :cut]) * pairs(x[:, cut:]) / possible).sum() for cut in cuts]
    return bool(expected) and equal > TIMES_CHANCE * max(expected) + 1


def _sample(rows: int) -> np.ndarray:
    return np.arange(0, rows, -(-rows // SAMPLE_ROWS))
