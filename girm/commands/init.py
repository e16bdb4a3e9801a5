"""`girm new` and `girm init`: a folder to start from."""

import json
import os
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from girm import folders
from girm.commands import options
from study.errors import InputError
from study.files.writing import write_whole

Folder = Annotated[
    Path, typer.Argument(help="The folder to write into. Default: the current one.", show_default=False)
]
SITES = {"north": 0.9, "south": 0.7, "west": 0.3}  # how often the shortcut agrees with the label
ROWS = 400


def new(
    folder: Folder = Path(),
    script: Annotated[
        bool, typer.Option("--script", help="Start from a training script, in place of a method.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write a short study of your own to edit: a protocol, made-up data and a method."""
    starter = files("girm") / "starter"
    names = ["protocol.yaml", "method.py"]
    if script:
        starter = starter / "script"
        names = ["protocol.yaml", "train.py"]
    contents = {name: (starter / name).read_bytes() for name in names}
    steps = {
        "girm plan": "check protocol.yaml, and see what it would run",
        "girm try erm": "train one run, and watch its loss",
        "girm run": "run the study and write its report; this freezes protocol.yaml, so edit it first",
        "girm audit": "trace the verdict to its runs",
    }
    _write(folder, contents | {"data.csv": _made_up_table()}, steps, as_json)


def init(folder: Folder = Path(), as_json: options.Json = False) -> None:
    """Write the G-IRM paper's whole protocol.yaml, to run as it is or to edit."""
    steps = {
        "girm plan --profile quick": "check protocol.yaml, and see what it would run",
        "girm run --profile smoke": "try every stage in seconds, on generated data",
        "girm run --profile quick": "run enough replicates to get verdicts",
    }
    _write(folder, {"protocol.yaml": folders.packaged_protocol().read_bytes()}, steps, as_json)


def _made_up_table() -> bytes:
    """Make rows in which `signal` predicts the label alike at every site, and `shortcut` does not."""
    from study.protocol.streams import stream

    lines = ["site,signal,shortcut,label"]
    for site, agreement in SITES.items():
        rng = stream("starter", site)
        sign = rng.choice([-1, 1], ROWS)
        signal = rng.normal(0.7 * sign)
        shortcut = rng.normal(sign * rng.choice([1, -1], ROWS, p=[agreement, 1 - agreement]), 0.3)
        lines += [
            f"{site},{a:.3f},{b:.3f},{int(y > 0)}" for a, b, y in zip(signal, shortcut, sign, strict=True)
        ]
    return "\n".join([*lines, ""]).encode()


def _write(folder: Path, contents: dict[str, bytes], steps: dict[str, str], as_json: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"expected a folder, and {folder} is a file")
    paths = {folder / name: content for name, content in contents.items()}
    for path, content in paths.items():
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content):
            raise InputError(f"{path} exists, and is left as it is. Move it away, or give another folder.")
    for path, content in paths.items():
        write_whole(path, content)
    if as_json:
        print(json.dumps({"protocol": str(folder / "protocol.yaml")}))
        return
    print(f"Wrote {', '.join(map(str, paths))}. Next:")
    if folder.resolve() != Path.cwd():
        print(f"  cd {shlex.quote(str(folder))}")
    for command, purpose in steps.items():
        print(f"  {command:{max(map(len, steps)) + 4}}# {purpose}")
