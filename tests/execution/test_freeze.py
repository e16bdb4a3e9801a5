"""The first run freezes the protocol. A change is refused, or declared."""

import json

import pytest

from study.store.contents import Contents
from study.store.folder import Store
from tests.execution.harness import RUNS, TINY, command, edited, files, frozen, records, run

MORE_STEPS = ("steps: 12", "steps: 13")


@pytest.fixture
def changed(tmp_path):
    return lambda *changes: edited(tmp_path / "changed.yaml", *changes)


def runs_in(found):
    return {name: record for name, record in found.items() if record.kind == "run"}


def test_the_lock_holds_the_resolved_protocol_and_the_machine(finished):
    lock = json.loads((finished / "lock.json").read_text())
    assert lock["format_version"] == 3
    assert lock["protocol_hash"] == Store(finished).lock().protocol.hash()
    assert lock["protocol"]["analysis"]["alpha"] == 0.05  # a default that the file does not state
    assert {"python", "torch"} <= set(lock["software"])
    assert lock["execution"]["device"] == "cpu"


def test_a_changed_protocol_is_refused_with_a_diff(girm, finished, changed):
    before = files(finished)
    answer = girm(*command(finished, protocol=changed(MORE_STEPS)))
    assert answer.status == 2
    lines = [line.replace(" ", "") for line in answer.err.splitlines()]
    assert {"-steps:12", "+steps:13"} <= set(lines)
    assert "--amend" in answer.err
    assert girm(*command(finished, "--amend", " ", protocol=changed(MORE_STEPS))).status == 2
    assert files(finished) == before


def test_another_profile_is_no_amendment(girm, finished, changed):
    arguments = command(
        finished, "--profile", "other", "--amend", "why", protocol=changed(("  tiny:", "  other:"))
    )
    answer = girm(*arguments)
    assert answer.status == 2
    assert "holds the profile 'tiny'" in answer.err


def test_comments_layout_and_other_profiles_are_no_change(finished, changed):
    other = ("profiles:", "profiles:  # two now\n  other: {seed: 1, experiments: {teacher: }}")
    protocol = changed(other, ("1e-4", "0.0001"), ("[erm, A1, A2]", "[ERM, a1, a2]"))
    assert len(frozen(finished, protocol).locks()) == 1
    assert len(frozen(finished, protocol, "a reason for nothing").locks()) == 1


def test_an_amendment_supersedes_records_keeps_them_and_is_reported(girm, finished, changed, unbroken):
    before = files(finished / "shards")
    protocol = changed(MORE_STEPS)
    answer = girm(*command(finished, "--amend", "Too short <b>to learn</b>", protocol=protocol))
    assert answer.status == 0, answer.err
    assert before.items() < files(finished / "shards").items()
    assert not set(Contents(Store(finished)).status) & set(unbroken)
    status = girm("status", "--runs", finished, "--json").json
    assert (status["done"], status["superseded"], status["amendments"]) == (RUNS, RUNS, 1)
    amendment = Store(finished).lock().amendment
    assert amendment.after_runs
    assert "Too short &lt;b&gt;to learn" in (finished.parent / "report/index.html").read_text()

    assert len(frozen(finished, protocol).locks()) == 2  # the flag is needed once
    assert girm(*command(finished, protocol=TINY)).status == 2
    before = files(finished / "shards")
    assert set(Contents(run(finished, TINY, "undone")).status) == set(unbroken)
    assert files(finished / "shards") == before


def test_an_amendment_before_any_run_says_so(runs, changed):
    frozen(runs)
    assert not frozen(runs, changed(MORE_STEPS), "early").lock().amendment.after_runs


def test_new_wording_runs_nothing(finished, changed, unbroken):
    run(finished, changed(("A tiny study", "A small study")), "wording")
    assert records(finished) == unbroken


@pytest.mark.parametrize(
    ("change", "added"),
    [
        (("[erm, A1, A2]", "[erm, A1, A2, A3-all, vrex]"), 12),
        (("trials: 2", "trials: 3"), 9),
        (("replicates: 3", "replicates: 4"), 6),
    ],
)
def test_an_addition_runs_only_what_is_new(girm, finished, changed, unbroken, tmp_path, change, added):
    protocol = changed(change)
    contents = Contents(run(finished, protocol, "more"))
    assert contents.finished
    assert set(contents.status.values()) == {"done"}
    now = runs_in(records(finished))
    old = runs_in(unbroken)
    assert len(now) == RUNS + added
    assert old.items() <= now.items()
    assert set(old) <= set(contents.status)
    # The new runs are those of a study that had them from the start.
    anew = runs_in(records(run(tmp_path / "anew", protocol).root))
    assert all(now[name] == anew[name] for name in set(now) - set(old))
    assert files(finished / "scratch") == {}
    assert (
        girm("report", "--runs", finished, "--reports", tmp_path / "report", "--format", "tables").status == 0
    )


def test_weights_that_an_amendment_needs_again_are_retrained_in_their_first_stack(
    finished, changed, orders, unbroken_store
):
    for path in (finished / "weights").iterdir():
        path.unlink()
    run(finished, changed(("trials: 2", "trials: 5")), "more trials")
    first = files(unbroken_store.weights)
    again = files(finished / "weights")
    assert set(first) & set(again)
    assert all(first[name] == again[name] for name in set(first) & set(again))


def test_other_data_under_the_same_settings_is_refused(girm, runs, changed, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    rows = [f"{i % 7},{i % 5},{i % 2},{'abc'[i % 3]}" for i in range(300)]
    table = tmp_path / "table.csv"
    table.write_text("\n".join(["u,v,label,environment", *rows]))
    teacher = "teacher_anticausal\n      train: [0.95, 0.8]\n      test: [0.1]\n      samples: 120"
    protocol = changed((teacher, f"table\n      path: {table}\n      train: [a, b]\n      test: [c]"))
    frozen(runs, protocol)
    table.write_text("\n".join(["u,v,label,environment", "9,9,1,a", *rows]))
    answer = girm(*command(runs, protocol=protocol))
    assert answer.status == 2
    assert "with other files: table.csv/a" in answer.err


@pytest.mark.usefixtures("no_report")
def test_names_never_become_paths(girm, tmp_path, changed, monkeypatch):
    home = tmp_path / "a/b"
    home.mkdir(parents=True)
    monkeypatch.chdir(home)
    name = '"../../[/red] $(touch x) */é"'
    protocol = changed(
        ("\n  teacher:", f"\n  {name}:"),
        ("    teacher:", f"    {name}:"),
        ("A2]", f"{{name: '{tmp_path}/arm', mechanism: A2}}]"),
        ("replicates: 3", "replicates: 1"),
    )
    assert girm("run", protocol, "--profile", "tiny", "--json").json["done"] == 6
    written = set(files(tmp_path)) - {protocol.relative_to(tmp_path)}
    assert {path.parts[:4] for path in written} == {("a", "b", "runs", "tiny")}
    assert all(path.stem.replace("-", "").isalnum() and len(path.parts) <= 6 for path in written)
