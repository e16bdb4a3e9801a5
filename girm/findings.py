"""The study's tests on anyone's DataFrame of scores. See docs/your-results.md."""

import math
import re
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.importers import comparisons
from analysis.importers.score_table import read_counts, read_scores
from analysis.importers.scores import Layout, Scores, align
from study.data.io.table_files import from_frame
from study.data.io.tables import Table
from study.errors import InputError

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
    higher_is_better: bool = False,
    folds: int | None = None,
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
    table = _table(scores, "scores")
    baselines, arms, replicates = (_several(names, scores) for names in (baseline, arm, replicate_column))
    if not baselines:
        raise InputError("expected at least one baseline")
    if lower_is_better and higher_is_better:
        raise InputError("expected only one of `lower_is_better=` and `higher_is_better=`")
    with _options_as_keywords():
        layout = Layout(
            baselines=[*map(str, baselines)],
            arms=[*map(str, arms)],
            arm_column=None if arm_column is None else str(arm_column),
            replicate_columns=[*map(str, replicates)] or ([] if arm_column else _index_names(scores)),
            score_column=None if score_column is None else str(score_column),
            average=average,
            drop_incomplete=drop_incomplete,
            as_is=as_is,
            lower_is_better=lower_is_better if lower_is_better or higher_is_better else None,
            folds=folds,
        )
        found = comparisons.paired(read_scores(table, layout), layout, alpha, margin)
    result = found.result
    index = pd.Index(found.arms, name=arm_column) if arm_column else _columns_named(scores, found.arms)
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
    folds: int | None = None,
    as_is: bool = False,
    alpha: float = 0.05,
    margin: float = 0.1,
) -> Finding:
    """Does `against` order the arms as `scores` does? Rows and columns match by label.

    `across_arms` takes the arms as a sample of a family. It may also hold each arm's `parameters` fixed.
    """
    if parameters is not None and not across_arms:
        raise InputError("`parameters=` goes with `across_arms=True`")
    _check_levels(alpha, margin)
    for name, frame in (("scores", scores), ("against", against)):
        if _table(frame, name) and frame.index.has_duplicates:
            raise InputError(f"{name}: the row {frame.index[frame.index.duplicated()][0]!r} is there twice")
    for axis, ours, theirs in zip(("row", "column"), scores.axes, against.axes, strict=True):
        if unmatched := ours.symmetric_difference(theirs, sort=False).tolist():
            raise InputError(f"the {axis} {unmatched[0]!r} is in only one of `scores` and `against`")
    tables = _table(scores, "scores"), _table(against.reindex_like(scores), "against")
    found: comparisons.Comparison[Any]
    with _options_as_keywords():
        layout = Layout(against=True, replicate_columns=_index_names(scores), as_is=as_is, folds=folds)
        own, other = align(read_scores(tables[0], layout), read_scores(tables[1], layout))
        comparisons.check_meaning(own, layout)
        if across_arms:
            found = comparisons.correlation(own, other, alpha, margin, _counts(parameters, own))
        else:
            found = comparisons.concordance(own, other, alpha, margin)
    means = {"mean": own.values.mean(axis=0), "mean_against": other.values.mean(axis=0)}
    return _finding(
        found, found.result.tau, False, pd.DataFrame(means, index=_columns_named(scores, own.arms))
    )


def _counts(parameters: Mapping[Hashable, float] | pd.Series | None, scores: Scores) -> np.ndarray | None:
    if parameters is None:
        return None
    return read_counts(_table(pd.DataFrame([dict(parameters)]), "parameters"), scores.arms)


def _finding(found: comparisons.Comparison, estimate: float, fragile: bool, arms: pd.DataFrame) -> Finding:
    for message in found.caveats:
        warnings.warn(_as_keywords(message), stacklevel=3)
    result = found.result
    inference = (result.verdict, estimate, result.interval, result.p_two_sided, fragile)
    return Finding(*inference, arms, found.to_json(), _as_keywords(found.text()))


def _as_keywords(message: str) -> str:
    """The command's flags as a function's arguments. pandas does the work of two of them."""
    message = (
        message.replace("give --ignore", "drop")
        .replace("--ignore", "drop")
        .replace("--as-is", "`as_is=True`")
    )
    message = message.replace("--where", "DataFrame.query on").replace("give --replicate ", "keep only ")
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


def _table(frame: pd.DataFrame, name: str) -> Table:
    if not isinstance(frame, pd.DataFrame) or frame.empty or frame.shape[1] < 2:
        raise InputError(f"{name}: expected a DataFrame with a row a replicate and at least two columns")
    table = from_frame(frame, Path(name))
    table.check_names()
    return replace(table, frame=table.frame.reset_index(drop=True))  # pandas counts from 0


def _index_names(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name in frame.index.names if name]


def _columns_named(frame: pd.DataFrame, names: Sequence[str]) -> pd.Index:
    places = {str(column).strip(): place for place, column in enumerate(frame.columns)}
    return frame.columns[[places[name] for name in names]]
