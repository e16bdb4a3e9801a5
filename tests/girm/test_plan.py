"""`girm plan`."""

from pathlib import Path

import pytest


@pytest.fixture
def starter(girm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    girm("new")
    return Path("protocol.yaml")


def warnings(answer):
    return [line for line in answer.out.splitlines() if line.startswith("Warning")]


def test_each_experiment_of_a_pool_shows_its_tests_smallest_p(girm, starter):
    rows = [line.split() for line in girm("plan").out.splitlines() if line.startswith("sites-")]
    assert [float(row[-1]) for row in rows] == pytest.approx([2 / 2**10] * 3, rel=0.05)
    assert [int(row[-2]) for row in rows] == [10 * 3 * 2] * 3


def test_an_experiment_that_a_hypothesis_is_not_meant_for_gets_no_warning(girm, starter):
    other = "      other:\n        data: {name: two_bit}\n        arms: [erm]\n        replicates: 1\n"
    other += "        network: {name: mlp}\n        trials: 1\n"
    other += "        search: {lr: 0.1, weight_decay: 0, batch_size: 8, steps: 1}\n"
    starter.write_text(starter.read_text() + other)
    answer = girm("plan")
    assert answer.status == 0, answer.err
    assert "other" in answer.out and warnings(answer) == []


def test_too_few_replicates_get_one_warning(girm, starter):
    starter.write_text(starter.read_text().replace("replicates: 10", "replicates: 4"))
    (warning,) = warnings(girm("plan"))
    assert "Main" in warning and "10" in warning


def test_the_looks_are_shown(girm, starter):
    starter.write_text(starter.read_text().replace("replicates: 10", "replicates: {looks: [12, 20]}"))
    assert "12, 20" in girm("plan").out
