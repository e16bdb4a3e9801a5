"""What spoils a table without a word: copies of rows, a column that numbers them, and a stray huge number."""

import hashlib

import numpy as np

SAMPLE_ROWS = 10_000  # from which a column's usual values are judged
BY_CHANCE = 0.1  # a row is a copy if independent columns would give it less often than this
FAR, ABSURD = 1e4, 1e12  # times a column's usual distance from its median
LARGEST = float(np.finfo(np.float32).max)


def first_copies(x: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[n]: for each of the `rows` of x, the first of them with its inputs and its label."""
    hashes = [
        hashlib.sha256(x[row].tobytes() + label.tobytes()).digest()
        for row, label in zip(rows, labels, strict=True)
    ]
    _, first, same = np.unique(np.array(hashes), return_index=True, return_inverse=True)
    return rows[first][same]


def likely_by_chance(x: np.ndarray, rows: np.ndarray, labels: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """For the `asked` places among `rows`: whether their values are so common that whole rows must recur."""
    sample, chance = _sample(len(rows)), np.full(len(asked), float(len(rows)))
    known, values = (np.column_stack([x[rows[at]], labels[at]]) for at in (sample, asked))
    different = np.unique(np.nan_to_num(known), axis=0)
    if any(len(np.unique(column)) >= max(10, 0.9 * len(different)) for column in different.T[:-1]):
        return np.zeros(len(asked), bool)  # a measurement so fine that it tells different rows apart
    for column, own in zip(np.sort(known, 0).T, values.T, strict=True):
        count = column.searchsorted(own, "right") - column.searchsorted(own, "left")
        chance *= count.clip(min=1) / len(column)
    return chance >= BY_CHANCE


def numbers_rows(values: np.ndarray, domains: np.ndarray) -> bool:
    """Whether a column follows the order of the rows, or is a serial number: overall, or by domain."""

    def serial(own: np.ndarray) -> bool:
        own = own[~np.isnan(own)]
        count, steps = len(np.unique(own)), np.diff(own)
        if count < max(10, len(own) / 10):
            return False
        # As many measured whole numbers, in as narrow a range, would hold five equal pairs or more.
        distinct = count == len(own) and (own == np.rint(own)).all() and count**2 / 10 >= np.ptp(own) + 1
        return bool(distinct or (steps >= 0).all() or (steps <= 0).all())

    return serial(values) or all(serial(values[domains == domain]) for domain in np.unique(domains))


def furthest(x: np.ndarray, rows: np.ndarray) -> tuple[int, int, float]:
    """The row and column of the cell that stands out most, and by how many times its column's spread."""
    middle, spread = np.zeros(x.shape[1]), np.full(x.shape[1], np.inf)
    found = (int(rows[0]), 0, 0.0)
    with np.errstate(over="ignore"):
        for column, own in enumerate(x[rows[_sample(len(rows))]].astype(float).T):
            if len(own := own[~np.isnan(own)]):
                middle[column] = np.quantile(own, 0.5, method="lower")
                away = np.abs(own[own != middle[column]] - middle[column])
                lone = max(abs(middle[column]), 1)  # one cell is no measure of itself
                spread[column] = np.quantile(away, 0.9, method="lower") if len(away) > 1 else lone
        for chunk in np.array_split(rows, len(rows) // SAMPLE_ROWS + 1):
            block = x[chunk].astype(float)
            times = np.where(np.abs(block) > LARGEST, np.inf, np.nan_to_num(np.abs(block - middle) / spread))
            row, column = divmod(int(times.argmax()), x.shape[1])
            found = max(found, (int(chunk[row]), column, float(times.max())), key=lambda cell: cell[2])
    return found


def _sample(rows: int) -> np.ndarray:
    return np.arange(0, rows, -(-rows // SAMPLE_ROWS))
