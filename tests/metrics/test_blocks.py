"""Which test rows are scored, and each score without a block of them, against the predictions themselves."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

import girm
from girm.extend import ArrayData, Signature, estimator, register
from study.data.resolved import draw_data
from study.execution.freeze import freeze
from study.metrics.blocks import block_of
from study.protocol import plan
from study.protocol.resolution import resolve
from study.store.blocks import pack, unpack
from study.store.folder import Store
from tests.extending.conftest import nothing_stays_registered  # noqa: F401
from tests.tiny_study import CPU, tiny_protocol, work_through

SITES = {"name": "table", "path": "t.csv", "environment_column": "site", "train": ["a", "b"], "test": ["c"]}


@pytest.fixture
def table(nothing_stays_registered):  # noqa: F811
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"site": np.repeat([*"abc"], 157), "label": rng.integers(2, size=471)})
    rows = rows.assign(x=rng.normal(rows["label"]), patient=[f"p{n}" for n in rng.integers(120, size=471)])
    rows.assign(part=rng.choice(["train", "val", "test"], 471)).to_csv("t.csv", index=False)
    return pd.read_csv("t.csv")


def drawn(index=0, data=None, **changes):
    data = SITES | {"ignore": ["patient", "part"]} | (data or {})
    protocol = tiny_protocol(Path(), **{"arms": ["erm"], "replicates": 2} | changes, data=data)
    return draw_data(plan.replicates(protocol)[index], Path())


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ({}, [0, 31, 126]),
        ({"arms": ["erm", "A1"]}, [16, 31, 110]),  # SDA trains on 16
        ({"arms": ["erm", "A1"], "skip": ["sda", "joint", "readaptation"]}, [0, 31, 126]),
        ({"evaluation": {"unseen_rows": "test"}}, [95, 31, 31]),
    ],
)
def test_an_unseen_domain_is_scored_on_all_that_nothing_trains_on(table, changes, sizes):
    (unseen,) = drawn(**changes).unseen
    (plain,) = drawn(evaluation={"unseen_rows": "test"}).unseen
    parts = (unseen.fit, unseen.validation, unseen.test)
    assert [len(part) for part in parts] == sizes
    assert len({row for part in parts for row in part.origin}) == 157
    assert unseen.fit.origin.tolist() == plain.fit.origin[: sizes[0]].tolist()


def test_no_test_row_shares_a_subject_with_a_row_that_is_learnt_from(table):
    draw = drawn(data={"subject_column": "patient", "ignore": ["part"]}, arms=["erm", "A1"])
    (unseen,) = draw.unseen
    first = min(part.origin.min() for e in draw.environments for part in e.parts().values())

    def patients(*parts):
        return {patient for part in parts for patient in table["patient"].iloc[part.origin - first]}

    learnt = patients(*(e.fit for e in draw.training), *(e.validation for e in draw.environments))
    adapted = set(table["patient"].iloc[unseen.fit.origin[:16] - first])
    assert patients(unseen.test) == set(table.query("site == 'c'")["patient"]) - learnt - adapted
    assert len(unseen.test) > unseen.dealt_test_rows
    assert len(set(unseen.test.cluster)) == len(patients(unseen.test))


def test_a_fixed_split_is_kept(table):
    (unseen,) = drawn(data={"split_column": "part", "ignore": ["patient"]}).unseen
    assert len(unseen.test) == len(table.query("site == 'c' and part == 'test'"))


def test_rows_that_stream_from_the_disk_are_the_same(table, monkeypatch):
    held = drawn().unseen[0].test
    monkeypatch.setenv("GIRM_MEMORY_MB", "0")
    streamed = drawn().unseen[0].test
    some = torch.tensor([125, 0, 7, 7, 60])
    assert not isinstance(streamed.x, torch.Tensor) and torch.equal(streamed.x[some], held.x[some])


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_plugins_row_keeps_its_block_in_every_replicate(table, shuffled):
    @register("listed")
    class Listed(ArrayData):
        def environments(self):
            return ["a"], ["b"]

        def signature(self, root):
            return Signature((2,), 2)

        def rows(self, root, environment, rng):
            number = rng.permutation(200)[:150] if shuffled else np.arange(150)
            noise = np.zeros(150) if shuffled else rng.normal(size=150)
            return np.column_stack([number, noise]), number % 2

    protocol = tiny_protocol(Path(), data={"name": "listed"}, arms=["erm"], replicates=2)
    tests = [draw_data(one, Path()).unseen[0].test for one in plan.replicates(protocol)]
    first, second = (dict(zip(part.x[:, 0].tolist(), part.cluster.tolist(), strict=True)) for part in tests)
    assert len(shared := first.keys() & second.keys()) > 40 and all(first[n] == second[n] for n in shared)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-100, 100, width=32) | st.just(np.nan), min_size=32, max_size=32))
def test_a_packed_change_is_right_to_a_255th_of_the_largest(changes):
    largest = np.nanmax(np.abs([0, *changes]))
    packed = pack(np.array(changes))
    assert len(packed) == 36
    np.testing.assert_allclose(unpack(packed), changes, atol=largest / 253 + 1e-36)


@pytest.mark.parametrize("stride", [1, 32, 144, 2**40])
def test_numbers_in_any_steps_fill_the_blocks_evenly(stride):
    counts = np.bincount(block_of(stride * np.arange(-3200, 3200), 32))
    assert len(counts) == 32 and counts.min() > 150 and counts.max() < 250


MEASURES = {
    "accuracy": lambda rows: 100 * accuracy_score(rows["label"], rows["prediction"]),
    "auroc": lambda rows: roc_auc_score(rows["label"], rows["probability/1"]),
    "risk": lambda rows: log_loss(rows["label"].astype(int), rows["probability/1"]),
}


def test_the_recorded_changes_are_those_of_the_selected_models_predictions(table, monkeypatch):
    register("linear")(estimator(LogisticRegression()))
    monkeypatch.setattr("study.plugins._code", lambda module: {})
    data = SITES | {"ignore": ["patient", "part"]}
    experiment = {"data": data, "arms": ["erm", "linear"], "replicates": 1, "trials": 1, "skip": ["probe"]}
    experiment |= {"search": {"steps": 8}, "evaluation": {"checkpoints": 2}}
    hypotheses = {name: {"baseline": "erm", "strategy": "S2", "outcome": name} for name in MEASURES}
    profiles = {"p": {"seed": 1, "experiments": {"e": experiment}}}
    Path("p.yaml").write_text(
        json.dumps({"version": 1, "title": "t", "hypotheses": hypotheses, "profiles": profiles})
    )
    protocol = resolve.load_protocol(Path("p.yaml"), "p", Path())
    store = Store("runs")
    freeze(store, protocol, Path().absolute(), CPU)
    records = work_through(store, Path().absolute())
    part = draw_data(plan.replicates(protocol)[0], Path()).unseen[0].test
    blocks = dict(zip(part.origin, block_of(part.cluster, 32), strict=True))
    for run_id, rows in girm.Study("runs", data=".").predictions().query("unseen").groupby("run_id"):
        assert len(rows) == 126
        block = rows["row"].map(blocks)
        checkpoint = rows["checkpoint"].iloc[0]
        start = "" if pd.isna(checkpoint) else f"checkpoint/{checkpoint}/"
        for name, measure in MEASURES.items():
            expected = np.array([measure(rows[block != b]) - measure(rows) for b in range(32)])
            found = unpack(records[run_id].blocks[f"{start}{name}/test/c"])
            assert found == pytest.approx(expected, abs=np.abs(expected).max() / 200)
