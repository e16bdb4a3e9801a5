"""File names of figures and tables. A user's names shape them, but only through letters and digits."""

import re
from string import ascii_lowercase

from analysis.report.document import Figure, Table


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:80]


def table_stem(table: Table) -> str:
    return f"table-{table.number:03}-{_slug(table.name)}"


def panel_stems(figure: Figure) -> list[str]:
    count = len(figure.panels)
    marks = [""] if count == 1 else [*ascii_lowercase, *(f"z{n}" for n in range(count))][:count]
    return [f"figure-{figure.number:03}{mark}-{_slug(figure.name)}" for mark in marks]
