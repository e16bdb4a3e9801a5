"""Damaged files are noticed and never read as records, and odd file systems lose nothing."""

import errno
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.files.writing import write_whole
from study.store.contents import Contents
from study.store.folder import Store
from study.store.shards import DamagedShard, read_records
from tests.execution.harness import command, files, frozen, records


def search_shard(runs, replicate):
    index = Contents(Store(runs)).index
    return runs / "shards" / index.query(f"kind == 'run' and replicate == {replicate}")["shard"].iloc[0]


def test_a_file_system_without_hard_links(runs, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    assert frozen(runs).lock().protocol.profile == "tiny"
    assert write_whole(runs / "file", b"first")
    assert not write_whole(runs / "file", b"second")
    assert {path.name for path in runs.iterdir()} == {"lock.json", "file"}
    assert (runs / "file").read_bytes() == b"first"


def test_a_link_that_nfs_repeats_counts_as_written(tmp_path, monkeypatch):
    link = os.link
    monkeypatch.setattr(os, "link", lambda *paths: [link(*paths), link(*paths)])
    assert write_whole(tmp_path / "file", b"first")
    assert not write_whole(tmp_path / "file", b"second")


@pytest.mark.usefixtures("no_report")
def test_a_damaged_shard_is_named_set_aside_and_recomputed(girm, finished, unbroken):
    shard = search_shard(finished, 1)
    shard.write_bytes(shard.read_bytes()[:-100])
    before = files(finished)
    for arguments in (command(finished), ["status", "--runs", finished]):
        answer = girm(*arguments)
        assert answer.status == 1
        assert f"{shard} is damaged" in answer.err
        assert "--repair" in answer.err
    assert files(finished) == before

    assert girm(*command(finished, "--repair")).status == 0
    assert records(finished) == unbroken
    # The follow-up that selected from the lost runs was made again, and nothing was deleted.
    aside = files(finished / "set-aside")
    assert len(aside) == 2
    assert set(aside.values()) <= set(before.values())


@pytest.fixture(scope="module")
def shard(unbroken_store):
    return search_shard(unbroken_store.root, 0)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_no_flipped_bit_changes_a_record_unnoticed(unbroken_store, shard, data):
    content = bytearray(shard.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    copy = unbroken_store.root.with_name("flipped.parquet")
    copy.write_bytes(content)
    try:
        found = read_records(copy)
    except DamagedShard:
        return
    assert found == read_records(shard)


@pytest.mark.parametrize(
    ("damage", "status", "message"),
    [(lambda lock: lock.write_text("{"), 1, "lock.json is damaged"), (os.unlink, 2, "no lock.json")],
)
def test_a_store_is_never_frozen_anew_over_a_lost_lock(girm, finished, damage, status, message):
    damage(finished / "lock.json")
    before = files(finished)
    answer = girm(*command(finished))
    assert answer.status == status
    assert message in answer.err
    assert files(finished) == before
