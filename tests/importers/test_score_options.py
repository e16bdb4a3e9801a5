"""`girm test` and `girm.paired_test` on the files that people have. The values count every sign flip."""

import csv
import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from typer.testing import CliRunner

import girm
from analysis.importers import score_table
from girm.cli import app

SCORES = Path(__file__).parent / "scores"
RUNS = "--arm-column algorithm --replicate-column seed --score-column test_acc"
COLUMNS = {"arm_column": "algorithm", "replicate_column": "seed", "score_column": "test_acc"}


def words(table, options):
    return CliRunner().invoke(
        app, ["test", str(SCORES / table), *shlex.split(options)], catch_exceptions=False
    )


def result(table, options):
    return json.loads(words(table, f"{options} --json").stdout)


def numbers(found):
    return pytest.approx([found["best_mean"], *found["interval"], found["p_two_sided"]], abs=6e-4)


@pytest.fixture
def runs():
    return pd.read_csv(SCORES / "row-a-run.csv")


@pytest.fixture
def save(tmp_path):
    def save(frame):
        frame.to_csv(tmp_path / "table.csv", index=False)
        return tmp_path / "table.csv"

    return save


@pytest.mark.parametrize(
    ("table", "options", "verdict", "expected"),
    [
        ("fractions.csv", "--baseline ERM", "supported", [0.21, 0.19, 0.23, 2**-9]),
        (
            "errors.csv",
            "--baseline ERM_error --lower-is-better",
            "contradicted",
            [-5.11, -5.467, -4.767, 2**-9],
        ),
        ("row-a-run.csv", f"--baseline ERM {RUNS}", "supported", [2.91, 2.533, 3.233, 2**-8]),
        ("mean-std.csv", "--baseline Base", "supported", [2.41, 2.133, 2.7, 2**-9]),
    ],
)
def test_the_right_values(table, options, verdict, expected):
    found = result(table, options)
    assert (found["verdict"], found["negligible"], found["caveats"]) == (verdict, False, [])
    assert numbers(found) == expected and found["p_two_sided"] == expected[-1]


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ("row-a-run.csv", "--baseline ERM", "--arm-column algorithm.*test_acc"),
        ("row-a-run.csv", "--rank", "--arm-column algorithm.*test_acc"),
        ("row-a-run.csv", "--baseline ERM --arm-column algorithm", "--score-column.*test_acc"),
        ("row-a-run.csv", "--baseline ERM --score-column test_acc", "--arm-column"),
        ("row-a-run.csv", f"--baseline EMR {RUNS}", "did you mean 'ERM'"),
        ("row-a-run.csv", f"--baseline ERM {RUNS} --where lr=0.1", "0.001"),
        ("row-a-run.csv", f"--baseline ERM {RUNS.replace('seed', 'Name')}", "--replicate-column"),
        ("one-fraction.csv", "--baseline ERM", "seed 4.*0.637"),
        ("repeated-rows.csv", "--baseline ERM", "4 of 12"),
        ("epochs.csv", "--baseline ERM", "'epochs'"),
        ("arm-named-split.csv", "--baseline ERM", "'Split'"),
        ("training-curves.csv", "--baseline 'ERM - acc'", "'Step'"),
        ("fractions.csv", "--rank", "three arms"),
        ("fractions.csv", "--baseline ERM --baseline New", "no baseline"),
        ("fractions.csv", "--baseline ERM --arm ERM", "twice"),
        ("fractions.csv", "--baseline ERM --plot gains.txt", ".png"),
    ],
)
def test_a_refusal_names_its_cause(table, options, cause):
    with pytest.raises(girm.InputError, match=cause):
        words(table, options)


def test_options_settle_a_doubt():
    plain = result("summary-row.csv", "--baseline ERM")
    assert (plain["replicates"], plain["arms"]) == (10, ["IRM"])
    for options in ("--ignore epochs", "--arm IRM"):
        assert numbers(result("epochs.csv", f"--baseline ERM {options}")) == numbers(plain).expected
    assert result("arm-named-split.csv", "--baseline ERM --replicate-column seed")["arms"] == ["IRM", "Split"]
    assert "0.637" in result("one-fraction.csv", "--baseline ERM --as-is")["caveats"][0]


def test_fractions_have_their_own_margin(save):
    assert result("fractions.csv", "--baseline ERM")["margin"] == 0.02
    assert "0.02" in words("fractions.csv", "--baseline ERM").stdout
    percents = pd.read_csv(SCORES / "fractions.csv", index_col=0).map("{}%".format)
    assert result(save(percents), "--baseline ERM")["margin"] == 2
    losses = pd.read_csv(SCORES / "fractions.csv", index_col=0) * 3
    assert result(save(losses), "--baseline ERM")["margin"] is None


def test_a_caveat_stands_beside_the_verdict_and_in_json():
    found = result("one-fraction.csv", "--baseline ERM --as-is")
    (caveat,) = found["caveats"]
    assert caveat in found["warnings"]
    assert caveat in words("one-fraction.csv", "--baseline ERM --as-is").stdout.splitlines()[1]


def test_the_arm_whose_collapse_withholds_a_verdict_is_named(save):
    assert result("bystander.csv", "--baseline Base")["verdict"] == "supported"  # Weak is noisy throughout
    scores = pd.read_csv(SCORES / "bystander.csv", index_col=0)
    scores["Weak"] = scores["Base"] - [30, *[0.5, 0.7, 0.2] * 3, 0.4, 0.6]
    found = result(save(scores), "--baseline Base")
    assert (found["verdict"], found["fragile"], found["fragile_because_of"]) == ("inconclusive", True, "Weak")
    assert result(save(scores), "--baseline Base --arm Good")["verdict"] == "supported"


def test_every_baseline_must_be_beaten():
    found = result("several-baselines.csv", "--baseline ERM --baseline VREx --arm Mine")
    assert (found["verdict"], found["toughest_baseline"]) == ("contradicted", ["VREx"])
    found = result("several-baselines.csv", "--baseline Mine --baseline VREx --arm GroupDRO")
    assert found["verdict"] == "contradicted"
    assert result("several-baselines.csv", "--baseline ERM --baseline Mine")["verdict"] == "supported"


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("start", ["", "\ufeff", "Runs of May\r\n\r\n"])
def test_runs_are_read_alike_however_they_were_saved(tmp_path, separator, start):
    header, *rows = csv.reader((SCORES / "row-a-run.csv").read_text().splitlines())
    rows = [[cell.replace(".", "," if separator == ";" else ".") for cell in row] for row in rows[::-1]]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    (tmp_path / "runs.csv").write_bytes((start + text.getvalue()).encode())
    options = f"--baseline ERM {RUNS}"
    found = result(tmp_path / "runs.csv", options)
    assert found == result("row-a-run.csv", options)
    assert dict(zip(found["arms"], found["mean_difference"], strict=True)) == pytest.approx(
        {"CORAL": 2.91, "IRM": -1.15}
    )


@pytest.mark.parametrize(
    ("names", "extra"),
    [
        (
            ("params.model", "params.seed", "metrics.test_acc"),
            {"status": "FINISHED", "tags.note": "a;b|c\nd"},
        ),
        (
            ("params_method", "user_attrs_seed", "value"),
            {"state": "COMPLETE", "duration": "0 days 00:01:02.5"},
        ),
        (("algo", "seed", "test/acc"), {"State": "finished", "Notes": "-", "name": "x", "LR": 1, "Tags": ""}),
    ],
    ids=["mlflow", "optuna", "wandb"],
)
def test_a_trackers_export_is_read(runs, save, names, extra):
    runs = runs.assign(seed=runs["seed"].astype(float), val_acc=runs["test_acc"] + np.arange(30) / 7, **extra)
    table = save(runs.rename(columns=dict(zip(COLUMNS.values(), names, strict=True))))
    with pytest.raises(girm.InputError, match=f"--arm-column {names[0]}.*{names[1]}.*{names[2]}"):
        words(table, "--baseline ERM")
    options = "--arm-column {} --replicate-column {} --score-column {} --higher-is-better".format(*names)
    found = result(table, f"--baseline ERM {options}")
    assert numbers(found) == [2.91, 2.533, 3.233, 2**-8]


def test_gaps_are_named_and_can_be_dropped(runs, save):
    kept = runs[~runs["seed"].isin([3, 7])]
    runs.loc[runs["Name"] == "CORAL-s7", "test_acc"] = np.nan
    table = save(runs[runs["Name"] != "IRM-s3"])
    with pytest.raises(
        girm.InputError, match=r"'CORAL' lacks seed 7.*'IRM' lacks seed 3.*8 by --drop-incomplete"
    ):
        words(table, f"--baseline ERM {RUNS}")
    assert result(table, f"--baseline ERM {RUNS} --ignore IRM --drop-incomplete")["replicates"] == 9
    found = result(table, f"--baseline ERM {RUNS} --drop-incomplete")
    assert "2 of 10" in found["caveats"][0]
    assert numbers(found) == numbers(result(save(kept), f"--baseline ERM {RUNS}")).expected


def test_reruns_need_an_option(runs, save):
    both = pd.concat([runs.assign(State="finished"), runs.assign(State="crashed", test_acc=20.0)])
    table = save(both)
    options = f"--baseline ERM {RUNS}"
    for more in ("", "--average"):
        with pytest.raises(girm.InputError, match="30 crashed"):
            words(table, f"{options} {more}")
    with pytest.raises(girm.InputError, match=r"2 scores.*line 4, line 34"):
        words(table, f"{options} --ignore State")
    assert result(table, f"{options} --where state=finished")["best_mean"] == pytest.approx(2.91)
    assert result(table, f"{options} --average --ignore State")["best_mean"] == pytest.approx(2.91 / 2)
    assert result(table, f"{options} --replicate-column State")["replicates"] == 20
    unscored = pd.concat([runs, runs.head(2).assign(test_acc=np.nan)])
    assert result(save(unscored), options)["best_mean"] == pytest.approx(2.91)
    with pytest.raises(girm.InputError, match="line 32"):
        words(save(pd.concat([runs, runs.head(1).assign(seed=np.nan)])), options)


def test_a_papers_table_with_a_row_an_arm(runs, save):
    paper = runs.pivot(index="algorithm", columns="seed", values="test_acc").add_prefix("set")
    table = save(paper.assign(Avg=paper.mean(axis=1)).reset_index())
    assert numbers(result(table, "--baseline ERM --arm-column algorithm")) == [2.91, 2.533, 3.233, 2**-8]


def test_coarse_scores_and_collapses_are_no_mistake(save):
    rng = np.random.default_rng(0)
    for values in (
        rng.integers(2, size=(200, 2)),
        rng.integers(28, 31, size=(10, 2)) / 30,
        np.where(rng.random((12, 2)) < 0.5, 50, rng.normal(68, 1, (12, 2))),
        np.where(rng.random((12, 2)) < 0.2, 0.1, rng.normal(76, 1, (12, 2))),
    ):
        assert result(save(pd.DataFrame(values, columns=["a", "b"])), "--baseline a")["caveats"] == []


def test_many_runs(save, monkeypatch):
    values = np.random.default_rng(0).normal([60, 60.1], 1, (6000, 2)).round(2)
    frame = pd.DataFrame(values, columns=["a", "b"]).rename_axis("seed").reset_index()
    table = save(
        frame.melt("seed", var_name="algorithm", value_name="test_acc").sample(frac=1, random_state=0)
    )
    expected = stats.ttest_rel(values[:, 1], values[:, 0]).confidence_interval()
    assert result(table, f"--baseline a {RUNS}")["interval"] == pytest.approx(expected, abs=0.003)
    assert score_table.MAX_ROWS == 10**6
    monkeypatch.setattr(score_table, "MAX_ROWS", 100)
    with pytest.raises(girm.InputError, match="100 rows"):
        words(table, f"--baseline a {RUNS}")


def test_python_has_the_commands_options(runs):
    finding = girm.paired_test(runs, "ERM", **COLUMNS)
    assert finding.statistics == result("row-a-run.csv", f"--baseline ERM {RUNS}")
    assert finding.arms.loc["IRM", "mean_difference"] == pytest.approx(-1.15)
    wide = pd.read_csv(SCORES / "several-baselines.csv")
    finding = girm.paired_test(wide, ["ERM", "VREx"], arm="Mine", lower_is_better=True)
    options = "--baseline ERM --baseline VREx --arm Mine --lower-is-better"
    assert finding.statistics == result("several-baselines.csv", options) and finding.verdict == "supported"
    finding = girm.paired_test(pd.read_csv(SCORES / "fractions.csv"), "ERM", replicate_column="seed")
    assert (finding.statistics["margin"], finding.statistics["negligible"]) == (0.02, False)
    with pytest.raises(girm.InputError, match=r"arm_column=.*algorithm"):
        girm.paired_test(runs, "ERM")
    with pytest.raises(girm.InputError, match=r"'CORAL' lacks seed 7.*drop_incomplete"):
        girm.paired_test(runs[1:], "ERM", **COLUMNS)
    with pytest.warns(UserWarning) as caught:
        finding = girm.paired_test(runs[1:], "ERM", drop_incomplete=True, **COLUMNS)
    assert finding.statistics["replicates"] == 9 and str(caught[0].message) in str(finding)


def test_ranks_follow_the_direction():
    higher, lower = (result("several-baselines.csv", f"--rank {flag}") for flag in ("", "--lower-is-better"))
    assert higher["mean_ranks"] == [2.9, 1, 2.1, 4] == pytest.approx(5 - np.array(lower["mean_ranks"]))


@pytest.mark.parametrize("options", ["--rank", "--baseline ERM --baseline VREx"])
def test_a_plot_is_drawn_and_names_stay_text(save, tmp_path, options):
    table = save(pd.read_csv(SCORES / "several-baselines.csv").rename(columns={"Mine": r"$\nothing$"})[:4])
    words(table, f"{options} --plot {shlex.quote(str(tmp_path / 'new' / 'plot.png'))}")
    pixels = np.asarray(Image.open(tmp_path / "new" / "plot.png").convert("RGB"))
    assert (pixels == (0xD5, 0x5E, 0)).all(axis=-1).sum() > 1000  # the interval, or the bar
