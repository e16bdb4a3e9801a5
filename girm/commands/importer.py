"""`girm import`: other tools' results, as tables for `girm test`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from girm.commands import options

app = typer.Typer(help="Turn another tool's results into tables for `girm test`.", no_args_is_help=True)


@app.command()
def domainbed(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The sweep's output folder.")],
    out: Annotated[Path, typer.Option(help="Where to write the tables.")] = Path("reports/domainbed"),
    skip_unfinished: Annotated[
        bool | None,
        typer.Option("--skip-unfinished/--count-unfinished", help="Leave out unfinished runs, or use them."),
    ] = None,
    allow_gaps: Annotated[
        bool, typer.Option("--allow-gaps", help="Select among the runs that exist, though some are missing.")
    ] = False,
    split_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SETTING", help="Treat each value of this setting as its own algorithm. May be repeated."
        ),
    ] = None,
    tuned: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SETTING", help="Select among this setting's values, as in a search. May be repeated."
        ),
    ] = None,
    trial_key: Annotated[
        str, typer.Option(metavar="ARGUMENT", help="The argument of a run that numbers its replicate.")
    ] = "trial_seed",
    as_json: options.Json = False,
) -> None:
    """Apply DomainBed's three selection rules to a sweep, and print its table with 95% intervals.

    The score is the selected checkpoint's `in` accuracy on the test environment. `training-domain` selects
    by the training environments' mean `out` accuracy; `leave-one-out` by the mean of each one's `in`
    accuracy in the run that also holds it out; `oracle` by the test environment's `out` accuracy at the
    last step. Ties go to the highest hyperparameter seed and then the earliest step, and a NaN ranks last.

    Unfinished runs, missing runs and a fixed setting that differs among the runs each stop the import.

    `--json` has `runs`, `unfinished`, `cells`, `tables` and `warnings`.
    """
    from analysis.importers.domainbed import import_sweep
    from analysis.importers.sweeps import read_sweep
    from girm.texts import render

    sweep = read_sweep(folder, skip_unfinished, trial_key, split_by or (), tuned or ())
    imported = import_sweep(sweep, out, allow_gaps=allow_gaps)
    for warning in imported.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if as_json:
        print(json.dumps(imported.to_json(), allow_nan=False))
    else:
        print(render("domainbed", imported=imported, out=out))
