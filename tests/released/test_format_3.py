"""Stores of girm 0.3. That release made format3.zip, by `girm run --plugin method.py` and by `--shard 1/2
--archive half.zip`."""

import json
import zipfile
from pathlib import Path

import pytest

from tests.extending.conftest import nothing_stays_registered  # noqa: F401


@pytest.fixture
def old(nothing_stays_registered):  # noqa: F811
    with zipfile.ZipFile(Path(__file__).with_name("format3.zip")) as archive:
        archive.extractall()
    return json.loads(Path("report/results.json").read_bytes())["hypotheses"]


def test_it_opens_with_the_same_verdicts_and_intervals(old, girm):
    new = girm("report", "--runs", "finished", "--reports", "new", "--json").json["hypotheses"]
    assert [entry["verdict"] for entry in new] == ["supported", "inconclusive", "supported"]
    for entry, before in zip(new, old, strict=True):
        for key in ("estimate", "interval", "p_two_sided"):
            assert entry[key] == pytest.approx(before[key], rel=1e-6)


def test_its_archive_resumes(old, girm):
    found = girm("run", "--plugin", "method.py", "--archive", "half.zip", "--json").json
    assert found["finished"] and not Path("runs/main/amendments").exists()
    estimates = [entry["estimate"] for entry in old]
    assert [entry["estimate"] for entry in found["hypotheses"]] == pytest.approx(estimates, abs=0.05)
