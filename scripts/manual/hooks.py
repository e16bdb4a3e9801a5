"""Hooks for MkDocs: the README is the site's first page, and the page of commands has their `--help`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from girm.cli import app

COMMANDS = "<!-- each command's help -->"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = Path(config.config_file_path).with_name("README.md").read_text("utf-8")
    within = re.sub(r"\[([^]]+)]\((?!docs/)[^)]+\)", r"\1", readme)  # the site has no file outside docs/
    files.append(File.generated(config, "index.md", content=within.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    if COMMANDS not in markdown:
        return markdown
    return markdown.replace(COMMANDS, "\n\n".join(_help("girm", typer.main.get_command(app))))


def _help(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, inner in command.commands.items():
            yield from _help(f"{name} {word}", inner)
    else:
        context = typer.Context(command, info_name=name, terminal_width=80)
        yield f"## `{name}`\n\n```text\n{command.get_help(context)}\n```"
