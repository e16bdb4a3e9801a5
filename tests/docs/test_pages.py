"""What the written pages tell a reader to type."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from girm.cli import app
from girm.commands.init import new
from girm.commands.plan import plan
from study import plugins
from study.protocol.resolution.resolve import load_protocol
from tests.extending.conftest import nothing_stays_registered  # noqa: F401

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def edit(protocol, diff):
    before, after = ("".join(s[1:] for s in diff.splitlines(True) if s[0] != sign) for sign in "+-")
    text = protocol.read_text("utf-8")
    assert text.count(before) == 1
    protocol.write_text(text.replace(before, after), "utf-8")


def test_every_command_parses():
    lines = [s for page in PAGES for _, b in blocks(page, "sh") for s in b.replace("\\\n", "").splitlines()]
    calls = [found[1] for line in lines if (found := re.match(r"(?:\S*/)?girm ([^&>|]+)", line))]
    assert len(calls) > 30
    for call in calls:
        command, words = typer.main.get_command(app), shlex.split(call, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(call, words)


@pytest.fixture
def starter(nothing_stays_registered):  # noqa: F811
    new()
    plugins.load([Path("method.py")])
    return Path("protocol.yaml")


@pytest.mark.parametrize(("page", "profile"), [("README.md", "main"), ("docs/protocol.md", "quick")])
def test_a_whole_protocol_is_valid_and_has_something_to_test(starter, page, profile):
    starter.write_text(blocks(page, "yaml")[0][1], "utf-8")
    assert len(load_protocol(starter, profile, Path()).family()) == 1


def test_the_tutorial_shows_the_starter_and_its_edits_fit(starter):
    ((_, method),) = blocks("docs/tutorial.md", "python")
    assert method in Path("method.py").read_text("utf-8")
    for _, diff in blocks("docs/tutorial.md", "diff"):
        edit(starter, diff)
    assert load_protocol(starter, "main", Path()).hypotheses[0].arms == ["mine"]


@pytest.mark.slow
def test_the_tutorial_works_to_its_end(tmp_path):
    folder = tmp_path
    for language, text in blocks("docs/tutorial.md", "sh|diff"):
        if language == "diff":
            edit(folder / "protocol.yaml", text)
            continue
        for program, *words in map(shlex.split, text.splitlines()):
            if program == "cd":
                folder /= words[0]
            else:
                subprocess.run([sys.executable, "-m", program, *words], cwd=folder, check=True)
    assert (folder / "evidence.zip").exists() and (folder / "runs/main/amendments/0001.json").exists()


def test_the_plan_of_the_starter_gives_its_pooled_tests_smallest_p(starter, capsys):
    plan()
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("sites-")]
    assert [float(row[-1]) for row in rows] == pytest.approx([2 / 2**10] * 3, rel=0.05)
