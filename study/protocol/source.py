"""A protocol's values as nodes that remember their lines, so that an error can say where it is."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import shorten
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from study.errors import InputError, expected_one_of
from study.protocol.settings import Range

MAPPING = "a mapping of `field: value` lines"
# By the type of pydantic's error.
EXPECTED = {
    "model_type": MAPPING,
    "dict_type": MAPPING,
    "list_type": "a list, such as [a, b]",
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "greater_than": "a number above {gt:,.12g}",
    "greater_than_equal": "at least {ge:,.12g}",
    "less_than": "a number below {lt:,.12g}",
    "less_than_equal": "at most {le:,.12g}",
    "too_short": "{min_length:,} or more items",
    "too_long": "at most {max_length:,} items",
    "string_too_long": "at most {max_length:,} characters",
}

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    field: str = ""

    def of(self, key: str | int) -> "Place":
        """The place of an item of the list or mapping that is here."""
        if isinstance(key, int):
            return Place(self.file, self.line, f"{self.field}[{key}]")
        shown = key if key.isprintable() else repr(key)
        return Place(self.file, self.line, f"{self.field}.{shown}" if self.field else shown)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.file}:{self.line}: {self.field + ': ' if self.field else ''}{message}")


@dataclass(frozen=True)
class Node:
    """A value and where it was written. A mapping's or a list's items are nodes too."""

    value: Any
    place: Place

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return [item.plain() for item in self.value] if isinstance(self.value, list) else self.value

    def get(self, *path: str | int) -> "Node":
        """The item at a path; where that is not written, an empty mapping at the nearest line."""
        node = self
        for key in path:
            node = node.value[key] if key in node.written() else Node({}, node.place.of(key))
        return node

    def written(self) -> Collection[str | int]:
        """The keys of its items."""
        if isinstance(self.value, list):
            return range(len(self.value))
        return self.value if isinstance(self.value, dict) else ()

    def without(self, *keys: str) -> "Node":
        return Node({key: item for key, item in self.value.items() if key not in keys}, self.place)

    def error(self, message: str) -> InputError:
        return self.place.error(message)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives this place to bad input that is found inside."""
        try:
            yield
        except InputError as error:
            raise self.error(str(error)) from error

    def overlaid(self, other: "Node") -> "Node":
        """Mappings merge. Lists, ranges and a data set or network of another name replace."""
        if other.value is None and isinstance(self.value, dict):
            return self
        if not (isinstance(self.value, dict) and isinstance(other.value, dict)):
            return other
        names = {str(each.value["name"].value).casefold() for each in (self, other) if "name" in each.value}
        renamed = len(names) > 1
        if renamed or Range.is_written(self.value) or Range.is_written(other.value):
            return other
        merged = {k: self.value[k].overlaid(v) if k in self.value else v for k, v in other.value.items()}
        return Node(self.value | merged, other.place if other.value else self.place)

    def read(self, model: type[Model], **given: Any) -> Model:
        """Validate this node, with `given` in place of its own fields."""
        try:
            return model.model_validate(self.plain() | given if given else self.plain())
        except ValidationError as error:
            raise self._explain(model, error.errors()) from error

    def check_part(self, model: type[BaseModel]) -> None:
        """Validate what is written, and leave what is missing to other layers."""
        try:
            model.model_validate(self.plain())
        except ValidationError as error:
            problems = [problem for problem in error.errors() if problem["type"] != "missing"]
            if problems:
                raise self._explain(model, problems) from error

    def _explain(self, model: type[BaseModel], problems: list[Any]) -> InputError:
        # A misspelt field also shows as a missing one; the misspelling is the cause.
        problem = min(problems, key=lambda problem: problem["type"] == "missing")
        path = list(problem["loc"])
        kind = problem["type"]
        limits = problem.get("ctx", {})
        if kind == "missing":
            return self.get(*path).error("this field is required")
        if kind == "extra_forbidden":
            known = _fields(model, path[:-1])
            advice = expected_one_of(path[-1], known) if known else "none is expected here"
            return self.get(*path).error(f"unknown field: {advice}{_spacing_hint(path[-1])}")
        is_name = path[-1:] == ["[key]"]
        while path and path[-1] not in self.get(*path[:-1]).written():
            path.pop()  # the name of a union's member, not of a field
        node = self.get(*path)
        found = path[-1] if is_name else node.value
        if kind == "literal_error" and isinstance(found, str):
            choices = re.split(", | or ", limits["expected"].replace("'", ""))
            return node.error(f"not {found!r}: {expected_one_of(found, choices)}")
        if kind == "value_error":
            message = problem["msg"].removeprefix("Value error, ")
        elif kind in EXPECTED:
            message = f"expected {EXPECTED[kind].format(**limits)}"
        else:
            message = problem["msg"].replace("Input should be", "expected")
        if not isinstance(found, dict | list):
            shown = "nothing" if found is None else shorten(repr(found), 60, placeholder="…")
            message += f", not {shown}"
        return node.error(message + _typing_hint(kind, found))


def _spacing_hint(name: object) -> str:
    if "\xa0" in str(name):
        return ". The line has a no-break space; type a plain one"
    return ". Put a space after the colon" if ":" in str(name) else ""


def _typing_hint(kind: str, found: object) -> str:
    """Why YAML read a value as another type than was meant."""
    if kind == "string_type":
        return "" if found is None or isinstance(found, list) else ". Put it in quotes"
    if kind == "int_type" and isinstance(found, float):
        return ". Write it without a point or an exponent"
    if kind == "string_too_long" or not isinstance(found, str):
        return ""
    if re.fullmatch(r"[-+−]?[\d.,'\s]*\d([eE][-+−]?\d+)?\s*%?", found):
        return ". Write a number without quotes, as 1000, 0.5 or -1e-3"
    return _spacing_hint(found)


def _fields(model: Any, path: list[str | int]) -> list[str]:
    """The names that a model accepts at a path."""

    def without_none(annotation: Any) -> Any:
        members = [member for member in get_args(annotation) if member is not type(None)]
        return members[0] if get_origin(annotation) in (Union, UnionType, Annotated) else annotation

    for key in path:
        fields = getattr(model, "model_fields", {})
        model = without_none(fields[key].annotation if key in fields else (None, *get_args(model))[-1])
    return list(getattr(model, "model_fields", ()))
