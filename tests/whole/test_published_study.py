"""runs/core and reports/core, as committed."""

import json
import re
from pathlib import Path

import pytest

from analysis.audit import audit
from analysis.audit.reported import check_results
from analysis.report import write_report
from study.resolve import load_protocol
from study.store.folder import Store

ROOT = Path(__file__).parent.parent.parent
STORE, REPORT = Store(ROOT / "runs/core"), ROOT / "reports/core"


@pytest.fixture(scope="module")
def committed():
    return json.loads((REPORT / "results.json").read_bytes())


def test_the_protocol_is_the_frozen_one_and_the_docs_give_its_first_hash(tmp_path):
    assert load_protocol(ROOT / "protocol.yaml", "core", tmp_path).hash() == STORE.lock().protocol_hash
    assert STORE.locks()[0].protocol_hash in (ROOT / "docs/study.md").read_text("utf-8")


def test_no_other_profile_draws_on_its_seed():
    seeds = re.findall(r"^ +seed: (\d+)", (ROOT / "protocol.yaml").read_text("utf-8"), re.MULTILINE)
    assert seeds.count(str(STORE.lock().protocol.seed)) == 1


def test_the_records_stay_under_25_mb():
    files = [STORE.root / "lock.json", *STORE.root.glob("amendments/*"), *STORE.shard_paths()]
    assert sum(path.stat().st_size for path in files) < 25e6


def test_the_audit_finds_no_fault_but_the_work_that_the_report_calls_pending(committed):
    found = audit(STORE, REPORT)
    pending = [fault for fault in found.faults if "the study is unfinished" in fault]
    assert found.faults == pending and bool(pending) == committed["provisional"]


def test_the_regenerated_results_equal_the_committed_ones(committed, tmp_path):
    write_report(STORE, tmp_path)
    regenerated = json.loads((tmp_path / "results.json").read_bytes())
    # As in the audit, another processor's sums may differ in the last digits.
    assert [check.faults for check in check_results(committed, regenerated)] == [[], []]
    assert regenerated["provenance"] == committed["provenance"]
