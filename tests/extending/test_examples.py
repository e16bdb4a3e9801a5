"""The files of docs/extending.md, run as the page says."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from study.store.contents import Contents
from study.store.folder import Store

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")


def girm(folder, *arguments):
    environment = os.environ | {"GIRM_CACHE": str(folder / "cache")}
    command = [sys.executable, "-m", "girm", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my study")
    files = re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", PAGE, re.DOTALL)
    assert len(files) == len(re.findall("```(?:python|yaml)", PAGE))
    for name, text in files:
        (folder / name).write_text(text, encoding="utf-8")
    (command,) = re.findall(r"```sh\ngirm (.*)\n", PAGE)
    done = girm(folder, *shlex.split(command), "--workers", "2")
    assert done.returncode == 0, done.stderr
    return folder


def test_the_users_hypothesis_is_reported_arm_against_arm(study):
    (hypothesis,) = json.loads((study / "reports/trial/results.json").read_text())["hypotheses"]
    assert (hypothesis["hypothesis"], hypothesis["experiment"]) == ("Matching", "cues")
    assert (hypothesis["arms"], hypothesis["baseline"]) == (["mean-match"], "vrex")
    runs = Contents(Store(study / "runs/trial")).frame("run", "cues")
    errors = runs.groupby("arm")["worst_case_error"].mean()  # with one trial there is nothing to select
    assert hypothesis["estimate"] == pytest.approx(errors["vrex"] - errors["mean-match"])
    assert "Does matching the mean features beat V-REx?" in (study / "reports/trial/index.html").read_text()


def test_every_component_took_effect(study):
    contents = Contents(Store(study / "runs/trial"))
    assert set(contents.status.values()) == {"done"}
    runs = contents.frame("run", "cues")
    assert runs.query("arm == 'erm'")["accuracy/fit/clinic"].min() > 75
    assert (runs["penalty/fit/shift/home"] != 0).all()
    assert runs.groupby("replicate")["weight_norm"].nunique().tolist() == [4, 4, 4]
    assert contents.frame("sda", "cues")["parameters"].tolist() == [8, 8, 8]  # a shift for each unit


def test_a_store_is_reported_without_its_plugins(study):
    done = girm(study, "report", "--runs", "runs/trial", "--reports", "again")
    assert done.returncode == 0, done.stderr
    assert (study / "again/results.json").read_text() == (study / "reports/trial/results.json").read_text()
