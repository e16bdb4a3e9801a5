"""The published studies' stores and reports, as committed."""

import json
import re
import runpy
import sys
from functools import cache
from pathlib import Path

import pytest

from analysis.audit import audit
from analysis.audit.reported import check_results
from analysis.report import summary, write_report
from analysis.report.wording import display
from study.protocol.resolve import load_protocol
from study.store.folder import Store

ROOT = Path(__file__).parent.parent.parent
PROFILES = ["core", "extended"]
PRIMARY = ("colored-mnist", "rotated-mnist")
TITLES = {
    "colored-mnist": "Colored MNIST",
    "rotated-mnist": "Rotated MNIST",
    "background-mnist": "Background and foreground Colored MNIST",
    "teacher-anticausal": "Anti-causal teacher",
    "teacher-causal": "Causal teacher",
    "pacs": "PACS",
    "adapters": "`adapters`",
}


@cache
def committed(profile):
    return json.loads((ROOT / "reports" / profile / "results.json").read_bytes())


def stored(profile):
    return Store(ROOT / "runs" / profile)


def page(name):
    return (ROOT / name).read_text("utf-8")


@pytest.mark.parametrize(("profile", "name"), [("core", "first-study.md"), ("extended", "study.md")])
def test_the_protocol_is_the_frozen_one_and_the_docs_give_its_first_hash(tmp_path, profile, name):
    store = stored(profile)
    assert (
        load_protocol(ROOT / "protocol.yaml", profile, tmp_path, store.defaults()).hash()
        == store.lock().protocol_hash
    )
    assert store.locks()[0].protocol_hash in page(f"docs/{name}")


@pytest.mark.parametrize("profile", PROFILES)
def test_no_other_profile_draws_on_its_seed(profile):
    seeds = re.findall(r"^ +seed: (\d+)", page("protocol.yaml"), re.MULTILINE)
    assert seeds.count(str(stored(profile).lock().protocol.seed)) == 1


@pytest.mark.parametrize(("profile", "megabytes"), [("core", 30), ("extended", 20)])
def test_the_records_and_the_report_stay_small(profile, megabytes):
    store = stored(profile)
    files = [store.root / "lock.json", *store.root.glob("amendments/*"), *store.shard_paths()]
    assert sum(path.stat().st_size for path in files) < 25e6
    files += [ROOT / "reports" / profile / name for name in ("index.html", "results.json")]
    assert sum(path.stat().st_size for path in files) < megabytes * 1e6


@pytest.mark.parametrize("profile", PROFILES)
def test_the_study_is_finished_and_the_audit_finds_no_fault(profile):
    assert audit(stored(profile), ROOT / "reports" / profile).faults == []
    assert not committed(profile)["provisional"]


def effect(entry):
    digits = 1 if entry["test"] == "paired" else 2
    estimate, lower, upper = (f"{value:+.{digits}f}" for value in (entry["estimate"], *entry["interval"]))
    return f"{estimate} ({lower} to {upper})".replace("-", "−")


@pytest.mark.parametrize(("profile", "name"), [("core", "first-study.md"), ("extended", "findings.md")])
def test_the_docs_give_every_confirmatory_verdict_as_reported(profile, name):
    cells = r"^\| (H1.?|Success|New)(?:: .+?)? \| (.+?) \| (.+?) \| (.+?) \|"
    assert re.findall(cells, page(f"docs/{name}"), re.MULTILINE) == [
        (display(entry["hypothesis"]), TITLES[entry["experiment"]], entry["verdict"], effect(entry))
        for entry in committed(profile)["hypotheses"]
        if entry["confirmatory"] or (entry["hypothesis"] == "H1pp" and entry["experiment"] in PRIMARY)
    ]


def test_the_check_of_the_warm_up_is_quoted_as_its_records_give_it(tmp_path):
    store = stored("extended-early")
    protocol = load_protocol(ROOT / "protocol.yaml", "extended-early", tmp_path, store.defaults())
    assert protocol.hash() == store.lock().protocol_hash
    write_report(store, tmp_path)
    entries = {e["hypothesis"]: e for e in json.loads((tmp_path / "results.json").read_bytes())["hypotheses"]}
    for name in ("docs/findings.md", "runs/extended/notes.yaml"):
        assert effect(entries["H1"]) in page(name) and effect(entries["Success"]) in page(name)


def test_the_readme_gives_the_loss_to_irm_as_reported():
    first = committed("extended")["hypotheses"][0]
    assert (first["hypothesis"], first["verdict"], first["confirmed"]) == ("H1", "contradicted", True)
    text = " ".join(page("README.md").split())
    assert re.findall(r"to IRM on (\w+ MNIST) by ([\d.]+\d)", text) == [
        (TITLES[first["experiment"]], f"{-first['estimate']:.1f}")
    ]


def test_the_first_study_has_no_yes_and_the_docs_give_its_test_across_mechanisms():
    assert not any("Yes" in line for line in summary(committed("core")))
    for entry in committed("core")["hypotheses"]:
        if entry["experiment"] in PRIMARY and (across := entry.get("across_mechanisms")):
            assert across["verdict"] == "inconclusive"
            assert f"τ = {across['tau']:+.2f}, p = {across['p_two_sided']:.2f}" in page("docs/first-study.md")


@pytest.mark.parametrize("name", ["background-mnist", "teacher-anticausal", "teacher-causal"])
def test_the_docs_give_the_secondary_verdicts_as_reported(name):
    cells = [
        f"{e['verdict']}, {effect(e)}" for e in committed("core")["hypotheses"] if e["experiment"] == name
    ]
    assert f"| {TITLES[name]} | {' | '.join(cells)} |" in page("docs/first-study.md")


def test_the_readmes_figure_is_that_of_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["answer_figure.py", "--out", str(tmp_path / "answer.svg")])
    runpy.run_path(str(ROOT / "scripts/answer_figure.py"), run_name="__main__")
    assert (tmp_path / "answer.svg").read_bytes() == (ROOT / "docs/answer.svg").read_bytes()


@pytest.mark.slow  # the audit recomputes them too
@pytest.mark.parametrize("profile", PROFILES)
def test_the_regenerated_results_equal_the_committed_ones(profile, tmp_path):
    write_report(stored(profile), tmp_path)
    regenerated = json.loads((tmp_path / "results.json").read_bytes())
    # As in the audit, another processor's sums may differ in the last digits.
    assert [check.faults for check in check_results(committed(profile), regenerated)] == [[], []]
    assert regenerated["provenance"] == committed(profile)["provenance"]
