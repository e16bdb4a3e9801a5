"""The built-in components that a protocol can name."""

from collections.abc import Iterator
from typing import Any

from scripts.manual import docstrings, tables
from study.data import DATA_SETS
from study.data.base import DataSet
from study.invariance.mechanisms import MECHANISMS
from study.methods import METHODS
from study.metrics import METRICS
from study.networks import NETWORKS
from study.registry import Registry
from study.selection import STRATEGIES
from study.stages import STAGES


def data_sets() -> Iterator[str]:
    yield "# Data sets"
    yield "[Use data](../data.md) says where their files go. Every data set has these options:"
    yield tables.of_fields(DataSet)
    for name, kind in _built_in(DATA_SETS):
        yield from (f"## `{name}`", docstrings.of(kind), tables.of_fields(kind, DataSet.model_fields))
    yield "## Options that are mappings"
    shown: set[type] = set()
    for _, kind in _built_in(DATA_SETS):
        yield from tables.nested(kind, shown)


def networks() -> Iterator[str]:
    yield "# Network options"
    yield "A trial may draw any option from a range. See also [Networks](../networks.md)."
    for name, kind in _built_in(NETWORKS):
        yield from (f"## `{name}`", docstrings.of(kind), tables.of_fields(kind))


def methods() -> Iterator[str]:
    yield "# Methods and other components"
    yield "[Methods](../methods.md) explains them."
    yield "## Methods"
    for name, kind in _built_in(METHODS):
        yield from (f"### `{name}`", docstrings.of(kind))
        ranges = (
            (f"`{key}`", "the experiment's" if value is None else tables.as_yaml(value))
            for key, value in kind.search.items()
        )
        yield tables.table(("Hyperparameter", "Range"), ranges)
        if options := tables.of_fields(kind.Options):
            yield from ("An arm's `options`:", options)
    for title, known in (
        ("Mechanisms", MECHANISMS),
        ("Selection strategies", STRATEGIES),
        ("Metrics", METRICS),
        ("Stages", STAGES),
    ):
        yield f"## {title}"
        rows = ((f"`{name}`", docstrings.of(kind) or _described(kind)) for name, kind in _built_in(known))
        yield tables.table(("Name", "Meaning"), rows)


def _described(kind: type) -> str:
    """A strategy has a phrase for the report."""
    return f"Chooses {phrase}." if (phrase := getattr(kind, "description", "")) else ""


def _built_in(known: Registry[Any]) -> list[tuple[str, Any]]:
    return [(name, known[name]) for name in known.names() if known.is_built_in(name)]
