"""Stores of girm 0.2. That release made format2.zip, by `girm run --plugin method.py` and by `--shard
1/2`."""

import json
import zipfile
from pathlib import Path

import pytest

from study.protocol.resolution import resolve
from tests.audit.forge import edit_json
from tests.execution.harness import files
from tests.extending.conftest import nothing_stays_registered  # noqa: F401


@pytest.fixture
def old(nothing_stays_registered):  # noqa: F811
    with zipfile.ZipFile(Path(__file__).with_name("format2.zip")) as archive:
        archive.extractall()
    return json.loads(Path("report/results.json").read_bytes())


def numbers(results):
    return [value for entry in results["hypotheses"] for value in (entry["estimate"], entry["p_two_sided"])]


def test_it_opens_with_the_same_estimates_and_p_values_for_new_seeds(old, girm):
    before = files(Path("finished"))
    new = girm("report", "--runs", "finished", "--reports", "new", "--json").json
    assert numbers(new) == pytest.approx(numbers(old), rel=1e-9)
    assert [(e["scope"], e["alpha"]) for e in new["hypotheses"]] == [("seeds", 0.025)] * 2
    assert files(Path("finished")) == before


@pytest.mark.parametrize("key", [None, "estimate", "p_two_sided"])
def test_its_report_is_audited_on_those_numbers(old, girm, key):
    if key:
        edit_json(Path("report/results.json"), lambda results: results["hypotheses"][0].update({key: 0.01}))
    found = girm("audit", "--runs", "finished", "--reports", "report", "--json").json
    assert found["ok"] == (key is None) and (not key or key in " ".join(found["faults"]))


def test_it_resumes_under_its_own_defaults(old, girm):
    found = girm("run", "--plugin", "method.py", "--runs", "half", "--reports", "new", "--json").json
    assert found["finished"] and not Path("half/amendments").exists()
    assert [e["estimate"] for e in found["hypotheses"]] == pytest.approx(numbers(old)[::2], abs=0.05)
    planned = girm("plan", "--plugin", "method.py", "--runs", "half", "--json").json
    assert planned["protocol_hash"] == old["protocol_hash"]


def test_once_the_training_code_has_changed_the_release_to_use_is_named(old, girm, monkeypatch):
    monkeypatch.setattr(resolve, "REVISION", resolve.REVISION + 1)
    refused = girm("run", "--plugin", "method.py", "--runs", "half")
    assert refused.status == 2 and "6d13053" in refused.err
