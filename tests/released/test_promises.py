"""What girm 0.1 wrote and documented keeps working. record.py made stores.zip with that release."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from study.data import DATA_SETS
from study.invariance.mechanisms import MECHANISMS
from study.methods import METHODS
from study.networks import NETWORKS
from study.protocol import plan
from study.protocol.resolution.resolve import load_protocol
from study.protocol.streams import digest
from study.store.contents import Contents
from study.store.folder import Store
from study.store.shards import read_records

HERE = Path(__file__).parent
with zipfile.ZipFile(HERE / "stores.zip") as _archive:
    PROMISED = json.loads(_archive.read("promised.json"))
# These train nothing, so their numbers are the same on any processor.
EXACT = ("status", "half status", "merge", "report", "plan", "paired", "concordance", "import", "data check")
# CHANGELOG.md names these. They follow the rules for verdicts, and are no estimates or p-values.
GONE = {"forfeited", "touches", "after_verdict", "power_not_fragile", "replicates_needed_not_fragile"}
BY_THE_RULES = {
    *("results_version", "family_size", "questions", "confirmatory", "confirmed", "p_holm", "verdict"),
    *("fragile", "appended_difference", "p_greater_appended", "labelled_arms", "negligible"),
}


def unpack(folder):
    with zipfile.ZipFile(HERE / "stores.zip") as archive:
        archive.extractall(folder)
    for name in ("protocol.yaml", "plugin.py"):
        shutil.copy(HERE / name, folder)
    return folder


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("before"))


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    """The same folder, once program.py has run in it."""
    folder = unpack(tmp_path_factory.mktemp("after"))
    environment = os.environ | {"PYTHONPATH": str(HERE.parents[1])}
    with (folder / "answers.json").open("w") as out:
        subprocess.run(
            [sys.executable, HERE / "program.py"], cwd=folder, env=environment, stdout=out, check=True
        )
    return folder


@pytest.fixture(scope="module")
def answers(after):
    """The stores were amended, and girm 0.1 gave the results of the amended protocol alone."""
    return json.loads((after / "answers.json").read_text(), object_hook=lambda own: own.get("amended") or own)


def leaves(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, (*path, key))


def keys(value):
    """Every path of keys, whatever its places in lists."""
    kept = (path for path, _ in leaves(value) if not {*path} & GONE and "labelled_arms" not in path[:-1])
    return {"/".join(key for key in path if isinstance(key, str)) for path in kept}


def changed(old, new):
    """The numbers, truth values and ids of `old` that `new` does not have in the same place."""
    now = dict(leaves(new))
    words = {"standing", "run_id", "shard", "protocol_hash", "hypothesis", "experiment"}
    return {
        path: (value, now.get(path))
        for path, value in leaves(old)
        if not {*path} & (GONE | BY_THE_RULES)
        if isinstance(value, int | float) or (isinstance(value, str) and path[-1] in words)
        if now.get(path) != (value if isinstance(value, str) else pytest.approx(value, rel=1e-8, abs=1e-10))
    }


def records(folder):
    return {record.id: record for path in Store(folder).shard_paths() for record in read_records(path)}


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", PROMISED["commands"])
def test_a_command_keeps_its_status_and_its_keys(answers, name):
    old, new = PROMISED["commands"][name], answers["commands"][name]
    assert new["status"] == old["status"], new["stderr"] or new["json"].get("faults")
    # A replay lists its differences, of which another processor has some.
    assert not {key for key in keys(old["json"]) - keys(new["json"]) if "differences/" not in key}
    if name == "plan":  # with no store under runs/, it gets today's defaults
        assert {path[-1] for path in changed(old["json"], new["json"])} == {"protocol_hash", "family"}
    elif name in EXACT:
        assert not changed(old["json"], new["json"])


def test_every_flag_name_and_parameter_is_there(answers):
    assert not set(PROMISED["surface"]) - set(answers["surface"])


def test_the_library_gives_the_same_columns_keys_and_numbers(answers):
    assert not keys(PROMISED["library"]) - keys(answers["library"])
    # `verdicts` has a second row for each test that was amended.
    assert set(changed(PROMISED["library"], answers["library"])) == {("rows", "verdicts")}


def test_a_finished_store_and_its_report_are_left_as_they_were(before, after):
    for name in ("finished", "report"):
        assert files(after / name) == files(before / name)


def test_a_finished_store_opens_whole(before, after):
    store = Store(before / "finished")
    assert [lock.protocol.hash() for lock in store.locks()] == [lock.protocol_hash for lock in store.locks()]
    stored = records(store.root)
    kinds = {"run", "followup", "sda", "joint", "readaptation", "probe"}
    assert {record.kind for record in stored.values()} == kinds
    assert set(Contents(store).status) == set(stored)
    assert store.lock().amendment.reason == "A fourth replicate"
    assert "A fourth replicate" in (after / "resumed/index.html").read_text()


def test_a_half_finished_store_resumes_from_its_checkpoint(before, after, answers):
    assert answers["commands"]["resume"]["json"]["finished"]
    kept = {path: content for path, content in files(before / "half").items() if path.parts[0] != "scratch"}
    assert kept.items() <= files(after / "half").items()
    half = records(before / "half")
    then = records(before / "finished")
    now = records(after / "half")
    new = {key for key in then if key not in half and then[key].kind in ("run", "followup")}
    assert len(new) == 32 + 5 and new <= set(now)
    for key in new:
        assert (now[key].status, now[key].hyperparameters) == ("done", then[key].hyperparameters)
        risks = {name: value for name, value in then[key].metrics.items() if name.startswith("risk/")}
        assert {name: now[key].metrics[name] for name in risks} == pytest.approx(risks, abs=0.01)
    # girm 0.1 finished the same checkpoint. Only the runs that it held, measured, can have the same timings.
    held = {(now[key].replicate, now[key].arm) for key in new if now[key].seconds == then[key].seconds > 0}
    assert {(2, "erm"), (2, "oracle")} <= held
    assert not list(after.glob("half/scratch/*.checkpoint"))


def test_every_component_keeps_its_options_and_their_defaults():
    registries = {"DATA_SETS": DATA_SETS, "METHODS": METHODS, "NETWORKS": NETWORKS, "MECHANISMS": MECHANISMS}
    for kinds, components in PROMISED["components"].items():
        for name, options in components.items():
            kind = registries[kinds][name]
            for option, default in options.items():
                field = getattr(kind, "Options", kind).model_fields[option]
                now = None if field.is_required() else field.get_default(call_default_factory=True)
                assert json.loads(json.dumps(now)) == default, (name, option)


@pytest.mark.parametrize("profile", PROMISED["identities"])
def test_a_protocol_keeps_its_hash_and_its_run_ids(before, profile):
    protocol = load_protocol(before / "paper.yaml", profile, before, Store(before / "finished").defaults())
    firsts = [plan.Replicate(protocol, experiment, 0) for experiment in protocol.experiments]
    ids = {one.experiment.name: digest([one.followup_id, *(run.id for run in one.runs)]) for one in firsts}
    assert {"hash": protocol.hash(), "ids": ids} == PROMISED["identities"][profile]
