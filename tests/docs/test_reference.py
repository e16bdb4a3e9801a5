"""The generated reference."""

import inspect
import re

import pytest

import girm
import girm.extend
from scripts.manual import docstrings, tables
from scripts.manual.pages import FOLDER, pages
from study.data import DATA_SETS
from study.data.base import DataSet
from study.data.tint import Tint
from study.protocol.schema import Analysis
from study.protocol.script import Select, WrittenScript


def test_a_table_has_each_fields_values_default_and_docstring():
    rows = [line.strip("| ").split(" | ") for line in tables.of_fields(Analysis).splitlines()[2:]]
    assert [row[0] for row in rows] == [f"`{name}`" for name in Analysis.model_fields]
    name, values, default, meaning = rows[0]
    assert (name, values, default) == ("`alpha`", "number above 0 to below 1", "`0.05`")
    assert meaning in " ".join(inspect.getsource(Analysis).split())


def test_a_field_keeps_the_docstring_that_it_inherits():
    inherited = docstrings.of_attributes(DataSet)
    assert inherited and inherited.keys() <= docstrings.of_attributes(DATA_SETS["table"]).keys()


def test_a_bar_in_a_cell_stays_text():
    assert tables.table(["a"], [["b | c"]]).endswith(r"| b \| c |")


@pytest.fixture(scope="module")
def generated():
    return pages()


def test_every_field_option_and_component_is_described(generated):
    for name, text in generated.items():
        assert re.findall(r"^\| (.+?) (?:\|.*)?\|  \|$", text, re.M) == [], name
        components = text.partition("## Options that are mappings")[0]
        if name != "protocol.md":  # whose headings are fields, described in the table above them
            assert re.findall(r"^#+ `(.+)`\n\n[#|]", components, re.M) == [], name


@pytest.mark.parametrize(
    ("page", "model"), [("data.md", Tint), ("protocol.md", WrittenScript), ("protocol.md", Select)]
)
def test_nested_settings_have_their_fields_listed(generated, page, model):
    assert tables.of_fields(model) in generated[page]


def test_the_committed_pages_are_those_of_the_code(generated):
    committed = {name: (FOLDER / name).read_text("utf-8") for name in generated}
    assert committed == generated, "write them anew: make docs"


@pytest.mark.parametrize(("page", "module"), [("python.md", girm), ("extend.md", girm.extend)])
def test_the_api_pages_show_a_module_whose_public_names_are_all_described(page, module):
    assert f"::: {module.__name__}\n" in (FOLDER / page).read_text("utf-8")
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
