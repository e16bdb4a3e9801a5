"""Leaving out stages and other arms' penalties changes nothing that is still recorded."""

import pytest

from study.errors import InputError
from study.protocol import plan
from tests.invariance.test_adaptation import followed_up
from tests.tiny_study import search, tiny_protocol

ARMS = ["erm", "A3-in", "A1+A2", "vrex"]


def test_a_run_can_record_only_its_own_penalties(tmp_path):
    every, own = (
        search(tmp_path, tiny_protocol(tmp_path, arms=ARMS, trials=1, evaluation={"penalties": which}))[2]
        for which in ("all", "own")
    )
    assert not every.keys() & own.keys()
    recorded = {r.arm: {n.split("/")[2] for n in r.metrics if n.startswith("penalty/")} for r in own.values()}
    assert recorded == {
        "erm": {"A1", "A2", "A3-in", "A1+A2"},
        "A3-in": {"A1", "A3-in"},
        "A1+A2": {"A1", "A2", "A1+A2"},
        "vrex": {"A1"},
    }
    for whole, part in zip(every.values(), own.values(), strict=True):
        assert part.metrics == pytest.approx({name: whole.metrics[name] for name in part.metrics})


def test_skipped_stages_leave_no_record(tmp_path):
    _, _, runs, records = followed_up(tmp_path, arms=["erm", "A2"], skip=["Probe", "sda", "joint"])
    assert {record.kind for record in records} == {"followup", "readaptation"}
    assert not [name for run in runs.values() for name in run.metrics if name.startswith("cka")]


def test_skipping_changes_the_ids_of_what_it_changes(tmp_path):
    usual, no_sda, no_probe = (
        plan.replicates(tiny_protocol(tmp_path, skip=skip))[0] for skip in ([], ["sda"], ["probe"])
    )
    assert usual.runs[0].id == no_sda.runs[0].id != no_probe.runs[0].id
    assert usual.followup_id != no_sda.followup_id


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"skip": ["penalty"]}, "penalties: own"),
        ({"skip": ["probes"]}, "'probe'"),
        ({"skip": ["sda"], "stages": ["sda"]}, "also among"),
    ],
)
def test_a_wrong_skip_is_explained(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        tiny_protocol(tmp_path, **changes)
