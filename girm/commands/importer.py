"""`girm import`: other tools' results, as tables for `girm test`."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from analysis.importers.domainbed import Cell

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
    from analysis.importers.domainbed import summarise, tabulate, write_tables
    from analysis.importers.sweeps import read_sweep

    sweep = read_sweep(folder, skip_unfinished, trial_key, split_by or (), tuned or ())
    # What was said of unfinished runs also settles the gaps that they leave.
    scores, notes = tabulate(sweep, allow_gaps=allow_gaps or bool(sweep.unfinished))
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
    print("\n".join(_printed(cells)))
    print("Mean ± DomainBed's error [95% t interval] (trial seeds). The oracle selects on the test domain.")
    print(f"{len(sweep.runs)} runs. Wrote {len(tables)} tables to {out}.")
    if len({cell.algorithm for cell in cells}) > 1:
        print("Compare algorithms with: girm test TABLE --baseline ALGORITHM")


def _printed(cells: Sequence["Cell"]) -> Iterator[str]:
    from analysis.inference.summaries import aligned

    for (dataset, selection), block in groupby(cells, lambda cell: (cell.dataset, cell.selection)):
        found = {(cell.algorithm, cell.environment): cell for cell in block}
        names = list(dict.fromkeys(environment for _, environment in found))
        rows = [["", *names]]
        for algorithm in sorted({algorithm for algorithm, _ in found}):
            means, intervals = zip(*(_entry(found.get((algorithm, name))) for name in names), strict=True)
            rows += [[algorithm, *means], ["", *intervals]]
        yield from (f"{dataset}, {selection} selection", *aligned(rows), "")


def _entry(cell: "Cell | None") -> tuple[str, str]:
    if cell is None:
        return "missing", ""
    lower, upper = cell.interval
    if math.isinf(lower):
        return f"{cell.mean:.1f}", "no interval (1)"
    return f"{cell.mean:.1f} ± {cell.domainbed_error:.1f}", f"[{lower:.1f}, {upper:.1f}] ({len(cell.scores)})"
