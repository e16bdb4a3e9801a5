"""`girm init`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from girm.commands import options
from study.errors import InputError
from study.store.files import write_whole


def init(
    folder: Annotated[
        Path, typer.Argument(help="Where to write it. Default: here.", show_default=False)
    ] = Path(),
    as_json: options.Json = False,
) -> None:
    """Write the study's protocol.yaml, to run as it is or to edit."""
    path, content = folder / "protocol.yaml", options.packaged_protocol().read_bytes()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"expected a folder, and {folder} is a file")
    if not write_whole(path, content) and path.read_bytes() != content:
        raise InputError(f"{path} exists, and is left as it is. Move it away, or give another folder.")
    if as_json:
        print(json.dumps({"protocol": str(path)}))
        return
    print(f"Wrote {path}. Next:")
    if folder.resolve() != Path.cwd():
        print(f"  cd {shlex.quote(str(folder))}")
    print("  girm plan --profile quick    # check it, and see the grid")
    print("  girm run --profile smoke     # every stage, on generated data")
    print("  girm run --profile quick     # enough replicates for verdicts")
