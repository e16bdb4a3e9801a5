"""`girm run`, and `girm register`, which takes the same options."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import girm
from girm import folders
from girm.commands import options
from study.errors import InputError, RunError, say
from study.execution import signals

RESUME = "Finished runs are kept, and the same command resumes."
REGISTER = """Freeze the study, train nothing, and print the SHA-256 to publish.

It covers the resolved protocol, the plugins' source, the files that they read, and the data. The options are
those of `girm run`, which registers by itself. It refuses `--repair` and `--archive`, and names any other
that only training uses. `--json` has `registration`.
"""
CHANGE_FILES = ("--repair", "--archive")
FOR_TRAINING = (
    "--reports",
    "--workers",
    "--max-minutes",
    "--shard",
    "--partition",
    "--time",
    "--cpus",
    "--jobs",
    "--sbatch",
)


class Executor(StrEnum):
    local = "local"
    slurm = "slurm"


def _option(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, show_default=False, **settings)


def run(
    context: typer.Context,
    protocol: options.ProtocolFile = None,
    profile: options.Profile = None,
    runs: options.Runs = None,
    reports: options.Reports = None,
    data: options.Data = None,
    device: options.Device = "auto",
    workers: Annotated[int | None, _option("Default: one a core, or one a GPU.", min=1, max=4096)] = None,
    max_minutes: Annotated[float | None, _option("Stop cleanly after this long.", min=0)] = None,
    amend: Annotated[str | None, _option("Accept a changed protocol or plugin.", metavar="REASON")] = None,
    same_results: Annotated[
        str | None, _option("State that an edited plugin changes no result.", metavar="REASON")
    ] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Recompute damaged shards and lost weights.")
    ] = False,
    shard: Annotated[str | None, _option("Run one of N parts, for `girm merge`.", metavar="I/N")] = None,
    archive: Annotated[
        Path | None,
        _option("Resume from this file, if it exists, and save the store in it.", metavar="FILE.zip"),
    ] = None,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    executor: Annotated[Executor, _option("Default: local.", case_sensitive=False)] = Executor.local,
    partition: Annotated[str | None, _option("Slurm: the partition.")] = None,
    time_limit: Annotated[
        str | None, typer.Option("--time", help="Slurm: a job's time limit. Default: 4:00:00.")
    ] = None,
    gpus: Annotated[int | None, _option("Slurm: GPUs a job. Default: none.", min=0)] = None,
    cpus: Annotated[int | None, _option("Slurm: cores a job. Default: 1, or 4 a GPU.", min=1)] = None,
    jobs: Annotated[int | None, _option("Slurm: jobs at most. Default: 8.", min=1)] = None,
    sbatch: Annotated[
        list[str] | None, _option("Slurm: a further option of sbatch. Repeatable.", metavar="NAME=VALUE")
    ] = None,
) -> None:
    """Run what the store lacks, then report.

    The first call registers the study, and later ones resume. A run that diverges is a result, not a
    failure.

    `--json` has `profile`, `finished`, the counts `done`, `diverged`, `failed` and `pending`, the same
    counts under `experiments` and `followups`, the paths `runs` and `report`, and the report's
    `hypotheses`.
    """
    slurm = _slurm(
        executor, partition=partition, time=time_limit, gpus=gpus, cpus=cpus, jobs=jobs, sbatch=sbatch
    )
    defining: dict[str, Any] = {
        "runs": runs,
        "data": data,
        "plugins": plugin or [],
        "device": device,
        "amend": amend,
        "same_results": same_results,
        "slurm": slurm,
    }
    if context.info_name == "register":
        _check_register_options(context)
        with resumable():
            registration = girm.register(protocol, profile, **defining)
        print(json.dumps({"registration": registration}) if as_json else registration)
        return
    with resumable():
        study = girm.run(
            protocol,
            profile,
            reports=reports,
            workers=workers,
            max_minutes=max_minutes,
            repair=repair,
            shard=shard,
            archive=archive,
            **defining,
        )
    _print_outcome(study, shard, reports, as_json)


def _slurm(executor: Executor, **asked: Any) -> "girm.Slurm | None":
    given = {name: value for name, value in asked.items() if value is not None}
    if executor is Executor.slurm:
        return girm.Slurm(**given)
    if given:
        raise InputError(f"--{next(iter(given))} needs --executor slurm")
    return None


def _check_register_options(context: typer.Context) -> None:
    """One command line serves both commands, but no option is passed over in silence."""
    given = []
    for parameter in context.command.params:
        source = context.get_parameter_source(parameter.name or "")
        if source and source.name == "COMMANDLINE":
            given.append(parameter.opts[0])
    for flag in given:
        if flag in CHANGE_FILES:
            raise InputError(
                f"{flag} is for `girm run`. With --max-minutes 0, that registers the study and starts no run."
            )
    if unused := [flag for flag in given if flag in FOR_TRAINING]:
        say(f"`girm register` freezes the whole study and trains nothing, so it ignores {', '.join(unused)}.")


def _print_outcome(study: "girm.Study", shard: str | None, reports: Path | None, as_json: bool) -> None:
    outcome: dict[str, Any] = study.status(shard) | {"runs": str(study.folder), "report": None}
    if study.results:
        page = folders.reports_folder(reports, outcome["profile"]) / "index.html"
        outcome |= {"report": str(page), "hypotheses": study.results["hypotheses"]}
        registration = study.results["provenance"]["registration"]
        text = f"{study.summary()}\nRegistration: {registration}\nReport: {page}"
    else:
        text = (
            f"Shard {''.join(str(shard).split())} is {'finished' if outcome['finished'] else 'unfinished'}, "
            f"with {outcome['done'] + outcome['diverged']:,} runs in {study.folder}. "
            "`girm merge` joins the shards, and `girm report` reports them."
        )
    print(json.dumps(outcome) if as_json else text)
    if not outcome["finished"]:
        say(f"stopped before the end. {RESUME}")
    for what, count in (("runs", outcome["failed"]), ("follow-ups", outcome["followups"]["failed"])):
        if count:
            raise RunError(
                f"{count:,} {what} failed. `girm status` says why; the same command tries them again."
            )


@contextmanager
def resumable() -> Iterator[None]:
    """Ends with the shell's status for a signal. What a plugin prints must not spoil --json."""
    try:
        with signals.immediate(), redirect_stdout(sys.stderr):
            yield
    except signals.Interrupted as stop:
        say(f"stopped. {RESUME}")
        raise typer.Exit(stop.status) from None
