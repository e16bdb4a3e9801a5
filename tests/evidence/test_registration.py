"""Amendments and looks, on stores with planted effects."""

import pytest

from analysis.audit import audit
from analysis.evidence import gather
from analysis.evidence.planning import attainable
from analysis.evidence.registration import as_stopped
from analysis.report import write_report
from study.protocol.schema import Analysis, Hypothesis
from study.protocol.settings import Range
from study.store.contents import Contents
from tests.synthetic_store import (
    HYPOTHESES,
    amend,
    arm,
    experiment,
    failed,
    protocol,
    write_records,
    write_store,
)

H1, H1P, _ = HYPOTHESES
ARMS = [arm("erm", "erm", "baseline"), arm("A1"), arm("A2")]
LATER = Hypothesis(name="Later", test="paired", strategy="S2", baseline="erm", arms=["A1"])
LOOKS = {"replicates": 20, "looks": [10, 15, 20]}


def study(*others, hypotheses=(H1,), analysis=None, seed=0, **fields):
    first = experiment("x", **{"replicates": 12, "trials": 1, "arms": ARMS} | fields)
    return protocol(first, *others, hypotheses=[*hypotheses], analysis=analysis or Analysis(), seed=seed)


def retuned(*names):
    return [
        a.model_copy(update={"search": a.search | {"steps": Range.of(7)}}) if a.name in names else a
        for a in ARMS
    ]


def first(count):
    """An edit that stops the study after so many replicates."""
    return lambda record: record if record.replicate < count else None


def entries(store):
    return gather(Contents(store))["hypotheses"]


def gist(entry):
    return [
        entry[key]
        for key in ("verdict", "confirmed", "estimate", "interval", "p_two_sided", "replicates", "arms")
    ]


# Each with whether it gives H1 a second result.
AMENDMENTS = {
    "wording": (study(hypotheses=[H1.model_copy(update={"question": "Well?"})]), False),
    "a later hypothesis": (study(hypotheses=[H1, LATER]), False),
    "an unrelated arm": (study(arms=[*ARMS, arm("coral", "coral", "baseline")]), False),
    "a later experiment": (study(experiment("y", 10, 1, arms=ARMS)), False),
    "no longer confirmatory": (study(hypotheses=[H1.model_copy(update={"confirmatory": False})]), False),
    "dropped": (study(hypotheses=[LATER]), False),
    "its experiment dropped": (protocol(experiment("y", 2, 1, arms=ARMS), hypotheses=[H1]), False),
    "another contender": (study(arms=[*ARMS, arm("A3-in")]), True),
    "a wider margin": (study(analysis=Analysis(margin_points=30)), True),
    "another alpha": (study(analysis=Analysis(alpha=0.001)), True),
    "more replicates": (study(replicates=14), True),
    "fewer replicates": (study(replicates=10), True),
    "another range": (study(arms=retuned("A2")), True),
    "another seed": (study(seed=1), True),
    "another strategy": (study(hypotheses=[H1.model_copy(update={"strategy": "S2"})]), True),
}


@pytest.mark.parametrize("name", AMENDMENTS)
def test_an_amendment_changes_no_registered_verdict_and_confirms_nothing(tmp_path, name):
    changed, second = AMENDMENTS[name]
    store = write_store(tmp_path / "runs", study())
    (before,) = entries(store)
    amend(store, changed)
    assert gist(entries(store)[0]) == gist(before)  # even while the new runs are pending
    write_records(store)
    registered, *added = write_report(store, tmp_path / "report", [])["hypotheses"]
    assert gist(registered) == gist(before) and before["confirmed"]
    assert bool(registered["amended"]) == second
    assert not any(e["confirmed"] or e["confirmatory"] for e in (registered["amended"], *added) if e)
    assert audit(store, tmp_path / "report").faults == []


def test_the_registered_and_the_amended_result_each_have_their_own_runs(tmp_path):
    store = write_store(tmp_path / "runs", study())
    amend(store, study(arms=retuned("A1", "A2")))
    write_records(store, gains={"A2": -9})
    results = gather(Contents(store))
    (found,) = results["hypotheses"]
    assert (found["verdict"], found["amended"]["verdict"]) == ("supported", "contradicted")
    for entry, (summary,) in (
        (found, results["earlier_experiments"]),
        (found["amended"], results["experiments"]),
    ):
        selected = [[choice["outcome"]] for choice in summary["selections"]["S1"]["A2"]]
        assert (entry["lock"], entry["matrices"]["outcomes"]) == (summary["lock"], selected)


def test_a_study_that_is_cut_short_when_it_looks_good_is_not_confirmed(tmp_path):
    store = write_store(tmp_path / "runs", study(replicates=40), edit=first(12))
    amend(store, study(replicates=12))
    results = write_report(store, tmp_path / "report", [])
    (found,) = results["hypotheses"]
    assert (found["verdict"], found["confirmed"], found["p_two_sided"]) == ("descriptive", False, None)
    assert (found["amended"]["verdict"], found["amended"]["confirmed"]) == ("supported", False)
    assert (
        results["questions"][0]["answer"] == "no verdict" and audit(store, tmp_path / "report").faults == []
    )


def test_a_wider_margin_does_not_turn_the_headline(tmp_path):
    store = write_store(tmp_path, study(), gains={}, noise=5.0)
    amend(store, study(analysis=Analysis(margin_points=10)))
    results = gather(Contents(store))
    (found,) = results["hypotheses"]
    assert (found["verdict"], found["amended"]["verdict"]) == ("inconclusive", "equivalent")
    assert results["questions"][0]["answer"] == "not shown"


@pytest.mark.parametrize(
    "name", ["a later hypothesis", "an unrelated arm", "a wider margin", "more replicates"]
)
def test_an_addition_halfway_leaves_the_verdict_that_the_study_would_have_had(tmp_path, name):
    store = write_store(tmp_path / "amended", study(), edit=first(5))
    amend(store, AMENDMENTS[name][0])
    write_records(store)
    assert gist(entries(store)[0]) == gist(entries(write_store(tmp_path / "unbroken", study()))[0])


def test_an_amendment_before_any_run_is_the_registration(tmp_path):
    store = write_store(tmp_path, study(replicates=40), edit=first(0))
    amend(store, study(), after_runs=False)
    write_records(store)
    results = gather(Contents(store))
    assert (results["hypotheses"][0]["confirmed"], results["hypotheses"][0]["amended"]) == (True, None)
    assert results["provenance"]["registration"] == store.lock().hash() != store.locks()[0].hash()


@pytest.mark.parametrize(
    ("failures", "mended", "confirmed", "second"),
    [
        (12, study(arms=retuned("A2")), True, False),
        (3, study(arms=retuned("A2")), True, False),
        (2, study(arms=retuned("A2")), True, True),  # the other ten had given a verdict
        (12, study(arms=retuned("A1", "A2")), False, True),  # A1 had not failed
        (12, study(arms=retuned("A2"), analysis=Analysis(margin_points=9)), False, True),
    ],
)
def test_mending_runs_that_gave_no_verdict_costs_nothing(tmp_path, failures, mended, confirmed, second):
    def edit(record):
        return (
            failed(record)
            if (record.kind, record.arm) == ("run", "A2") and record.replicate < failures
            else record
        )

    store = write_store(tmp_path, study(), edit=edit)
    amend(store, mended)
    write_records(store)
    (found,) = entries(store)
    assert (found["confirmed"], bool(found["amended"])) == (confirmed, second)


def test_a_look_reads_the_first_replicates_whatever_else_is_stored(tmp_path):
    found = []
    for count in (10, 13, 20):
        store = write_store(tmp_path / str(count), study(**LOOKS), edit=first(count))
        results = write_report(store, tmp_path / f"report {count}", [])
        assert not results["provisional"] and audit(store, tmp_path / f"report {count}").faults == []
        found.append(results | {"provenance": None})
    assert found[0] == found[1] == found[2]
    (entry,) = found[0]["hypotheses"]
    assert (entry["verdict"], entry["replicates"]) == ("supported", 10)
    assert entry["alpha"] == pytest.approx(0.00305, rel=1e-3)


def test_a_gap_among_the_first_replicates_leaves_the_look_undecided(tmp_path):
    store = write_store(
        tmp_path, study(**LOOKS), edit=lambda record: None if record.replicate == 4 else record
    )
    assert as_stopped(Contents(store)).stops == {} and entries(store)[0]["verdict"] is None


def test_an_experiment_goes_on_until_every_confirmatory_test_is_decided(tmp_path):
    aside = LATER.model_copy(update={"confirmatory": False})
    frozen = study(hypotheses=[H1, H1P, aside], **LOOKS)
    store = write_store(tmp_path, frozen, gains={"A2": 9}, noise=2.0, edit=first(10))
    assert as_stopped(Contents(store)).stops == {}  # shared by two tests, α is too small for ten replicates
    assert [row["looks"][0]["can_reject"] for row in attainable(frozen)] == [False, False, True]
    assert "10" in attainable(frozen)[0]["warning"]
    write_records(
        store, gains={"A2": 9}, noise=2.0, edit=lambda record: record if record.replicate >= 10 else None
    )
    assert as_stopped(Contents(store)).stops == {"x": 15}
    found = [(e["verdict"], e["replicates"]) for e in entries(store)]
    assert found == [("supported", 15), ("supported", 15), ("inconclusive", 15)]


def test_a_hypothesis_that_is_added_after_a_stop_runs_nothing(tmp_path):
    store = write_store(tmp_path, study(**LOOKS), gains={"A2": 9}, edit=first(10))
    amend(store, study(hypotheses=[H1, LATER], **LOOKS))
    assert as_stopped(Contents(store)).finished
    assert [(e["confirmed"], e["replicates"]) for e in entries(store)] == [(True, 10), (False, 10)]


@pytest.mark.parametrize(
    ("test", "size", "families", "confirmed"),
    [
        ("correlation", 20, 1, True),
        ("correlation", 19, 1, False),
        ("correlation", 20, 2, False),
        ("concordance", 20, 1, False),
    ],
)
def test_a_claim_about_mechanisms_is_confirmed_only_on_twenty_from_one_family(
    tmp_path, test, size, families, confirmed
):
    drawn = [
        arm(f"lora({n})").model_copy(update={"family": f"drawn {n % families}"}) for n in range(1, size + 1)
    ]
    frozen = study(
        hypotheses=[Hypothesis(name="Link", test=test, strategy="S1")], arms=[ARMS[0], *drawn], replicates=10
    )
    (found,) = entries(write_store(tmp_path, frozen, gains={one.name: n for n, one in enumerate(drawn)}))
    assert (found["verdict"], found["confirmed"]) == ("supported", confirmed)
