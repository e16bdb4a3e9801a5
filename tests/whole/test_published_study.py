"""The published study's store and report, as committed."""

import json
import re
import runpy
import sys
from functools import cache
from pathlib import Path

import pytest

from analysis.audit import audit
from analysis.audit.reported import check_results
from analysis.report import write_report
from analysis.wording import symbol
from study.protocol.resolution.resolve import load_protocol
from study.store.folder import Store

ROOT = Path(__file__).parent.parent.parent
REPORT = ROOT / "reports/published"
TITLES = {
    "colored-mnist": "Colored MNIST",
    "colored-mnist-low-noise": "Colored MNIST, low noise",
    "pacs-tinted": "Tinted PACS",
    "teacher-adapters": "Anti-causal teacher",
}


@cache
def committed():
    return json.loads((REPORT / "results.json").read_bytes())


def stored(profile):
    return Store(ROOT / "runs" / profile)


def page(name):
    return (ROOT / name).read_text("utf-8")


def test_the_protocol_is_the_frozen_one_and_the_docs_give_its_registration(tmp_path):
    store = stored("published")
    assert (
        load_protocol(ROOT / "protocol.yaml", "published", tmp_path, store.defaults()).hash()
        == store.lock().protocol_hash
    )
    assert store.locks()[0].hash() in page("docs/study.md")


def test_no_other_profile_or_pilot_draws_on_its_seed():
    protocols = page("protocol.yaml") + page("reports/pilots/protocol.yaml")
    seeds = re.findall(r"^ +seed: (\d+)", protocols, re.MULTILINE)
    assert seeds.count(str(committed()["seed"])) == 1


def test_the_records_and_the_report_stay_small():
    store = stored("published")
    files = [store.root / "lock.json", *store.root.glob("amendments/*"), *store.shard_paths()]
    files += [REPORT / name for name in ("index.html", "results.json")]
    assert sum(path.stat().st_size for path in files) < 20e6


def test_the_study_is_finished_and_the_audit_finds_no_fault():
    assert audit(stored("published"), REPORT).faults == []
    assert not committed()["provisional"]


def effect(entry):
    digits = 1 if entry["test"] == "paired" else 2
    estimate, lower, upper = (f"{value:+.{digits}f}" for value in (entry["estimate"], *entry["interval"]))
    return f"{estimate} ({lower} to {upper})".replace("-", "−")


def test_the_docs_give_every_confirmatory_verdict_as_reported():
    cells = r"^\| (H1.?)(?:: .+?)? \| (.+?) \| (.+?) \| (.+?) \|"
    assert re.findall(cells, page("docs/findings.md"), re.MULTILINE) == [
        (symbol(entry["hypothesis"]), TITLES[entry["experiment"]], entry["verdict"], effect(entry))
        for entry in committed()["hypotheses"]
        if entry["confirmatory"]
    ]


def test_the_readme_gives_the_loss_to_irm_as_reported():
    first = committed()["hypotheses"][0]
    assert (first["hypothesis"], first["verdict"], first["confirmed"]) == ("H1", "contradicted", True)
    text = " ".join(page("README.md").split())
    assert re.findall(r"to IRM on (\w+ MNIST) by ([\d.]+\d)", text) == [
        (TITLES[first["experiment"]], f"{-first['estimate']:.1f}")
    ]


def test_the_readmes_figure_is_that_of_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["answer_figure.py", "--out", str(tmp_path / "answer.svg")])
    runpy.run_path(str(ROOT / "scripts/answer_figure.py"), run_name="__main__")
    assert (tmp_path / "answer.svg").read_bytes() == (ROOT / "docs/answer.svg").read_bytes()


@pytest.mark.slow  # the audit recomputes them too
def test_the_regenerated_results_equal_the_committed_ones(tmp_path):
    write_report(stored("published"), tmp_path)
    regenerated = json.loads((tmp_path / "results.json").read_bytes())
    # As in the audit, another processor's sums may differ in the last digits.
    assert [check.faults for check in check_results(committed(), regenerated)] == [[], []]
    assert regenerated["provenance"] == committed()["provenance"]
