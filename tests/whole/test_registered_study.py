"""Registration, side files and looks, through the command and with learners that train."""

import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from girm import Study
from study import plugins
from study.registry import REGISTRIES
from study.store.folder import Store
from study.store.shards import encode, read_records

PROTOCOL = """
version: 1
title: T
hypotheses:
  Main: {arms: [erm], baseline: constant, outcome: {over: unseen, aggregate: mean}}
profiles:
  main:
    seed: 1
    experiments:
      e:
        data: {name: table, path: data.csv, environment_column: site, train: [a, b], test: [c]}
        network: {name: mlp, depth: 1, width: 4}
        arms: [erm]
        replicates: 10
        trials: 1
        search: {lr: 0.05, batch_size: 32, steps: 20}
        skip: [probe]
"""
METHOD = """
from pathlib import Path
from girm.extend import Method, register
HERE = Path(__file__).parent
ON_IMPORT

@register("mine")
class Mine(Method):
    search = {"penalty_weight": 1}

    def penalty(self, step):
        with open("log.txt", "a") as log:
            log.write("a step")
        return SCALE * step.risks.mean(1)
"""
ON_IMPORT = METHOD.replace("ON_IMPORT", 'SCALE = float((HERE / ("sca" + "le.txt")).read_text())')
IN_TRAINING = METHOD.replace("ON_IMPORT", "").replace("SCALE", 'float((HERE / "scale.txt").read_text())')
MINE = [("arms: [erm]\n", "arms: [erm, mine]\n"), ("replicates: 10", "replicates: 2")]
STRATEGY = """
from girm.extend import Strategy, register

@register("own")
class Own(Strategy):
    def score(self, candidate):
        return candidate.trial
"""


def write(*changes):
    text = PROTOCOL
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    Path("protocol.yaml").write_text(text)


@pytest.fixture
def ask(girm, tmp_path, monkeypatch):
    """The command, in a folder with a table. Each call loads its plugins afresh, as a new process would."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"site": np.repeat([*"abc"], 150), "label": rng.integers(2, size=450)})
    rows.assign(x=rng.normal(2 * rows["label"]), z=rng.normal(size=450)).to_csv("data.csv", index=False)
    write()
    known = [registry.names() for registry in REGISTRIES]

    def call(*arguments):
        try:
            return girm(*arguments)
        finally:
            plugins._files.clear()
            for registry, names in zip(REGISTRIES, known, strict=True):
                registry.keep(names)

    return call


def recomputes(bundle):
    zipfile.ZipFile(bundle).extractall("bundle")
    return subprocess.run([sys.executable, "bundle/recompute.py"], capture_output=True, text=True)


@pytest.mark.parametrize("method", [ON_IMPORT, IN_TRAINING], ids=["on import", "in training"])
def test_the_hash_covers_the_protocol_the_plugin_its_files_and_the_data(ask, method):
    write(*MINE)
    Path("method.py").write_text(method)
    Path("scale.txt").write_text("1")

    def registered(runs):
        return ask("register", "--plugin", "method.py", "--runs", runs, "--workers", 1).out

    hashes = [registered("first")]
    assert len(hashes[0].strip()) == 64 and hashes[0] == registered("first") == registered("again")
    assert not Store("first").shard_paths()
    edits = {"scale.txt": ("1", "2"), "method.py": ("mean", "sum"), "data.csv": ("c,0,", "c,1,")}
    for name, (old, new) in (edits | {"protocol.yaml": ("seed: 1", "seed: 2")}).items():
        Path(name).write_text(Path(name).read_text().replace(old, new, 1))
        hashes.append(registered(f"after {name}"))
    assert len(set(hashes)) == 5


@pytest.mark.parametrize("method", [ON_IMPORT, IN_TRAINING], ids=["on import", "in training"])
def test_no_verdict_mixes_two_contents_of_a_file_that_a_plugin_reads(ask, method):
    write(*MINE)
    for name, text in (("method.py", method), ("scale.txt", "1"), ("log.txt", "")):
        Path(name).write_text(text)
    run = ("run", "--plugin", "method.py", "--workers", 1)
    assert ask(*run, "--shard", "1/2").status == 0
    Path("scale.txt").write_text("-3")
    refused = ask(*run)
    assert refused.status and "scale.txt" in refused.err and "log.txt" not in refused.err
    assert Study("runs/main").status()["done"] == 2
    assert ask(*run, "--amend", "another scale", "--json").json["done"] == 4
    assert ask("status", "--json").json["superseded"] == 1
    assert ask("audit", "Main", "--bundle", "b.zip").status == 0
    with zipfile.ZipFile("b.zip") as bundle:
        assert method.encode() in map(bundle.read, bundle.namelist())


def test_looks_give_one_answer_unbroken_and_from_merged_shards(ask):
    write(("replicates: 10", "replicates: {looks: [10, 12, 14]}"))
    whole = ask("run", "--json").json
    (entry,) = whole["hypotheses"]
    assert (whole["finished"], whole["done"], entry["replicates"], entry["confirmed"]) == (True, 10, 10, True)
    assert entry["scope"] == "rows" and len(Study("runs/main").predictions().groupby("replicate")) == 10
    for shard in "12":
        assert ask("run", "--runs", shard, "--shard", f"{shard}/2", "--json").json["finished"]
    assert ask("merge", "1", "2", "--into", "merged", "--json").json["finished"]
    assert ask("report", "--runs", "merged", "--reports", "report", "--json").json["hypotheses"] == [entry]
    assert ask("audit", "--runs", "merged", "--reports", "report").status == 0


def test_a_worst_case_over_pooled_domains_is_recomputed_by_the_bundle_and_its_blocks_are_replayed(ask):
    write(
        ("train: [a, b], test: [c]", "domains: [a, b, c], test: each"),
        ("arms: [erm]\n", "arms: [erm, {name: short, method: erm, search: {steps: 3}}]\n"),
        ("baseline: constant, outcome: {over: unseen, aggregate: mean}}", "baseline: short, pool: splits}\n"
         "  Far: {arms: [erm], baseline: short, pool: splits, scope: domains, outcome: {over: unseen}}"),
    )  # fmt: skip
    near, far = ask("run", "--json").json["hypotheses"]
    assert (near["scope"], far["scope"], "new_domain" in far) == ("rows", "domains", False)
    assert near["new_domain"]["estimate"] == near["estimate"]
    for name in ("Main", "Far"):
        assert ask("audit", name, "--bundle", "b.zip").status == 0
        assert "agrees" in recomputes("b.zip").stdout
    selected = Study("runs/main").selections().query("strategy == 'training-domain'")
    for name, entry in (("outcome", near), ("outcome/Far", far)):
        means = selected.groupby("arm")[name].mean()
        assert means["erm"] - means["short"] == pytest.approx(entry["estimate"])
    planned = ask("plan", "--power", "runs/main", "--effect", 40, "--json").json["power"]
    assert [row["scope"] for row in planned] == ["rows", "domains"]

    shard = next(path for path in Store("runs/main").shard_paths() if read_records(path)[0].kind == "run")
    records = read_records(shard)
    shard.write_bytes(encode([replace(r, blocks=dict.fromkeys(r.blocks, bytes(36))) for r in records]))
    assert ask("replay", records[0].id).status == 1


def test_an_edited_strategy_leaves_the_registered_choices(ask):
    write(("trials: 1", "trials: 2"), ("baseline: constant,", "baseline: constant, strategy: own,"))
    Path("own.py").write_text(STRATEGY)
    (before,) = ask("run", "--plugin", "own.py", "--json").json["hypotheses"]
    Path("own.py").write_text(STRATEGY.replace("candidate.trial", "-candidate.trial"))
    (after,) = ask("run", "--plugin", "own.py", "--amend", "the first trial", "--json").json["hypotheses"]
    assert after["matrices"] == before["matrices"] != after["amended"]["matrices"] and after["confirmed"]
    found = ask("audit", "Main", "--plugin", "own.py", "--replay", 25, "--bundle", "b.zip", "--json").json
    assert found["ok"] and len(found["replays"]) == 25 and recomputes("b.zip").stdout.count("agrees") == 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("replicates: 10", "replicates: {looks: [15, 10]}"), "rise"),
        (("replicates: 10", "replicates: [10, 15]"), "looks"),
        (("replicates: 10", "replicates: {look: [10, 15]}"), "looks"),
        (("replicates: 10", "replicates: {looks: []}"), "looks"),
        (("replicates: 10", "replicates: ten"), "whole number"),
        (("baseline: constant,", "baseline: constant, scope: domains,"), "pool: splits"),
        (("baseline: constant,", "baseline: constant, scope: domains, pool: splits,"), "test: each"),
        (("baseline: constant,", "baseline: constant, scope: row,"), "rows"),
    ],
)
def test_a_mistaken_look_or_scope_is_named(ask, change, named):
    write(change)
    refused = ask("plan")
    assert refused.status == 2 and named in refused.err


TOKENS = """
import numpy as np
from torch import nn
from girm.extend import ArrayData, ModuleArchitecture, Signature, register

@register("words")
class Words(ArrayData):
    def environments(self):
        return ["a", "b"], ["c"]

    def signature(self, root):
        return Signature((4,), 2)

    def rows(self, root, environment, rng):
        x = rng.integers(9, size=(100, 4))
        return x, x[:, 0] % 2

@register("bag")
class Bag(ModuleArchitecture):
    def module(self, signature):
        tokens = nn.Embedding(9, 3), nn.Linear(3, 3), nn.ReLU()
        return nn.Sequential(*tokens, nn.Flatten(), nn.Linear(12, signature.outputs))
"""
TABLE = "{name: table, path: data.csv, environment_column: site, train: [a, b], test: [c]}"
REVISED = {
    "token ids": [(TABLE, "{name: words}"), ("{name: mlp, depth: 1, width: 4}", "{name: bag}")],
    "complex targets": [
        (TABLE, "{name: shape_texture, task: regression, samples: 100}"),
        ("arms: [erm]\n", "arms: [{method: mri, search: {penalty_weight: 1, warmup_fraction: 0}}]\n"),
    ],
}


@pytest.mark.parametrize("name", REVISED)
def test_an_altered_record_is_a_fault_whatever_its_revision_depends_on(ask, name):
    write(("replicates: 10", "replicates: 1"), *REVISED[name])
    Path("tokens.py").write_text(TOKENS)
    assert ask("run", "--plugin", "tokens.py").status == 0
    (experiment,) = json.loads(Path("runs/main/lock.json").read_text())["protocol"]["experiments"]
    assert experiment["network"]["revision"] + experiment["arms"][0]["revision"] == 3
    shard = next(path for path in Store("runs/main").shard_paths() if read_records(path)[0].kind == "run")
    (record,) = read_records(shard)
    shard.write_bytes(encode([replace(record, metrics=record.metrics | {"weight_norm": 1.0})]))
    ask("report")
    checks = ask("audit", "--replay", 1, "--plugin", "tokens.py", "--json").json["checks"]
    assert [check["name"] for check in checks if check["state"] == "fault"] == ["replay"]
