"""`girm import`: other tools' results, as tables for `girm test`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Turn another tool's results into tables for `girm test`.", no_args_is_help=True)


@app.command()
def domainbed(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The sweep's output folder.")],
    out: Annotated[Path, typer.Option(help="Where to write the tables.")] = Path("reports/domainbed"),
    skip_unfinished: Annotated[
        bool | None,
        typer.Option("--skip-unfinished/--count-unfinished", help="Leave out unfinished runs, or use them."),
    ] = None,
    allow_gaps: Annotated[bool, typer.Option("--allow-gaps", help="Accept missing runs.")] = False,
    split_by: Annotated[
        list[str] | None, typer.Option(metavar="SETTING", help="Give each value a column. Repeatable.")
    ] = None,
    tuned: Annotated[
        list[str] | None, typer.Option(metavar="SETTING", help="Select among its values. Repeatable.")
    ] = None,
    trial_key: Annotated[
        str, typer.Option(metavar="ARGUMENT", help="The argument of a run that numbers its replicate.")
    ] = "trial_seed",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Apply DomainBed's three selection rules to a sweep, and print its table with 95% intervals.

    The score is the selected checkpoint's `in` accuracy on the test environment. `training-domain` selects
    by the training environments' mean `out` accuracy; `leave-one-out` by the mean of each one's `in`
    accuracy in the run that also holds it out; `oracle` by the test environment's `out` accuracy at the
    last step. Ties go to the highest hyperparameter seed and then the earliest step, and a NaN ranks last.

    Unfinished runs, missing runs and a fixed setting that differs among the runs each stop the import.

    `--json` has `runs`, `unfinished`, `cells`, `tables` and `warnings`.
    """
    from analysis.importers.domainbed import printed, summarise, tabulate, write_tables
    from analysis.importers.sweeps import read_sweep

    sweep = read_sweep(folder, skip_unfinished, trial_key, split_by or (), tuned or ())
    scores, notes = tabulate(sweep, allow_gaps=allow_gaps)
    cells, tables = list(summarise(scores)), write_tables(scores, out)
    fate = "left out" if skip_unfinished else "counted"
    warnings = [*(f"unfinished run {name}: {fate}" for name in sweep.unfinished), *notes]
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if as_json:
        result = {
            "runs": len(sweep.runs),
            "unfinished": sweep.unfinished,
            "cells": [cell.to_json() for cell in cells],
            "tables": [str(path) for path in tables],
            "warnings": warnings,
        }
        print(json.dumps(result, allow_nan=False))
        return
    print("\n".join(printed(cells)))
    print("Mean ± DomainBed's error [95% t interval] (trial seeds). The oracle selects on the test domain.")
    print(f"{len(sweep.runs)} runs. Wrote {len(tables)} tables to {out}.")
    if len({cell.algorithm for cell in cells}) > 1:
        print("Compare algorithms with: girm test TABLE --baseline ALGORITHM")
