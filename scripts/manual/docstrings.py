"""The source's docstrings. Python keeps none that follows an assignment, so griffe reads those."""

import inspect
from functools import cache
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[2]
PACKAGES = ("girm", "study", "analysis")


def of(thing: object) -> str:
    """Return its own docstring, never an inherited one."""
    return inspect.cleandoc(thing.__doc__ or "")


@cache
def package(name: str) -> griffe.Object:
    return griffe.load(name, search_paths=[ROOT], allow_inspection=False)


def of_assignments(scope: griffe.Object) -> dict[str, str]:
    own = [member for member in scope.members.values() if not member.is_alias and member.is_attribute]
    return {member.name: " ".join(member.docstring.value.split()) for member in own if member.docstring}


def of_attributes(kind: type) -> dict[str, str]:
    """A field that is assigned again without a docstring keeps the one that it inherits."""
    found: dict[str, str] = {}
    for base in reversed(kind.__mro__):
        top, _, path = f"{base.__module__}.{base.__qualname__}".partition(".")
        if top in PACKAGES:
            found |= of_assignments(package(top)[path])
    return found
