"""`girm reproduce`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import girm
from girm import folders, reproductions
from girm.commands import options
from girm.commands.run import RESUME, resumable
from study.errors import InputError, RunError


def reproduce(
    name: Annotated[str | None, typer.Argument(help="Without it, the recipes are listed.")] = None,
    reduced: Annotated[bool, typer.Option("--reduced", help="The smaller form, for a CPU.")] = False,
    one_seed: Annotated[
        bool, typer.Option("--one-seed", help="The MRI paper's table 2 at its published size, arm by arm.")
    ] = False,
    runs: Annotated[Path | None, typer.Option(help="The run store. Default: runs/NAME[-FORM].")] = None,
    reports: Annotated[
        Path | None, typer.Option(help="For the cells and figures. Default: reports/NAME[-FORM].")
    ] = None,
    data: options.Data = None,
    device: options.Device = "auto",
    workers: Annotated[
        int | None, typer.Option(help="Default: one a core, or one a GPU.", min=1, max=4096)
    ] = None,
    max_minutes: Annotated[float | None, typer.Option(help="Stop cleanly after this long.", min=0)] = None,
    as_json: options.Json = False,
) -> None:
    """Run a published recipe, and set our numbers beside theirs. A miss exits with 1."""
    if name is None:
        _list(as_json)
        return
    recipe = reproductions.find(name)
    if reduced and not recipe.has_reduced_form:
        raise InputError(f"{recipe.name} has no reduced form: it takes under a minute as it is")
    if one_seed and (reduced or not recipe.has_one_seed_form):
        takers = " or ".join(one.name for one in reproductions.RECIPES.values() if one.has_one_seed_form)
        raise InputError(f"--one-seed: expected {takers}, without --reduced")
    form = "reduced" if reduced else "one-seed" if one_seed else "published"
    label = recipe.name if form == "published" else f"{recipe.name}-{form}"
    store, target = folders.runs_folder(runs, label), folders.reports_folder(reports, label)
    folders.check_folders(reports=target)
    from girm.reproductions.folder import check_folder

    check_folder(target)
    with resumable():
        where: dict[str, Any] = {"runs": store, "data": data, "device": device, "workers": workers}
        study = girm.run(recipe.protocol, form, **where, max_minutes=max_minutes, report=False)
        from girm.reproductions.compare import compare

        outcome, lines = compare(recipe, study.contents, target)
    print(json.dumps(outcome) if as_json else "\n".join(lines))
    if "failed" in study.contents.status.values():
        raise RunError(f"some work failed. `girm status --runs {store}` says why. {RESUME}")
    if not outcome["finished"]:
        raise RunError(f"stopped before the end. {RESUME}")
    if outcome["misses"]:
        raise RunError(f"{label} misses {outcome['misses']} of its published numbers")


def _list(as_json: bool) -> None:
    recipes = reproductions.RECIPES.values()
    if as_json:
        print(json.dumps({"recipes": [vars(one) | {"protocol": str(one.protocol)} for one in recipes]}))
    else:
        print("\n".join(f"{one.name:<19}{one.about}" for one in recipes))
