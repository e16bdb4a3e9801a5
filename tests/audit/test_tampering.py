"""Each kind of tampering ends in exit status 1 and is named, and honest irregularities do not."""

import re
import shutil
from dataclasses import replace

import pytest

from analysis.report import pages, write_report
from study.protocol.schema import Protocol
from tests import synthetic_store as synthetic
from tests.audit.conftest import lenient, small
from tests.audit.forge import Case, edit_json, with_metrics


def selected(case, arm="A2", replicate=0):
    return case.results()["experiments"][0]["selections"]["S1"][arm][replicate]


def winner(case, arm="A2"):
    return case.record(id=selected(case, arm)["run_id"])


def loser(case):
    return case.record(kind="run", arm="A2", replicate=0, trial=1 - selected(case)["trial"])


def test_an_honest_store_passes_from_another_folder_and_is_left_as_it_was(paged):
    before = paged.snapshot()
    states = {check["name"]: check["state"] for check in paged.audit("--json").json["checks"]}
    assert {name for name, state in states.items() if state != "ok"} == {"figures", "replay"}
    assert paged.snapshot() == before


# Files that changed after the report


def test_an_edited_protocol(case):
    edit_json(case.store.root / "lock.json", lambda lock: lock["protocol"]["analysis"].update(alpha=0.2))
    assert "lock.json was altered since the report" in case.faults()["files"]
    assert "the protocol in lock.json was altered" in case.report_again().faults()["protocol"]


def test_a_new_seed_under_a_new_hash(case):
    def reseed(lock):
        lock["protocol"]["seed"] += 1
        lock["protocol_hash"] = Protocol.model_validate(lock["protocol"]).hash()

    edit_json(case.store.root / "lock.json", reseed)
    assert "holds what no protocol planned" in case.report_again().faults()["runs"]


@pytest.mark.parametrize(
    ("content", "fault"), [(b"{", "is damaged"), (b"[]", "is damaged"), (None, "missing")]
)
def test_a_lock_that_is_damaged_or_gone(case, content, fault):
    path = case.store.root / "lock.json"
    path.write_bytes(content) if content else path.unlink()
    assert fault in case.faults("H1")["protocol"]


def test_an_altered_shard_even_where_no_statistic_moves(case):
    run = loser(case)
    case.rewrite(run, replace(run, message="nothing to see"))
    assert case.faults() == {"files": f"shards/{case.shard_of(run).name} was altered since the report"}


@pytest.mark.parametrize("spoil", [lambda b: b[:-20], lambda b: b[:40] + bytes([b[40] ^ 1]) + b[41:]])
def test_a_damaged_shard(case, spoil):
    path = case.store.shard_paths()[0]
    path.write_bytes(spoil(path.read_bytes()))
    assert f"shards/{path.name} is damaged" in case.faults()["files"]


def test_a_removed_shard(case):
    path = case.shard_of(winner(case))
    path.unlink()
    assert f"shards/{path.name} was removed since the report" in case.faults()["files"]
    assert "4 planned runs missing" in case.report_again().faults()["runs"]


def test_an_added_shard(case):
    run = winner(case)
    shutil.copy(case.shard_of(run), case.store.root / "shards" / "copy.parquet")
    assert "shards/copy.parquet was added since the report" in case.faults()["files"]
    faults = case.report_again().faults()["runs"]
    assert f"record {run.id} is there 2 times" in faults
    assert re.search(r"shards/copy\.parquet [^\n]*its name", faults)


# Records that were forged before a fresh report

FORGERIES = {
    "a run removed": (winner, lambda run: [], "runs", "1 planned run missing, first run {id}"),
    "a run twice": (winner, lambda run: [run, run], "runs", "record {id} is there 2 times"),
    "an extra trial": (winner, lambda run: [run, replace(run, id="f" * 16, trial=2)], "runs", "f" * 16),
    "a tuned hyperparameter": (
        loser,
        lambda run: [replace(run, hyperparameters=run.hyperparameters | {"lr": 0.5})],
        "runs",
        "has the hyperparameter lr = 0.5",
    ),
    "another trial's place": (
        loser,
        lambda run: [replace(run, trial=-1 + 3 * run.trial)],
        "runs",
        "recorded with trial",
    ),
    "other data": (winner, lambda run: [with_metrics(run, size_test=500)], "runs", "run {id} is not paired"),
    "a better error": (
        winner,
        lambda run: [with_metrics(run, worst_case_error=1)],
        "runs",
        "worst_case_error",
    ),
    "no accuracy": (winner, lambda run: [with_metrics(run, accuracy_fit=150)], "runs", "lacks an accuracy"),
    "a status": (loser, lambda run: [replace(run, status="diverged")], "runs", "finished run's metrics"),
    "a better test score": (
        winner,
        lambda run: [with_metrics(run, accuracy_test=99, worst_case_error=1)],
        "follow-ups",
        "its run {id} has 99",
    ),
    "another winner": (loser, lambda run: [with_metrics(run, accuracy_validation=99)], "follow-ups", "{id}"),
    "a winner called diverged": (
        winner,
        lambda run: [synthetic.diverged(run)],
        "follow-ups",
        "about run {id}, which selection does not give",
    ),
    "a replicate called failed": (winner, lambda run: [synthetic.failed(run)], "follow-ups", "for a failure"),
    "SDA from another run": (
        lambda case: case.record(kind="sda"),
        lambda record: [replace(record, subject="0" * 16)],
        "follow-ups",
        "which selection does not give",
    ),
    "SDA called diverged": (
        lambda case: case.record(kind="sda"),
        lambda record: [replace(record, status="diverged")],
        "follow-ups",
        "{id} is not done, yet has accuracies",
    ),
    "an SDA record removed": (lambda case: case.record(kind="sda"), lambda _: [], "follow-ups", "is missing"),
}


@pytest.mark.parametrize(("pick", "forge", "check", "fault"), FORGERIES.values(), ids=FORGERIES)
def test_a_fresh_report_hides_no_forged_record(case, pick, forge, check, fault):
    record = pick(case)
    case.rewrite(record, *forge(record))
    faults = case.report_again().faults()
    assert list(faults) == [check]
    assert fault.format(id=record.id) in faults[check]


def test_records_that_break_the_analysis_are_a_fault_and_no_traceback(case):
    run = winner(case)
    case.rewrite(run, replace(run, arm="A1"))
    faults = case.faults()
    assert "is recorded with arm 'A1'" in faults["runs"]
    assert "cannot be recomputed" in faults["statistics"]


def test_a_score_that_is_no_number_is_a_fault(case):
    run = winner(case)
    case.rewrite(run, with_metrics(run, accuracy_fit="nan"))
    assert "lacks an accuracy" in case.faults()["runs"]


def test_a_forged_message_cannot_write_to_the_terminal(case):
    case.store.shard_paths()[0].rename(case.store.root / "shards" / "x\x1b[2J\nok.parquet")
    ended = case.audit()
    assert r"x\x1b[2J\nok.parquet was added" in ended.out
    assert "\x1b" not in ended.out + ended.err


# Amendments


@pytest.fixture
def amended(case):
    for alpha in (0.04, 0.03):
        frozen = case.store.lock().protocol
        analysis = frozen.analysis.model_copy(update={"alpha": alpha})
        synthetic.amend(case.store, frozen.model_copy(update={"analysis": analysis}))
    return case


def test_amendments_pass_and_are_shown_but_none_may_be_removed(amended):
    ended = amended.report_again().audit()
    assert ended.status == 0
    assert re.search(r"amendments/0002\.json .*after the first run.*a change of plan", ended.out)
    (amended.store.root / "amendments/0001.json").unlink()
    faults = amended.faults()
    assert "amendments/0001.json was removed" in faults["files"]
    assert "amendments/0002.json stands where amendments/0001.json should" in faults["protocol"]
    assert "does not follow the protocol before it" in faults["protocol"]


def test_an_amendment_that_understates_itself(amended):
    change = {"diff": "", "after_runs": False}
    edit_json(amended.store.root / "amendments/0002.json", lambda lock: lock["amendment"].update(change))
    faults = amended.report_again().faults()["protocol"]
    assert all(words in faults for words in ("has a diff", "precede every run"))


@pytest.mark.parametrize("admitted", [True, False])
def test_a_second_try_with_another_seed_must_admit_the_first_verdict(tmp_path, admitted):
    case = Case(tmp_path)
    first = lenient(small("a", replicates=1), hypotheses=[0])
    synthetic.write_store(case.store.root, first)
    synthetic.amend(case.store, first.model_copy(update={"seed": 1}), after_runs=admitted)
    synthetic.write_records(case.store)
    fault = "amendment 1 claims to precede every run, but the store has runs from before it"
    assert case.report_again().faults() == ({} if admitted else {"runs": fault})


# The report


def test_edited_results(paged):
    def edit(results):
        results["hypotheses"][0].update(verdict="equivalent", p_two_sided=0.5)
        results["experiments"][0]["selections"]["S1"]["A2"][3]["run_id"] = "0" * 16
        del results["hypotheses"][1]["labels"]

    edit_json(paged.reports / "results.json", edit)
    faults = paged.faults()
    assert list(faults) == ["selection", "statistics"]
    assert "planted > selections > S1 > A2 > 3 > run_id" in faults["selection"]
    assert '"equivalent" at hypotheses > H1 planted > verdict; the records give "supp' in faults["statistics"]
    assert "0.5 at hypotheses > H1 planted > p_two_sided" in faults["statistics"]
    assert "nothing at hypotheses > H1pp planted > labels" in faults["statistics"]


@pytest.mark.parametrize(("factor", "checks"), [(1 + 1e-11, []), (1 + 1e-6, ["statistics"])])
def test_only_last_digits_may_differ(paged, factor, checks):
    p = paged.results()["hypotheses"][1]["p_two_sided"]
    edit_json(paged.reports / "results.json", lambda r: r["hypotheses"][1].update(p_two_sided=p * factor))
    assert list(paged.faults()) == checks


@pytest.mark.parametrize("content", ["", "[1]", "{}", '{"provenance": {"locks": 1, "shards": []}}'])
def test_malformed_results(case, content):
    (case.reports / "results.json").write_text(content)
    assert "results.json" in case.faults()["statistics"]


@pytest.mark.parametrize("name", ["index.html", "hypothesis-1-h1.html"])
def test_an_edited_page(paged, name):
    page = paged.reports / name
    page.write_bytes(page.read_bytes().replace(b">supported<", b">contradicted<", 1))
    faults = paged.faults()
    assert list(faults) == ["page"]
    assert f"{name} was edited" in faults["page"] and "contradicted" in faults["page"]


@pytest.mark.parametrize("pattern", ["assets/runs.js", "assets/report.css", "figures/*-001-*.csv"])
def test_an_edit_of_what_a_page_loads(paged, pattern):
    (path,) = paged.reports.glob(pattern)
    path.write_bytes(path.read_bytes().replace(b"1", b"2", 1))
    assert f"{path.name} was edited" in paged.faults()["page"]


def test_an_edited_table(paged):
    write_report(paged.store, paged.reports, ["tables"])
    table = min(paged.reports.glob("tables/*.csv"))
    table.write_bytes(table.read_bytes() + b"1,2\n")
    (fault,) = paged.faults()["page"].splitlines()
    assert fault.startswith(f"tables/{table.name} was edited")


def test_deleted_tables_are_named_until_the_report_is_written_again(case):
    shutil.rmtree(case.reports)
    write_report(case.store, case.reports, ["tables"])
    write_report(case.store, case.reports, [])
    names = [f"tables/{path.name}" for path in sorted(case.reports.glob("tables/*"))]
    shutil.rmtree(case.reports / "tables")
    assert case.faults() == {"page": "\n".join(f"{name} was deleted" for name in names)}
    write_report(case.store, case.reports, [])
    assert case.faults() == {}


def test_a_later_release_may_reword_the_page_and_still_finds_an_edit(paged, monkeypatch):
    monkeypatch.setattr(pages, "PIXELS_AN_INCH", 90)
    states = {check["name"]: check["state"] for check in paged.audit("--json").json["checks"]}
    assert (paged.faults(), states["statistics"], states["page"]) == ({}, "ok", "not checked")
    page = paged.reports / "index.html"
    page.write_bytes(page.read_bytes().replace(b">supported<", b">contradicted<", 1))
    assert list(paged.faults()) == ["page"]


def test_deleting_the_manifest_hides_no_edit(paged):
    (paged.reports / "manifest.json").unlink()
    (paged.reports / "index.html").write_text("Yes.")
    assert list(paged.faults()) == ["page"]


def test_a_report_cannot_pass_for_an_earlier_releases_to_hide_a_verdict(case):
    (case.reports / "manifest.json").unlink(missing_ok=True)
    edit_json(case.reports / "results.json", lambda r: (r.pop("notes"), r.update(results_version=1)))
    edit_json(case.reports / "results.json", lambda r: r["hypotheses"][0].update(verdict="contradicted"))
    assert "verdict" in case.faults()["statistics"]


def test_an_edited_figure(paged):
    picture = min(paged.reports.glob("figures/*.svg"))
    picture.write_bytes(picture.read_bytes().replace(b"</svg>", b"<text>p = 0</text></svg>"))
    fault = f"figures/{picture.name} was edited"
    assert paged.faults() == {"page": fault}
    (paged.reports / "manifest.json").unlink()
    assert paged.faults("--figures") == {"figures": fault}


def test_the_report_of_another_study(case, hostile):
    case.reports = hostile.reports
    assert "is it the report of another study?" in case.faults()["files"].splitlines()[0]


def test_divergence_and_failure_are_no_faults(tmp_path):
    def edit(record):
        if record.kind == "run" and (record.replicate, record.arm) in ((0, "A2"), (1, "erm")):
            return synthetic.diverged(record)
        return synthetic.failed(record) if (record.replicate, record.arm) == (2, "A1") else record

    case = Case(tmp_path)
    synthetic.write_store(case.store.root, lenient(small("a", replicates=4), hypotheses=[1, 2]), edit=edit)
    ended = case.report_again().audit("H1p")
    assert ended.status == 0
    assert "a has 1 replicate dropped for a failure" in ended.out
    assert "Every trial diverged" in ended.out
