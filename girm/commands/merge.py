"""`girm merge`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

import girm
from girm import folders
from girm.commands import options
from study.errors import say


def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="STORE...", help="Folders or archives.")],
    runs: Annotated[
        Path | None,
        typer.Option("--runs", "--into", help="The store to make or add to. Default: runs/PROFILE."),
    ] = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Join the stores that `girm run --shard` or `girm run --archive` made on other machines.

    It changes only the target, which may be one of the sources, and keeps each source's lock in `merged/`.
    """
    from study.store.archive import opened
    from study.store.folder import Store
    from study.store.merge import merge as merge_stores

    with ExitStack() as stack:
        stores = [stack.enter_context(opened(source)) for source in sources]
        profile = stores[0].lock().protocol.profile
        if runs is None:
            folders.check_profile_name(profile, "--runs")
        target = Store(folders.runs_folder(runs, profile))
        merged = merge_stores(stores, target)
    for note in merged.notes:
        say(note)
    found = girm.Study(target.root, plugins or ()).status()
    if as_json:
        print(
            json.dumps(found | {"runs": str(target.root), "copied": merged.copied, "present": merged.present})
        )
        return
    print(f"Copied {merged.copied:,} shards into {target.root}; {merged.present:,} were there already.")
    if found["finished"]:
        print("The study is finished. `girm report` reports it.")
    else:
        pending = f"{found['pending']:,} runs and {found['followups']['pending']:,} follow-ups"
        print(f"{pending} are pending. Merge the other stores, or let `girm run` finish them.")
