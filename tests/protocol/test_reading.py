"""Layers, aliases, other ways to save the same protocol, and the limits."""

import pytest

from study.errors import InputError
from study.protocol import parse
from study.protocol.plan import Replicate
from study.protocol.resolution.resolve import load_protocol
from tests.execution.harness import TINY, edited


def load(path):
    return load_protocol(path, "tiny", path.parent)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "  \n\n").encode(),
        lambda text: text.replace("  ", "    ").encode(),
        lambda text: f"# A title\n---\n{text}---\n".encode(),
        lambda text: text.rstrip().replace(", ", ",").encode(),
        lambda text: text.replace("mlp", "MLP").replace("paired", "Paired").replace("S1", "s1").encode(),
        lambda text: text.replace("1e-4", "1.0E-04").replace("120", "1_20").replace("0.1]", ".1]").encode(),
        lambda text: text.replace("[3e-3, 3e-2]", "[3e-2, 3e-3]").encode(),
        lambda text: text.replace("[erm, A1, A2]", "\n  - erm\n  - 'A1'\n  - mechanism: A2").encode(),
    ],
)
def test_another_way_to_save_it_is_the_same_protocol(tmp_path, save):
    (tmp_path / "p.yaml").write_bytes(save(TINY.read_text()))
    assert load(tmp_path / "p.yaml").hash() == load(TINY).hash()


def test_text_that_looks_the_same_is_the_same(tmp_path):
    def title(text):
        (tmp_path / "p.yaml").write_bytes(TINY.read_text().replace("A tiny study", text).encode())
        return load(tmp_path / "p.yaml").title

    assert title("Une\xa0e\u0301tude") == "Une \xe9tude"
    assert title('"Une\xa0e\u0301tude"') == "Une\xa0e\u0301tude"


def test_a_date_is_text(tmp_path):
    assert load(edited(tmp_path / "p.yaml", ("A tiny study", "2026-01-31"))).title == "2026-01-31"


def test_later_layers_win(tmp_path):
    profile = """
    defaults: {trials: 5, replicates: 6, data: {name: Teacher_Anticausal, samples: 200}}
    experiments:
      teacher: {replicates: 7, search: {lr: 0.5}}
      wide: {extends: teacher, network: {width: 64}, extra_arms: [A3-all]}
"""
    changes = [("\n    experiments:\n      teacher:\n", profile), ("    data:", "    trials: 4\n    data:")]
    teacher, wide = load(edited(tmp_path / "p.yaml", *changes)).experiments
    assert (teacher.trials, teacher.replicates, wide.replicates) == (5, 7, 6)
    assert (teacher.data.options["samples"], teacher.data.options["train"]) == (200, [0.95, 0.8])
    assert teacher.arms[0].search["lr"].outcomes() == [0.5]
    assert wide.network.options == {"depth": 1, "width": 64}
    assert [arm.name for arm in wide.arms] == ["erm", "A1", "A2", "A3-all"]


def test_merge_keys_follow_yaml_s_order(tmp_path):
    (tmp_path / "p.yaml").write_text("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2, w: 2}\nc: {w: 3, <<: [*a, *b]}")
    assert parse.parse(tmp_path / "p.yaml").plain()["c"] == {"x": 1, "y": 1, "z": 2, "w": 3}


def test_a_new_arm_or_trial_changes_no_other_draw(tmp_path):
    def draws(protocol):
        return {run.id: run.hyperparameters for run in Replicate(protocol, protocol.experiments[0], 1).runs}

    more = load(edited(tmp_path / "p.yaml", ("[erm,", "[vrex, erm,"), ("trials: 2", "trials: 3")))
    assert draws(load(TINY)).items() < draws(more).items()


def doubling(first, step):
    return "\n".join(
        [f"a0: &a0 {first}", *(f"a{i + 1}: &a{i + 1} {step.replace('@', f'*a{i}')}" for i in range(30))]
    )


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (parse.MAX_BYTES + 1), "128,000 bytes"),
        ("a: " + "[" * 40 + "]" * 40, "32 levels"),
        ("a: " + "[" * 60_000, "32 levels"),
        ("- " * 60_000, "32 levels"),
        ("a: &a [*a]", "32 levels"),
        ("a: &a {<<: *a}", "32 levels"),
        (doubling("[x]", "[@, @]"), "100,000 values"),
        (doubling("{x: 1}", "{<<: [@, @]}"), "100,000 values"),
        (doubling("x" * 50_000, "[@, @]"), "5,000,000 characters"),
    ],
    ids=["size", "depth", "brackets", "dashes", "cycle", "merge-cycle", "aliases", "merges", "long-text"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, text, limit):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(InputError, match=limit):
        load(tmp_path / "p.yaml")


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        (
            [("trials: 2", "trials: 1000"), ("replicates: 3", "replicates: 1000")],
            "2,000,000 runs, not 3,000,000",
        ),
        (
            [("      teacher:\n", "".join(f"      e{i}: {{extends: teacher}}\n" for i in range(501)))],
            "500 items",
        ),
        ([("A1, A2]", "A1" + ", A2" * 500 + "]")], "500 arms"),
        ([("steps: 12", "steps: 10000001")], "10,000,000"),
    ],
)
def test_a_study_past_a_limit_is_refused(tmp_path, changes, limit):
    with pytest.raises(InputError, match=limit):
        load(edited(tmp_path / "p.yaml", *changes))
