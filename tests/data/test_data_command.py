import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from girm.commands.data import app
from study.errors import InputError, RunError
from tests.data.made_up import level, write_folders, write_mnist


@pytest.fixture
def girm_data(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, [*words, "--data", str(root)])


def test_list_shows_what_is_missing_and_fetch_records_a_local_copy(girm_data, root, mirror):
    write_mnist(root / "MNIST", 200, 100)
    found = json.loads(girm_data("list", "--json").stdout)["data_sets"]
    assert found["rotated_mnist"]["missing"] == [] and found["pacs"]["missing"] == ["PACS/PACS.zip"]
    assert "folders (needs path)" in girm_data("list").stdout
    assert "Not the official copy" in girm_data("fetch", "colored_mnist").stdout and mirror.requests == []


def test_check_finds_the_domains_counts_them_and_draws_each_class_in_its_block(girm_data, root):
    write_folders(root / "pets", ["home", "zoo"], ["cat", "dog"], 5)
    found = json.loads(girm_data("check", "folders", "path=pets", "size=8", "--json").stdout)
    expected = {"classes": {"cat": 5, "dog": 5}, "parts": {"fit": 6, "validation": 2, "test": 2}}
    assert found["environments"] == {"home": expected, "zoo": expected}
    with Image.open(found["sheet"]) as sheet:
        block = 12 * 56 + 8
        shown = [sheet.getpixel((sheet.width - blocks * block + 28, 52))[0] for blocks in (2, 1)]
    assert shown == pytest.approx(level([0, 1]).tolist(), abs=6)


def test_check_reads_one_name_as_a_list_and_counts_the_groups_of_a_fixed_split(girm_data, root):
    rows = [f"{i},{i * 7 % 11},{i % 2},{i // 2 % 2},{max(0, i // 4 - 2)}" for i in range(20)]
    (root / "t.csv").write_text("\n".join(["id,a,y,2020,split", *rows]))
    words = ["check", "table", "path=t.csv", "ignore=id", "split_column=split", "group_columns=y,2020"]
    found = json.loads(girm_data(*words, "--json").stdout)
    assert list(found["environments"]) == ["all"] and "'id'" not in str(found)
    assert list(found["groups"].values()) == [{"fit": 3, "validation": 1, "test": 1}] * 4
    assert ["y=1,", "2020=0", "3", "1", "1"] in map(str.split, girm_data(*words).stdout.splitlines())


def test_check_shows_a_missing_class_and_fails(girm_data, root):
    write_folders(root / "pets", ["home"], ["cat", "dog"], 5)
    write_folders(root / "pets", ["zoo"], ["cat"], 5)
    result = girm_data("check", "folders", "path=pets", "size=8")
    assert ["dog", "5", "0"] in map(str.split, result.stdout.splitlines())
    assert isinstance(result.exception, RunError)


@pytest.mark.parametrize(
    "words, message",
    [
        (["pacz"], "did you mean 'pacs'"),
        (["pacs", "siz=3"], "did you mean 'size'"),
        (["pacs", "domains=photo,skech"], "did you mean 'sketch'"),
        (["pacs", "size"], "OPTION=VALUE"),
        (["colored_mnist"], "Run `girm data fetch colored_mnist`"),
        (["table"], "table path: Field required"),
    ],
)
def test_check_explains_bad_input_and_downloads_nothing(girm_data, mirror, words, message):
    error = girm_data("check", *words).exception
    assert isinstance(error, InputError) and message in str(error) and mirror.requests == []
