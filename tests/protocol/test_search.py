"""Which of the protocol's values and ranges an arm draws from."""

import json
from typing import ClassVar

import pytest

from study.errors import InputError
from study.methods import METHODS
from study.methods.base import Method
from study.protocol.resolution.resolve import load_protocol
from study.protocol.settings import Range

RANGE = {"log_uniform": [1, 100]}
VREX = METHODS["vrex"].search["penalty_weight"]


def resolved(folder, defaults, **experiments):
    """Each arm's search in the experiment `e`. Every other experiment is in a profile of its own."""
    common = {"replicates": 1, "trials": 1, "data": {"name": "teacher_anticausal"}}
    profiles = {name: {"seed": 1, "experiments": {name: entry}} for name, entry in experiments.items()}
    path = folder / "protocol.yaml"
    path.write_text(
        json.dumps({"version": 1, "title": "t", "defaults": common | defaults, "profiles": profiles})
    )
    (experiment,) = load_protocol(path, "e", folder).experiments
    return {arm.name: arm.model_dump()["search"] for arm in experiment.arms}


@pytest.mark.parametrize("others", [[], ["irmv1"]])
def test_one_value_holds_for_every_arm_without_its_own(tmp_path, others):
    own = {"name": "own", "method": "vrex", "search": {"penalty_weight": 7}}
    search = {"penalty_weight": 0.001, "warmup_fraction": 0.2}
    found = resolved(tmp_path, {}, e={"arms": ["vrex", "coral", own, *others], "search": search})
    assert [found[arm]["penalty_weight"] for arm in ("vrex", "coral", "own")] == [0.001, 0.001, 7]
    assert found["vrex"]["warmup_fraction"] == found["own"]["warmup_fraction"] == 0.2


@pytest.mark.parametrize("key", ["penalty_weight", "warmup_fraction"])
@pytest.mark.parametrize("inherited", [False, True])
def test_a_range_that_no_arm_would_draw_from_is_refused_until_the_arm_has_it(tmp_path, key, inherited):
    search = {"search": {key: {"uniform": [0.1, 0.2]}}}
    defaults, entry = (search, {}) if inherited else ({}, search)
    with pytest.raises(InputError, match=rf"search\.{key}: .*'vrex'"):
        resolved(tmp_path, defaults, e=entry | {"arms": ["erm", "vrex"]})
    found = resolved(tmp_path, defaults, e=entry | {"arms": [{"method": "vrex"} | search]})
    assert found["vrex"][key] == {"uniform": [0.1, 0.2]}


def test_a_range_that_is_written_for_girm_leaves_a_method_its_own(tmp_path):
    search = {"search": {"penalty_weight": RANGE, "warmup_fraction": 0.5}}
    beside = resolved(tmp_path, search, e={"arms": ["A1", "vrex"]})
    assert (beside["A1"]["penalty_weight"], beside["vrex"]["penalty_weight"]) == (RANGE, VREX)
    alone = {"arms": ["vrex"]}
    assert resolved(tmp_path, search | {"arms": ["A1"]}, e=alone)["vrex"] == beside["vrex"]
    assert resolved(tmp_path, search, e=alone, other={"arms": ["not-loaded", "A1"]})["vrex"] == beside["vrex"]
    with pytest.raises(InputError, match=r"experiments\.e\.search\.penalty_weight"):
        resolved(tmp_path, search, e=alone | search, other={"arms": ["A1"]})


def test_the_protocols_learning_rates_replace_a_methods_own(tmp_path, monkeypatch):
    class Fast(Method):
        search: ClassVar = {"lr": 0.5, "weight_decay": 0.25}

    monkeypatch.setattr(METHODS, "_entries", METHODS._entries | {"fast": Fast})
    found = resolved(tmp_path, {}, e={"arms": ["fast"], "search": {"lr": RANGE}})["fast"]
    assert (Range.of(found["lr"]), found["weight_decay"]) == (Range.of(RANGE), 0.25)
