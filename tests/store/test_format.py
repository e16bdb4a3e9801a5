"""A store of a later release is refused whole. tests/released has those of an earlier one."""

import json

import pytest

from study.store.lock import FORMAT_VERSION
from tests.execution.harness import command, files


@pytest.mark.parametrize("name", ["lock.json", "amendments/0001.json"])
def test_a_newer_format_is_refused_with_both_versions(girm, finished, name):
    (finished / name).parent.mkdir(exist_ok=True)
    (finished / name).write_text(json.dumps({"format_version": 77, "something": "new"}))
    (finished / "shards/unknown.parquet").write_text("of the newer format")
    before = files(finished)
    for arguments in (
        command(finished, "--repair"),
        ["status", "--runs", finished],
        ["report", "--runs", finished],
        ["merge", finished, "--runs", finished.parent / "merged"],
    ):
        answer = girm(*arguments)
        assert answer.status == 2
        assert "version 77" in answer.err and f"version {FORMAT_VERSION}" in answer.err
    assert files(finished) == before
