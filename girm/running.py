"""`girm.run` and `girm.register`. It imports little, so that the workers start while torch loads."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from analysis import manifest
from girm import folders
from girm.protected import protect_inputs
from study import run as runner
from study.errors import InputError
from study.execution import signals
from study.execution.base import Scheduler
from study.execution.share import EVERYTHING, Share
from study.execution.slurm import Slurm
from study.store.folder import Store

if TYPE_CHECKING:
    from girm.api import Study

Place = str | os.PathLike[str]


def run(
    protocol: Place | None = None,
    profile: str | None = None,
    *,
    runs: Place | None = None,
    reports: Place | None = None,
    data: Place | None = None,
    plugins: Place | Sequence[Place] = (),
    device: str = "auto",
    workers: int | None = None,
    max_minutes: float | None = None,
    amend: str | None = None,
    same_results: str | None = None,
    repair: bool = False,
    shard: str | None = None,
    archive: Place | None = None,
    slurm: Slurm | None = None,
    report: bool = True,
) -> "Study":
    """Run what the store lacks and write its report, as `girm run` does. Calling it again resumes.

    The keywords are that command's options, and `slurm` submits jobs. Runs that fail raise nothing:
    `Study.status` counts them. A shard gets no report.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers: expected at least 1, not {workers}")
    share = EVERYTHING if shard is None else Share.parse(shard)
    path, profile, store, data_folder = _locate(protocol, profile, runs, data)
    target = folders.reports_folder(_path(reports), profile) if report and share.count == 1 else None
    folders.check_folders(runs=store.root, reports=target)
    protect_inputs(path, data_folder)
    if target:
        manifest.formats_to_write(store, target, ["html"])  # a clash must not wait for the training

    def meanwhile() -> None:
        protect_inputs(path, data_folder, store)
        import_module("analysis.report" if target else "girm.api")

    options = runner.RunOptions(
        plugin_files=_paths(plugins),
        amend=amend,
        same_results=same_results,
        share=share,
        max_minutes=max_minutes,
        repair=repair,
        keeps_weights=archive is None,
        meanwhile=meanwhile,
        decided=_decided,
    )
    scheduler = slurm.on(device, workers) if slurm else Scheduler(device, workers)
    with _travelling(store, _path(archive)):
        runner.run(path, profile, store, data_folder, scheduler, options)
    with signals.immediate():
        from girm.api import Study

        study = Study(store.root, data=_path(data))
        if target:
            study.write_report(target)
    return study


def register(
    protocol: Place | None = None,
    profile: str | None = None,
    *,
    runs: Place | None = None,
    data: Place | None = None,
    plugins: Place | Sequence[Place] = (),
    device: str = "auto",
    amend: str | None = None,
    same_results: str | None = None,
    slurm: Slurm | None = None,
) -> str:
    """Freeze the study as `run` would, and train nothing. Returns the SHA-256 to publish.

    It covers the resolved protocol, the plugins' source, the files that they read, and the data.
    """
    path, profile, store, data_folder = _locate(protocol, profile, runs, data)
    folders.check_folders(runs=store.root)
    scheduler = slurm.on(device, None) if slurm else Scheduler(device)
    options = runner.RegisterOptions(_paths(plugins), amend, same_results)
    registered = runner.register(path, profile, store, data_folder, scheduler, options)
    protect_inputs(path, data_folder, store)
    return registered.lock.hash()


class _Location(NamedTuple):
    protocol: Path
    profile: str
    store: Store
    data: Path


def _locate(protocol: Place | None, profile: str | None, runs: Place | None, data: Place | None) -> _Location:
    """Fills in the defaults of those that were not given."""
    path = folders.protocol_file(_path(protocol))
    profile = profile or folders.default_profile(path)
    store = Store(folders.runs_folder(_path(runs), profile))
    return _Location(path, profile, store, folders.data_folder(_path(data)))


def _travelling(store: Store, archive: Path | None) -> AbstractContextManager[None]:
    if archive is None:
        return nullcontext()
    from study.store.archive import travelling

    return travelling(store, archive)


def _decided(store: Store) -> Mapping[str, int]:
    from analysis.evidence.registration import as_stopped
    from study.store.contents import Contents

    return as_stopped(Contents(store)).stops


def _paths(given: Place | Sequence[Place]) -> list[Path]:
    if isinstance(given, str | os.PathLike):
        return [Path(given)]
    return [Path(each) for each in given]


def _path(given: Place | None) -> Path | None:
    return None if given is None else Path(given).expanduser()
