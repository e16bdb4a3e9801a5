"""What the written pages tell a reader to type, and where their links lead."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from girm.cli import app
from girm.commands.init import new
from study import plugins
from study.protocol.parse import parse
from study.protocol.resolution.resolve import load_protocol
from tests.extending.conftest import nothing_stays_registered  # noqa: F401

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]


def blocks(page, languages):
    """The language and the text of each fenced block in one of these languages."""
    return re.findall(rf"^```({languages})\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def apply_diff(protocol, diff):
    lines = diff.splitlines(keepends=True)
    before = "".join(line[1:] for line in lines if not line.startswith("+"))
    after = "".join(line[1:] for line in lines if not line.startswith("-"))
    text = protocol.read_text("utf-8")
    assert text.count(before) == 1
    protocol.write_text(text.replace(before, after), "utf-8")


def girm_calls(page):
    """What follows `girm` in each line of the page's shell blocks."""
    for _, block in blocks(page, "sh"):
        yield from re.findall(r"^(?:\S*/)?girm ([^&>|\n]+)", block.replace("\\\n", ""), re.M)


def test_every_command_parses():
    calls = [call for page in PAGES for call in girm_calls(page)]
    assert calls
    for call in calls:
        words = shlex.split(call, comments=True)
        if "--help" in words:
            continue
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(call, words)


def test_every_link_to_a_file_leads_to_one():
    """`mkdocs build --strict` checks the anchors."""
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
        for target in re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose):
            if not (page.parent / target).exists():
                broken.append(f"{page.relative_to(ROOT)}: {target}")
    assert broken == []


@pytest.fixture
def starter(nothing_stays_registered):  # noqa: F811
    new()
    plugins.load([Path("method.py")])
    return Path("protocol.yaml")


def test_a_whole_protocol_is_valid_and_has_something_to_test(starter):
    shown = [text for page in ("README.md", "docs/protocol.md") for _, text in blocks(page, "yaml")]
    whole = [text for text in shown if re.search(r"^version:.*^profiles:", text, re.S | re.M)]
    assert whole
    for text in whole:
        starter.write_text(text, "utf-8")
        profiles = parse(starter).get("profiles").written()
        assert any([load_protocol(starter, profile, Path()).family() for profile in profiles])  # noqa: C419


def test_the_tutorial_shows_the_starter_and_its_edits_fit(starter):
    method = Path("method.py").read_text("utf-8")
    assert any(text in method for _, text in blocks("docs/tutorial.md", "python"))
    for _, diff in blocks("docs/tutorial.md", "diff"):
        apply_diff(starter, diff)
    assert "mine" in load_protocol(starter, "main", Path()).hypotheses[0].arms


@pytest.mark.slow
def test_the_tutorial_works_to_its_end(tmp_path):
    folder = tmp_path
    for language, text in blocks("docs/tutorial.md", "sh|diff"):
        if language == "diff":
            apply_diff(folder / "protocol.yaml", text)
            continue
        for line in text.splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "cd":
                folder /= words[0]
            else:
                subprocess.run([sys.executable, "-m", program, *words], cwd=folder, check=True)
    assert (folder / "evidence.zip").exists() and (folder / "runs/main/amendments/0001.json").exists()
