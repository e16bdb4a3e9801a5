"""The names in `girm` and `girm.extend`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import girm
import girm.extend
from scripts.manual import docstrings, tables
from study.replay.model import Model
from study.trainers.base import Problem


def python() -> Iterator[str]:
    yield "# `girm`"
    yield "[Python and export](../python.md) has examples."
    yield from _entries({name: getattr(girm, name) for name in girm.__all__} | {"Model": Model})


def extend() -> Iterator[str]:
    yield "# `girm.extend`"
    yield (
        "[Add a component](../extending.md) has an example of each base. In a shape, S counts the runs that "
        "train side by side, E the training environments, n the rows of each, and N all E·n rows."
    )
    yield from _entries(
        {name: getattr(girm.extend, name) for name in girm.extend.__all__} | {"Problem": Problem}
    )


def _entries(things: Mapping[str, Any]) -> Iterator[str]:
    for name in sorted(things, key=str.casefold):
        thing = things[name]
        yield f"## `{name}`"
        if inspect.isfunction(thing):
            yield f"```python\n{_call(name, thing)}\n```"
        yield docstrings.of(thing)
        if inspect.isclass(thing):
            yield from _members(thing)


def _members(kind: type) -> Iterator[str]:
    """Those that have a docstring: attributes in a table, then methods."""
    attributes, methods = dict(docstrings.of_attributes(kind)), {}
    for base in reversed(kind.__mro__):
        for name, member in vars(base).items() if docstrings.is_ours(base) else ():
            if name.startswith("_") and name != "__init__":
                continue
            if isinstance(member, property | cached_property):
                attributes[name] = docstrings.of(member)
            elif inspect.isfunction(function := getattr(member, "__func__", member)):
                methods[kind.__name__ if name == "__init__" else name] = function
    yield tables.table(("Attribute", "Meaning"), ((f"`{n}`", text) for n, text in attributes.items() if text))
    for name, function in methods.items():
        if text := docstrings.of(function):
            yield from (f"**`{_call(name, function)}`**", text)


def _call(name: str, function: Callable[..., Any]) -> str:
    """Without annotations, which name private types."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return f"{name}{inspect.Signature(parameters)}"
