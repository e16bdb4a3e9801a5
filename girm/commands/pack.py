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
        str | None, typer.Option(metavar="X.Y", help="The other machine's Python. Default: this one's.")
    ] = None,
    machine: Annotated[
        str | None, typer.Option(help="Its `uname -m`, such as x86_64. Default: this one's.")
    ] = None,
    further: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="PACKAGE", help="One more wheel, without its own needs. Repeatable."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("girm.pyz"),
    data: options.Data = None,
    plugins: options.Plugins = None,
) -> None:
    """Pack girm, its small dependencies and a profile's data, for a Linux machine that has no network.

    There, `python girm.pyz COMMAND` stands for `girm COMMAND`. That machine must have torch, torchvision,
    NumPy, pandas, SciPy, scikit-learn, statsmodels, Matplotlib, PyArrow and Pillow. Copy your study's folder
    too, with any pretrained weights as a file in it.
    """
    from girm import packing
    from study.files import outputs
    from study.plugins import load
    from study.protocol.resolution.resolve import load_protocol

    python = python or "{}.{}".format(*sys.version_info)
    if not re.fullmatch(r"3\.\d+", python):
        raise InputError(f"--python: expected a version such as 3.12, not '{python}'")
    outputs.check_file(out, "--out")
    load(plugins or [])
    path, root = folders.protocol_file(protocol), folders.data_folder(data)
    profile = profile or folders.default_profile(path)
    target = packing.Target(python, machine or platform.machine(), further or ())
    content = packing.pack(load_protocol(path, profile, root), root, target)
    outputs.write_file(out, content, "--out")
    print(f"Wrote {out}, of {len(content) / 2**20:.1f} MiB. On the other machine:")
    command = [f"python{python}", out.name, "run", "--profile", profile, "--archive", f"{profile}.zip"]
    print(f"  {shlex.join(command)}")
