"""Labels with noise, and features that agree with them only so often."""

import numpy as np


def agreeing(labels: np.ndarray, probability: float, classes: int, rng: np.random.Generator) -> np.ndarray:
    """Each label with that probability, else one of the other classes. 1 / classes makes it independent."""
    other = (labels + rng.integers(1, classes, len(labels))) % classes
    return np.where(rng.random(len(labels)) < probability, labels, other)
