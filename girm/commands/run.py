"""`girm run`."""

import sys
import time
from typing import Annotated

import typer

from girm.commands import options
from study.errors import RunError


def run(
    protocol: options.ProtocolFile = None,
    profile: options.Profile = options.DEFAULT_PROFILE,
    runs: options.Runs = None,
    reports: options.Reports = None,
    data: options.Data = None,
    device: options.Device = "auto",
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one a core, or one a GPU.")] = None,
    max_minutes: Annotated[float | None, typer.Option(min=0, help="Stop cleanly after this long.")] = None,
    amend: Annotated[str | None, typer.Option(metavar="REASON", help="Accept a changed protocol.")] = None,
) -> None:
    """Run what the store lacks, then report."""
    deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes

    from study.resolve import load_protocol
    from study.runner.execute import execute
    from study.runner.freeze import freeze
    from study.runner.tactics import find_device
    from study.store.contents import Contents
    from study.store.folder import Store

    store, folder = Store(options.runs_folder(runs, profile)), options.data_folder(data)
    resolved = load_protocol(options.protocol_file(protocol), profile, folder)
    found = find_device(device)
    freeze(store, resolved, folder, found, amend)
    execute(store, folder, found, workers=workers, deadline=deadline)

    from analysis.report import summary, write_report

    target = options.reports_folder(reports, profile)
    print(*summary(write_report(store, target)), f"Report: {target / 'index.html'}", sep="\n")
    contents = Contents(store)
    if not contents.finished:
        print("girm: stopped before the end. The same command resumes.", file=sys.stderr)
    if failed := sum(status == "failed" for status in contents.status.values()):
        raise RunError(f"{failed} records failed. `girm status` says why; the same command tries them again.")
