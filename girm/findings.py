"""The study's tests on anyone's DataFrame of scores. See docs/your-results.md."""

import math
import re
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from analysis.importers import comparisons
from analysis.importers.doubts import checked
from analysis.importers.scores import Layout, Scores, pivot
from analysis.inference.results import Array
from study.errors import InputError, expected_one_of

# A column of these, taken for an arm, would change a verdict silently.
LABELS = ("replicate", "seed", "run", "trial", "fold", "split", "index", "id", "unnamed: 0")

Names = Hashable | Sequence[Hashable]


@dataclass(frozen=True, eq=False)
class Finding:
    """A test's result. `print` gives it in words."""

    verdict: str
    """`supported`, `contradicted`, `equivalent`, `inconclusive` or `not testable`."""
    estimate: float
    """The best arm's mean gain, or τ."""
    interval: tuple[float, float]
    """Of the estimate."""
    p_two_sided: float
    """In a paired test, corrected for choosing among the arms."""
    fragile: bool
    """Whether the verdict is `inconclusive` because an arm collapsed."""
    arms: pd.DataFrame = field(repr=False)
    """A DataFrame with a row an arm."""
    statistics: dict[str, Any] = field(repr=False)
    """Every number of the test, with the keys of `girm test --json`."""
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def paired_test(
    scores: pd.DataFrame,
    baseline: Names,
    *,
    arm: Names = None,
    arm_column: Hashable = None,
    replicate_column: Names = None,
    score_column: Hashable = None,
    lower_is_better: bool = False,
    average: bool = False,
    drop_incomplete: bool = False,
    as_is: bool = False,
    alpha: float = 0.05,
    margin: float | None = None,
) -> Finding:
    """Does any arm beat `baseline`, or every baseline in a list? The options are those of `girm test`.

    A row is a replicate and a column an arm, unless the three `*_column` options say that a row is a run.
    """
    _check_levels(alpha, margin)
    _check_frame(scores, "scores")
    baselines, arms, replicates = (_several(names, scores) for names in (baseline, arm, replicate_column))
    if not baselines:
        raise InputError("expected at least one baseline")
    with _options_as_keywords():
        layout = Layout(
            baselines=[*map(str, baselines)],
            arms=[*map(str, arms)],
            arm_column=None if arm_column is None else str(arm_column),
            replicate_columns=[*map(str, replicates)],
            score_column=None if score_column is None else str(score_column),
            average=average,
            drop_incomplete=drop_incomplete,
            as_is=as_is,
        )
        if score_column is not None:
            _check_columns(scores, [arm_column, score_column, *replicates])
            labels = {str(name): _texts(scores[name]) for name in replicates}
            values = _numbers(scores[score_column], "scores")
            table = pivot("scores", _texts(scores[arm_column]), labels, values, None, layout)
            index = pd.Index(table.arms[len(baselines) :], name=arm_column)
        elif arm_column is not None:
            raise InputError("--arm-column also needs --replicate-column and --score-column")
        else:
            _check_columns(scores, [*baselines, *arms, *replicates])
            wide = scores.set_index(replicates) if replicates else scores
            wide = wide.iloc[:, layout.choose("scores", [*map(str, wide.columns)])]
            table = _row_a_replicate(wide, "scores", [*baselines, *arms])
            index = wide.columns[len(baselines) :]
        found = comparisons.paired(checked(table, layout), len(baselines), lower_is_better, alpha, margin)
    result = found.result
    by_arm = ("mean_difference", "median_difference", "p_greater", "p_greater_holm")
    frame = pd.DataFrame({name: getattr(result, name) for name in by_arm}, index=index)
    frame[["wins", "ties", "losses"]] = np.array(result.wins_ties_losses)
    return _finding(found, result.best_mean, bool(result.fragile), frame)


def concordance_test(
    scores: pd.DataFrame,
    against: pd.DataFrame,
    *,
    across_arms: bool = False,
    parameters: Mapping[Hashable, float] | pd.Series | None = None,
    alpha: float = 0.05,
    margin: float = 0.1,
) -> Finding:
    """Does `against` order the arms as `scores` does? Rows and columns match by label.

    `across_arms` takes the arms as a sample of a family. It may also hold each arm's `parameters` fixed.
    """
    if parameters is not None and not across_arms:
        raise InputError("`parameters=` goes with `across_arms=True`")
    _check_levels(alpha, margin)
    _check_frame(scores, "scores")
    _check_frame(against, "against")
    own = _row_a_replicate(scores, "scores")
    _row_a_replicate(against, "against")
    for axis, ours, theirs in zip(("row", "column"), scores.axes, against.axes, strict=True):
        if unmatched := ours.symmetric_difference(theirs, sort=False).tolist():
            raise InputError(f"the {axis} {unmatched[0]!r} is in only one of `scores` and `against`")
    other = _row_a_replicate(against.reindex_like(scores), "against")
    for table in (own, other):
        for row, arm in np.argwhere(~np.isfinite(table.values))[:1]:
            raise InputError(
                f"{table.source}: {table.label(row)} has no finite score for '{table.arms[arm]}'"
            )
    counts = None if parameters is None else _row_a_replicate(pd.DataFrame([dict(parameters)]), "parameters")
    with _options_as_keywords():
        test = partial(comparisons.correlation, counts=counts) if across_arms else comparisons.concordance
        found: comparisons.Comparison[Any] = test(own, other, alpha, margin)
    means = {"mean": own.values.mean(axis=0), "mean_against": other.values.mean(axis=0)}
    return _finding(found, found.result.tau, False, pd.DataFrame(means, index=scores.columns))


def _finding(found: comparisons.Comparison, estimate: float, fragile: bool, arms: pd.DataFrame) -> Finding:
    for message in found.warnings:
        warnings.warn(_as_keywords(message), stacklevel=3)
    result = found.result
    inference = (result.verdict, estimate, result.interval, result.p_two_sided, fragile)
    return Finding(*inference, arms, found.to_json(), _as_keywords(found.text()))


def _as_keywords(message: str) -> str:
    """The command's flags as a function's arguments. pandas does the work of two of them."""
    message = message.replace("--where COLUMN=VALUE", "DataFrame.query").replace("--ignore", "drop()")
    return re.sub(r"(?<![^\s(])--([a-z][a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}=`", message)


@contextmanager
def _options_as_keywords() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(_as_keywords(str(error))) from None


def _several(names: Names, table: pd.DataFrame) -> list[Hashable]:
    """One name or many. A tuple may be one column's."""
    if isinstance(names, str) or (isinstance(names, tuple) and names in table.columns):
        return [names]
    return [] if names is None else list(names) if isinstance(names, Iterable) else [names]


def _check_levels(alpha: float, margin: float | None) -> None:
    if not (0 < alpha < 1 and (margin is None or 0 < margin < math.inf)):
        raise InputError(
            f"expected alpha between 0 and 1 and a positive margin, not {alpha!r} and {margin!r}"
        )


def _check_frame(table: pd.DataFrame, name: str) -> None:
    if not isinstance(table, pd.DataFrame) or table.empty or table.shape[1] < 2:
        raise InputError(f"{name}: expected a DataFrame with a row a replicate and at least two columns")
    _check_unique(table.columns, name, "column")


def _check_unique(labels: pd.Index, name: str, axis: str) -> None:
    if labels.has_duplicates:
        raise InputError(f"{name}: the {axis} {labels[labels.duplicated()].tolist()[0]!r} is there twice")


def _check_columns(table: pd.DataFrame, names: Sequence[Hashable]) -> None:
    for name in names:
        if name not in table.columns:
            hint = ""
            if holding := [column for column, cells in table.items() if cells.isin([name]).any()]:
                hint = f". With a row a run, give arm_column={holding[-1]!r}"
                hint += ", --replicate-column and --score-column"
            known = expected_one_of(name, map(str, table.columns))
            raise InputError(f"scores: no column {name!r}: {known}{hint}")


def _row_a_replicate(table: pd.DataFrame, name: str, arms: Sequence[Hashable] = ()) -> Scores:
    """`arms` are known to be arms, whatever their names."""
    _check_unique(table.index, name, "row")
    for column in table.columns:
        if column not in arms and str(column).strip().casefold() in LABELS:
            raise InputError(f"{name}: {column!r} would be taken for an arm. Use set_index({column!r}).")
    values = np.column_stack([_numbers(column, name) for _, column in table.items()])
    labels = {str(table.index.name or ""): tuple(map(str, table.index))}
    return Scores(name, tuple(map(str, table.columns)), values, labels)


def _numbers(column: pd.Series, name: str) -> Array:
    if not pd.api.types.is_any_real_numeric_dtype(column):
        raise InputError(f"{name}: the column {column.name!r} holds {column.dtype}, not numbers")
    return column.to_numpy(float, na_value=np.nan)


def _texts(column: pd.Series) -> tuple[str, ...]:
    """With '' for a missing label."""
    codes, labels = pd.factorize(column)
    return tuple(np.array([*map(str, labels), ""], dtype=object)[codes])
