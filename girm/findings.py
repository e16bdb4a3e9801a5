"""The study's tests on anyone's DataFrame of scores. See docs/your-results.md."""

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
from analysis.importers.comparisons import Comparison, Thresholds
from analysis.importers.score_table import read_counts, read_scores
from analysis.importers.scores import Layout, align
from girm.texts import render
from study.data.io.table_files import from_frame
from study.data.io.tables import Table
from study.errors import InputError

Names = Hashable | Sequence[Hashable]
# The options of `girm test` that are no plain keyword in Python. pandas does the work of most.
IN_PYTHON = {
    "give --ignore": "drop",
    "--ignore": "drop",
    "--as-is": "`as_is=True`",
    "--where": "DataFrame.query on",
    "give --replicate ": "keep only ",
}


@dataclass(frozen=True, eq=False)
class Finding:
    """A test's result. `print` gives it in words."""

    verdict: str
    """`supported`, `contradicted`, `equivalent`, `inconclusive` or `not testable`."""
    estimate: float
    """The best arm's mean gain in a paired test, or Kendall's τ in a concordance test."""
    interval: tuple[float, float]
    """The confidence interval from which the verdict follows."""
    p_two_sided: float
    """The p-value. A paired test corrects it for the choice among several arms."""
    fragile: bool
    """Whether the verdict is `inconclusive` because an arm collapsed."""
    arms: pd.DataFrame = field(repr=False)
    """A DataFrame with a row for each arm."""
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

    Each row is a replicate and each column an arm. If each row is a run, give the three `*_column` options.
    """
    table = _table(scores, "scores")
    baselines = _as_list(baseline, scores)
    replicate_columns = _as_list(replicate_column, scores)
    if not replicate_columns and not arm_column:
        replicate_columns = _index_names(scores)
    if not baselines:
        raise InputError("expected at least one baseline")
    if lower_is_better and higher_is_better:
        raise InputError("expected only one of `lower_is_better=` and `higher_is_better=`")
    with _options_as_keywords():
        layout = Layout(
            baselines=baselines,
            arms=_as_list(arm, scores),
            arm_column=None if arm_column is None else str(arm_column),
            replicate_columns=replicate_columns,
            score_column=None if score_column is None else str(score_column),
            average=average,
            drop_incomplete=drop_incomplete,
            as_is=as_is,
            lower_is_better=lower_is_better if lower_is_better or higher_is_better else None,
            folds=folds,
        )
        found = comparisons.paired(read_scores(table, layout), layout, Thresholds(alpha, margin))
    result = found.result
    index = pd.Index(found.arms, name=arm_column) if arm_column else _columns_named(scores, found.arms)
    by_arm = ("mean_difference", "median_difference", "p_greater", "p_greater_holm")
    frame = pd.DataFrame({name: getattr(result, name) for name in by_arm}, index=index)
    frame[["wins", "ties", "losses"]] = np.array(result.wins_ties_losses)
    return _finding(found, result.best_mean, frame, fragile=bool(result.fragile))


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

    With `across_arms`, the question is whether that would hold for new arms like these. `parameters` then
    gives each arm's parameter count, for a second test that holds the model's size fixed.
    """
    if parameters is not None and not across_arms:
        raise InputError("`parameters=` goes with `across_arms=True`")
    first = _table(scores, "scores")
    _table(against, "against")
    _check_labels(scores, against)
    second = _table(against.reindex_like(scores), "against")
    found: Comparison[Any]
    with _options_as_keywords():
        thresholds = Thresholds(alpha, margin)
        layout = Layout(against=True, replicate_columns=_index_names(scores), as_is=as_is, folds=folds)
        own, other = align(read_scores(first, layout), read_scores(second, layout))
        comparisons.check_meaning(own, layout)
        counts = None
        if parameters is not None:
            counts = read_counts(_table(pd.DataFrame([dict(parameters)]), "parameters"), own.arms)
        if across_arms:
            found = comparisons.correlation(own, other, thresholds, counts)
        else:
            found = comparisons.concordance(own, other, thresholds)
    means = {"mean": own.values.mean(axis=0), "mean_against": other.values.mean(axis=0)}
    return _finding(found, found.result.tau, pd.DataFrame(means, index=_columns_named(scores, own.arms)))


def in_words(found: Comparison) -> str:
    """The text that `girm test` prints. Its first line is the verdict."""
    return render(f"test/{found.context['test']}", found=found, result=found.result, **found.context)


def _check_labels(scores: pd.DataFrame, against: pd.DataFrame) -> None:
    """Both must have the same rows and columns, and each row once."""
    for name, frame in (("scores", scores), ("against", against)):
        if frame.index.has_duplicates:
            raise InputError(f"{name}: the row {frame.index[frame.index.duplicated()][0]!r} is there twice")
    for axis, ours, theirs in zip(("row", "column"), scores.axes, against.axes, strict=True):
        if unmatched := ours.symmetric_difference(theirs, sort=False).tolist():
            raise InputError(f"the {axis} {unmatched[0]!r} is in only one of `scores` and `against`")


def _finding(found: Comparison, estimate: float, arms: pd.DataFrame, *, fragile: bool = False) -> Finding:
    for message in found.caveats:
        warnings.warn(_as_keywords(message), stacklevel=3)
    return Finding(
        verdict=found.result.verdict,
        estimate=estimate,
        interval=found.result.interval,
        p_two_sided=found.result.p_two_sided,
        fragile=fragile,
        arms=arms,
        statistics=found.to_json(),
        text=_as_keywords(in_words(found)),
    )


def _as_keywords(message: str) -> str:
    """Reword a message that names the command's options, so that it names a function's arguments."""
    for option, replacement in IN_PYTHON.items():
        message = message.replace(option, replacement)
    return re.sub(r"(?<![^\s(])--([a-z][a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}=`", message)


@contextmanager
def _options_as_keywords() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(_as_keywords(str(error))) from None


def _as_list(names: Names, table: pd.DataFrame) -> list[str]:
    """Accept no name, one or many. A tuple is one name if the table has such a column."""
    if names is None:
        return []
    is_column = isinstance(names, tuple) and names in table.columns
    if isinstance(names, str) or is_column or not isinstance(names, Iterable):
        return [str(names)]
    return [str(name) for name in names]


def _table(frame: pd.DataFrame, name: str) -> Table:
    if not isinstance(frame, pd.DataFrame) or frame.empty or frame.shape[1] < 2:
        raise InputError(
            f"{name}: expected a DataFrame with a row for each replicate and at least two columns"
        )
    table = from_frame(frame, Path(name))
    table.check_names()
    return replace(table, frame=table.frame.reset_index(drop=True))  # pandas counts from 0


def _index_names(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name in frame.index.names if name]


def _columns_named(frame: pd.DataFrame, names: Sequence[str]) -> pd.Index:
    places = {str(column).strip(): place for place, column in enumerate(frame.columns)}
    return frame.columns[[places[name] for name in names]]
