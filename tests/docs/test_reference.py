"""The generated reference."""

import re
from typing import Annotated, Literal

import pytest
from pydantic import Field

from scripts.manual import docstrings, tables
from scripts.manual.pages import FOLDER, pages
from study.protocol.settings import Count, Settings


class Base(Settings):
    size: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """Inherited, with a | in it."""
    kind: Literal["a", "b"] = "a"
    """Replaced."""


class Sample(Base):
    kind: Literal["a", "b"] = "b"
    """On two
    lines."""
    steps: Count | None = None
    names: list[str]


def test_a_table_has_each_fields_values_default_and_docstring(monkeypatch):
    monkeypatch.setattr(docstrings, "is_ours", lambda kind: kind in (Base, Sample))
    assert tables.of_fields(Sample).splitlines()[2:] == [
        r"| `size` | number above 0 to below 1 | `0.5` | Inherited, with a \| in it. |",
        "| `kind` | `a`, `b` | `b` | On two lines. |",
        "| `steps` | whole number from 1 |  |  |",
        "| `names` | list | required |  |",
    ]


@pytest.fixture(scope="module")
def generated():
    return pages()


def test_every_field_option_and_component_is_described(generated):
    for name, text in generated.items():
        assert re.findall(r"^\| (.+?) (?:\|.*)?\|  \|$", text, re.M) == [], name
        if name != "protocol.md":  # whose headings are fields, described in the table above them
            assert re.findall(r"^#+ `(.+)`\n\n[#|]", text, re.M) == [], name


def test_the_committed_pages_are_those_of_the_code(generated):
    committed = {path.name: path.read_text("utf-8") for path in FOLDER.iterdir()}
    assert committed == generated, "write them anew: make docs"
