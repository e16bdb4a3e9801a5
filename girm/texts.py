"""The longer texts of the terminal, which are the Jinja templates in templates/."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from analysis.wording import aligned, counted, some


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("girm"),
        undefined=StrictUndefined,
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=format, table=_table, some=some, counted=counted, interval=_interval)
    environment.globals.update(alike=_alike)
    return environment.get_template(f"{template}.txt").render(values).strip("\n")


def _table(rows: Sequence[Sequence[object]]) -> str:
    return "\n".join(aligned([[str(cell) for cell in row] for row in rows]))


def _interval(bounds: tuple[float, float], alpha: float, form: str = "+.2f") -> str:
    lower, upper = (format(bound, form) if math.isfinite(bound) else "unbounded" for bound in bounds)
    return f"{100 * (1 - alpha):g}% interval [{lower}, {upper}]"


def _alike(items: Iterable[Any], *keys: str | int) -> list[list[Any]]:
    """Group the items that agree in these keys, in the order in which they come."""
    groups: dict[str, list[Any]] = {}
    for item in items:
        groups.setdefault(repr([item[key] for key in keys]), []).append(item)
    return list(groups.values())
