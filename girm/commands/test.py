"""`girm test`: the study's tests on anyone's table of scores."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from study.errors import InputError

PICTURES = (".png", ".pdf", ".svg")


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def test(
    table: Annotated[
        Path, typer.Argument(help="Text, Excel, Parquet or JSON: a row a replicate, or see --arm-column.")
    ],
    baseline: Annotated[
        list[str] | None, _option("NAME", "Test whether any arm beats this one. If repeated, all of them.")
    ] = None,
    rank: Annotated[bool, typer.Option("--rank", help="Rank the arms, and test every pair.")] = False,
    against: Annotated[
        Path | None, _option("TABLE", "Test whether this table orders the arms alike.")
    ] = None,
    across_arms: Annotated[
        bool, typer.Option("--across-arms", help="With --against: take the arms as a sample of a family.")
    ] = False,
    parameters: Annotated[
        Path | None,
        _option("TABLE", "With --across-arms: parameter counts to hold fixed, a column an arm."),
    ] = None,
    arm: Annotated[list[str] | None, _option("NAME", "Test only this arm. May be repeated.")] = None,
    replicate: Annotated[
        list[str] | None, _option("NAME", "Test only the replicates of this name, which may have wildcards.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        _option("NAME", "Leave out a column, an arm, a replicate or a 'line N'. May be repeated."),
    ] = None,
    arm_column: Annotated[
        str | None, _option("COLUMN", "Names the arms, in a table with a row a run or a row an arm.")
    ] = None,
    replicate_column: Annotated[
        list[str] | None, _option("COLUMN", "Pairs the runs: a seed, fold or data set. May be repeated.")
    ] = None,
    score_column: Annotated[str | None, _option("COLUMN", "Holds the scores, with a row a run.")] = None,
    where: Annotated[
        list[str] | None, _option("COLUMN=VALUE", "Read only such rows. May be repeated.")
    ] = None,
    average: Annotated[
        bool, typer.Option("--average", help="Average an arm's runs within a replicate.")
    ] = False,
    drop_incomplete: Annotated[
        bool, typer.Option("--drop-incomplete", help="Leave out the replicates that some arm lacks.")
    ] = False,
    lower_is_better: Annotated[
        bool | None,
        typer.Option(
            "--lower-is-better/--higher-is-better",
            help="Needed unless the scores are named like an accuracy, or have no name.",
            show_default=False,
        ),
    ] = None,
    folds: Annotated[
        int | None,
        _option("K", "The replicates are folds of K-fold cross-validation. 0: they are independent."),
    ] = None,
    as_is: Annotated[
        bool, typer.Option("--as-is", help="Test a table that looks mistaken, and say so beside the verdict.")
    ] = False,
    worksheet: Annotated[str | None, _option("NAME", "Of a workbook that has several.")] = None,
    decimal: Annotated[
        str | None, _option("MARK", "'.' or ',', where the numbers leave it in doubt.")
    ] = None,
    alpha: Annotated[float, typer.Option(help="The two-sided level.")] = 0.05,
    margin: Annotated[
        float | None,
        typer.Option(
            help="The smallest effect that matters. Default: 2 points, 0.02 in fractions, 0.1 in τ."
        ),
    ] = None,
    plot: Annotated[Path | None, _option("FILE", "Draw the gains or the ranks, as PNG, PDF or SVG.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Compare methods on your own table of scores."""
    if not 0 < alpha < 1:
        raise InputError(f"--alpha must be between 0 and 1, not {alpha:g}")
    if margin is not None and not 0 < margin < math.inf:
        raise InputError(f"--margin must be a positive number, not {margin:g}")
    if bool(baseline) + rank + (against is not None) != 1:
        raise InputError(
            "give one of --baseline NAME (paired test), --rank (Friedman's) or --against TABLE (concordance)"
        )
    if against and (plot or lower_is_better):
        raise InputError("--plot and --lower-is-better go with --baseline or --rank")
    if across_arms and not against:
        raise InputError("--across-arms goes with --against TABLE")
    if parameters and not across_arms:
        raise InputError("--parameters goes with --across-arms")
    if rank and margin is not None:
        raise InputError("--rank has no --margin")
    if plot and plot.suffix.lower() not in PICTURES:
        raise InputError(f"--plot: expected a file ending in {', '.join(PICTURES)}, not {plot}")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal: expected '.' or ',', not '{decimal}'")
    if bad := [condition for condition in where or [] if "=" not in condition]:
        raise InputError(f"--where: expected COLUMN=VALUE, not '{bad[0]}'")

    from study.files import outputs

    if plot:
        outputs.check_file(plot, "--plot")

    from analysis.importers import comparisons
    from analysis.importers.score_table import check_ignored, open_table, read_counts, read_scores
    from analysis.importers.scores import Layout, align
    from study.data.io.tables import Format

    layout = Layout(
        baselines=baseline or (),
        arms=arm or (),
        replicates=replicate or (),
        against=against is not None,
        ignore=ignore or (),
        arm_column=arm_column,
        replicate_columns=replicate_column or (),
        score_column=score_column,
        where=[(name.strip(), value.strip()) for name, _, value in (c.partition("=") for c in where or [])],
        average=average,
        drop_incomplete=drop_incomplete,
        as_is=as_is,
        lower_is_better=lower_is_better,
        folds=folds,
    )
    said = Format(worksheet, decimal)
    tables = [open_table(path, layout, said) for path in (table, against) if path]
    check_ignored(layout, tables)
    scores, *other = [read_scores(each, layout) for each in tables]
    found: Any
    if baseline:
        found = comparisons.paired(scores, layout, alpha, margin)
    elif rank:
        found = comparisons.ranks(scores, layout, alpha)
    else:
        comparisons.check_meaning(scores, layout)
        own, second = align(scores, *other)
        counts = read_counts(open_table(parameters, Layout(), said), own.arms) if parameters else None
        if across_arms:
            found = comparisons.correlation(own, second, alpha, margin, counts)
        else:
            found = comparisons.concordance(own, second, alpha, margin)

    if as_json or not sys.stdout.isatty():
        for caveat in found.caveats:
            print(f"warning: {caveat}", file=sys.stderr)
    print(json.dumps(found.to_json(), allow_nan=False) if as_json else found.text())
    if plot:
        from analysis.importers.plots import draw_paired, draw_ranks

        kind = plot.suffix[1:].lower()
        gains = comparisons.gains(scores, layout) if baseline else None
        picture = draw_ranks(found, kind) if gains is None else draw_paired(found, gains, kind)
        outputs.write_file(plot, picture, "--plot")
