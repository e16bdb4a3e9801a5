"""`girm pack`."""

import platform
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from girm import folders
from girm.commands import options
from study.errors import InputError


def pack(
    protocol: options.ProtocolFile = None,
    profile: options.Profile = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="X.Y", help="The other machine's version of Python. Default: this one's."),
    ] = None,
    machine: Annotated[
        str | None,
        typer.Option(help="The other machine's processor, as `uname -m` prints it. Default: this one's."),
    ] = None,
    further: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="PACKAGE",
            help="Also pack this package, without its dependencies. May be repeated.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("girm.pyz"),
    data: options.Data = None,
    plugins: options.Plugins = None,
) -> None:
    """Pack girm into one file, for a Linux machine that has no network.

    The file also holds girm's small dependencies, and the data and pretrained weights that the profile needs.
    On the other machine, `python girm.pyz COMMAND` stands for `girm COMMAND`. That machine must have torch,
    torchvision, NumPy, pandas, SciPy, scikit-learn, statsmodels, Matplotlib, PyArrow and Pillow. Copy your
    study's folder there too.
    """
    from girm import packing
    from study.files import outputs
    from study.plugins import load
    from study.protocol.resolution.resolve import load_protocol

    python = python or f"{sys.version_info.major}.{sys.version_info.minor}"
    if not re.fullmatch(r"3\.\d+", python):
        raise InputError(f"--python: expected a version such as 3.12, not '{python}'")
    outputs.check_file(out, "--out")
    load(plugins or [])
    path = folders.protocol_file(protocol)
    root = folders.data_folder(data)
    profile = profile or folders.default_profile(path)
    target = packing.Target(python, machine or platform.machine(), further or ())
    content = packing.pack(load_protocol(path, profile, root), path.parent, root, target)
    outputs.write_file(out, content, "--out")
    print(f"Wrote {out} ({len(content) / 2**20:.1f} MiB). Copy it with your study's folder, and run there:")
    command = [f"python{python}", out.name, "run", "--profile", profile, "--archive", f"{profile}.zip"]
    print(f"  {shlex.join(command)}")
