import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from analysis.importers import score_table
from analysis.importers.scores import Layout, align
from girm.cli import app
from study.data.io.tables import Format
from study.errors import InputError

CASES = json.loads((Path(__file__).parents[1] / "inference" / "analysis_cases.json").read_text())["cases"]
CLEAN = [[60.5, 62.0], [61.0, 63.25], [59.5, 64.0]]


@pytest.fixture
def write(tmp_path):
    def write(content, name="scores.csv"):
        if not isinstance(content, str):
            header = [f"arm{index}" for index in range(len(content[0]))]
            content = "\n".join(",".join(map(str, row)) for row in [header, *content])
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return write


def read_scores(path, baseline=None):
    layout = Layout(baselines=[baseline] if baseline else [])
    return score_table.read_scores(score_table.open_table(path, layout, Format()), layout)


def girm_test(*arguments):
    return CliRunner().invoke(app, ["test", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("erm,IRM\n60.5,62\n61,63.25\n59.5,64\n", None),
        ("IRM,ERM\n62,60.5\n63.25,61\n64,59.5\n", None),
        ("\ufeffResults;\n\nERM;IRM\n60,5 %;62 %\n61 %;63,25 %\n;\n59,5 %;64 %\n", None),
        (",ERM,IRM\n0,60.5,62\n1,61,63.25\n2,59.5,64\n", None),
        ("Unnamed: 0,ERM,IRM,Random_Seed\n0,60.5,62,42\n1,61,63.25,7\n2,59.5,64,99\n", None),
        ("Run No.,ERM,IRM\n70,60.5,62\n80,61,63.25\n90,59.5,64\n", None),
        ("Lauf,ERM,IRM\n2,60.5,62\n1,61,63.25\n3,59.5,64\n", None),
        ("data,ERM,IRM\nmnist,60.5,62\nmnist,61,63.25\nmnist,59.5,64\n", "data"),
        ("seed,ERM,IRM\n0,60.5,62\n1,61,63.25\n2,59.5,64\nMean,60.3,63.1\n", "Mean"),
        ("ERM,IRM\n60.5 ± 1,**62** +/- 2\n61 (0.3),$63.25 \\pm 1$\n59.5,**64**\n", "only the first number"),
        ("run,ERM,IRM\na,60.5,62\nb,61,63.25\nc,59.5,64\nAvg. (n=3),60,63\n", "Avg."),
        ("run,ERM,IRM\navg-pool-1,60.5,62\nmean_teacher,61,63.25\nTotal-Text,59.5,64\n", None),
        ("seed,ERM,IRM\n-,(%),(%)\n0,60.5,62\n1,61,63.25\n2,59.5,64\n", None),
        ("ERM,IRM\n60.5,62\n61,63.25\n59.5,64\n\nMeasured in May\n", None),
    ],
)
def test_forms_of_one_table(write, text, warning):
    scores = read_scores(write(text), baseline="ERM")
    assert scores.values.tolist() == CLEAN
    assert [warning in message for message in scores.notes] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ERM,IRM\n60,61\n62,\n63,64\n", r"'IRM' lacks line 3"),
        ("ERM,IRM\n60,61\n62\n", r"'IRM' lacks line 3"),
        ("ERM,IRM,A2\n60,61,NaN\n62,63,NaN\n", "2 of 2 replicates.*'A2' lacks"),
        ("ERM,IRM\n60,61\n62,6O.5\n", "line 3, column 'IRM': expected a number"),
        ("ERM,IRM,A2\n60,61 pts,3\n62,63 pts,4\n", "line 2, column 'IRM': expected a number"),
        ("EMR,A2\n60,61\n", "did you mean 'EMR'"),
        ("60,61\n62,63\n", "found only numbers"),
        ("ERM IRM\n60 61\n", "one column only"),
        ("seed,ERM\n0,61\n", "at least two arms"),
        ("ERM,,A2\n60,61,62\n", "column 2: the column has no name"),
        ("arm,a,b\nERM,60,61\nIRM,62,63\n", "--arm-column arm$"),
        ("seed,ERM,IRM\n0,60,61\n0,60,61\n", "the replicate '0'"),
        ("ERM,IRM\n60%,0.61\n", "0.61 seems to be a fraction"),
        ("ERM,IRM\n60,1e300\n", "past the limit"),
        ("ERM,IRM\n60,0.7\n", "0.7 seems to be a fraction"),
        ("ERM,IRM\n0.6,0.7\n0.62,71\n", "line 3, 'IRM': 71 seems to be in points"),
        ("seed,ERM,IRM\n0,60,61\n1,61,63\n2,62,64\nMittel,61,62.7\n", "Mittel"),
        ("trainer/global_step,ERM,IRM\n0,60,61\n50,61,63\n", "training curves"),
        pytest.param("ERM" + "".join(f",a{i}" for i in range(200)) + "\n1,2", "201 arms", id="too wide"),
    ],
)
def test_a_fault_is_named(write, text, message):
    with pytest.raises(InputError, match=message):
        read_scores(write(text), baseline="ERM")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ERM,IRM\n60.53,62.11\n61.02,63.24\n59.5,64\n58.27,62.13\n61.02,63.24\n", "line 6 repeats"),
        ("ERM,IRM\n0.605,0.62\n0.61,0.6325\n0.595,0.64\n0.6033,0.6308\n", "line 5.*mean"),
        ("ERM,IRM,seconds\n60,70,512\n61,72,430\n", "seconds"),
    ],
)
def test_a_doubt_stops_the_test(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_scores(write(text), baseline="ERM")


def test_two_tables_are_matched_by_name(write):
    girm = read_scores(write(",seed,ERM,A1,A2\n0,1,9,10,20\n1,2,9,30,40\n"))
    sda = read_scores(write(";a2;A1;Seed\n0;41;31;02\n1;21;11;1,0\n", "sda.csv"))
    girm, sda = align(girm, sda)
    assert (sda.values - girm.values).tolist() == [[1, 1], [1, 1]]
    assert "'ERM' is not in the other table" in girm.notes[0]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("seed,A1,A3-out\n1,5,6\n3,7,8\n", "replicate '2' is in only one"),
        ("seed,A1,A3out\n1,5,6\n2,7,8\n", "did you mean 'A3out'"),
        ("A1,A3-out\n5,6\n", "has 2 replicates and .* has 1"),
    ],
)
def test_tables_that_do_not_match(write, other, message):
    with pytest.raises(InputError, match=message):
        align(read_scores(write("seed,A1,A3-out\n1,5,6\n2,7,8\n")), read_scores(write(other, "sda.csv")))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_command_gives_the_worked_cases(write, case):
    given = case["input"]
    if case["kind"] == "paired":
        arguments = [write(given["accuracy"]), "--baseline", "arm0"]
    else:
        arguments = [write(given["girm"]), "--against", write(given["sda"], "sda.csv")]
    result = json.loads(girm_test(*arguments, "--json").stdout)
    assert result.keys() >= case["expected"].keys()
    for key in ("verdict", "interval", "p_two_sided"):
        assert result[key] == pytest.approx(case["expected"][key])
    assert len(result["warnings"]) == len([w for w in result["warnings"] if "scores.csv" not in w])
    words = girm_test(*arguments)
    assert words.stdout.startswith(f"{result['verdict']}: ")
    assert ("collapse" in words.stdout) == bool(result.get("fragile"))
    assert ("fewer than 10 replicates" in words.stderr) == (result["replicates"] < 10)


def test_one_replicate_is_computed_with_warnings(write):
    table = write([[60, 70, 80]])
    assert "support is impossible" in girm_test(table, "--baseline", "arm0").stderr
    assert json.loads(girm_test(table, "--against", table, "--json").stdout)["tau"] is None


def test_options(write):
    table = write(np.linspace([60, 60, 99], [61, 61.5, 99], 8))
    options = ["--baseline", "ARM0", "--ignore", "arm2", "--alpha", "0.1", "--margin", "0.1", "--json"]
    result = json.loads(girm_test(table, *options).stdout)
    assert (result["arms"], result["verdict"], result["negligible"]) == (["arm1"], "supported", False)
    for bad in (
        [],
        ["--baseline", "arm0", "--against", table],
        [*options, "--ignore", "arn1"],
        ["--alpha", "5"],
    ):
        with pytest.raises(InputError):
            girm_test(table, *bad)
