"""`girm report`: the report, from the store alone."""

import json
from typing import Annotated

import typer

from girm import folders
from girm.commands import options

Formats = Annotated[
    list[str] | None,
    typer.Option("--format", help="html (the default), markdown, pdf, figures, tables or all. Repeatable."),
]
ENTRY_POINTS = {
    "html": "index.html",
    "markdown": "report.md",
    "pdf": "report.pdf",
    "figures": "figures",
    "tables": "tables",
}


def report(
    profile: options.Profile = None,
    runs: options.Runs = None,
    reports: options.Reports = None,
    formats: Formats = None,
    plugins: options.Plugins = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Only print the JSON schema of results.json.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write the report and results.json from a run store. Trains nothing.

    The formats that the folder already has are written again too. Only girm's own unedited files are
    replaced.
    """
    from analysis.evidence import models
    from analysis.report import summary, write_report
    from analysis.report.folder import chosen_formats
    from study.plugins import load as load_plugins
    from study.store.folder import Store

    if plugins:
        load_plugins(plugins)
    if schema:
        print(json.dumps(models.schema(), indent=1))
        return
    wanted = chosen_formats(formats or ["html"])
    store = Store(folders.runs_folder(runs, profile))
    frozen = store.lock().protocol.profile
    if reports is None:
        folders.check_profile_name(frozen, "--reports")
    folder = folders.reports_folder(reports, frozen)
    results = write_report(store, folder, wanted)
    if as_json:
        print(json.dumps(results))
        return
    print("\n".join(summary(results)))
    for name, entry in ENTRY_POINTS.items():
        if name in wanted:
            print(f"Report: {folder / entry}")
