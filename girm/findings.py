"""The study's tests on anyone's scores. See docs/your-results.md."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from analysis.inference import concordance, paired, summaries
from study.errors import InputError, expected_one_of

# A column of these, taken for an arm, would change a verdict silently.
LABELS = ("replicate", "seed", "run", "trial", "fold", "split", "index", "id", "unnamed: 0")


@dataclass(frozen=True, eq=False)
class Finding:
    """A test's result. `print` gives it in words."""

    verdict: str
    estimate: float  # the best arm's mean gain, or τ
    interval: tuple[float, float]
    p_two_sided: float
    fragile: bool  # supported, but the mean gain is not established
    arms: pd.DataFrame = field(repr=False)  # a row an arm
    statistics: dict[str, Any] = field(repr=False)  # keys as in `girm test --json`
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def paired_test(
    scores: pd.DataFrame, baseline: Hashable, *, alpha: float = 0.05, margin: float = 2.0
) -> Finding:
    """Does any other column beat `baseline`? A row is a replicate and a column an arm, in points."""
    _check_levels(alpha, margin)
    table = _checked(scores, "scores")
    if baseline not in table.columns:
        raise InputError(
            f"scores: no column {baseline!r}: {expected_one_of(baseline, map(str, table.columns))}"
        )
    gains = table.drop(columns=[baseline]).sub(table[baseline].to_numpy(), axis="index")
    result = paired.paired_test(gains.to_numpy(), alpha=alpha, margin=margin)
    fractions = ["every score is within ±1, and the margin is in points"] * bool(
        table.abs().max(axis=None) <= 1 <= margin
    )
    _warn([*fractions, *summaries.size_warnings(result, alpha)])
    by_arm = ("mean_difference", "median_difference", "p_greater", "p_greater_holm")
    arms = pd.DataFrame({name: getattr(result, name) for name in by_arm}, index=gains.columns)
    arms[["wins", "ties", "losses"]] = np.array(result.wins_ties_losses)
    lines = summaries.describe_paired(result, str(baseline), [*map(str, gains.columns)], alpha, margin)
    return _finding(result, result.best_mean, bool(result.fragile), arms, lines)


def concordance_test(
    scores: pd.DataFrame, against: pd.DataFrame, *, alpha: float = 0.05, margin: float = 0.1
) -> Finding:
    """Does `against` (SDA's scores) order the arms as `scores` does? Rows and columns match by label."""
    _check_levels(alpha, margin)
    own, other = _checked(scores, "scores"), _checked(against, "against")
    for axis, ours, theirs in (("column", own.columns, other.columns), ("row", own.index, other.index)):
        if unmatched := ours.symmetric_difference(theirs, sort=False).tolist():
            raise InputError(f"the {axis} {unmatched[0]!r} is in only one of `scores` and `against`")
    other = other.reindex_like(own)
    result = concordance.concordance_test(other.to_numpy(), own.to_numpy(), alpha=alpha, margin=margin)
    _warn(summaries.size_warnings(result, alpha))
    arms = pd.DataFrame({"mean": own.mean(), "mean_against": other.mean()})
    lines = summaries.describe_concordance(result, [*map(str, own.columns)], alpha, margin)
    return _finding(result, result.tau, False, arms, lines)


def _finding(
    result: paired.PairedResult | concordance.ConcordanceResult,
    estimate: float,
    fragile: bool,
    arms: pd.DataFrame,
    lines: list[str],
) -> Finding:
    inference = (result.verdict, estimate, result.interval, result.p_two_sided, fragile)
    return Finding(*inference, arms, result.to_json(), "\n".join(lines))


def _check_levels(alpha: float, margin: float) -> None:
    if not (0 < alpha < 1 and 0 < margin < math.inf):
        raise InputError(
            f"expected alpha between 0 and 1 and a positive margin, not {alpha!r} and {margin!r}"
        )


def _checked(table: pd.DataFrame, name: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame) or table.empty or table.shape[1] < 2:
        raise InputError(f"{name}: expected a DataFrame with a row a replicate and at least two columns")
    for axis, labels in (("column", table.columns), ("row", table.index)):
        if labels.has_duplicates:
            raise InputError(f"{name}: the {axis} {labels[labels.duplicated()].tolist()[0]!r} is there twice")
    for column, values in table.items():
        if str(column).strip().casefold() in LABELS:
            raise InputError(f"{name}: {column!r} would be taken for an arm. Use set_index({column!r}).")
        if not pd.api.types.is_any_real_numeric_dtype(values):
            raise InputError(f"{name}: the column {column!r} holds {values.dtype}, not numbers")
        if missing := table.index[~np.isfinite(values.to_numpy(float, na_value=np.nan))].tolist():
            raise InputError(
                f"{name}: row {missing[0]!r} has no finite score for {column!r}. The tests are paired, "
                "so fill it in or drop the whole row."
            )
    return table.astype("float64")


def _warn(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
