"""`girm audit`: from each verdict to its runs, and the checks of that chain."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from girm import folders
from girm.commands import options
from girm.commands.replay import retrain
from girm.protected import check_target
from study.errors import InputError, RunError


def audit(
    hypothesis: Annotated[
        str | None,
        typer.Argument(metavar="HYPOTHESIS", help="The hypothesis to trace. Default: all of them."),
    ] = None,
    runs: options.Runs = None,
    reports: options.Reports = None,
    profile: options.Profile = None,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Trace only this experiment, or this pool of experiments."),
    ] = None,
    brief: Annotated[bool, typer.Option("--brief", help="Print only the verdicts and the checks.")] = False,
    figures: Annotated[
        bool, typer.Option("--figures", help="Also draw the figures again, and compare them.")
    ] = False,
    replay: Annotated[
        int, typer.Option(metavar="N", min=0, help="Retrain N runs, and compare them with their records.")
    ] = 0,
    seed: Annotated[int, typer.Option(help="The seed that chooses which runs to retrain.")] = 0,
    bundle: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Pack the hypothesis's evidence into a zip file, for a reviewer."),
    ] = None,
    data: options.Data = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Trace each verdict to its runs, and check that the report follows from them.

    The exit status is 1 if a check finds a fault. Unless you name a hypothesis, only the runs of the baseline
    and the leading arm are listed. A prime may stand for a p in the name, so that H1' finds H1p.

    `--json` has `ok`, `faults`, `registration`, `protocol_hashes`, `fingerprint`, `bundle` and `limits`. Its
    `checks` have `name`, `state`, `claim`, `faults` and `notes`. Its `hypotheses` are those of results.json
    and their amended results, each with a `chain` that gives every replicate's `baselines` (the first also as
    `baseline`) and `arms`; in a pool, their runs are under `splits`. Its `replays` are as `girm replay`
    prints them.
    """
    if bundle and hypothesis is None:
        raise InputError("--bundle packs one hypothesis. Name it, as in: girm audit H1 --bundle H1.zip")

    from analysis.audit.terminal import printable
    from girm.auditing import Trail, report_folder
    from study.plugins import load as load_plugins
    from study.store.folder import Store

    if plugins:
        load_plugins(plugins)
    store = Store(folders.runs_folder(runs, profile))
    if bundle:
        check_target("--bundle", bundle, store.root, data)
    trail = Trail(store, report_folder(store, reports, profile), hypothesis, experiment, figures=figures)
    if replay:
        trail.replay(replay, seed, partial(retrain, data=data, device=device, plugin_files=plugins))
    if bundle:
        trail.write_bundle(bundle)
    faults = trail.audit.faults
    if as_json:
        print(json.dumps(trail.to_json()))
    else:
        lines = list(trail.lines(brief=brief))
        if bundle:
            lines.append(f"Bundle: {trail.bundle or 'not written, because of the faults'}")
        if not faults:
            lines.append("The audit found no fault.")
        typer.echo("\n".join(map(printable, lines)))
    if faults:
        more = f" (and {len(faults) - 1:,} more)" if len(faults) > 1 else ""
        raise RunError(printable(f"the audit failed. {faults[0]}{more}"))
