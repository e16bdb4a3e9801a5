"""Options that several commands share, and their defaults. They choose where and how much, never what."""

import os
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_PROFILE = "quick"

ProtocolFile = Annotated[
    Path | None,
    typer.Argument(metavar="[PROTOCOL]", help="Default: ./protocol.yaml, else the packaged one."),
]
Profile = Annotated[str, typer.Option(help="The profile of the protocol.")]
Runs = Annotated[Path | None, typer.Option(help="The run store. Default: runs/PROFILE.")]
Reports = Annotated[Path | None, typer.Option(help="The report's folder. Default: reports/PROFILE.")]
Data = Annotated[Path | None, typer.Option(help="The data folder. Default: $GIRM_DATA, else your cache.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", help="A Python file that registers components. Repeatable.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


def packaged_protocol() -> Path:
    """The wheel holds the protocol in this package; a checkout, beside it."""
    package = Path(__file__).parent.parent
    inside = package / "protocol.yaml"
    return inside if inside.exists() else package.parent / "protocol.yaml"


def protocol_file(given: Path | None) -> Path:
    here = Path("protocol.yaml")
    return given or (here if here.exists() else packaged_protocol())


def runs_folder(given: Path | None, profile: str) -> Path:
    return given or Path("runs") / profile


def reports_folder(given: Path | None, profile: str) -> Path:
    """Pass the store's own profile, so that one study's report never replaces another's."""
    return given or Path("reports") / profile


def data_folder(given: Path | None) -> Path:
    import pooch

    return (given or Path(os.environ.get("GIRM_DATA") or pooch.os_cache("girm"))).expanduser().absolute()
