"""Every row and column of a table is accounted for, and an ordinary table is not refused."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import girm
from girm.cli import app

SCORES = Path(__file__).parent / "scores"
RUNS = "--baseline plain --arm-column method --replicate-column seed --score-column"
MODELS = "--baseline linear --arm-column model --replicate-column"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def result(table, options):
    arguments = ["test", str(SCORES / table), *shlex.split(options), "--json"]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


# The p-values are SciPy's, over every sign flip or by Friedman's test.
@pytest.mark.parametrize(
    ("table", "options", "cause", "settled", "p"),
    [
        ("average-unlike", f"{RUNS} value --average", "--where metric=", "--where metric=accuracy", 2**-9),
        ("grouped-rows", "--baseline plain", "'dataset'", "--average", 0.2715),
        (
            "direction",
            f"{MODELS} fold --score-column logloss --folds 0",
            "logloss",
            "--lower-is-better",
            2**-9,
        ),
        (
            "direction",
            f"{MODELS} fold --score-column logloss --lower-is-better",
            "--folds",
            "--folds 0",
            2**-9,
        ),
        (
            "arm-rows-extra-columns",
            "--arm-column params --rank --folds 0",
            "mean_fit_time",
            "--replicate split*",
            4.54e-5,
        ),
        ("crashed", f"{RUNS} accuracy --drop-incomplete", "4 ERROR", "--where status=TERMINATED", 2**-9),
        ("curves", "--baseline plain", "training_iteration", "--as-is", 2e-5),
        ("mean-row", "--baseline ERM", "line 11", "--ignore 'line 11'", 2**-8),
        ("footer-rows", "--baseline plain --arm deep", None, "", 2**-9),
        ("settings-as-arms", "--baseline metrics.acc_plain", None, "", 2**-11),
        ("summary-column", "--rank", None, "", 0.0179),
        ("sd-se-rows", "--baseline ERM --replicate-column region", None, "", 0.502),
        ("unfinished-miscount", f"{RUNS} accuracy --arm mixed --average", None, "", 2**-9),
        ("huge-score-rank", "--rank --lower-is-better", None, "", 0.000112),
    ],
)
def test_a_table_is_read_rightly_or_stops_until_one_option_is_given(table, options, cause, settled, p):
    if cause:
        with pytest.raises(girm.InputError, match=cause):
            result(f"{table}.csv", options)
    found = result(f"{table}.csv", f"{options} {settled}")
    assert found.get("p_two_sided", found.get("p_friedman")) == pytest.approx(p, rel=0.005)
    assert bool(found["caveats"]) == (table in ("curves", "crashed", "mean-row"))


def test_what_is_left_out_is_named():
    read = " ".join(result("footer-rows.csv", "--baseline plain --arm deep")["read"])
    assert all(name in read for name in ("Average_Rank", "Wins", "wide", "dataset"))
    assert result("markdown-rule.md", "--baseline plain")["replicates"] == 10


def test_scores_in_their_own_unit_have_no_margin():
    options = f"{MODELS} seed --score-column rmse --lower-is-better"
    found = result("errors-called-points.csv", options)
    assert (found["margin"], found["negligible"], found["best_mean"]) == (None, False, pytest.approx(1.566))
    assert result("errors-called-points.csv", f"{options} --margin 2")["negligible"]


@pytest.mark.parametrize(
    ("name", "known"),
    [
        *(
            (name, True)
            for name in ("test/acc", "metrics.valAUC", "top1", "f1_macro", "test_score", "reward")
        ),
        *((name, False) for name in ("value", "top1_error", "brier_score", "neg_mse", "acc_drop", "hinge")),
    ],
)
def test_only_a_name_for_which_higher_is_better_needs_no_direction(name, known):
    runs = ordinary(np.random.default_rng(0)).rename_axis("seed").reset_index().melt("seed", value_name=name)
    columns = {"arm_column": "variable", "replicate_column": "seed", "score_column": name}
    assert girm.paired_test(runs, "a", higher_is_better=True, **columns).p_two_sided > 0
    if known:
        assert girm.paired_test(runs, "a", **columns).statistics["lower_is_better"] is False
    else:
        with pytest.raises(girm.InputError, match="higher_is_better"):
            girm.paired_test(runs, "a", **columns)


def test_folds_get_nadeau_and_bengios_test():
    gains = np.random.default_rng(0).normal(1, 1, 20)
    scores = pd.DataFrame({"a": 70 + gains[::-1], "b": 70 + gains[::-1] + gains})
    error = np.sqrt(gains.var(ddof=1) * (1 / 20 + 1 / 4))
    finding = girm.paired_test(scores, "a", folds=5)
    assert finding.p_two_sided == pytest.approx(2 * stats.t.sf(gains.mean() / error, 19))
    assert finding.interval == pytest.approx(stats.t.interval(0.95, 19, gains.mean(), error))


def ordinary(rng, rows=12, arms=3, digits=2):
    values = 70 + rng.normal(0, rng.choice([0.3, 6]), (rows, 1)) + rng.normal(0, 2, arms)
    return pd.DataFrame(values + rng.normal(0, 1, (rows, arms)), columns=[*"abcdefgh"[:arms]]).round(digits)


def test_an_ordinary_table_is_not_refused():
    rng = np.random.default_rng(0)
    for _ in range(150):
        scores = ordinary(rng, rng.integers(3, 16), rng.integers(2, 6), rng.choice([0, 1, 2, 12]))
        scores = scores.sort_values("a") if rng.random() < 0.2 else scores
        scores = scores.assign(chance=rng.choice([50, 10, 0.1])) if rng.random() < 0.2 else scores
        found = girm.paired_test(scores / rng.choice([1, 100]), "a").statistics
        assert (found["replicates"], found["arms"]) == (len(scores), [*scores][1:])


SPOILT = {
    "describe": lambda t: pd.concat([t, t.describe()]),
    "describe, unlabelled": lambda t: pd.concat([t, t.describe().round(3)], ignore_index=True),
    "mean, in another language": lambda t: pd.concat(
        [t.rename(lambda i: "xyz"[i % 3] * (i + 1)), t.mean().to_frame("Snitt").T]
    ),
    "a weighted mean": lambda t: pd.concat(
        [t.rename(lambda i: "x" * (i + 1)), (t.mean() + 1).to_frame("Average").T]
    ),
    "a row of p-values": lambda t: pd.concat([t, pd.DataFrame([[0.9, 0.02, 0.001]], ["p"], t.columns)]),
    "a mean of the arms": lambda t: t.assign(d=t.mean(axis=1).round(2)),
    "the best of the arms": lambda t: t.assign(best=t.max(axis=1)),
    "a difference": lambda t: t.assign(d=t["b"] - t["a"]),
    "deviations": lambda t: t.assign(a_std=np.linspace(0.3, 0.9, 12).round(2)),
    "rows of each set": lambda t: t.assign(d=np.arange(12) ** 2 * 37 + 150),
    "a setting": lambda t: t.assign(d=[64, 96] * 6),
    "a constant setting": lambda t: t.assign(d=96),
    "margins": lambda t: t.stack().reset_index().pivot_table(0, "level_0", "level_1", margins=True),
    "validation scores": lambda t: t.rename(columns={"b": "b_test"}).assign(b_val=t["b"] + t["c"] / 20),
    "metrics": lambda t: t.rename({0: "accuracy", 1: "f1"}).rename(
        lambda i: "x" * (i + 1) if i in range(12) else i
    ),
    "groups in the labels": lambda t: t.rename(lambda i: f"{'xyz'[i % 3]}_seed{i // 3}").add(1),
    "a code for failure": lambda t: t.mask(t == t.iloc[3, 0], -999),
    "a second label": lambda t: t.assign(d=["x", "y"] * 6),
    "a status": lambda t: t.assign(exit_code=[0] * 11 + [137]),
    "steps": lambda t: (t + np.arange(12)[:, None] * 20).div(5).rename_axis("Runde"),
}


@pytest.mark.parametrize("name", SPOILT)
@pytest.mark.parametrize("seed", range(3))
def test_what_is_no_replicate_or_arm_is_left_out_or_stops_the_test(name, seed):
    scores = ordinary(np.random.default_rng(seed))
    try:
        found = girm.paired_test(SPOILT[name](scores), "a")
    except girm.InputError:
        assert name not in ("describe", "margins")
    else:
        assert name not in ("steps", "metrics", "groups in the labels")
        assert found.interval == girm.paired_test(scores, "a").interval


def test_scale_alone_does_not_stop_a_ranking(tmp_path):
    scores = ordinary(np.random.default_rng(0)).mul(np.r_[[1] * 11, 1000], axis=0)
    scores.to_csv(tmp_path / "t.csv", index=False)
    expected = stats.friedmanchisquare(*scores.to_numpy().T).pvalue
    assert result(tmp_path / "t.csv", "--rank")["p_friedman"] == pytest.approx(expected)
    with pytest.raises(girm.InputError, match="another scale"):
        result(tmp_path / "t.csv", "--baseline a")


@pytest.mark.parametrize(
    ("above", "ending", "below"),
    [("Test error (%)\n", "", ""), ("", "", "Lower is better\n"), ("", " ↓", ""), ("", "_forgetting", "")],
)
def test_words_around_the_scores_can_put_their_direction_in_doubt(tmp_path, above, ending, below):
    text = ordinary(np.random.default_rng(0)).add_suffix(ending).to_csv(index=False)
    (tmp_path / "t.csv").write_text(above + text + below, "utf-8")
    with pytest.raises(girm.InputError, match="--lower-is-better"):
        result(tmp_path / "t.csv", "--rank")
    assert result(tmp_path / "t.csv", "--rank --lower-is-better")["replicates"] == 12


def test_a_frame_may_have_two_levels_of_columns():
    scores = ordinary(np.random.default_rng(0)).rename_axis("seed")
    nested = pd.concat({"acc": scores}, axis=1)
    assert girm.paired_test(nested, ("acc", "a")).interval == girm.paired_test(scores, "a").interval
