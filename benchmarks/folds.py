"""Simulated cross-validations of two learners on one table, for the test that `girm test --folds` makes.

Each learner reads features of its own, so two with the same accuracy are equal in truth.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from analysis.inference.paired import Sides
from analysis.inference.results import Array
from benchmarks.shared_rows import FEATURES, verdict


def least_squares(x: Array, signs: Array, new: Array) -> Array:
    return np.sign(new @ np.linalg.solve(x.T @ x, x.T @ signs))


def nearest_neighbour(x: Array, signs: Array, new: Array) -> Array:
    return signs[cdist(new, x).argmin(axis=1)]


@dataclass(frozen=True)
class CrossValidation:
    folds: int
    repeats: int
    learner: Callable[[Array, Array, Array], Array] = least_squares
    accuracies: tuple[float, float] = (75, 75)  # of the best linear rules
    rows: int = 300

    def __call__(self, rng: Generator) -> dict[str, float]:
        signs = rng.choice([-1.0, 1.0], self.rows)
        gains = []
        signal = ndtri(np.divide(self.accuracies, 100)) / np.sqrt(FEATURES)
        tables = signal[:, None, None] * signs[:, None] + rng.standard_normal((2, self.rows, FEATURES))
        for _ in range(self.repeats):
            fold = rng.permutation(self.rows) % self.folds
            for test in (fold == number for number in range(self.folds)):
                hits = [self.learner(x[~test], signs[~test], x[test]) == signs[test] for x in tables]
                gains.append(100 * (hits[1].mean() - hits[0].mean()))
        return {
            "supported": verdict(Sides.of(gains, self.folds)) == "supported",
            "uncorrected": verdict(Sides.of(gains)) == "supported",
        }


NULLS = {
    "10 folds": CrossValidation(10, 1),
    "10 folds, nearest neighbour": CrossValidation(10, 1, nearest_neighbour),
    "5 folds, 3 times": CrossValidation(5, 3),
    "5 folds, 3 times, nearest neighbour": CrossValidation(5, 3, nearest_neighbour),
    "10 folds, 10 times": CrossValidation(10, 10),
    "10 folds, 10 times, nearest neighbour": CrossValidation(10, 10, nearest_neighbour),
}
EFFECTS = {"10 folds, 10 times, a gain of 10 points": CrossValidation(10, 10, accuracies=(75, 85))}
