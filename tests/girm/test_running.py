"""`girm.run`, as a user's own program calls it."""

import json
import os
import subprocess
import sys

import pytest

import girm
from study import plugins
from tests.execution.harness import PROBED, TINY, edited, files

ONE = [("replicates: 3", "replicates: 1"), ("trials: 2", "trials: 1"), PROBED]
METHOD = """
from girm.extend import Method, register

@register("first")
class First(Method):
    def risk(self, step):
        return step.risks[:, 0]
"""
# No `if __name__ == "__main__"`, and a component that comes by a plain import.
SCRIPT = """
import json, sys
import girm, own_method
from girm import cli

print("started")
study = girm.run("protocol.yaml", workers=1)
print(json.dumps([study.status()["done"], sorted(study.runs()["arm"]), study.results["profile"]]))
sys.argv = ["girm", "report", "--format", "tables"]
cli.main()
"""


def test_a_script_named_study_beside_one_named_analysis_with_a_narrow_code_page(tmp_path):
    edited(tmp_path / "protocol.yaml", *ONE, ("A1, A2]", "A1, first]"), ("  H1:", "  Hτ:"))
    (tmp_path / "study.py").write_text(SCRIPT)
    (tmp_path / "own_method.py").write_text(METHOD)
    (tmp_path / "analysis.py").write_text("raise SystemExit('the wrong analysis')")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "study.py"], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode("cp1252")
    lines = done.stdout.decode("cp1252").splitlines()
    assert lines.count("started") == 1 and b"started" not in done.stderr
    assert json.loads(lines[1]) == [3, ["A1", "erm", "first"], "tiny"]
    assert (tmp_path / "reports/tiny/index.html").exists()
    assert girm.Study(tmp_path / "runs/tiny").contents.locks[0].plugin_files().keys() == {"own_method.py"}


def test_lost_weights_come_back_to_the_bit(tmp_path, capsys, monkeypatch):
    def run(**settings):
        protocol = edited(tmp_path / "protocol.yaml", *ONE)
        return girm.run(protocol, runs=tmp_path / "runs", workers=1, report=False, **settings)

    weights = run().contents.store.weights
    before = files(weights)
    lost = next(weights.iterdir())
    lost.unlink()
    run()
    assert files(weights) == before and len(before) == 3

    lost.unlink()
    monkeypatch.setattr("study.replay.restore.UNASKED_SECONDS", 0)
    capsys.readouterr()
    run()
    assert lost.stem in capsys.readouterr().err and not lost.exists()
    run(repair=True)
    assert files(weights) == before


def test_a_merged_store_gets_its_weights_back_but_not_while_it_travels(tmp_path):
    def run(machine, **settings):
        protocol = edited(tmp_path / "protocol.yaml", *ONE)
        girm.run(protocol, runs=tmp_path / machine, workers=1, report=False, **settings)
        return files(tmp_path / machine / "weights")

    weights = run("first", archive=tmp_path / "a.zip")
    assert run("second", archive=tmp_path / "a.zip") == {}
    assert (tmp_path / "second/merged").exists()
    assert run("second") == weights != {}


@pytest.mark.parametrize("option", [["--repair"], ["--archive", "a.zip"]])
def test_register_refuses_an_option_that_would_change_files(girm, runs, option):
    answer = girm("register", TINY, "--runs", runs, *option)
    assert (answer.status, runs.exists()) == (2, False)
    assert option[0] in answer.err


def test_register_names_the_options_that_only_training_uses(girm, runs):
    plain = girm("register", TINY, "--runs", runs, "--device", "cpu")
    shared = girm("register", TINY, "--runs", runs, "--shard", "1/2", "--max-minutes", 0)
    assert (plain.status, plain.err) == (0, "")
    assert (shared.status, shared.out) == (0, plain.out)
    assert "--shard" in shared.err and "--max-minutes" in shared.err


def test_a_component_from_the_running_script_is_refused_by_name():
    with pytest.raises(girm.InputError, match=r"Mine.*`plugins`"):
        plugins.source(type("Mine", (), {"__module__": "__main__"}))
