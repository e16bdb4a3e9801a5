"""`girm reproduce`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import girm
from girm import folders, reproductions
from girm.commands import options
from girm.commands.run import RESUME, resumable
from study.errors import InputError, RunError


def reproduce(
    name: Annotated[
        str | None, typer.Argument(help="The recipe to run. Without one, the recipes are listed.")
    ] = None,
    reduced: Annotated[
        bool, typer.Option("--reduced", help="Run the recipe's smaller form, which suits a CPU.")
    ] = False,
    one_seed: Annotated[
        bool,
        typer.Option("--one-seed", help="Run one seed of the MRI paper's table 2, at its published size."),
    ] = False,
    runs: Annotated[
        Path | None, typer.Option(help="The folder that stores the runs. Default: runs/NAME[-FORM].")
    ] = None,
    reports: Annotated[
        Path | None, typer.Option(help="The folder of the comparison. Default: reports/NAME[-FORM].")
    ] = None,
    data: options.Data = None,
    device: options.Device = "auto",
    workers: Annotated[
        int | None,
        typer.Option(help="The number of processes. Default: one for each core or GPU.", min=1, max=4096),
    ] = None,
    max_minutes: Annotated[
        float | None, typer.Option(help="Stop cleanly after this many minutes.", min=0)
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Run a paper's experiment, and compare our numbers with the published ones.

    The exit status is 1 if a number is outside its tolerance.
    """
    if name is None:
        _list(as_json)
        return
    recipe = reproductions.find(name)
    if reduced and not recipe.has_reduced_form:
        raise InputError(f"{recipe.name} has no reduced form: it takes under a minute as it is")
    if one_seed and (reduced or not recipe.has_one_seed_form):
        takers = " or ".join(one.name for one in reproductions.RECIPES.values() if one.has_one_seed_form)
        raise InputError(f"--one-seed: expected {takers}, without --reduced")
    form = "published"
    if reduced:
        form = "reduced"
    elif one_seed:
        form = "one-seed"
    label = recipe.name if form == "published" else f"{recipe.name}-{form}"
    store = folders.runs_folder(runs, label)
    target = folders.reports_folder(reports, label)
    folders.check_folders(reports=target)
    from girm.reproductions.folder import check_folder

    check_folder(target)
    with resumable():
        study = girm.run(
            recipe.protocol,
            form,
            runs=store,
            data=data,
            device=device,
            workers=workers,
            max_minutes=max_minutes,
            report=False,
        )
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
