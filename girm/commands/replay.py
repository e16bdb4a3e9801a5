"""`girm replay`: retrain one run."""

import json
import math
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from girm import folders
from girm.commands import options
from girm.commands.export import check_target
from study.errors import InputError, RunError

if TYPE_CHECKING:
    from study.replay.retraining import Replay
    from study.store.contents import Contents

SUFFIX = ".safetensors"
DIFFERENCES_SHOWN = 5


def replay(
    run_id: Annotated[str, typer.Argument(metavar="RUN_ID", help="A run's id, or its first characters.")],
    runs: options.Runs = None,
    profile: options.Profile = None,
    out: Annotated[Path | None, typer.Option(help=f"For the weights. Default: ./RUN_ID{SUFFIX}.")] = None,
    data: options.Data = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Retrain one run, compare it with its record, and save its weights.

    `--json` has `run_id`, `exact`, `worst_case_error`, `differences`, `weights`, and `departures` from the
    recorded setup.
    """
    from study.files import outputs
    from study.store.contents import Contents
    from study.store.folder import Store

    contents = Contents(Store(folders.runs_folder(runs, profile)))
    run_id = _named_run(contents, run_id)
    experiment = contents.index.loc[contents.index["id"] == run_id, "experiment"].iloc[0]
    if any(
        each.name == experiment and each.script
        for lock in contents.locks
        for each in lock.protocol.experiments
    ):
        if out:
            raise InputError(f"--out: run {run_id} is a script's, so girm has no weights of it")
        (found,) = retrain(contents, [run_id], data, device, plugins)
        _show(found, None, as_json)
        return
    target = out or Path()
    if target.suffix.casefold() != SUFFIX or target.is_dir():
        target /= run_id + SUFFIX
    check_target("--out", target, contents.store.root, data)
    with tempfile.TemporaryDirectory(prefix="girm-weights-") as scratch:
        weights = Path(scratch, run_id)
        (found,) = retrain(contents, [run_id], data, device, plugins, weights)
        outputs.write_file(target, weights.read_bytes(), "--out")
    _show(found, target, as_json)


def _show(found: "Replay", weights: Path | None, as_json: bool) -> None:
    from analysis.audit.terminal import printable

    lines = replay_lines(found)
    if weights:
        lines.append(f"Weights: {weights}")
    if as_json:
        print(json.dumps(replay_json(found) | {"weights": weights and str(weights)}))
    else:
        print(*map(printable, lines), sep="\n")
    if found.contradicts:
        raise RunError(f"run {found.record.id} does not retrain to its record")


def _named_run(contents: "Contents", given: str) -> str:
    """The whole id of the one run whose id begins as given."""
    start = given.strip().casefold()
    index = contents.index
    stored = index[(index["kind"] == "run") & index["id"].str.startswith(start)]
    ids = sorted(set(stored["id"]))
    if len(ids) > 1:
        raise InputError(f"{len(ids):,} run ids begin with '{given}', such as {ids[0]} and {ids[1]}")
    if not ids:
        raise InputError(f"run '{given}' is not in {contents.store.root}. `girm export` lists the runs.")
    if (stored["status"] == "failed").all():
        raise InputError(f"run {ids[0]} failed, so it has no metrics to compare. `girm run` tries it again.")
    return ids[0]


def retrain(
    contents: "Contents",
    run_ids: list[str],
    data: Path | None,
    device: str,
    plugin_files: list[Path] | None,
    weights: Path | None = None,
) -> list["Replay"]:
    """`--device auto` is the device that the study ran on, if this machine has one."""
    from rich.console import Console
    from rich.progress import track

    from study import devices, plugins
    from study.replay import retraining

    plugins.load(plugin_files or [])
    if device.casefold() == "auto" and contents.locks[-1].execution.device == "cpu":
        device = "cpu"
    found = retraining.replay(
        contents, run_ids, folders.data_folder(data), devices.find_device(device), weights=lambda _: weights
    )
    console = Console(stderr=True)
    return list(
        track(
            found,
            "Retraining",
            len(run_ids),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
    )


def replay_json(found: "Replay") -> dict[str, Any]:
    def strict(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    record = found.record
    recorded = strict(record.metrics.get("worst_case_error"))
    return {
        "run_id": record.id,
        "experiment": record.experiment,
        "replicate": record.replicate,
        "trial": record.trial,
        "arm": record.arm,
        "exact": not found.differences,
        "compared": found.compared,
        "worst_case_error": {"recorded": recorded, "replayed": found.worst_case_error},
        "departures": found.departures,
        "differences": {
            name: {"recorded": strict(then), "replayed": strict(now)}
            for name, (then, now) in found.differences.items()
        },
    }


def replay_lines(found: "Replay") -> list[str]:
    """A summary, then the largest differences, then what may explain them."""
    record = found.record
    place = f"{record.experiment}, replicate {record.replicate}, trial {record.trial}, {record.arm}"
    title = f"run {record.id} ({place})"
    if not found.differences:
        return [f"{title} retrains exactly, in all {found.compared} values"]
    gaps = {
        name: abs(now - then) if isinstance(then, float) and isinstance(now, float) else math.inf
        for name, (then, now) in found.differences.items()
        if name != "curve"
    }
    # The status and the outcome first: they are what a verdict rests on.
    order = sorted(gaps, key=lambda name: (name != "status", name != "worst_case_error", -gaps[name]))
    title += f" differs in {len(found.differences)} of {found.compared} values"
    if found.contradicts:
        lines = [f"{title}, although hardware, software and execution settings are as recorded"]
    else:
        lines = [f"{title}, and this setup is not the recorded one"]
    for name in order[:DIFFERENCES_SHOWN]:
        then, now = found.differences[name]
        lines.append(f"  {name}: recorded {then}, replayed {now}")
    if not order:
        lines.append("  only its training curve differs")
    return lines + [f"  {departure}" for departure in found.departures]
