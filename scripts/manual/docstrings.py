"""What the source says of a thing. Python keeps no string that follows an assignment, so we parse those."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("girm", "study", "analysis")


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in PACKAGES


def of(thing: object) -> str:
    """Its own docstring, never an inherited one."""
    return inspect.cleandoc(thing.__doc__ or "")


def of_assignments(body: list[ast.stmt]) -> dict[str, str]:
    found = {}
    for statement, following in pairwise(body):
        match statement, following:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = " ".join(text.split())
    return found


@cache
def of_attributes(kind: type) -> dict[str, str]:
    """With those that it inherits."""
    found: dict[str, str] = {}
    for base in reversed(kind.__mro__):
        if is_ours(base):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            assert isinstance(definition, ast.ClassDef)
            found |= of_assignments(definition.body)
    return found
