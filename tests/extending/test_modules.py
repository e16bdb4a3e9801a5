"""Users' modules that are not image classifiers: bags of tokens, and transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from girm.commands.plan import plan
from girm.extend import ArrayData, ModuleArchitecture, Signature, register
from study.errors import InputError
from tests.extending.test_components import followed_up
from tests.tiny_study import tiny_protocol

# In bfloat16 these are one number, and in float32 the second pair is.
SMALL = (1001, 1002)
LARGE = (2**24, 2**24 + 1)
LOOK_UPS = {
    "converts": lambda x: x.long() % 7,
    "takes integers": lambda x: x % 7,
    "converts a column": lambda x: x[:, :1].to(torch.int32) % 7,
}


def bag(look_up, seen):
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(7, 8)
            self.dense = nn.Linear(8, 8)
            self.head = nn.Linear(8, 1)

        def forward(self, x):
            seen.update(x[:, 0].tolist())
            return self.head(self.dense(self.embed(LOOK_UPS[look_up](x)).mean(1)).relu())

    @register("bag")
    class Architecture(ModuleArchitecture):
        def module(self, signature):
            return Bag()


def tokens(source, ids, kind=np.int64):
    """The options of a data set in which a row's token is its label."""
    y = np.arange(180) % 2
    environment = np.arange(180) // 60
    x = np.array(ids, kind)[y][:, None].repeat(2, 1)
    own = {"name": source, "train": [0, 1], "test": [2], "standardise": False}
    if source == "npz":
        np.savez("t.npz", x=x, y=y, env=environment)
        return own | {"path": "t.npz", "features": [0, 1]}
    if source == "table":  # with a column of real numbers too
        rows = [f"{a},0.5,{label},{e}" for (a, _), label, e in zip(x, y, environment, strict=True)]
        Path("t.csv").write_text("\n".join(["token,real,label,env", *rows]))
        return own | {"path": "t.csv", "features": ["token", "real"]}

    @register("tokens")
    class Tokens(ArrayData):
        def environments(self):
            return ["a", "b"], ["c"]

        def signature(self, root):
            return Signature((2,), 2)

        def rows(self, root, environment, rng):
            return x[:60], y[:60]

    return {"name": "tokens"}


@pytest.mark.parametrize(
    ("source", "look_up", "ids", "precision"),
    [
        ("npz", "converts", SMALL, "bf16"),
        ("npz", "converts", LARGE, "float32"),
        ("table", "converts a column", SMALL, "bf16"),
        ("arrays", "takes integers", LARGE, "bf16"),
    ],
)
def test_ids_reach_the_module_unchanged_in_every_stage(tmp_path, source, look_up, ids, precision):
    bag(look_up, seen := set())
    settings = {"lr": 0.05, "steps": 12, "penalty_weight": 0.1}
    changes = {"data": tokens(source, ids), "network": {"name": "bag"}, "training": {"precision": precision}}
    protocol = tiny_protocol(tmp_path, trials=1, arms=["erm", "A2"], search=settings, **changes)
    runs, later = followed_up(tmp_path, protocol)
    assert seen == {0, *ids}  # zeros show the module's layers
    assert [record.metrics["worst_case_error"] for record in runs] == [0, 0]
    assert {(r.kind, r.status) for r in later if r.metrics} == {
        (kind, "done") for kind in ("sda", "joint", "readaptation", "probe")
    }


@pytest.mark.parametrize("look_up", ["converts", "takes integers"])
def test_ids_that_were_scaled_or_would_be_blended_are_refused(tmp_path, look_up):
    bag(look_up, set())
    changes = {"data": tokens("npz", SMALL) | {"standardise": True}, "network": {"name": "bag"}}
    with pytest.raises(InputError, match="standardise: false"):
        followed_up(tmp_path, tiny_protocol(tmp_path, trials=1, arms=["erm"], **changes))
    with pytest.raises(InputError, match="mixup blends inputs"):
        tiny_protocol(tmp_path, arms=["mixup"], **changes)


class Vit(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(2, 4, 3, 3)
        self.head = nn.Linear(4, 1)
        self.position = nn.Embedding(4, 4)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def forward(self, x):
        tokens = self.patches(x).flatten(2).mT + self.position(torch.arange(4.0).long())
        return self.head(self.block(tokens).mean(1))


@pytest.mark.parametrize("arms", [["erm", "A2", "A1+A3-all"], ["A1"]])
def test_the_plan_says_which_layers_of_a_transformer_carry_a_mechanism(tmp_path, capsys, arms):
    @register("vit")
    class Architecture(ModuleArchitecture):
        def module(self, signature):
            return Vit()

    assert not Architecture().build(Signature((2, 6, 6), 2)).reads_ids
    tiny_protocol(tmp_path, data={"name": "test_pictures"}, network={"name": "vit"}, arms=arms)
    plan(data=tmp_path, as_json=True)
    (found,) = json.loads(capsys.readouterr().out)["experiments"]
    plan(data=tmp_path)
    warnings = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Warning")]
    if arms == ["A1"]:
        assert (found["mechanisms"], found["unreached_layers"], warnings) == ({"A1": ["head"]}, [], [])
        return
    reached = ["patches", "block.linear1", "block.linear2"]
    assert found["mechanisms"] == {"A2": reached, "A1+A3-all": ["head", *reached]}
    inside = ["self_attn.in_proj_weight", "self_attn.out_proj"]
    assert found["unreached_layers"] == ["position", *(f"block.{name}" for name in inside)]
    assert len(warnings) == 1 and "block.self_attn.out_proj" in warnings[0]
