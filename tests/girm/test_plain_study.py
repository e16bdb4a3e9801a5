"""A study with no mechanism shows none of the G-IRM paper's words."""

import re
from pathlib import Path

import pytest

from girm import Study, run
from girm.commands.init import new

PAPERS_WORDS = re.compile(r"G-IRM|\bA1\b|\bS3|\bSDA|probe|mechanism|adapt|penalty[/_]of|penalty/|cka", re.I)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The starter, with few replicates and steps."""
    folder = tmp_path_factory.mktemp("starter")
    new(folder)
    protocol = folder / "protocol.yaml"
    text = protocol.read_text().replace("replicates: 10", "replicates: 2")
    protocol.write_text(text.replace("steps: 150", "steps: 2").replace("trials: 3", "trials: 1"))
    run(protocol, runs=folder / "runs/main", device="cpu", workers=1, report=False)
    return folder


@pytest.fixture(autouse=True)
def in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("command", ["plan", "plan --json", "plan --help", "export", "export --help"])
def test_a_command(girm, command):
    answer = girm(*command.split())
    assert (answer.status, PAPERS_WORDS.findall(answer.out + answer.err)) == (0, [])


def test_every_table(girm):
    study = Study(Path("runs/main"))
    assert set(study.table_names) == {"runs", "metrics", "selections", "curves", "verdicts"}
    for name in (*study.table_names, "predictions"):
        exported = girm("export", "--table", name).out
        table = getattr(study, name)()
        assert len(table) and exported.splitlines()[0].split(",") == list(table)
        assert PAPERS_WORDS.findall(exported) == [], name


def test_the_summary():
    assert PAPERS_WORDS.findall(Study("runs/main").summary()) == []


def test_a_wrong_table_is_answered_with_the_studys_own(girm):
    answer = girm("export", "--table", "curve")
    assert (answer.status, PAPERS_WORDS.findall(answer.err)) == (2, []) and "'curves'" in answer.err
