"""`girm export`: a store's records, for other tools."""

import os
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from girm import folders
from girm.commands import options
from study.errors import InputError, expected_one_of

FORMATS = ("csv", "parquet", "tensorboard")


def export(
    runs: options.Runs = None,
    profile: options.Profile = None,
    table: Annotated[
        str,
        typer.Option(help="runs, metrics, selections, adaptations, probes, curves, verdicts or predictions."),
    ] = "runs",
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Only this experiment.")] = None,
    form: Annotated[
        str | None,
        typer.Option("--format", help="csv, parquet or tensorboard. Default: csv, or as --out ends."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A file; for TensorBoard, a folder. Default: standard output.")
    ] = None,
    plugins: options.Plugins = None,
    strategy: Annotated[
        str | None, typer.Option(help="Predictions: whose selection. Default: the first hypothesis's.")
    ] = None,
    arm: Annotated[str | None, typer.Option(help="Predictions: only this arm.")] = None,
    replicate: Annotated[int | None, typer.Option(help="Predictions: only this replicate.")] = None,
    data: options.Data = None,
    device: Annotated[str, typer.Option(help="Predictions: cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Print a row a run as CSV, or write other tables and formats."""
    from analysis.export import as_csv, write_csv, write_tensorboard
    from analysis.tidy import named_experiments, tables
    from girm.api import Study
    from study.files import outputs
    from study.plugins import load as load_plugins

    if plugins:
        with redirect_stdout(sys.stderr):  # what a plugin prints must not spoil the table
            load_plugins(plugins)
    table = _one_of("--table", table, [*tables(), "predictions"])
    if table != "predictions" and (strategy, arm, replicate) != (None, None, None):
        raise InputError("--strategy, --arm and --replicate go with --table predictions")
    implied = "parquet" if out and out.suffix.casefold() == ".parquet" else "csv"
    form = _one_of("--format", form or implied, FORMATS)
    if form != "csv" and out is None:
        raise InputError(f"--format {form} needs --out")
    if form == "tensorboard" and table != "runs":
        raise InputError("TensorBoard takes the runs, with their curves. Leave --table out.")
    study = Study(folders.runs_folder(runs, profile), data=data)
    contents = study.contents
    experiments = named_experiments(contents.protocol, experiment)
    if out:
        check_target("--out", out, contents.store.root, data, folder=form == "tensorboard")
    if pending := sum(contents.progress[one.name].runs["pending"] for one in experiments):
        print(f"girm: the study is unfinished; {pending:,} pending runs are left out", file=sys.stderr)
    if out and form == "tensorboard":
        print(f"Wrote {write_tensorboard(contents, experiments, out):,} runs to {out}", file=sys.stderr)
        return
    with redirect_stdout(sys.stderr):
        if table == "predictions":
            rows = study.predictions(
                experiment, strategy=strategy, arm=arm, replicate=replicate, device=device
            )
        else:
            rows = tables()[table](contents, experiments)
    if out:
        outputs.write_file(out, as_csv(rows) if form == "csv" else rows.to_parquet(index=False), "--out")
        print(f"Wrote {len(rows):,} rows to {out}", file=sys.stderr)
        return
    try:
        write_csv(rows, sys.stdout.buffer)
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has what it wanted. Python would flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def check_target(option: str, target: Path, store: Path, data: Path | None, *, folder: bool = False) -> None:
    """Refuse, before any work, a place for output that is in the store or would lose a file."""
    from girm.protected import protect_inputs
    from study.files import outputs

    if target.resolve().is_relative_to(store.resolve()):
        raise InputError(f"{option}: {target} is inside the store, which only takes records. Name another.")
    if folder and target.exists() and not target.is_dir():
        raise InputError(f"{option}: {target} exists and is not a folder")
    if not folder:
        protect_inputs(Path("protocol.yaml"), folders.data_folder(data))  # it may not be registered yet
        outputs.check_file(target, option)


def _one_of(option: str, given: str, known: Iterable[str]) -> str:
    if given.casefold() not in known:
        raise InputError(f"{option}: unknown '{given}': {expected_one_of(given, known)}")
    return given.casefold()
