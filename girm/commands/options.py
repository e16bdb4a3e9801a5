"""Options that several commands share. None of them can change a result."""

from pathlib import Path
from typing import Annotated

import typer

ProtocolFile = Annotated[
    Path | None,
    typer.Argument(
        metavar="PROTOCOL",
        help="The YAML file that describes the study. Default: ./protocol.yaml, or else girm's own.",
    ),
]
Profile = Annotated[
    str | None,
    typer.Option(help="Which of the protocol's profiles to use. Default: its only one, or else quick."),
]
Runs = Annotated[Path | None, typer.Option(help="The folder that stores the runs. Default: runs/PROFILE.")]
Reports = Annotated[Path | None, typer.Option(help="The folder of the report. Default: reports/PROFILE.")]
Data = Annotated[
    Path | None, typer.Option(help="The folder of the data sets. Default: $GIRM_DATA, or else your cache.")
]
Device = Annotated[
    str, typer.Option(help="Where to compute: cpu, cuda, cuda:N, or auto for a GPU if there is one.")
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        metavar="FILE",
        help="A Python file that registers your own methods or other components. May be repeated.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the text.")]
