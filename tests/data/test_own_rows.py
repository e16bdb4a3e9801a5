"""Fixed splits, groups, subjects, gaps, regression, and what spoils a table quietly."""

import gzip
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from pydantic import ValidationError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from study.data.sets.own_images import Manifest
from study.data.sets.own_npz import Npz
from study.data.sets.own_table import TableData
from study.errors import InputError
from study.store.lock import changed_files
from tests.data.made_up import KEY, assert_no_leak, assert_sound, everything, parts, write_image

SITES = {"train": ["a", "b"], "test": ["c"]}
SPLITS = ["train"] * 6 + ["val"] * 2 + ["test"] * 2


def frame(rows=120, seed=0, **columns):
    rng = np.random.default_rng(seed)
    made = {"u": rng.normal(size=rows), "v": rng.normal(3, 5, rows), "label": np.arange(rows) // 3 % 2}
    made |= {"environment": np.resize(["a", "b", "c"], rows)}
    return pd.DataFrame(made | {name: np.resize(values, rows) for name, values in columns.items()}).round(4)


def table(root, rows, sites=SITES, **options):
    rows.to_csv(root / "t.csv", index=False)
    return TableData.model_validate({"path": "t.csv"} | sites | options)


def rows_of(draw, split):
    return np.concatenate([environment.parts()[split].origin for environment in draw.environments])


def assert_whole(draw, owners):
    """No owner has rows in two kinds of split."""
    fit, validation, test = (set(owners[rows_of(draw, split)]) for split in ("fit", "validation", "test"))
    assert fit and validation and test and not (fit & validation or fit & test or validation & test)


def test_a_manifest_keeps_its_benchmarks_split_and_groups(root):
    """Waterbirds' form: the label is the place in 90% of training rows, and in half of the others."""
    counts = {0: (9, 1), 1: (2, 2), 2: (3, 3)}
    listed = [
        (y, split, place)
        for split in counts
        for y in (0, 1)
        for place in (0, 1)
        for _ in range(counts[split][y != place])
    ]
    rows = pd.DataFrame(listed, columns=["y", "split", "place"]).assign(file=[f"{i}.png" for i in range(40)])
    for row in rows.itertuples():
        write_image(root / row.file, row.y)
    rows.to_csv(root / "m.csv", index=False)
    options = {"path": "m.csv", "size": 8, "environment_column": "place", "domains": [0, 1]}
    with pytest.raises(InputError, match="split_column: split"):
        Manifest(**options).prepare(root)
    data_set = Manifest(**options, split_column="split", group_columns=["y", "place"])
    _, draw = assert_sound(data_set, root)
    assert data_set.variants() == {} and draw.unseen == []
    assert [len(part) for part in parts(draw)] == [10, 4, 6] * 2
    names = data_set.groups(root)
    assert names == ["y=0, place=0", "y=0, place=1", "y=1, place=0", "y=1, place=1"]
    for number, part in enumerate(parts(draw)):
        own = rows.iloc[part.origin]
        assert set(own.split) == {number % 3} and set(own.place) == {number // 3}
        assert [names[g] for g in part.group] == [f"y={row.y}, place={row.place}" for row in own.itertuples()]
        assert torch.equal(draw.encode([root / file for file in own.file]), everything(part))


@pytest.mark.parametrize(
    "sites, expected, variants",
    [
        ({}, (["all"], []), []),
        ({"domains": ["a", "b", "c"]}, (["a", "b", "c"], []), []),
        ({"train": ["a", "b"], "leave_out": ["c"]}, (["a", "b"], []), []),
        (SITES, (["a", "b"], ["c"]), []),
        ({"domains": ["a", "b", "c"], "test": "each"}, (["b", "c"], ["a"]), ["a", "b", "c"]),
    ],
)
def test_a_fixed_split_needs_no_unseen_environment_and_is_no_feature(root, sites, expected, variants):
    rows = frame(split=SPLITS)
    data_set = table(root, rows if sites else rows.drop(columns="environment"), sites, split_column="Split")
    assert data_set.environments() == expected and list(data_set.variants()) == variants
    assert data_set.signature(root).shape == (2,) and data_set.groups(root) == []
    first, second = (data_set.draw(root, (seed,)) for seed in (1, 2))
    for split, name in (("fit", "train"), ("validation", "val"), ("test", "test")):
        wanted = rows.index[
            (rows.split == name) & (rows.environment.isin(expected[0] + expected[1]) | (not sites))
        ]
        assert sorted(rows_of(first, split)) == sorted(rows_of(second, split)) == list(wanted)
    assert list(rows_of(first, "fit")) != list(rows_of(second, "fit"))


def test_validation_rows_come_from_training_subjects_where_a_benchmark_has_none(root):
    rows = frame(200, split=["tr"] * 6 + ["extra"] * 2 + ["te"] * 2, patient=np.arange(200) // 2)
    options = {"split_column": "split", "subject_column": "patient", "ignore": ["environment"]}
    data_set = table(root, rows, {}, split_values={"train": ["tr"], "test": ["te"]}, **options)
    with pytest.raises(InputError, match=r"'extra' \(40\).*`leave_out"):
        data_set.prepare(root)
    data_set = data_set.model_copy(update={"leave_out": ["extra"]})
    assert data_set.prepare(root)["left_out"]["first"][0]["file"] == "extra"
    draw = data_set.draw(root, KEY)
    assert [len(part) for part in parts(draw)] == [96, 24, 40]
    assert set(rows.split[rows_of(draw, "test")]) == {"te"}
    assert_whole(draw, rows.patient)


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ({"s": [*SPLITS, "id_val"]}, {"split_column": "s"}, "line 12, column 's': 'id_val'.*`split_values"),
        ({"s": [0, 1]}, {"split_column": "s"}, "no test rows.*`split_values"),
        ({"s": ["train", "val", "test"]}, {"split_column": "s"}, "domain 'a' no validation rows"),
        ({"s": SPLITS, "p": range(8)}, {"split_column": "s", "subject_column": "p"}, "subject '0' in both"),
        ({"p": ["x", "NA"]}, {"subject_column": "p"}, "line 3, column 'p': the subject is missing"),
        ({"p": ["x", "y"]}, {"subject_column": "p"}, r"too few subjects \(2\)"),
        ({"p": range(120)}, {"subject_column": "p", "features": ["p"]}, "at least one column of features"),
        ({"g": [1]}, {"group_columns": ["g"]}, "one group only"),
        ({}, {"group_columns": ["lable"]}, "did you mean 'label'"),
        ({"label": [0, 1, "-", 1]}, {}, "label '-' looks like a missing value"),
        ({"label": np.arange(120) * 0.37}, {}, "`task: regression`"),
        ({"label": np.arange(120) % 60}, {}, "`task: regression`"),
        ({"label": [1.5, "?", 2]}, {"task": "regression"}, "line 3, column 'label': the label is missing"),
        ({"label": [1.5, "high"]}, {"task": "regression"}, "line 3, column 'label': expected a number"),
        ({"label": [*range(119), 1e200]}, {"task": "regression"}, r"line 121, column 'label': 1e\+200"),
        (
            {"label": [*np.sin(range(118)), -999, -999]},
            {"task": "regression"},
            "line 120.* 2.*`extreme_labels",
        ),
        ({"part": SPLITS}, {"features": ["u"]}, "`split_column: part`"),
        ({"part": ["Train", "Test"]}, {"categorical": ["part"]}, "`split_column: part`"),
        ({"is_test": [0, 0, 0, 0, 1]}, {}, "`split_column: is_test`"),
        ({"g": ["AA", "Aa", "aa", "aa"]}, {"categorical": ["g"]}, "'AA' and 'Aa'.*`match_case: true`"),
        (
            {"u": [*np.sin(range(119)), 1e300]},
            {"scaling": "standard"},
            r"line 121, column 'u': 1e\+300 is too large",
        ),
        (
            {"u": [*np.sin(range(119)), -1e20]},
            {"standardise": False},
            r"line 121, column 'u': -1e\+20 is too large",
        ),
    ],
)
def test_a_fault_is_named_before_training(root, columns, options, message):
    data_set = table(root, frame(**columns), **options)
    with pytest.raises(InputError, match=message):
        data_set.prepare(root)


def test_many_numbered_classes_are_not_taken_for_a_quantity(root):
    data_set = table(root, frame(label=np.arange(120) % 40 * 2.5))
    assert data_set.prepare(root) and data_set.signature(root).classes == 40


def test_split_values_need_their_column_and_one_split_each():
    for options in ({}, {"split_column": "s", "split_values": {"train": [0], "test": ["0"]}}):
        with pytest.raises(ValidationError, match=r"split_column|each value once"):
            TableData.model_validate({"path": "t", "split_values": {"train": [0], "test": [1]}} | options)


@pytest.mark.parametrize("column, option", [("s", "split_column"), ("p", "subject_column"), ("g", None)])
def test_another_split_subject_or_group_is_other_data(root, column, option):
    rows = frame(s=SPLITS, p=np.arange(120) // 2, g=[0, 1])
    options = {"features": ["u", "v"], "ignore": ["s"]} | (
        {option: column} if option else {"group_columns": [column]}
    )
    before = table(root, rows, **options).prepare(root)["files"]
    rows.loc[0, column] = rows[column][9]
    assert len(changed_files(before, table(root, rows, **options).prepare(root)["files"])) == 1


@pytest.mark.parametrize("seed", range(4))
def test_subjects_and_copies_stay_whole_across_environments(root, seed):
    rows = frame(300, seed, patient=np.random.default_rng(seed).integers(0, 70, 300))
    rows.loc[290:, ["u", "v", "label"]] = rows.loc[:9, ["u", "v", "label"]].to_numpy()
    data_set = table(root, rows, subject_column="patient")
    draw = data_set.draw(root, (seed,))
    assert_whole(draw, rows.patient)
    assert_whole(draw, rows.u.astype(str) + rows.v.astype(str))
    assert data_set.signature(root).shape == (2,) and sum(map(len, parts(draw))) == 300
    assert (np.diff(rows.patient[draw.training[0].fit.origin]) == 0).mean() < 0.2


def test_copies_stay_in_one_split_and_never_meet_records_that_split_them(root):
    rows = pd.concat([frame(60)] * 4, ignore_index=True).assign(visit=range(240))
    data_set = table(root, rows, ignore=["visit"])
    assert_whole(data_set.draw(root, KEY), rows.u)
    apart = data_set.model_copy(update={"repeated_rows": "independent"})
    assert set(rows.u[rows_of(apart.draw(root, KEY), "fit")]) & set(
        rows.u[rows_of(apart.draw(root, KEY), "test")]
    )
    changed = changed_files(apart.prepare(root)["files"], data_set.prepare(root)["files"])
    assert changed == [f"t.csv/{site}/repeated rows" for site in "abc"]
    images = np.resize(np.random.default_rng(0).integers(0, 256, (60, 4, 4), np.uint8), (240, 4, 4))
    np.savez(root / "a.npz", x=images, y=rows.label, env=rows.environment.to_numpy(str))
    assert_whole(Npz(path="a.npz", **SITES).draw(root, KEY), rows.u)


def test_rows_that_recur_by_chance_are_separate_cases_unless_told(root):
    bits = np.random.default_rng(0).integers(0, 3, (2, 300))
    data_set = table(root, frame(300, u=bits[0], v=bits[1]))
    assert [len(part) for part in parts(data_set.draw(root, KEY))] == [60, 20, 20] * 3
    together = data_set.model_copy(update={"repeated_rows": "together"}).draw(root, KEY)
    assert_no_leak(together)
    assert len(torch.cat([part.source for part in parts(together)]).unique()) == 18


def test_a_few_measured_rows_with_many_copies_are_not_put_down_to_chance(root):
    rows = pd.concat([frame(30).drop(columns="v")] * 15, ignore_index=True)
    assert_whole(table(root, rows).draw(root, KEY), rows.u)


@pytest.mark.parametrize("fixed", [False, True])
def test_stratified_splits_have_their_share_of_a_rare_class_and_group(root, fixed):
    order = np.arange(150) // 3
    rows = frame(150, label=order < 5, g=order >= 40, split=["train"])
    if fixed:
        rows = pd.concat([rows, frame(30, 1, label=[False], g=[False], split=["test"])])
    options = {"ignore": ["g", "split"], "split_column": "split" if fixed else None}
    data_set = table(root, rows, stratify=True, group_columns=["g"], **options)
    for seed in range(5):
        for each in data_set.draw(root, (seed,)).environments:
            assert [each.validation.y.sum(), each.validation.group.sum(), len(each.validation)] == [1, 2, 10]
            assert fixed or [each.test.y.sum(), each.test.group.sum(), len(each.test)] == [1, 2, 10]


def test_copies_across_a_fixed_split_are_counted_and_refused(root):
    rows = frame(split=SPLITS)
    rows.loc[[8, 9], ["u", "v", "label"]] = rows.loc[[0, 1], ["u", "v", "label"]].to_numpy()
    with pytest.raises(InputError, match=r"2 of the 24 test rows.*`repeated_rows: independent`"):
        table(root, rows, split_column="split").prepare(root)
    assert table(root, rows, split_column="split", repeated_rows="independent").prepare(root)


def test_a_plain_table_has_the_checksums_and_the_draw_of_the_first_release(root):
    rows = frame(u=np.arange(120) * 7 % 31 / 4, v=np.arange(120) * 5 % 37 / 8, kind=["x", "?", "y", ""])
    data_set = table(root, rows, categorical=["kind"])
    record = data_set.prepare(root)
    fit = data_set.draw(root, KEY).training[0].fit
    assert list(record) == ["files", "unofficial", "left_out"]
    assert {name: checksum[7:19] for name, checksum in record["files"].items()} == {
        "t.csv/a": "0932fd7bfcb5",
        "t.csv/b": "9791ff940151",
        "t.csv/c": "26453b9e2faa",
    }
    assert fit.source[:6].tolist() == [102, 6, 105, 87, 15, 54]


@pytest.mark.parametrize("impute", ["mean", "median"])
@pytest.mark.parametrize("memory", ["0", "100"])
def test_gaps_are_counted_then_filled_from_the_training_splits_alone(root, monkeypatch, impute, memory):
    monkeypatch.setenv("GIRM_MEMORY_MB", memory)
    rows = frame(kind=["x", "?", "y", "-9"])
    rows.loc[rows.environment == "c", "v"] += 100
    written = rows.astype({"v": object})
    written.loc[10:16, "v"] = ["", "?", "NA", "nan", "-", "-9", "-9.0"]
    rows.loc[10:16, "v"] = np.nan
    options = {"missing_values": [-9], "categorical": ["kind"], "scaling": "standard"}
    with pytest.raises(InputError, match=r"line 12, column 'v'.* 7, in 'v'.*`impute"):
        table(root, written, **options).prepare(root)
    draw = table(root, written, impute=impute, **options).draw(root, KEY)
    x = np.column_stack([rows.u, rows.v, rows.kind.isin(["?", "-9"]), rows.kind == "x", rows.kind == "y"])
    peer = make_pipeline(StandardScaler(), SimpleImputer(strategy=impute))
    peer.fit(x[np.concatenate([each.fit.origin for each in draw.training])])
    again = pd.read_csv(root / "t.csv", na_values="?")
    for part in parts(draw):
        np.testing.assert_allclose(everything(part), peer.transform(x[part.origin]), atol=1e-5)
        assert torch.equal(draw.encode(again.iloc[part.origin, ::-1]), everything(part))
    for wrong, message in ((again.drop(columns="u"), "column 'u'"), (again.assign(kind="z"), "category 'z'")):
        with pytest.raises(InputError, match=message):
            draw.encode(wrong)


def test_a_column_that_training_never_sees_is_no_input(root):
    rows = frame()
    rows.loc[rows.environment != "c", "v"] = np.nan
    assert all((part.x[:, 1] == 0).all() for part in parts(table(root, rows, impute="mean").draw(root, KEY)))


def test_targets_are_scaled_on_the_training_splits_alone(root):
    rows = frame(label=np.random.default_rng(1).normal([100, 200, 900], 30, (40, 3)).ravel())
    data_set = table(root, rows, task="regression")
    (root / "t.csv.gz").write_bytes(gzip.compress((root / "t.csv").read_bytes()))
    np.savez(root / "a.npz", x=rows[["u", "v"]], y=rows.label, env=rows.environment.to_numpy(str))
    packed, arrays = (
        data_set.model_copy(update={"path": "t.csv.gz"}),
        Npz(path="a.npz", task="regression", **SITES),
    )
    for each in (data_set, packed, arrays):
        draw = each.draw(root, KEY)
        seen = rows.label[np.concatenate([environment.fit.origin for environment in draw.training])]
        assert each.signature(root).targets == 1
        assert draw.target_scale == pytest.approx((seen.mean(), seen.std(ddof=0)))
        for part in parts(draw):
            assert part.y.dtype == torch.float32
            np.testing.assert_allclose(part.y * seen.std(ddof=0) + seen.mean(), rows.label[part.origin], 1e-5)
    assert torch.equal(draw.encode(rows[["u", "v"]].to_numpy()[part.origin]), part.x)
    before = data_set.prepare(root)["files"]
    assert changed_files(
        before, table(root, rows.assign(label=rows.label + 1), task="regression").prepare(root)["files"]
    )
    (root / "t.csv.gz").write_bytes((root / "t.csv.gz").read_bytes()[:-20])
    with pytest.raises(InputError, match="Compressed file"):
        packed.prepare(root)


@pytest.mark.parametrize(
    "values, refused",
    [
        (1000 + np.arange(120), True),
        (np.arange(120) // 4, True),
        (1.6e9 - np.arange(120) ** 1.5, True),
        (np.arange(120) // 3 + np.resize([0, 20, 5], 120), True),
        (np.random.default_rng(0).permutation(120), False),
        (np.random.default_rng(0).integers(20, 90, 120), False),
        (np.random.default_rng(0).integers(0, 10**6, 120), False),
        (np.sort(np.random.default_rng(0).normal(size=120)), False),
    ],
)
def test_a_column_whose_numbering_tells_the_label_is_refused_whatever_its_name(root, values, refused):
    data_set = table(root, frame(w=values, label=np.arange(120) // 60))
    with pytest.raises(InputError, match="'w'") if refused else nullcontext():
        data_set.prepare(root)


def test_labels_that_differ_in_case_within_a_domain_are_one_or_two_as_stated(root):
    rows = frame(label=["A", "a", "B", "b"])
    with pytest.raises(InputError, match=r"'A' and 'a'.*`match_case"):
        table(root, rows).signature(root)
    assert table(root, rows, match_case=False).signature(root).classes == 2
    draw = table(root, rows, match_case=True).draw(root, KEY)
    assert sorted(draw.class_names) == ["A", "B", "a", "b"]
    assert all([draw.class_names[y] for y in part.y] == list(rows.label[part.origin]) for part in parts(draw))
    assert table(root, frame(label=["A", "a", "a", "B", "b", "b"])).signature(root).classes == 2


def test_signs_are_classes_and_a_far_cell_is_clipped(root):
    data_set = table(root, frame(label=["+", "-"], u=[*np.sin(range(119)), 1e300]))
    assert max(part.x.max() for part in parts(data_set.draw(root, KEY))) == 3
    assert data_set.signature(root).classes == 2


def test_too_many_categories_are_refused_before_any_is_expanded(root):
    names = [f"c{i}" for i in range(5)]
    data_set = table(root, frame(41_000, **dict.fromkeys(names, range(1000))), categorical=names)
    with pytest.raises(InputError, match="41,000 rows of 5,002 inputs"):
        data_set.signature(root)
