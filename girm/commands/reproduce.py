"""`girm reproduce`."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from girm import reproductions
from girm.commands import options
from girm.commands.run import RESUME, check_folders, choose_device
from study.errors import InputError, RunError
from study.scheduling import signals


def reproduce(
    name: Annotated[str | None, typer.Argument(help="Without it, the recipes are listed.")] = None,
    reduced: Annotated[bool, typer.Option("--reduced", help="The smaller form, for a CPU.")] = False,
    runs: Annotated[Path | None, typer.Option(help="The run store. Default: runs/NAME[-reduced].")] = None,
    reports: Annotated[
        Path | None, typer.Option(help="For the figures. Default: reports/NAME[-reduced].")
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
    deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes
    label = recipe.name + "-reduced" * reduced
    try:
        with signals.immediate():
            with signals.deferred():  # an exception inside torch's import can abort the process
                from study.scheduling.forkserver import start_forkserver

                start_forkserver()
                from girm.reproductions.compare import compare
                from study.freeze import freeze
                from study.protocol.resolve import load_protocol
                from study.scheduling.local import execute
                from study.store.contents import Contents
                from study.store.folder import Store

            store, folder = Store(options.runs_folder(runs, label)), options.data_folder(data)
            target = options.reports_folder(reports, label)
            check_folders(runs=store.root, reports=target)
            protocol = load_protocol(recipe.protocol, "reduced" if reduced else "published", folder)
            if store.exists() and store.lock().protocol != protocol:
                raise InputError(f"{store.root} holds another study than {label}. Give another --runs.")
            found = choose_device(store, device, None)
            freeze(store, protocol, folder, found)
            execute(store, folder, found, workers=workers, deadline=deadline)
            contents = Contents(store)
            outcome, lines = compare(recipe, contents, target)
    except signals.Interrupted as stop:
        print(f"girm: stopped. {RESUME}", file=sys.stderr)
        raise typer.Exit(stop.status) from None
    print(json.dumps(outcome) if as_json else "\n".join(lines))
    if "failed" in contents.status.values():
        raise RunError(f"some work failed. `girm status --runs {store.root}` says why. {RESUME}")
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
