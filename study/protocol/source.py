"""A YAML file as plain values that remember their lines, so that an error can say where it is."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from study.errors import InputError, expected_one_of
from study.protocol.settings import Range

MAX_BYTES = 256_000
MAX_VALUES = 200_000  # with every alias expanded
MAX_DEPTH = 32

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    field: str = ""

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
            if (isinstance(node.value, dict) and key in node.value) or (
                isinstance(node.value, list) and isinstance(key, int) and key < len(node.value)
            ):
                node = node.value[key]
            else:
                node = Node({}, Place(node.place.file, node.place.line, _extended(node.place.field, key)))
        return node

    def without(self, *keys: str) -> "Node":
        return Node({key: item for key, item in self.value.items() if key not in keys}, self.place)

    def error(self, message: str) -> InputError:
        return self.place.error(message)

    def overlaid(self, other: "Node") -> "Node":
        """Mappings merge. Lists, ranges and a data set or network of another name replace."""
        if other.value is None and isinstance(self.value, dict):
            return self
        if not (isinstance(self.value, dict) and isinstance(other.value, dict)):
            return other
        renamed = "name" in other.value and self.get("name").value not in ({}, other.get("name").value)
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
            if problems := [problem for problem in error.errors() if problem["type"] != "missing"]:
                raise self._explain(model, problems) from error

    def _explain(self, model: type[BaseModel], problems: list[Any]) -> InputError:
        # A misspelt field also shows as a missing one; the misspelling is the cause.
        problem = min(problems, key=lambda problem: problem["type"] == "missing")
        path, kind = list(problem["loc"]), problem["type"]
        if kind == "missing":
            return self.get(*path).error("this field is required")
        if kind == "extra_forbidden":
            return self.get(*path).error(
                f"unknown field: {expected_one_of(path[-1], _fields(model, path[:-1]))}"
            )
        while path and self.get(*path).value == {}:
            path.pop()  # the name of a union's member, not of a field
        node = self.get(*path)
        if kind == "value_error":
            message = problem["msg"].removeprefix("Value error, ")
        elif kind in ("model_type", "dict_type"):
            message = "expected a mapping of `field: value` lines"
        else:
            message = (
                problem["msg"].replace("Input should be", "expected").replace("a valid ", "a value of type ")
            )
        found = (
            "" if isinstance(node.value, dict | list) else f", not {node.value!r}".replace("None", "nothing")
        )
        return node.error(message + found)


def _fields(model: Any, path: list[str | int]) -> list[str]:
    """The names that a model accepts at a path."""
    for key in path:
        annotation = model.model_fields[key].annotation if hasattr(model, "model_fields") else model
        model = annotation if annotation is not model else model.__args__[-1]
    return list(getattr(model, "model_fields", ()))


def _extended(field: str, key: object) -> str:
    return f"{field}[{key}]" if isinstance(key, int) else f"{field}.{key}".removeprefix(".")


def parse(path: Path) -> Node:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a protocol may have at most {MAX_BYTES:,} bytes")
        content = YAML().load(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot read the protocol: {error.strerror}") from error
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Place(str(path), line).error(f"not valid YAML: {error.problem}") from error
    except (YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path}: a protocol may nest at most {MAX_DEPTH} levels deep") from error
    count = 0

    def convert(value: Any, place: Place, depth: int) -> Node:
        nonlocal count
        count += 1
        if count > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"at most {MAX_VALUES:,} values and {MAX_DEPTH} levels, with its aliases expanded"
            raise Place(place.file, place.line).error(f"a protocol may have {limits}")
        if isinstance(value, dict | list):
            lines = getattr(getattr(value, "lc", None), "data", None) or {}
            items = {
                key: convert(
                    value[key],
                    Place(
                        place.file,
                        lines[key][0] + 1 if key in lines else place.line,
                        _extended(place.field, key),
                    ),
                    depth + 1,
                )
                for key in (value if isinstance(value, dict) else range(len(value)))
            }
            return Node(
                {str(k): v for k, v in items.items()} if isinstance(value, dict) else [*items.values()], place
            )
        for kind in (bool, int, float, str):
            if isinstance(value, kind):
                return Node(kind(value), place)
        if value is None:
            return Node(None, place)
        raise place.error("expected a number, text, true or false; put text in quotes")

    return convert(content, Place(str(path), 1), 0)
