"""A store of format 1, as girm 0.1 wrote it, must stay readable and resumable. Never make it anew."""

import json
import shutil

import pytest

from study.store.contents import Contents
from study.store.folder import Store
from study.store.shards import read_records
from tests.scheduling.harness import ROOT, command, files

FIXTURE = ROOT / "tests/fixtures/format-1"


@pytest.fixture
def old(runs):
    return shutil.copytree(FIXTURE / "store", runs)


def test_it_opens_whole(girm, old):
    store = Store(old)
    assert [lock.protocol.hash() for lock in store.locks()] == [lock.protocol_hash for lock in store.locks()]
    assert store.lock().amendment.reason == "A third replicate"
    stored = [record for path in store.shard_paths() for record in read_records(path)]
    assert {record.kind for record in stored} == {"run", "followup", "sda", "joint", "readaptation", "probe"}
    assert set(Contents(store).status) == {record.id for record in stored}
    status = girm("status", "--runs", old, "--json").json
    assert (status["finished"], status["done"], status["amendments"]) == (True, 18, 1)


def test_its_protocol_resumes_with_nothing_to_do_and_reports(girm, old):
    answer = girm(*command(old, "--json", protocol=FIXTURE / "protocol.yaml"))
    assert answer.status == 0, answer.err
    assert files(old) == files(FIXTURE / "store")
    assert [(each["hypothesis"], each["verdict"]) for each in answer.json["hypotheses"]] == [
        ("H1", "descriptive")
    ]
    assert "A third replicate" in (old.parent / "report/index.html").read_text()


@pytest.mark.parametrize("name", ["lock.json", "amendments/0001.json"])
def test_a_newer_format_is_refused_by_name(girm, old, name):
    (old / name).write_text(json.dumps({"format_version": 2, "something": "new"}))
    (old / "shards/unknown.parquet").write_text("of the newer format")
    before = files(old)
    for arguments in (
        command(old, "--repair", protocol=FIXTURE / "protocol.yaml"),
        ["status", "--runs", old],
        ["report", "--runs", old],
        ["merge", old, "--runs", old.parent / "merged"],
    ):
        answer = girm(*arguments)
        assert answer.status == 2
        assert "format version 2, and this girm reads up to version 1" in answer.err
    assert files(old) == before
