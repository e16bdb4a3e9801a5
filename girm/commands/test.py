"""`girm test`: the study's tests on anyone's table of scores."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from girm.commands import options
from study.errors import InputError

PICTURES = (".png", ".pdf", ".svg")


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def test(
    table: Annotated[Path, typer.Argument(help="A text, Excel, Parquet or JSON file of scores.")],
    baseline: Annotated[
        list[str] | None,
        _option(
            "NAME", "Test whether any other arm beats this one. If it is repeated, an arm must beat all."
        ),
    ] = None,
    rank: Annotated[bool, typer.Option("--rank", help="Rank the arms, and test every pair.")] = False,
    against: Annotated[
        Path | None, _option("TABLE", "Test whether this second table puts the arms in the same order.")
    ] = None,
    across_arms: Annotated[
        bool,
        typer.Option(
            "--across-arms",
            help="With --against, ask whether the agreement would hold for new arms like these.",
        ),
    ] = False,
    parameters: Annotated[
        Path | None,
        _option(
            "TABLE",
            "With --across-arms, hold the model's size fixed. The table has each arm's parameter count.",
        ),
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
        str | None, _option("COLUMN", "The column that names the arms, if each row is a run or an arm.")
    ] = None,
    replicate_column: Annotated[
        list[str] | None,
        _option(
            "COLUMN", "The column that pairs the runs, such as a seed, fold or data set. May be repeated."
        ),
    ] = None,
    score_column: Annotated[
        str | None, _option("COLUMN", "The column of the scores, if each row is a run.")
    ] = None,
    where: Annotated[
        list[str] | None, _option("COLUMN=VALUE", "Read only the rows with this value. May be repeated.")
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
            help="Say which scores are better. This is needed unless they are named like an "
            "accuracy, or have no name.",
            show_default=False,
        ),
    ] = None,
    folds: Annotated[
        int | None,
        _option(
            "K",
            "Say that the replicates are folds of K-fold cross-validation, or with 0 "
            "that they are independent.",
        ),
    ] = None,
    as_is: Annotated[
        bool, typer.Option("--as-is", help="Test a table that looks mistaken, and say so beside the verdict.")
    ] = False,
    worksheet: Annotated[
        str | None, _option("NAME", "The worksheet to read, if the workbook has several.")
    ] = None,
    decimal: Annotated[
        str | None, _option("MARK", "The decimal mark, '.' or ',', if the numbers leave it in doubt.")
    ] = None,
    alpha: Annotated[float, typer.Option(help="The significance level of the two-sided test.")] = 0.05,
    margin: Annotated[
        float | None,
        typer.Option(
            help="The smallest effect that matters. "
            "Default: 2 for percentages, 0.02 for fractions, 0.1 for Kendall's τ."
        ),
    ] = None,
    plot: Annotated[Path | None, _option("FILE", "Draw the gains or the ranks, as PNG, PDF or SVG.")] = None,
    as_json: options.Json = False,
) -> None:
    """Compare methods on your own table of scores.

    Each row of the table is a replicate, such as a seed, and each column is an arm, such as a method. For a
    table in which each row is a run, give --arm-column, --replicate-column and --score-column.

    Choose the test with one of --baseline, --rank and --against.
    """
    if plot and against:
        raise InputError("--plot goes with --baseline or --rank")
    if plot and plot.suffix.lower() not in PICTURES:
        raise InputError(f"--plot: expected a file ending in {', '.join(PICTURES)}, not {plot}")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal: expected '.' or ',', not '{decimal}'")

    from analysis.importers.comparisons import Thresholds
    from analysis.importers.files import Question, compare
    from analysis.importers.scores import Layout
    from girm.findings import in_words
    from study.data.io.tables import Format
    from study.files import outputs

    layout = Layout(
        baselines=baseline or (),
        arms=arm or (),
        replicates=replicate or (),
        against=against is not None,
        ignore=ignore or (),
        arm_column=arm_column,
        replicate_columns=replicate_column or (),
        score_column=score_column,
        where=[_condition(text) for text in where or ()],
        average=average,
        drop_incomplete=drop_incomplete,
        as_is=as_is,
        lower_is_better=lower_is_better,
        folds=folds,
    )
    question = Question(table, layout, Thresholds(alpha, margin), rank, against, across_arms, parameters)
    if plot:
        outputs.check_file(plot, "--plot")
    found = compare(question, Format(worksheet, decimal))
    text = in_words(found)
    if as_json or not sys.stdout.isatty():
        for caveat in found.caveats:
            print(f"warning: {caveat}", file=sys.stderr)
    print(json.dumps(found.to_json(), allow_nan=False) if as_json else text)
    if plot:
        from analysis.importers.plots import draw

        verdict = text.splitlines()[0]
        outputs.write_file(plot, draw(found, verdict, plot.suffix[1:].lower()), "--plot")


def _condition(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--where: expected COLUMN=VALUE, not '{text}'")
    return column.strip(), value.strip()
