"""An error gives the file, the line, the field and what was expected."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from girm.folders import packaged_protocol
from study.errors import InputError
from study.protocol import written
from study.protocol.resolution.resolve import load_protocol
from tests.execution.harness import TINY, edited

# What is replaced, by what, the field that is blamed, and part of the message.
MISTAKES = [
    ("trials: 2", "trails: 2", "defaults.trails", "did you mean 'trials'?"),
    ("trials: 2", "Trials: 2", "defaults.Trials", "did you mean 'trials'?"),
    ("trials: 2", "trials: 0", "defaults.trials", "expected at least 1, not 0"),
    ("trials: 2", "trials: 2.5", "defaults.trials", "expected a whole number, not 2.5"),
    ("trials: 2", "trials: '2'", "defaults.trials", "Write a number without quotes"),
    ("trials: 2", "trials: 1,000", "defaults.trials", "Write a number without quotes, as 1000"),
    ("trials: 2", "trials: true", "defaults.trials", "expected a whole number"),
    ("trials: 2", "trials:", "defaults.trials", "not nothing"),
    ("trials: 2", "trials: 10001", "defaults.trials", "expected at most 10,000"),
    ("replicates: 3", "replicates: 1000000000", "defaults.replicates", "expected at most 10,000"),
    ("trials: 2", "replicates: 4", "defaults.replicates", "written twice; the first is on line 6"),
    ("version: 1", "version: 2", "version", "install a newer one"),
    ("title: A tiny study", "title: 2024", "title", "expected text, not 2024. Put it in quotes"),
    ("title: A tiny study", 'title: "\\ud800"', "title", "no character"),
    ("title: A tiny study", "title: !!python/name:os.getcwd ''", "title", "not the YAML tag"),
    ("title: A tiny study", "title: !!binary aGk=", "title", "not the YAML tag"),
    ("seed: 7", "seed: !!int seven", "profiles.tiny.seed", "expected a value of type int"),
    ("seed: 7", "seed: " + "9" * 5000, "profiles.tiny.seed", "at most 40 digits"),
    ("seed: 7", "sede: 7", "profiles.tiny.sede", "did you mean 'seed'?"),
    ("  tiny:", "  ../tiny:", "profiles.../tiny", "a profile names a folder"),
    ("strategy: S1", "strategy: S3", "hypotheses.H1.strategy", "S3a, S3b"),
    ("test: paired", "test: pared", "hypotheses.H1.test", "did you mean 'paired'?"),
    ("baseline: A1", "baseline: emr", "hypotheses.H1.baseline", "did you mean 'erm'?"),
    ("name: mlp", "name: mpl", "defaults.network.name", "did you mean 'mlp'?"),
    ("width: 8", "widht: 8", "defaults.network.widht", "did you mean 'width'?"),
    ("width: 8", "width:8", "defaults.network.width:8", "Put a space after the colon"),
    ("width: 8", "width: 1000000000", "defaults.network.width", "expected at most"),
    ("anticausal", "anticasual", "experiments.teacher.data.name", "did you mean 'teacher_anticausal'?"),
    ("[0.95, 0.8]", "[0.95, 1.8]", "experiments.teacher.data.train[1]", "expected at most 1, not 1.8"),
    ("[0.95, 0.8]", "[0,95, 0,8]", "experiments.teacher.data.train", "is 0,95 one number or two?"),
    ("[0.1]", "0.1", "experiments.teacher.data.test", "expected a list"),
    ("[0.1]", "[.nan]", "experiments.teacher.data.test[0]", "finite"),
    ("steps: 12", "steps: {choice: [1,000]}", "defaults.search.steps.choice", "is 1,000 one number or two?"),
    ("steps: 12", "steps: 0", "defaults.search.steps", "expected whole numbers from 1"),
    ("batch_size: 16", "batchsize: 16", "defaults.search.batchsize", "did you mean 'batch_size'?"),
    ("[3e-3, 3e-2]", "[0, 3e-2]", "defaults.search.lr", "expected numbers above zero"),
    ("[3e-3, 3e-2]", "[3e-3]", "defaults.search.lr", "expected two numbers"),
    ("lr: {log_uniform", "lr: {loguniform", "defaults.search.lr", "{log_uniform: [low, high]}"),
    ("A1, A2]", "A1, A3-al]", "defaults.arms[2]", "did you mean 'A3-all'?"),
    ("A1, A2]", "A1, A1]", "defaults.arms[2]", "already an arm named 'A1'"),
    ("A1, A2]", "A1, {mechanizm: A2}]", "defaults.arms[2].mechanizm", "did you mean 'mechanism'?"),
    ("A2]", "{name: A2, training: {warmp: step}}]", "defaults.arms[2].training.warmp", "mean 'warmup'?"),
    ("A2]", "{name: A2, role: secundary}]", "defaults.arms[2].role", "did you mean 'secondary'?"),
    ("[erm, A1, A2]", "[{name: erm, method: vrex}]", "defaults.arms[0]", "the name 'erm' is kept"),
    ("[erm, A1, A2]", "erm, A1, A2", "defaults.arms", "expected a list, such as [a, b]"),
    ("folds: 2", "fold: 2", "defaults.probes.fold", "did you mean 'folds'?"),
    ("      teacher:", "      teachr:", "profiles.tiny.experiments.teachr", "did you mean 'teacher'?"),
    ("      teacher:", '      "a\\nb":', "profiles.tiny.experiments.'a\\nb'", "printable characters"),
]


def refusal(path, profile="tiny"):
    with pytest.raises(InputError) as error:
        load_protocol(path, profile, path.parent)
    return str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "field", "message"), MISTAKES, ids=[case[1][:40] for case in MISTAKES]
)
def test_a_mistake_is_placed_and_explained(tmp_path, old, new, field, message):
    path = edited(tmp_path / "p.yaml", (old, new))
    line = TINY.read_text().partition(old)[0].count("\n") + 1
    found = refusal(path)
    assert found.startswith(f"{path}:{line}: {field}: ")
    assert message in found


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("  trials: 2", "\ttrials: 2", 7, "Indent with spaces"),
        ("  trials: 2", "   trials: 2", 7, "Check the indentation"),
        ("trials: 2", "trials:\xa02", 7, "no-break space"),
        ("version: 1", "version:\xa01", 1, "no-break space"),
        ("  trials: 2", "\xa0\xa0trials: 2", 7, "no-break space"),
        ("version: 1", "```yaml\nversion: 1", 1, "Remove the code fence"),
        ("A tiny study", "A study: tiny", 2, "in quotes"),
        ("[erm, A1, A2]", "[erm, A1, A2", 17, "from line 16"),
        ("trials: 2", "trials: *nowhere", 7, "undefined alias"),
        ("profiles:", "---\nprofiles:", 29, "a second starts here"),
        ("    seed: 7\n", "", 29, "profiles.tiny.seed: this field is required"),
    ],
)
def test_broken_yaml_is_placed(tmp_path, old, new, line, message):
    found = refusal(edited(tmp_path / "p.yaml", (old, new)))
    assert found.startswith(f"{tmp_path / 'p.yaml'}:{line}: ")
    assert message in found


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"# only a comment\n", "is empty"),
        (b"- a list\n", "expected a mapping"),
        ("version: 1\ntitle: Étude\n".encode("cp1252"), ":2: invalid continuation byte. Save the file as"),
        (b"PK\x03\x04", "plain UTF-8 text"),
    ],
)
def test_a_file_that_is_no_protocol(tmp_path, content, message):
    (tmp_path / "p.yaml").write_bytes(content)
    assert message in refusal(tmp_path / "p.yaml")


def test_a_missing_file_and_a_misspelt_profile(tmp_path):
    assert "cannot read the protocol" in refusal(tmp_path / "none.yaml")
    assert "did you mean 'tiny'?" in refusal(TINY, "tinny")


def test_a_typo_in_another_profile_shows_at_once(tmp_path):
    other = "profiles:\n  later: {seed: 1, experiments: {teacher: {trails: 9}}}"
    assert "profiles.later.experiments.teacher.trails" in refusal(
        edited(tmp_path / "p.yaml", ("profiles:", other))
    )


def test_every_packaged_profile_has_its_layers_in_order():
    root, document = written.read(packaged_protocol())
    assert {"smoke", "quick", "pilot"} <= set(document.profiles)
    for profile in document.profiles:
        for _, node in written.experiments(root, profile):
            assert node.read(written.WrittenExperiment).arms


TOKENS = list(re.finditer(r"[\w.-]+|[^\w\s]", TINY.read_text()))
ODDITIES = [
    "",
    "[]",
    "{}",
    "null",
    "-1",
    "1e999",
    "true",
    "x",
    "[[1]]",
    "{a: 1}",
    "''",
    "&a",
    "<<",
    "0",
    "?",
    "=",
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(TOKENS), st.sampled_from(ODDITIES))
def test_no_slip_gives_a_traceback(tmp_path_factory, token, oddity):
    path = tmp_path_factory.getbasetemp() / "slip.yaml"
    path.write_text(token.string[: token.start()] + oddity + token.string[token.end() :])
    try:
        assert load_protocol(path, "tiny", path.parent).experiments
    except InputError as error:
        assert re.match(rf"{re.escape(str(path))}(:\d+: |: no profile)", str(error))
