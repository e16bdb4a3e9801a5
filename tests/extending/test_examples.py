"""The files of docs/extending.md, run as the page says."""

import json
import re
import shlex
from pathlib import Path

import pytest

from study.store.contents import Contents
from study.store.folder import Store
from tests.audit import forge
from tests.extending.conftest import register_for_a_while

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my study")
    files = re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", PAGE, re.DOTALL)
    assert len(files) == len(re.findall("```(?:python|yaml)", PAGE))
    for name, text in files:
        (folder / name).write_text(text, encoding="utf-8")
    (command,) = re.findall(r"```sh\ngirm (.*?)\n```", PAGE, re.DOTALL)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        register_for_a_while(patch)
        done = forge.girm(*shlex.split(command.replace("\\\n", "")), "--workers", "1")
    assert done.status == 0, done.err
    return folder


@pytest.fixture(scope="module")
def runs(study):
    return Contents(Store(study / "runs/trial")).frame("run", "cues")


def test_the_users_hypotheses_are_reported_by_their_own_strategy_and_metric(study, runs):
    first, second = json.loads((study / "reports/trial/results.json").read_text())["hypotheses"]
    assert (first["hypothesis"], first["arms"], first["baseline"]) == ("Matching", ["mean-match"], "vrex")

    def mean_of_best(criterion, outcome):
        return (
            outcome[criterion.groupby([runs["arm"], runs["replicate"]]).idxmax()].groupby(runs["arm"]).mean()
        )

    errors = mean_of_best(runs.filter(regex="^accuracy/validation/").min(axis=1), runs["worst_case_error"])
    assert first["estimate"] == pytest.approx(errors["vrex"] - errors["mean-match"])
    seen = runs[["brier/validation/clinic", "brier/validation/ward"]]
    steadiness = -seen.mean(axis=1) - (seen.max(axis=1) - seen.min(axis=1))
    worst = mean_of_best(steadiness, runs.filter(regex="^brier/test/").max(axis=1))
    assert second["estimate"] == pytest.approx(100 * (worst["erm"] - worst["mean-match"]))
    assert "Does matching the mean features beat V-REx?" in (study / "reports/trial/index.html").read_text()


def test_every_component_took_effect(study, runs):
    contents = Contents(Store(study / "runs/trial"))
    assert set(contents.status.values()) == {"done"}
    assert runs.query("arm == 'erm'")["accuracy/fit/clinic"].min() > 75
    assert (runs["penalty/fit/shift/home"] != 0).all()
    assert runs.groupby("replicate")["weight_norm"].nunique().tolist() == [8, 8, 8]
    assert contents.frame("sda", "cues")["parameters"].tolist() == [8, 8, 8]  # a shift for each unit
    margins = contents.frame("margin", "cues")
    assert set(margins["subject"]) == set(contents.frame("probe", "cues")["subject"])
    assert (margins["margin/home"] > 0).all()


def test_the_audit_needs_the_strategys_file_and_no_other(study, girm):
    arguments = ["audit", "--runs", study / "runs/trial", "--reports", study / "reports/trial"]
    refused = girm(*arguments)
    assert refused.status != 0 and "--plugin" in refused.out + refused.err
    passed = girm(*arguments, "--plugin", study / "my_strategy.py")
    assert passed.status == 0, passed.out + passed.err
