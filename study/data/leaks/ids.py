"""Finding a feature that numbers the rows, and the harm that it would do."""

import numpy as np
import pandas as pd

from study.data.leaks.copies import beyond_chance

FEWEST_ROWS = 20
FEWEST_OF_A_DOMAIN = 32  # fewer may be the hours of a day, or the days of a month
ROWS_TO_A_GAP = 25  # so many measured whole numbers, at so narrow a spacing, would hold eight equal pairs
STANDARD_ERRORS = 4  # by which a correlation must exceed zero


def numbers_rows(values: np.ndarray, domains: np.ndarray) -> bool:
    """Whether each row has a serial number or a time of its own: overall, or within each domain."""

    def serial(own: np.ndarray, fewest: int) -> bool:
        own = own[~np.isnan(own)]
        if len(own) < fewest:
            return False
        steps = np.diff(own)
        distinct = np.unique(own)
        in_order = (steps >= 0).all() or (steps <= 0).all()
        # A table may be sorted by a measurement, but only a clock is also so far from zero.
        if in_order and len(distinct) >= 0.9 * len(own) and 10 * np.ptp(own) < np.abs(own).min():
            return True
        if len(distinct) < len(own) or (own != np.rint(own)).any():
            return False
        return bool(in_order or np.median(np.diff(distinct)) <= max(1, len(own) / ROWS_TO_A_GAP))

    by_domain = (serial(values[domains == domain], FEWEST_OF_A_DOMAIN) for domain in np.unique(domains))
    return serial(values, FEWEST_ROWS) or all(by_domain)


def harm_of_id(
    x: np.ndarray, column: int, labels: np.ndarray, targets: np.ndarray, domains: np.ndarray
) -> str | None:
    """What an id among the features x [n, features] does to a result. None if it is mere noise.

    targets [n, k] holds a regression's label or the classes' indicators.
    """
    ids = x[:, column]
    frame = pd.DataFrame(targets, dtype=float)
    within_domains = (frame - frame.groupby(domains).transform("mean")).to_numpy()
    if _follows(within_domains[np.lexsort([ids, domains])]) or _follows(within_domains[np.argsort(ids)]):
        return "its order gives the label away"
    if _follows(pd.get_dummies(domains).to_numpy(float)[np.argsort(ids)]):
        return "each domain has numbers of its own, which mean nothing in another"
    if beyond_chance(np.delete(x, column, 1), labels):
        return "it hides that some rows are copies of others"
    return None


def _follows(values: np.ndarray) -> bool:
    """Whether some column of [n, k] has a trend, or neighbours that are alike."""
    values = values[:, values.std(0) > 1e-9]
    z = (values - values.mean(0)) / values.std(0)
    rows = len(values)
    position = np.linspace(-np.sqrt(3), np.sqrt(3), rows)[:, None]
    for products in (z * position, -z * position, z[1:] * z[:-1]):
        # The second bound keeps two neighbours of a rare class from counting as evidence.
        error = np.maximum(1, np.sqrt((products**2).mean(0))) / np.sqrt(rows)
        if (products.mean(0) > STANDARD_ERRORS * error).any():
            return True
    return False
