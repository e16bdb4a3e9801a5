"""A recipe's store against what was published."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from analysis.evidence.grid import Grid, load
from girm.reproductions import Recipe, analytic, tables, unit_tests
from girm.reproductions.cells import Cell, lines
from girm.reproductions.figures import draw_figures
from girm.reproductions.folder import folder
from study.store.contents import Contents


def compare(recipe: Recipe, contents: Contents, reports: Path) -> tuple[dict[str, Any], list[str]]:
    """Write reproduction.json, cells.txt and, once every run is in, the figures.

    Returns the content of the first, and the lines to print.
    """
    protocol = contents.protocol
    grids = {experiment.name: load(contents, experiment) for experiment in protocol.experiments}
    finished = all(len(grid.replicates) == grid.experiment.replicates for grid in grids.values())
    cells = _cells(recipe, grids, protocol.seed)
    figures = draw_figures(recipe.name, grids, protocol) if finished else {}
    counts = Counter(cell.verdict for cell in cells)
    notes = protocol.interpretations + protocol.deviations
    explored = list(unit_tests.explored(grids)) if recipe.name == "linear-unit-tests" else []
    outcome = {
        "recipe": recipe.name,
        "form": protocol.profile,
        "protocol_hash": contents.locks[-1].protocol_hash,
        "finished": finished,
        "reproduced": finished and not counts["MISS"],
        "misses": counts["MISS"],
        "notes": notes,
        "cells": [cell.to_json() for cell in cells],
        "exploratory": [asdict(one) for one in explored],
        "figures": list(figures),
    }
    analytical = recipe.name == "mri-analytic"
    pending = f", and {counts['unfinished']} are unfinished" if counts["unfinished"] else ""
    text = [
        f"{recipe.name}, {protocol.profile} form: {protocol.title}",
        *(f"- {note}" for note in notes),
        "Ours is that of the worst start." if analytical else "Ours is the mean over seeds.",
        "",
        *lines(cells, "range" if analytical else "95% interval"),
        *(unit_tests.explored_lines(explored) if explored else ()),
        f"{counts['ok']} cells are within their tolerance, {counts['MISS']} miss it{pending}.",
    ]
    texts = {"reproduction.json": json.dumps(outcome, indent=1), "cells.txt": "\n".join([*text, ""])}
    folder(reports).write(figures | {name: content.encode() for name, content in texts.items()})
    return outcome, [*text, *(f"Figure: {reports / name}" for name in figures)]


def _cells(recipe: Recipe, grids: dict[str, Grid], seed: int) -> list[Cell]:
    if recipe.name == "mri-analytic":
        return list(analytic.cells(grids, seed))
    if recipe.name == "linear-unit-tests":
        return list(unit_tests.cells(grids))
    if recipe.name == "irm-cmnist":
        return list(tables.irm_cells(grids))
    return list(tables.mri_cells(grids))
