"""A profile carries only the interpretations about its own data sets."""

import json

import pytest

from study.errors import InputError
from study.protocol.resolution.resolve import load_protocol
from study.protocol.schema import Defaults
from study.store.upgrade import upgraded_lock

LISTED = [
    "About all.",
    {"text": "About bits.", "data": ["pacs", "Two_Bit"]},
    {"text": "About photos.", "data": ["pacs"]},
    {"text": "About a plugin's data.", "data": ["not_loaded"]},
]


def carried(folder, listed, defaults=None):
    document = {
        "version": 1,
        "title": "t",
        "interpretations": listed,
        "defaults": {"replicates": 1, "trials": 1, "arms": ["erm"]},
        "profiles": {
            "bits": {"seed": 1, "experiments": {"e": {"data": {"name": "two_bit"}}}},
            "own": {"seed": 1, "experiments": {"e": {"data": {"name": "not_loaded"}}}},
        },
    }
    (folder / "p.yaml").write_text(json.dumps(document))
    return load_protocol(folder / "p.yaml", "bits", folder, defaults).interpretations


def test_those_about_other_data_sets_are_left_out(tmp_path):
    assert carried(tmp_path, LISTED) == ["About all.", "About bits."]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_store_that_was_frozen_with_all_of_them_keeps_them(tmp_path, version):
    defaults = Defaults(**upgraded_lock({"format_version": version})["defaults"])
    assert len(carried(tmp_path, LISTED, defaults)) == 4


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"text": "x", "data": ["two_bits"]}, r"interpretations\[0\].data: .*'two_bit'"),
        ({"A sentence": "with a colon"}, r"interpretations\[0\]: .*quotes"),
        (3, r"interpretations\[0\]: expected text"),
    ],
)
def test_a_wrong_one_is_named(tmp_path, wrong, message):
    with pytest.raises(InputError, match=message):
        carried(tmp_path, [wrong])
