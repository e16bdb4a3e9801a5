"""The `girm` command: registers the commands and turns errors into exit statuses."""

import atexit
import gc
import io
import sys
from bdb import BdbQuit

import typer

from girm.commands import (
    audit,
    data,
    export,
    importer,
    init,
    merge,
    pack,
    plan,
    replay,
    report,
    reproduce,
    run,
    status,
    test,
    try_arm,
)
from study.errors import InputError, RunError
from study.files.writing import explain

app = typer.Typer(
    help="Run a preregistered machine-learning study, test its hypotheses, and write a report that others "
    "can audit. To start, run `girm new`, which writes a small study to edit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


app.command()(init.new)
app.command()(init.init)
app.command()(plan.plan)
app.command("try")(try_arm.try_arm)
app.command("register", help=run.REGISTER)(run.run)
app.command()(run.run)
app.command()(status.status)
app.command()(merge.merge)
app.command()(pack.pack)
app.command()(report.report)
app.command()(audit.audit)
app.command()(replay.replay)
app.command()(export.export)
app.command()(test.test)
app.command()(reproduce.reproduce)
app.add_typer(importer.app, name="import")
app.add_typer(data.app, name="data")


def main() -> None:
    # The objects of torch's import all stay. Looking through them takes a second, and again at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a Windows pipe's code page has no prime or τ
    try:
        app()
    except BdbQuit:  # `quit` at a plugin's breakpoint()
        sys.exit(130)
    except (InputError, RunError, OSError) as error:
        print(f"girm: {explain(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
