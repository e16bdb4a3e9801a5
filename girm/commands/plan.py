"""`girm plan`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from girm import folders
from girm.commands import options
from study.errors import InputError


def plan(
    protocol: options.ProtocolFile = None,
    profile: options.Profile = None,
    runs: options.Runs = None,
    data: options.Data = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Time a few steps, and predict how long the study takes.")
    ] = False,
    device: options.Device = "auto",
    power: Annotated[
        Path | None,
        typer.Option(
            metavar="PILOT_RUNS",
            help="Estimate from a pilot study what each test can find, and how many replicates it needs.",
        ),
    ] = None,
    effect: Annotated[
        float | None,
        typer.Option(help="The gain in points that --power should be able to find. Default: the margin."),
    ] = None,
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Check a protocol, and show what it would run.

    The plan lists the experiments and their arms, any data that is missing, and whether each test has
    enough replicates to reach a verdict. Nothing is frozen or stored.
    """
    if effect is not None and power is None:
        raise InputError("--effect goes with --power PILOT_RUNS")

    from girm.plans import Plan
    from study.plugins import load as load_plugins
    from study.protocol.resolution.resolve import load_protocol
    from study.store.folder import Store

    load_plugins(plugins or [])
    data = folders.data_folder(data)
    path = folders.protocol_file(protocol)
    profile = profile or folders.default_profile(path)
    defaults = Store(folders.runs_folder(runs, profile)).defaults()
    planned = Plan(load_protocol(path, profile, data, defaults), data)
    if power:
        planned.add_power(power, effect)
    if estimate:
        planned.add_estimate(device)
    print(json.dumps(planned.facts) if as_json else planned)
