"""The published studies' stores and reports, as committed."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest

from analysis.audit import audit
from analysis.audit.files import damaged_shards
from analysis.audit.records import check_records
from analysis.audit.reported import check_results
from analysis.report import summary, write_report
from analysis.report.wording import display
from study.protocol.resolve import load_protocol
from study.store.contents import Contents
from study.store.folder import Store

ROOT = Path(__file__).parent.parent.parent
STORE, REPORT = Store(ROOT / "runs/core"), ROOT / "reports/core"
TITLES = {
    "colored-mnist": "Colored MNIST",
    "rotated-mnist": "Rotated MNIST",
    "background-mnist": "Background and foreground Colored MNIST",
    "teacher-anticausal": "Anti-causal teacher",
    "teacher-causal": "Causal teacher",
}


@pytest.fixture(scope="module")
def committed():
    return json.loads((REPORT / "results.json").read_bytes())


@pytest.mark.parametrize(("profile", "page"), [("core", "study.md"), ("extended", "findings.md")])
def test_the_protocol_is_the_frozen_one_and_the_docs_give_its_first_hash(tmp_path, profile, page):
    store = Store(ROOT / "runs" / profile)
    assert load_protocol(ROOT / "protocol.yaml", profile, tmp_path).hash() == store.lock().protocol_hash
    assert store.locks()[0].protocol_hash in (ROOT / "docs" / page).read_text("utf-8")


@pytest.mark.parametrize("profile", ["core", "extended"])
def test_no_other_profile_draws_on_its_seed(profile):
    seeds = re.findall(r"^ +seed: (\d+)", (ROOT / "protocol.yaml").read_text("utf-8"), re.MULTILINE)
    assert seeds.count(str(Store(ROOT / "runs" / profile).lock().protocol.seed)) == 1


def test_the_records_stay_under_25_mb():
    files = [STORE.root / "lock.json", *STORE.root.glob("amendments/*"), *STORE.shard_paths()]
    assert sum(path.stat().st_size for path in files) < 25e6


def test_the_study_is_finished_and_the_audit_finds_no_fault(committed):
    assert audit(STORE, REPORT).faults == [] and not committed["provisional"]


def test_the_second_studys_records_so_far_are_those_that_its_protocol_plans():
    store = Store(ROOT / "runs/extended")
    assert store.shard_paths() and damaged_shards(store) == []
    faults = [fault for check in check_records(Contents(store)) for fault in check.faults]
    assert [fault for fault in faults if " missing" not in fault] == []


def effect(entry):
    digits = 1 if entry["test"] == "paired" else 2
    estimate, lower, upper = (f"{value:+.{digits}f}" for value in (entry["estimate"], *entry["interval"]))
    return f"{estimate} ({lower} to {upper})".replace("-", "−")


def test_the_docs_give_every_confirmatory_verdict_as_reported(committed):
    family = [entry for entry in committed["hypotheses"] if entry["confirmatory"]]
    rows = re.findall(
        r"^\| (H1.?): .+? \| (.+?) \| (.+?) \| (.+?) \|",
        (ROOT / "docs/study.md").read_text("utf-8"),
        re.MULTILINE,
    )
    assert rows == [
        (display(entry["hypothesis"]), TITLES[entry["experiment"]], entry["verdict"], effect(entry))
        for entry in family
    ]
    assert all(entry["confirmed"] for entry in family)


def test_the_readme_gives_each_loss_as_reported(committed):
    lost = [e for e in committed["hypotheses"] if e["confirmatory"] and e["verdict"] == "contradicted"]
    text = " ".join((ROOT / "README.md").read_text("utf-8").split())
    assert re.findall(r"to (?:IRM|ERM) on (\w+ MNIST) by ([\d.]+\d)", text) == [
        (TITLES[entry["experiment"]], f"{-entry['estimate']:.1f}") for entry in lost
    ]


def test_no_headline_is_a_yes_and_the_docs_give_the_test_across_mechanisms(committed):
    assert not any("Yes" in line for line in summary(committed))
    for entry in committed["hypotheses"]:
        if entry["confirmatory"] and (across := entry.get("across_mechanisms")):
            assert across["verdict"] == "inconclusive"
            figures = f"τ = {across['tau']:+.2f}, p = {across['p_two_sided']:.2f}"
            assert figures in (ROOT / "docs/study.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["background-mnist", "teacher-anticausal", "teacher-causal"])
def test_the_docs_give_the_secondary_verdicts_as_reported(committed, name):
    cells = [f"{e['verdict']}, {effect(e)}" for e in committed["hypotheses"] if e["experiment"] == name]
    assert f"| {TITLES[name]} | {' | '.join(cells)} |" in (ROOT / "docs/study.md").read_text("utf-8")


def test_the_readmes_figure_is_that_of_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["answer_figure.py", "--out", str(tmp_path / "answer.svg")])
    runpy.run_path(str(ROOT / "scripts/answer_figure.py"), run_name="__main__")
    assert (tmp_path / "answer.svg").read_bytes() == (ROOT / "docs/answer.svg").read_bytes()


@pytest.mark.slow  # the audit recomputes them too
def test_the_regenerated_results_equal_the_committed_ones(committed, tmp_path):
    write_report(STORE, tmp_path)
    regenerated = json.loads((tmp_path / "results.json").read_bytes())
    # As in the audit, another processor's sums may differ in the last digits.
    assert [check.faults for check in check_results(committed, regenerated)] == [[], []]
    assert regenerated["provenance"] == committed["provenance"]
