"""`girm audit`: from each verdict to its runs, and the checks of that chain."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from girm import folders
from girm.commands import options
from girm.commands.export import check_target
from girm.commands.replay import replay_json, replay_lines, retrain
from study.errors import InputError, RunError

if TYPE_CHECKING:
    from analysis.audit import Audit, Check
    from study.protocol.schema import Protocol
    from study.replay.retraining import Replay
    from study.store.folder import Store


def audit(
    hypothesis: Annotated[
        str | None, typer.Argument(metavar="HYPOTHESIS", help="As the protocol names it. Default: all.")
    ] = None,
    runs: options.Runs = None,
    reports: options.Reports = None,
    profile: options.Profile = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Trace only this one.")] = None,
    brief: Annotated[bool, typer.Option("--brief", help="Only the verdicts and the checks.")] = False,
    figures: Annotated[bool, typer.Option("--figures", help="Also draw the figures again.")] = False,
    replay: Annotated[int, typer.Option(metavar="N", min=0, help="Retrain N runs and compare.")] = 0,
    seed: Annotated[int, typer.Option(help="Chooses the runs to retrain.")] = 0,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Pack the hypothesis's evidence into a zip.")
    ] = None,
    data: options.Data = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Trace each verdict to its runs, and check that chain. Exits 1 on a fault.

    Without a hypothesis, only the runs of the baseline and the leading arm are listed. H1' and H1'' may
    stand for H1p and H1pp, and `--experiment` may name a pool.

    `--json` has `ok`, `faults`, `registration`, `protocol_hashes`, `fingerprint`, `bundle` and `limits`. Its
    `checks` have `name`, `state`, `claim`, `faults` and `notes`. Its `hypotheses` are those of results.json
    and their amended results, each with a `chain` that gives every replicate's `baselines` (the first also as
    `baseline`) and `arms`; in a pool, their runs are under `splits`. Its `replays` are as `girm replay`
    prints them.
    """
    if bundle and hypothesis is None:
        raise InputError("--bundle packs one hypothesis. Name it, as in: girm audit H1 --bundle H1.zip")

    from analysis import audit as auditing
    from analysis.audit import chain, terminal
    from analysis.audit.bundle import pack
    from analysis.tidy import named_experiments
    from study.files import outputs
    from study.plugins import load as load_plugins
    from study.store.folder import Store

    if plugins:
        load_plugins(plugins)
    store = Store(folders.runs_folder(runs, profile))
    if bundle:
        check_target("--bundle", bundle, store.root, data)
    names: list[str] = []
    if protocols := _readable_protocols(store):
        protocol = protocols[-1]
        hypothesis = None if hypothesis is None else chain.named_hypothesis(protocols, hypothesis)
        names, profile = [one.name for one in named_experiments(protocol, experiment)], protocol.profile
    found = auditing.audit(
        store, folders.reports_folder(reports, profile or store.root.name), figures=figures
    )
    contents, results = found.contents, found.results
    traced: list[chain.Chain] = []
    with found.blaming("selection", "the chain cannot be followed"):
        traced = chain.chains(results, hypothesis, names if experiment else None) if results else []
    if results and hypothesis and not traced and not found.faults:
        raise InputError(
            f"{hypothesis} does not apply to {experiment or 'any experiment'}: its arms are absent"
        )
    replays: list[Replay] = []
    found.add(auditing.Check("replay", notes=[] if replay else ["--replay N retrains N runs and compares"]))
    if replay and contents and results:
        try:
            chosen = chain.runs_to_replay(contents, traced, names, replay, seed)
            replays = retrain(contents, chosen, data, device, plugins)
            _judge(replays, found.checks["replay"])
        except RunError as error:
            found.checks["replay"].faults.append(str(error))
    packed = None
    if bundle and contents and results and not found.faults:
        outputs.write_file(packed := bundle, pack(contents, results, traced), "--bundle")
    if as_json:
        extra = {
            "hypotheses": [one.to_json() for one in traced],
            "replays": [*map(replay_json, replays)],
            "bundle": packed and str(packed),
        }
        print(json.dumps(_summary(found) | extra | {"limits": auditing.LIMITS}))
    else:
        lines = list(terminal.lines(found, traced, every_arm=hypothesis is not None, brief=brief))
        lines += [f"Bundle: {packed or 'not written, because of the faults'}"] if bundle else []
        lines += [] if found.faults else ["The audit found no fault."]
        typer.echo("\n".join(map(terminal.printable, lines)))
    if found.faults:
        more = f" (and {len(found.faults) - 1:,} more)" if len(found.faults) > 1 else ""
        raise RunError(terminal.printable(f"the audit failed. {found.faults[0]}{more}"))


def _readable_protocols(store: "Store") -> list["Protocol"]:
    """None if a lock is damaged or gone, which the audit then reports."""
    try:
        return [lock.protocol for lock in store.locks()] if store.exists() else []
    except RunError:
        return []


def _judge(replays: list["Replay"], check: "Check") -> None:
    """On another setup a difference is shown and is no fault, but then the check is not passed either."""
    for one in replays:
        summary, *details = replay_lines(one)
        if one.contradicts:
            check.faults.append(f"{summary}: {details[0].strip()}")
        else:
            check.notes += [summary, *details]
    differing = sum(bool(one.differences) for one in replays)
    if replays and not differing:
        check.claim = f"{len(replays):,} of {len(replays):,} retrained runs equal their records exactly"
    elif replays and not check.faults:
        check.notes.insert(0, f"{differing:,} of {len(replays):,} retrained runs differ from their records")


def _summary(found: "Audit") -> dict[str, Any]:
    locks = found.contents.locks if found.contents else []
    return {
        "ok": not found.faults,
        "faults": found.faults,
        "checks": [{"state": check.state} | asdict(check) for check in found.checks.values()],
        "registration": found.registration,
        "protocol_hashes": [lock.protocol_hash for lock in locks],
        "fingerprint": found.fingerprint,
    }
