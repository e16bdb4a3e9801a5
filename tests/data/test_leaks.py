"""Subjects, ids and copies of the target are refused, and ordinary tables are not."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from study.data.sets.own_images import Manifest
from study.data.sets.own_npz import Npz
from study.errors import InputError
from tests.data import tables
from tests.data.made_up import KEY, write_image
from tests.data.test_own_rows import SITES, assert_whole, table

SIZES = [90, 150, 300]


@pytest.mark.parametrize("make", tables.ORDINARY)
def test_an_ordinary_table_is_read(root, make):
    for seed, rows in enumerate(SIZES):
        frame, options = make(np.random.default_rng(seed), rows)
        assert table(root, frame, missing_classes="allow", **options).prepare(root)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_scikit_learns_tables_are_read(root, name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    frame["environment"] = np.resize([*"abc"], len(frame))
    assert table(root, frame, **(tables.REGRESSION if name == "diabetes" else {})).prepare(root)


@pytest.mark.parametrize("make", tables.LEAKING)
def test_a_leak_is_refused_and_one_setting_settles_it(root, make):
    for seed, rows in enumerate(SIZES):
        frame, options = make(np.random.default_rng(seed), rows)
        options = options | {"missing_classes": "allow"}
        with pytest.raises(InputError, match="'who'") as refusal:
            table(root, frame, **options).prepare(root)
        if "`subject_column: who`" in str(refusal.value):
            (named := table(root, frame, **options, subject_column="who")).prepare(root)
            assert_whole(named.draw(root, KEY), frame.who.to_numpy())
            assert table(root, frame, **options, subject_column=False).prepare(root)
        else:
            assert table(root, frame, **options, ignore=["who"]).prepare(root)
            assert table(root, frame, **options, features=["x0", "who"], subject_column=False).prepare(root)


def test_a_fixed_split_is_refused_only_if_it_parts_a_subject(root):
    frame, _ = tables.subjects(np.random.default_rng(0), 300)
    who = pd.factorize(frame.who)[0]
    options = {"split_column": "part", "features": ["x0", "x1"]}
    assert table(root, frame.assign(part=who % 3), **options).prepare(root)
    with pytest.raises(InputError, match=r"'who'.*`subject_column: false`"):
        table(root, frame.assign(part=np.arange(300) % 3), **options).prepare(root)


def test_subjects_are_found_in_the_names_of_their_recordings(root):
    number = np.arange(192)
    rng = np.random.default_rng(0)
    names = [f"voice_S{i // 6:02}_{i % 6}" for i in number]
    frame = tables.framed(rng, rng.normal(size=(192, 3)), number // 6 % 4 > 0, name=names)
    with pytest.raises(InputError, match=r"'name'.* 32 of its values"):
        table(root, frame, ignore=["name"]).prepare(root)


@pytest.mark.parametrize(
    "weights, refused", [([1, -1, 0], True), ([0.2, 0.3, 0.5], True), ([2, 3, 0], False)]
)
def test_a_difference_or_a_mean_is_a_copy_and_another_exact_law_is_not(root, weights, refused):
    x = (rng := np.random.default_rng(0)).normal(size=(90, 3)).round(3)
    with pytest.raises(InputError, match="'x0', 'x1'") if refused else nullcontext():
        table(root, tables.framed(rng, x, (x @ weights).round(3)), task="regression").prepare(root)


def test_the_classes_indicators_are_a_copy_but_one_of_them_is_not(root):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=120)
    frame = tables.framed(rng, np.column_stack([rng.normal(size=120), np.eye(4)[y]]), y)
    with pytest.raises(InputError, match="'x1', 'x2', 'x3', 'x4'"):
        table(root, frame).prepare(root)
    assert table(root, frame, ignore=["x2", "x3", "x4"]).prepare(root)


def test_an_npz_file_is_held_to_the_same_rules(root):
    rng = np.random.default_rng(0)
    who = rng.permutation(180) % 30
    x = np.column_stack([rng.normal(size=180), 5 - who % 2])
    np.savez(root / "a.npz", x=x, y=who % 2, env=rng.choice([*"abc"], 180), who=who, notes=np.eye(3))
    with pytest.raises(InputError, match=r"column 1.*`features`"):
        Npz(path="a.npz", **SITES).prepare(root)
    with pytest.raises(InputError, match="`subject_column: who`"):
        Npz(path="a.npz", features=[0], **SITES).prepare(root)
    draw = Npz(path="a.npz", features=[0], subject_column="who", **SITES).draw(root, KEY)
    assert_whole(draw, who)
    assert draw.encode(x[draw.unseen[0].test.origin]).equal(draw.unseen[0].test.x)


def test_a_manifest_is_held_to_the_same_rules(root):
    number = np.arange(90)
    rows = pd.DataFrame({"path": [f"{i}.png" for i in number], "label": number // 45, "scan": number // 3})
    for row in rows.itertuples():
        write_image(root / row.path, row.label)
    rows.assign(env=np.resize([*"abc"], 90)).to_csv(root / "m.csv", index=False)
    with pytest.raises(InputError, match="`subject_column: scan`"):
        Manifest(path="m.csv", size=8, **SITES).prepare(root)
    twice = pd.concat([rows.assign(split=0), rows[::9].assign(split=2)]).drop(columns="scan")
    twice.to_csv(root / "m.csv", index=False)
    with pytest.raises(InputError, match="10 of the 10 test rows"):
        Manifest(path="m.csv", size=8, split_column="split").prepare(root)
    assert Manifest(path="m.csv", size=8, split_column="split", repeated_rows="independent").prepare(root)
