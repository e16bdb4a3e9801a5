"""Stores from several machines are joined only if their records may stand together."""

import shutil
from dataclasses import replace

import pytest

from study.execution.share import Share
from study.store.archive import travelling
from study.store.folder import Store
from study.store.shards import encode, read_records
from tests.execution.harness import RUNS, edited, files, frozen, records, run


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    return [run(folder / str(i), share=Share(i, 3)).root for i in (1, 2, 3)]


def test_three_merged_parts_give_the_unbroken_store(girm, parts, runs, unbroken, unbroken_store):
    assert [{record.replicate for record in records(part).values()} for part in parts] == [{0}, {1}, {2}]
    before = [files(part) for part in parts]
    partial = girm("merge", *parts[:2], "--runs", runs, "--json").json
    assert (partial["finished"], partial["pending"], partial["copied"]) == (False, 6, 4)
    whole = girm("merge", *parts, unbroken_store.root, "--runs", runs, "--json").json
    assert (whole["finished"], whole["done"], whole["copied"]) == (True, RUNS, 2)
    assert records(runs) == unbroken
    assert files(runs / "weights") == files(unbroken_store.weights)
    assert [files(part) for part in parts] == before


def another_protocol(copy):
    shutil.rmtree(copy)
    frozen(copy, edited(copy.with_name("other.yaml"), ("seed: 7", "seed: 8")))


def another_history(copy):
    frozen(copy, edited(copy.with_name("other.yaml"), ("seed: 7", "seed: 8")), "there")
    frozen(copy, amend="and back")


def another_device(copy):
    (copy / "lock.json").write_text((copy / "lock.json").read_text().replace('ce": "cpu"', 'ce": "cuda"'))


def another_result(copy):
    path = next(path for path in Store(copy).shard_paths() if read_records(path)[0].kind == "run")
    first, *rest = read_records(path)
    path.write_bytes(encode([replace(first, metrics=first.metrics | {"worst_case_error": 1.5}), *rest]))


def a_damaged_lock(copy):
    (copy / "lock.json").write_text("{")


def a_damaged_shard(copy):
    Store(copy).shard_paths()[0].write_bytes(b"")


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (another_protocol, 2, "+seed: 8"),
        (another_history, 2, "other amendments"),
        (another_device, 2, "frozen for cuda"),
        (another_result, 2, "conflicting records"),
        (a_damaged_shard, 1, "is damaged"),
        (shutil.rmtree, 2, "is not a run store"),
    ],
)
def test_a_refused_merge_writes_nothing(girm, parts, runs, tmp_path, change, status, message):
    change(shutil.copytree(parts[0], tmp_path / "copy"))
    answer = girm("merge", *parts, tmp_path / "copy", "--runs", runs)
    assert (answer.status, runs.exists()) == (status, False)
    assert message in answer.err


@pytest.mark.parametrize("change", [another_protocol, another_result, a_damaged_shard, a_damaged_lock])
def test_a_refusal_names_the_archive_and_not_where_it_was_unpacked(girm, parts, runs, tmp_path, change):
    copy = shutil.copytree(parts[0], tmp_path / "copy")
    change(copy)
    with travelling(Store(copy), tmp_path / "carried.zip"):
        pass
    answer = girm("merge", parts[0], tmp_path / "carried.zip", "--runs", runs)
    assert answer.status != 0
    assert "carried.zip" in answer.err
    assert "girm-archive-" not in answer.err
