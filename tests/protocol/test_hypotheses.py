"""Which arms and experiments a hypothesis is about."""

import json

import pytest

from girm.commands.plan import plan
from study.methods import METHODS
from study.methods.base import Method
from study.protocol.resolution.resolve import load_protocol


def resolved(folder, arms, hypothesis, **experiments):
    profiles = {"p": {"seed": 1, "experiments": experiments or {"e": {"data": {"name": "two_bit"}}}}}
    document = {"version": 1, "title": "t", "hypotheses": {"H": hypothesis}, "profiles": profiles}
    defaults = {"replicates": 1, "trials": 1, "arms": arms}
    (folder / "p.yaml").write_text(json.dumps(document | {"defaults": defaults}))
    return load_protocol(folder / "p.yaml", "p", folder)


@pytest.mark.parametrize(
    ("arms", "hypothesis", "contenders"),
    [
        (["erm", "coral", "mine"], {"baseline": "erm"}, ["mine"]),
        (["erm", "oracle", "coral", "vrex"], {"baseline": ["ERM", "vrex", "Constant"]}, ["coral"]),
        (["erm", "mine"], {"baseline": "constant", "arms": ["erm"]}, ["erm"]),
        (["erm", "mine"], {"baseline": ["erm", "coral"]}, []),
        (["erm", "coral"], {"baseline": "erm", "strategy": "S2"}, ["coral"]),
    ],
)
def test_the_contenders(tmp_path, monkeypatch, capsys, arms, hypothesis, contenders):
    monkeypatch.setitem(METHODS._entries, "mine", Method)
    protocol = resolved(tmp_path, arms, hypothesis)
    assert protocol.experiments[0].contenders(protocol.hypotheses[0]) == contenders
    plan(tmp_path / "p.yaml", data=tmp_path, as_json=True)
    assert len(json.loads(capsys.readouterr().out)["notes"]) == (not contenders)


def test_an_arm_named_constant_stays_an_arm(tmp_path):
    for named, expected in (("constant", False), ("other", True)):
        protocol = resolved(tmp_path, ["erm", {"name": named, "method": "vrex"}], {"baseline": "constant"})
        assert protocol.experiments[0].is_constant(protocol.hypotheses[0].baseline) == expected


def test_pooled_splits_are_one_test_of_the_family(tmp_path):
    turned = {"data": {"name": "rotated_mnist", "domains": [0, 30, 60], "test": "each"}}
    experiments = {"turned": turned, "bits": {"data": {"name": "two_bit"}}}
    apart, pooled = (
        resolved(tmp_path, ["erm", "coral"], {"baseline": "erm"} | more, **experiments)
        for more in ({}, {"pool": "splits"})
    )
    pools = {name: [e.name for e in own] for name, own in pooled.pools(pooled.hypotheses[0]).items()}
    assert pools == {"turned": ["turned-0", "turned-30", "turned-60"], "bits": ["bits"]}
    assert (len(apart.family()), len(pooled.family())) == (4, 2)
