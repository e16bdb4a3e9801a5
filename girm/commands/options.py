"""Options that several commands share. They choose where and how much, never what."""

from pathlib import Path
from typing import Annotated

import typer

ProtocolFile = Annotated[
    Path | None,
    typer.Argument(metavar="PROTOCOL", help="Default: ./protocol.yaml, else the packaged one."),
]
Profile = Annotated[str | None, typer.Option(help="Default: the protocol's only one, else quick.")]
Runs = Annotated[Path | None, typer.Option(help="The run store. Default: runs/PROFILE.")]
Reports = Annotated[Path | None, typer.Option(help="The report's folder. Default: reports/PROFILE.")]
Data = Annotated[Path | None, typer.Option(help="The data folder. Default: $GIRM_DATA, else your cache.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="A Python file that registers components. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
