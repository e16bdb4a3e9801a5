"""The generated reference."""

from typing import Annotated, Literal

from pydantic import Field

from scripts.manual import docstrings, tables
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
