"""What the results of every test share: the tolerance for ties, the check of input, and the JSON form."""

import math
from dataclasses import dataclass, fields
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BeforeValidator, PlainSerializer

Array = NDArray[np.float64]

TIE = 1e-9
"""Differences smaller than this are ties: 68.1 - 68.2 and 67.9 - 67.8 must cancel."""


def as_scores(values: ArrayLike, name: str) -> Array:
    """`values` as a finite [R, M] array. A vector is one column.

    A NaN compares false with everything, so it would come out of a permutation test as p = 0.
    """
    scores = np.asarray(values, dtype=np.float64)
    if scores.ndim == 1:
        scores = scores[:, None]
    if scores.ndim != 2 or scores.size == 0:
        raise ValueError(f"{name} must have shape [replicates, arms], not {list(scores.shape)}")
    if not np.isfinite(scores).all():
        raise ValueError(f"{name} must be finite; drop an incomplete replicate from every arm")
    return scores


def as_paired_scores(predictor: ArrayLike, outcome: ArrayLike) -> tuple[Array, Array]:
    """Two measures of the same arms in the same replicates, as finite [R, M] arrays."""
    left, right = as_scores(predictor, "predictor"), as_scores(outcome, "outcome")
    if left.shape != right.shape or left.shape[1] < 2:
        raise ValueError(
            f"predictor {list(left.shape)} and outcome {list(right.shape)} must have the same shape, "
            "with at least two arms"
        )
    return left, right


def zero_if_tied(values: ArrayLike) -> Array:
    """`values` with whatever ties with zero set to zero."""
    array = np.asarray(values, dtype=np.float64)
    return np.where(np.abs(array) < TIE, 0.0, array)


@dataclass(frozen=True)
class Result:
    """Base of the results, whose fields hold plain Python values. Any of them can be a pydantic field."""

    def to_json(self) -> dict[str, Any]:
        """The fields by name, fit for strict JSON: an infinite or undefined number is None."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}


def _plain(value: object) -> object:
    if isinstance(value, Result):
        return value.to_json()
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def _null_as(meaning: float) -> BeforeValidator:
    return BeforeValidator(lambda x: meaning if x is None else x, json_schema_input_type=float | None)


# JSON has one null for every number that is not finite. These types say which it stands for.
_NULLABLE = PlainSerializer(_plain, return_type=float | None)
Lower = Annotated[float, _null_as(-math.inf), _NULLABLE]
Upper = Annotated[float, _null_as(math.inf), _NULLABLE]
Statistic = Annotated[float, _null_as(math.nan), _NULLABLE]
Interval = tuple[Lower, Upper]
