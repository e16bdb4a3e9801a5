"""`girm run`."""

import json
import os
import sys
import time
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from girm.commands import options
from study.errors import InputError, RunError
from study.scheduling import signals
from study.scheduling.share import EVERYTHING, Share

if TYPE_CHECKING:
    import torch

    from study.scheduling.slurm import Request
    from study.store.folder import Store

RESUME = "Finished runs are kept, and the same command resumes."
DEFAULT_JOBS, DEFAULT_TIME, CPUS_A_GPU = 8, "4:00:00", 4


class Executor(StrEnum):
    local = "local"
    slurm = "slurm"


def _option(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, show_default=False, **settings)


def run(
    protocol: options.ProtocolFile = None,
    profile: options.Profile = options.DEFAULT_PROFILE,
    runs: options.Runs = None,
    reports: options.Reports = None,
    data: options.Data = None,
    device: options.Device = "auto",
    workers: Annotated[int | None, _option("Default: one a core, or one a GPU.", min=1, max=4096)] = None,
    max_minutes: Annotated[float | None, _option("Stop cleanly after this long.", min=0)] = None,
    amend: Annotated[str | None, _option("Accept a changed protocol.", metavar="REASON")] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Set damaged shards aside and recompute.")] = False,
    shard: Annotated[str | None, _option("Run one of N parts, for `girm merge`.", metavar="I/N")] = None,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    executor: Annotated[Executor, _option("Default: local.", case_sensitive=False)] = Executor.local,
    partition: Annotated[str | None, _option("Slurm: the partition.")] = None,
    time_limit: Annotated[
        str | None, typer.Option("--time", help=f"Slurm: a job's time limit. Default: {DEFAULT_TIME}.")
    ] = None,
    gpus: Annotated[int | None, _option("Slurm: GPUs a job. Default: none.", min=0)] = None,
    cpus: Annotated[
        int | None, _option(f"Slurm: cores a job. Default: 1, or {CPUS_A_GPU} a GPU.", min=1)
    ] = None,
    jobs: Annotated[int | None, _option(f"Slurm: jobs at most. Default: {DEFAULT_JOBS}.", min=1)] = None,
    sbatch: Annotated[
        list[str] | None, _option("Slurm: a further option of sbatch. Repeatable.", metavar="NAME=VALUE")
    ] = None,
) -> None:
    """Run what the store lacks, then report."""
    deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes
    share = EVERYTHING if shard is None else Share.parse(shard)
    try:
        # What a plugin prints must not spoil --json.
        with signals.immediate(), redirect_stdout(sys.stderr):
            with signals.deferred():  # an exception inside torch's import can abort the process
                if executor is Executor.local:
                    from study.scheduling.forkserver import start_forkserver

                    request = None
                    _refuse_unused(
                        partition=partition, time=time_limit, gpus=gpus, cpus=cpus, jobs=jobs, sbatch=sbatch
                    )
                    start_forkserver(device)
                else:
                    request = _request(device, partition, time_limit, gpus, cpus, jobs, sbatch)
                from study import plugins
                from study.freeze import freeze
                from study.protocol.resolve import load_protocol
                from study.scheduling.local import execute
                from study.scheduling.slurm import execute_on_slurm
                from study.store.folder import Store

            plugins.load(plugin or [])
            store, folder = Store(options.runs_folder(runs, profile)), options.data_folder(data)
            target = options.reports_folder(reports, profile) if share.count == 1 else None
            check_folders(runs=store.root, reports=target)
            resolved = load_protocol(options.protocol_file(protocol), profile, folder)
            found = choose_device(store, device, request)
            if repair:
                _repair(store)
            freeze(store, resolved, folder, found, amend)
            if target:
                with signals.deferred():
                    import analysis.report  # noqa: F401  # now, while the workers are still starting
            if request:
                execute_on_slurm(store, folder, request, workers=workers, deadline=deadline, share=share)
            else:
                execute(store, folder, found, workers=workers, deadline=deadline, share=share)
            outcome, lines = _conclude(store, share, target)
    except signals.Interrupted as stop:
        print(f"girm: stopped. {RESUME}", file=sys.stderr)
        raise typer.Exit(stop.status) from None
    print(json.dumps(outcome) if as_json else "\n".join(lines))
    if not outcome["finished"]:
        print(f"girm: stopped before the end. {RESUME}", file=sys.stderr)
    if failed := outcome["failed"] + outcome["followups"]["failed"]:
        what = f"{outcome['failed']:,} runs" if outcome["failed"] else f"{failed:,} follow-ups"
        raise RunError(f"{what} failed. `girm status` says why; the same command tries them again.")


def _refuse_unused(**given: object) -> None:
    for name in (name for name, value in given.items() if value is not None):
        raise InputError(f"--{name} needs --executor slurm")


def _request(
    device: str,
    partition: str | None,
    time_limit: str | None,
    gpus: int | None,
    cpus: int | None,
    jobs: int | None,
    sbatch: list[str] | None,
) -> "Request":
    from study.scheduling import slurm

    if device.lower() not in ("auto", "cuda" if gpus else "cpu"):
        raise InputError(f"--device {device}: on Slurm, --gpus chooses the device")
    if partition is not None and not partition.isprintable():
        raise InputError(f"--partition: expected a name, not {partition!r}")
    request = slurm.Request(
        jobs=jobs or DEFAULT_JOBS,
        minutes=slurm.minutes(time_limit or DEFAULT_TIME),
        gpus=gpus or 0,
        cpus=cpus or (CPUS_A_GPU * gpus if gpus else 1),
        partition=partition,
        options=slurm.sbatch_options(sbatch or []),
    )
    slurm.require_slurm()
    return request


def check_folders(**folders: Path | None) -> None:
    """Now, and not after a day of training."""
    for name, folder in folders.items():
        if folder is not None:
            nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
            if not nearest.is_dir():
                raise InputError(f"--{name}: expected a folder, and {nearest} is not one")
            # A finished store may be read-only; an unfinished one fails at its first write.
            if (name == "reports" or nearest != folder) and not os.access(nearest, os.W_OK | os.X_OK):
                raise InputError(
                    f"--{name}: cannot write in {nearest}. Mend its permissions or give another."
                )


def choose_device(store: "Store", asked: str, request: "Request | None") -> "torch.device":
    """`auto` keeps to the kind that the store was frozen for, if this machine has it."""
    import torch

    from study.scheduling.progress import say
    from study.trainers.stacked.execution import find_device

    frozen = store.lock().execution.device if store.exists() else None
    found = torch.device("cuda" if request.gpus else "cpu") if request else find_device(asked)
    if frozen in (None, found.type):
        return found
    if frozen == "cpu" and asked.lower() == "auto" and not request:
        say(f"{store.root} was frozen for the CPU, and stays on it. --device cuda moves it.")
        return torch.device("cpu")
    say(
        f"{store.root} was frozen for {frozen}. Whatever is left runs on {found.type}, so its metrics can "
        "differ from an unbroken study's. Each record says so."
    )
    return found


def _repair(store: "Store") -> None:
    from study.scheduling.progress import say
    from study.store.repair import set_aside_damaged

    if store.exists():
        store.locks()  # a newer format's shards are not damaged, only unknown
        for path in set_aside_damaged(store):
            say(f"set a damaged shard aside as {path}")


def _conclude(store: "Store", share: Share, target: Path | None) -> tuple[dict[str, Any], list[str]]:
    """Writes the report, except of a shard. Returns what --json prints, and what a person reads."""
    from girm.commands.status import tally
    from study.store.contents import Contents

    contents = Contents(store)
    outcome = tally(contents, share.of(contents.replicates))
    outcome |= {"runs": str(store.root), "report": None}
    if target is None:
        state = "finished" if outcome["finished"] else "unfinished"
        return outcome, [
            f"Shard {share.index}/{share.count} is {state}, with {outcome['done'] + outcome['diverged']:,} "
            f"runs in {store.root}. `girm merge` joins the shards, and `girm report` reports them."
        ]
    from analysis.report import summary, write_report

    results, page = write_report(store, target), target / "index.html"
    outcome |= {"report": str(page), "hypotheses": results["hypotheses"]}
    return outcome, [*summary(results), f"Report: {page}"]
