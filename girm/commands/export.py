"""`girm export`: a store's records, for other tools."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from girm import folders
from girm.commands import options
from girm.protected import check_target
from study.errors import InputError, expected_one_of, say

FORMATS = ("csv", "parquet", "tensorboard")


def export(
    runs: options.Runs = None,
    profile: options.Profile = None,
    table: Annotated[
        str,
        typer.Option(
            help="The table to write: runs, metrics, selections, curves, verdicts or predictions. "
            "A study with further stages has their tables too."
        ),
    ] = "runs",
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Export only this experiment.")
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            "--format", help="csv, parquet or tensorboard. Default: csv, unless --out ends in .parquet."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The file to write, or for TensorBoard the folder. Default: standard output."),
    ] = None,
    plugins: options.Plugins = None,
    strategy: Annotated[
        str | None,
        typer.Option(
            help="Predict with the runs that this strategy selects. Default: the first hypothesis's."
        ),
    ] = None,
    arm: Annotated[str | None, typer.Option(help="Export the predictions of this arm only.")] = None,
    replicate: Annotated[
        int | None, typer.Option(help="Export the predictions of this replicate only.")
    ] = None,
    data: options.Data = None,
    device: Annotated[
        str, typer.Option(help="Where to compute the predictions: cpu, cuda or cuda:N.")
    ] = "cpu",
) -> None:
    """Export a study's records for other tools. By default, print a row for each run as CSV."""
    from analysis.tables.export import as_csv, write_csv, write_tensorboard
    from analysis.tables.tidy import named_experiments, tables
    from girm.api import Study
    from study.files import outputs
    from study.plugins import load as load_plugins

    if plugins:
        with redirect_stdout(sys.stderr):  # what a plugin prints must not spoil the table
            load_plugins(plugins)
    table = table.casefold()
    if table != "predictions" and (strategy, arm, replicate) != (None, None, None):
        raise InputError("--strategy, --arm and --replicate go with --table predictions")
    implied = "parquet" if out and out.suffix.casefold() == ".parquet" else "csv"
    form = (form or implied).casefold()
    if form not in FORMATS:
        raise InputError(f"--format: unknown '{form}': {expected_one_of(form, FORMATS)}")
    if form != "csv" and out is None:
        raise InputError(f"--format {form} needs --out")
    if form == "tensorboard" and table != "runs":
        raise InputError("TensorBoard takes the runs, with their curves. Leave --table out.")
    study = Study(folders.runs_folder(runs, profile), data=data)
    if table not in (*tables(), "predictions"):
        raise InputError(
            f"--table: unknown '{table}': {expected_one_of(table, [*study.table_names, 'predictions'])}"
        )
    contents = study.contents
    experiments = named_experiments(contents.protocol, experiment)
    if out:
        check_target("--out", out, contents.store.root, data, folder=form == "tensorboard")
    counts = study.status()["experiments"]
    pending = sum(counts[one.name]["pending"] for one in experiments)
    if pending:
        say(f"the study is unfinished; {pending:,} pending runs are left out")
    if out and form == "tensorboard":
        print(f"Wrote {write_tensorboard(contents, experiments, out):,} runs to {out}", file=sys.stderr)
        return
    with redirect_stdout(sys.stderr):
        if table == "predictions":
            rows = study.predictions(
                experiment, strategy=strategy, arm=arm, replicate=replicate, device=device
            )
        else:
            rows = study.table(table, experiment)
    if out:
        outputs.write_file(out, as_csv(rows) if form == "csv" else rows.to_parquet(index=False), "--out")
        print(f"Wrote {len(rows):,} rows to {out}", file=sys.stderr)
        return
    try:
        write_csv(rows, sys.stdout.buffer)
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has what it wanted. Python would flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
