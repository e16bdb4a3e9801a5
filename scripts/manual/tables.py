"""Markdown tables, and that of a settings class's fields."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from scripts.manual import docstrings
from study.protocol.settings import Range

KINDS = {bool: "true or false", int: "whole number", float: "number", str: "text", Range: "value or range"}
BOUNDS = {"ge": "from", "gt": "above", "le": "to", "lt": "to below"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, or nothing if there are no rows."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    lines = [header, ["---"] * len(header), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_yaml(value: Any) -> str:
    return "`" + json.dumps(to_jsonable_python(value), ensure_ascii=False).replace('"', "") + "`"


def of_fields(model: type[BaseModel], without: Collection[str] = ()) -> str:
    meanings = docstrings.of_attributes(model)
    rows = [
        (f"`{name}`", values(field.annotation, field.metadata), _default(field), meanings.get(name, ""))
        for name, field in model.model_fields.items()
        if name not in without
    ]
    return table(("Field", "Values", "Default", "Meaning"), rows)


def sections(heading: str, model: type[BaseModel], shown: set[type]) -> Iterator[str]:
    """A model's fields under a heading, and then those of the mappings in it."""
    yield heading
    yield of_fields(model)
    yield from nested(model, shown)


def nested(model: type[BaseModel], shown: set[type]) -> Iterator[str]:
    """A section for each mapping in a model that is not yet among those `shown`."""
    for name, field in model.model_fields.items():
        for inner in _models(field.annotation):
            if inner not in shown:
                shown.add(inner)
                yield from sections(f"### `{name}`", inner, shown)


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def values(annotation: Any, constraints: Sequence[Any] = ()) -> str:
    """Say in words which values a field of this type takes."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return values(arguments[0], [c for each in arguments[1:] for c in getattr(each, "metadata", ())])
    if origin in (Union, UnionType):
        return ", or ".join(dict.fromkeys(values(each) for each in arguments if each is not NoneType))
    if origin is Literal:
        return ", ".join(map(as_yaml, arguments))
    if origin is list:
        return f"list of {values(arguments[0])}" if get_origin(arguments[0]) is Literal else "list"
    bounds = [
        f"{word} {getattr(each, key):,}"
        for key, word in BOUNDS.items()
        for each in constraints
        if hasattr(each, key)
    ]
    return " ".join([KINDS.get(annotation, "mapping"), *bounds])


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return "" if isinstance(default, BaseModel) or default in (None, "", [], {}) else as_yaml(default)
