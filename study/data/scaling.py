"""Bringing features to a common scale, and finding a number that would spoil it."""

from collections.abc import Callable

import numpy as np

Scaling = Callable[[np.ndarray], np.ndarray]
CLIP = 3  # in spreads


def standardised(mean: np.ndarray, deviation: np.ndarray) -> Scaling:
    deviation = np.where(deviation <= 1e-12 * np.abs(mean), 1, deviation)  # constant, but for rounding
    return lambda x: ((x - mean) / deviation).astype(np.float32)


def robust(seen: np.ndarray) -> Scaling:
    """RealMLP's robust scaling and smooth clipping (Holzmüller et al. 2024), from [n, features] with gaps."""
    median, spread = np.array([_location(own[~np.isnan(own)]) for own in seen.T]).T

    def scaled(x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            z = ((x - median) / spread).clip(-1e30, 1e30)
        return (z / np.hypot(1, z / CLIP)).astype(np.float32)

    return scaled


def _location(values: np.ndarray) -> tuple[float, float]:
    """The median and the interquartile range, which is kept near the usual distance from the median.

    Where that range is zero, RealMLP takes half the whole one, which a single stray value would decide.
    """
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    away = np.abs(values - median)
    away = away[away > 1e-12 * abs(median)]
    if not len(away):
        return median, 1.0
    usual = np.quantile(away, 0.5, method="lower")
    return median, float(np.clip(high - low, usual / 2, 4 * usual))


def stray(values: np.ndarray, times: float) -> np.ndarray:
    """The places of the few values that are so many times further from the median than any other is."""
    known = values[~np.isnan(values)]
    away = np.abs(values - np.quantile(known, 0.5, method="lower")) if len(known) else known
    ranked = np.sort(away[away > 0])
    outer = ranked[(2 * len(ranked) - 1) // 3 :]
    jumps = np.flatnonzero(outer[1:] / times > outer[:-1])
    return np.flatnonzero(away > outer[jumps[0]]) if len(jumps) else jumps
