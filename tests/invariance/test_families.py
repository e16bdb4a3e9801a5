"""Drawing mechanisms from a declared family."""

import json
from collections import Counter

import pytest
from scipy.stats import chisquare

from study.data.base import Signature
from study.errors import InputError
from study.invariance.mechanisms import families
from study.invariance.mechanisms.adapter import Adapter
from study.networks.chain import Mlp
from study.protocol.resolution.resolve import load_protocol
from study.protocol.written import Family
from tests.tiny_study import BASE, tiny_protocol

SHARES = {"choice": [0.25, 1]}
FAMILY = {
    "size": 24,
    "kinds": {"A2-scale": SHARES, "A2-shift": SHARES, "lora": {"powers_of_two": [1, 8]}, "A3-in": None},
    "layers": ["first", "last", "all"],
}
HEAD = Mlp(width=8, depth=2).build(Signature((6,), 3))


def test_members_that_coincide_count_once():
    written = {"size": 1, "kinds": {"A1": None, "A3-all": None, "A3-1x1": None}, "layers": ["last", 2, "All"]}
    assert families.members(Family.model_validate(written), [HEAD]) == ["A1", "A3-all@last", "A3-all"]
    members = families.members(Family.model_validate(FAMILY), [HEAD])
    assert len({Adapter(name, HEAD).identity() for name in members}) == len(members) == 9 * 3


def test_members_are_equally_likely_and_a_larger_draw_keeps_a_smaller():
    two, three = (Family.model_validate(FAMILY | {"size": size, "layers": ["all"]}) for size in (2, 3))
    drawn = [families.draw(two, [HEAD], (seed,)) for seed in range(150)]
    counts = Counter(name for names in drawn for name in names)
    assert len(counts) == 9 and chisquare(list(counts.values())).pvalue > 0.01
    assert all(set(drawn[seed]) < set(families.draw(three, [HEAD], (seed,))) for seed in range(10))


def test_a_family_gives_every_experiment_the_same_arms_and_a_hypothesis_them_all(tmp_path):
    def load(seed):
        arms = ["erm", "A3-in", {"name": "Pool", "family": FAMILY, "search": {"lr": 0.5}}]
        document = {
            "version": 1,
            "title": "t",
            "defaults": BASE | {"arms": arms},
            "hypotheses": {"H": {"baseline": "erm", "arms": ["pool"]}},
            "profiles": {"p": {"seed": seed, "experiments": {"one": {}, "two": {"trials": 1}}}},
        }
        (tmp_path / "protocol.yaml").write_text(json.dumps(document))
        return load_protocol(tmp_path / "protocol.yaml", "p", tmp_path)

    protocol = load(1)
    one, two = protocol.experiments
    drawn = [arm for arm in one.arms if arm.family == "Pool"]
    assert one.arms == two.arms and len({arm.mechanism for arm in drawn}) == 24
    assert all(arm.name == f"Pool {arm.mechanism}" and arm.search["lr"].values == [0.5] for arm in drawn)
    assert one.contenders(protocol.hypotheses[0]) == [arm.name for arm in drawn]
    assert load(2).experiments[0].arms != one.arms


@pytest.mark.parametrize(
    ("arm", "changes", "message"),
    [
        ({}, {"size": 28}, "at most 27"),
        ({}, {"layers": [3]}, "from 1 to 2"),
        ({}, {"kinds": {"lorra": None}}, "'lora'"),
        ({}, {"kinds": {"A2": {"uniform": [0.1, 1]}}}, "choice"),
        ({}, {"kinds": {"lora": {"choice": list(range(1, 1000))}}}, "2,000"),
        ({"name": None}, {}, "needs a `name`"),
        ({"name": "erm"}, {}, "already"),
        ({"name": "x" * 119}, {}, "120"),
        ({"method": "vrex"}, {}, "takes no"),
    ],
)
def test_a_wrong_family_is_explained(tmp_path, arm, changes, message):
    with pytest.raises(InputError, match=message):
        tiny_protocol(tmp_path, arms=["erm", {"name": "pool", "family": FAMILY | changes} | arm])
