"""Every command, with what its --help says."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from girm.cli import app
from scripts.manual import tables

STATUSES = {
    "0": "Done, whatever the verdict; or stopped by `--max-minutes`.",
    "1": "A run failed, an audit or a check found a fault, a shard is damaged, or the disk or Slurm refused.",
    "2": "Bad input: an option, the protocol, a changed protocol, or a store of a newer format.",
    "130, 143": "Stopped by Ctrl-C, a debugger's `quit` or SIGTERM. No report is written.",
}


def page() -> Iterator[str]:
    yield "# Commands"
    yield "Results go to standard output, and progress and warnings to standard error."
    yield tables.table(("Exit status", "Meaning"), STATUSES.items())
    yield from _commands("girm", typer.main.get_command(app))


def _commands(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, inner in command.commands.items():
            yield from _commands(f"{name} {word}", inner)
        return
    context = typer.Context(command)
    yield f"## `{name}`"
    yield f"```text\n{' '.join([name, *command.collect_usage_pieces(context)])}\n```"
    yield inspect.cleandoc(command.help or "")
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    yield tables.table(("Option", "Meaning"), ((_code(flags), text) for flags, text in records))


def _code(flags: str) -> str:
    return f"`{flags.replace('|', ', ')}`"
