"""Labels with noise, and features that agree with them only so often."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field


def _spans_both_ends(points: int) -> int:
    if points == 1:
        raise ValueError("expected 0 for no sweep, or at least 2 points")
    return points


SweepPoints = Annotated[int, Field(ge=0, le=101), AfterValidator(_spans_both_ends)]


def agreeing(labels: np.ndarray, probability: float, classes: int, rng: np.random.Generator) -> np.ndarray:
    """Keeps each label with that probability, and otherwise draws one of the other classes."""
    other = (labels + rng.integers(1, classes, len(labels))) % classes
    return np.where(rng.random(len(labels)) < probability, labels, other)
