"""`girm test`: the study's tests on anyone's table of scores."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from study.errors import InputError

_Outcome = tuple[dict[str, Any], list[str]]


def test(
    table: Annotated[Path, typer.Argument(help="CSV or TSV: a row a replicate, a column an arm, in points.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Test whether any other column beats this one.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="SDA_TABLE", help="Test whether this table orders the arms alike.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. May be repeated.")
    ] = None,
    alpha: Annotated[float, typer.Option(help="The two-sided level.")] = 0.05,
    margin: Annotated[
        float | None, typer.Option(help="The smallest effect that matters. [default: 2 points, or 0.1 in τ]")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Run the paired or the concordance test on your own table. Higher scores are better."""
    if not 0 < alpha < 1:
        raise InputError(f"--alpha must be between 0 and 1, not {alpha:g}")
    if margin is not None and not 0 < margin < math.inf:
        raise InputError(f"--margin must be a positive number, not {margin:g}")
    if baseline is not None and against is None:
        result, lines = _paired(table, baseline, ignore or [], alpha, margin or 2.0)
    elif against is not None and baseline is None:
        result, lines = _concordance(table, against, ignore or [], alpha, margin or 0.1)
    else:
        raise InputError(
            "give either --baseline COLUMN (paired test) or --against SDA_TABLE (concordance test)"
        )
    for warning in result["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(json.dumps(result, allow_nan=False) if as_json else "\n".join(lines))


def _paired(table: Path, baseline: str, ignore: Sequence[str], alpha: float, margin: float) -> _Outcome:
    from analysis.importers.score_table import read_scores
    from analysis.inference.paired import paired_test
    from analysis.inference.summaries import describe_paired, size_warnings

    scores = read_scores(table, baseline=baseline, ignore=ignore)
    _check_ignored(ignore, scores.columns)
    result = paired_test(scores.values[:, 1:] - scores.values[:, :1], alpha=alpha, margin=margin)
    first, *arms = scores.arms
    warnings = [*scores.warnings, *size_warnings(result, alpha)]
    context = {"baseline": first, "arms": arms, "alpha": alpha, "margin": margin, "warnings": warnings}
    return {"test": "paired", **result.to_json(), **context}, describe_paired(
        result, first, arms, alpha, margin
    )


def _concordance(table: Path, against: Path, ignore: Sequence[str], alpha: float, margin: float) -> _Outcome:
    from analysis.importers.score_table import align, read_scores
    from analysis.inference.concordance import concordance_test
    from analysis.inference.summaries import describe_concordance, size_warnings

    girm, sda = align(read_scores(table, ignore=ignore), read_scores(against, ignore=ignore))
    _check_ignored(ignore, girm.columns + sda.columns)
    result = concordance_test(sda.values, girm.values, alpha=alpha, margin=margin)
    warnings = [*girm.warnings, *sda.warnings, *size_warnings(result, alpha)]
    context = {"arms": girm.arms, "alpha": alpha, "margin": margin, "warnings": warnings}
    lines = describe_concordance(result, girm.arms, alpha, margin)
    return {"test": "concordance", **result.to_json(), **context}, lines


def _check_ignored(ignore: Sequence[str], columns: Sequence[str]) -> None:
    from study.data.io.tables import name_key
    from study.errors import expected_one_of

    for name in ignore:
        if name_key(name) not in map(name_key, columns):
            raise InputError(f"--ignore: no column '{name}'; {expected_one_of(name, filter(None, columns))}")
