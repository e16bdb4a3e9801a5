"""The protocol's fields, and the limits on input."""

from collections.abc import Iterator
from importlib import import_module

from pydantic import BaseModel

from scripts.manual import docstrings, tables
from study.protocol import written
from study.protocol.resolution.arms import COMMON
from study.protocol.settings import Range

SECTIONS: dict[str, type[BaseModel]] = {
    "Top level": written.Document,
    "A profile": written.WrittenProfile,
    "A hypothesis": written.WrittenHypothesis,
    "An experiment": written.WrittenExperiment,
    "An arm": written.WrittenArm,
}


def fields() -> Iterator[str]:
    yield "# Protocol fields"
    yield (
        "[Write a protocol](../protocol.md) shows how these fit together. [Data sets](data.md), "
        "[networks](networks.md) and [methods](methods.md) have options of their own."
    )
    shown: set[type] = {Range, *SECTIONS.values()}
    for title, model in SECTIONS.items():
        yield from tables.sections(f"## {title}", model, shown)
    yield "## Ranges"
    yield (
        "A fixed value, or one of `{uniform: [low, high]}`, `{log_uniform: [low, high]}`, "
        "`{powers_of_two: [low, high]}` and `{choice: [a, b, c]}`. The ends may come in either order, and a "
        "drawn number has six significant digits."
    )
    yield "What every arm draws, where `search` does not say:"
    yield tables.table(("Name", "Default"), ((f"`{n}`", tables.as_yaml(v)) for n, v in COMMON.items()))
    yield "## The paper's profiles"
    _, paper = written.read(docstrings.ROOT / "protocol.yaml")
    yield tables.table(
        ("Profile", "What it is"), ((f"`{n}`", p.description) for n, p in paper.profiles.items())
    )


def limits() -> Iterator[str]:
    """List every constant MAX_... that has a docstring."""
    yield "# Limits"
    yield "Input past one of these limits is refused. A field's own bounds are listed with that field."
    rows = []
    modules = [docstrings.package(name) for name in docstrings.PACKAGES]
    while modules:
        module = modules.pop()
        modules += [each for each in module.members.values() if not each.is_alias and each.is_module]
        for name, text in docstrings.of_assignments(module).items():
            if name.startswith("MAX_"):
                rows.append((text, f"{getattr(import_module(module.path), name):,.0f}"))
    yield tables.table(("What", "At most"), sorted(rows))
