import numpy as np
import pytest
import torch
from sklearn.preprocessing import RobustScaler, StandardScaler

from study.data.scaling import robust
from study.data.sets.own_npz import Npz
from study.data.sets.own_table import TableData
from study.errors import InputError
from tests.data.made_up import KEY, assert_no_leak, assert_sound, everything, flat, parts

ROWS = np.arange(90)
Y = ROWS % 3
SITE = ROWS // 30 + 1
X = np.random.default_rng(0).normal(size=(90, 2)).round(4) + [0, 1e9] + 5 * SITE[:, None]
SPLIT = {"train": [1, 2], "test": [3]}


def write_table(root, change=lambda text: text):
    rows = [
        f"{i},{a:.4f},{b:.4f},7,{['a', 'b', 'b'][i % 3]},{Y[i] * 5},{SITE[i]}" for i, (a, b) in enumerate(X)
    ]
    (root / "t.csv").write_text(change("\n".join([",age,time,constant,kind,label,environment", *rows])))


def table(**options):
    return TableData.model_validate({"path": "t.csv", "categorical": ["kind"]} | SPLIT | options)


@pytest.mark.parametrize("memory", ["0", "100"])
def test_features_are_standardised_on_the_training_splits_alone(root, monkeypatch, memory):
    monkeypatch.setenv("GIRM_MEMORY_MB", memory)
    write_table(root)
    draw = table(scaling="standard").draw(root, KEY)
    features = np.column_stack([X, np.full(90, 7), Y == 0, Y != 0])
    scaler = StandardScaler().fit(features[torch.cat([each.fit.source for each in draw.training])])
    for part in parts(draw):
        np.testing.assert_allclose(everything(part), scaler.transform(features[part.source]), atol=1e-5)
        assert part.y.tolist() == Y[part.source].tolist() and everything(part).dtype == torch.float32
    assert draw.class_names == ("0", "5", "10") and table().signature(root).shape == (5,)
    assert_no_leak(draw)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "Visits, 2020\n\n" + text.upper().replace("\n", "\r\n\r\n"),
        lambda text: text.replace(",a,", ",ａ,", 1).replace(",b,", ",b.,", 1),
        lambda text: text.replace(",10,", ",10.0,", 3).replace("label,environment", "Class,Domain"),
    ],
)
def test_a_table_as_people_save_it_has_the_same_checksums(root, change):
    write_table(root)
    clean = table().prepare(root)["files"]
    write_table(root, change)
    assert table().prepare(root)["files"] == clean


@pytest.mark.parametrize(
    "options, old, new, message",
    [
        ({"categorical": []}, "", "", "line 2, column 'kind': expected a number, found 'a'.*`categorical`"),
        ({"features": ["aeg"]}, "", "", "did you mean 'age'"),
        ({"features": ["age", "label"]}, "", "", "cannot be among the features"),
        ({"test": [4]}, "", "", "no domain '4'"),
        ({}, ",7,a,0,1", ",,a,0,1", "line 2, column 'constant': the value is missing"),
        ({}, ",7,a,0,1", ",7,a,,1", "line 2, column 'label': the cell is empty"),
        ({}, ",10,", ",NA,", "the label 'NA' looks like a missing value"),
        ({}, "label", "outcome", "set `label_column:`"),
        ({}, ",10,3", ",5,3", "domain '3' has no class '10'"),
    ],
)
def test_a_fault_in_a_table_is_named(root, options, old, new, message):
    write_table(root, lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=message):
        table(**options).prepare(root)


def test_a_row_with_a_misspelt_environment_is_counted_until_it_is_left_out_by_name(root):
    write_table(root, lambda text: text.replace(",7,a,0,1", ",7,a,0,11", 1))
    for unsaid in (table(), table(leave_out=[12])):
        with pytest.raises(InputError, match=r"'11' \(1\).*`leave_out: \[\"11\"\]`"):
            unsaid.prepare(root)
    for said in (table(leave_out=[11]), table(leave_out="others"), table(domains=[1, 2, 3, 11])):
        assert [each["file"] for each in said.prepare(root)["left_out"]["first"]] == ["11"]


def test_robust_scaling_is_scikit_learns_with_a_soft_clip(root):
    write_table(root)
    draw = table(features=["age", "time"]).draw(root, KEY)
    scaler = RobustScaler().fit(X[torch.cat([each.fit.source for each in draw.training])])
    for part in parts(draw):
        z = scaler.transform(X[part.source])
        np.testing.assert_allclose(everything(part), z / np.sqrt(1 + (z / 3) ** 2), atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_no_sentinel_takes_the_spread_from_the_other_values(seed):
    rng = np.random.default_rng(seed)
    real = rng.normal(size=400) * (rng.random(400) < rng.choice([0.4, 1]))
    hit = rng.random(400) < rng.choice([0.01, 0.1])
    written = np.where(hit, rng.choice([-999, 99999999, 1e300]), real)[:, None]
    scaled = robust(written)(written)[:, 0]
    assert np.abs(scaled).max() <= 3 and scaled[~hit].std() > 0.4
    assert np.array_equal(scaled[~hit].argsort(kind="stable"), real[~hit].argsort(kind="stable"))


def test_features_can_be_chosen_and_left_as_they_are(root):
    write_table(root)
    fit = table(features=["age", "time"], ignore=["Time"], standardise=False).draw(root, KEY).unseen[0].fit
    np.testing.assert_allclose(fit.x, X[fit.source, :1], rtol=1e-6)


@pytest.mark.parametrize(
    "shape, expected", [((9, 8), (1, 9, 8)), ((9, 8, 3), (3, 9, 8)), ((2, 9, 8), (2, 9, 8))]
)
def test_npz_images_get_their_channels_first(root, shape, expected):
    np.savez_compressed(root / "a.npz", X=flat(Y, *shape), y=Y.astype(float), env=SITE)
    data_set = Npz(path="a.npz", repeated_rows="independent", **SPLIT)
    _, draw = assert_sound(data_set, root)
    assert data_set.signature(root).shape == expected
    assert draw.inputs(draw.unseen[0].fit, torch.arange(18)).max().item() == pytest.approx(60 / 255)


def test_npz_features_give_the_draw_of_the_same_table(root):
    write_table(root)
    np.savez(root / "a.npz", values=X, outcome=np.array(["a", "b", "c"])[Y], site=SITE)
    arrays = Npz(
        path="a.npz", input_column="values", label_column="outcome", environment_column="site", **SPLIT
    )
    expected = table(features=["age", "time"]).draw(root, KEY)
    for ours, theirs in zip(parts(arrays.draw(root, KEY)), parts(expected), strict=True):
        assert torch.allclose(ours.x, theirs.x, atol=1e-5) and torch.equal(ours.y, theirs.y)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"y": Y[:-1]}, "one 'y' for each of 90 rows"),
        ({"y": Y.astype(object)}, "cannot read 'y'"),
        ({"y": np.where(ROWS == 4, np.nan, Y)}, "row 4 of 'y': it is not finite"),
        ({"x": np.where(ROWS[:, None] == 40, np.inf, X)}, "row 40 of the inputs is not finite"),
        ({"x": X[:, 0]}, "2 to 4 axes"),
    ],
)
def test_a_fault_in_an_npz_file_is_named(root, change, message):
    np.savez(root / "a.npz", **{"x": X, "y": Y, "environment": SITE} | change)
    with pytest.raises(InputError, match=message):
        Npz(path="a.npz", **SPLIT).prepare(root)
