"""Finds the names that a DomainBed algorithm reads from its `hparams`, without training it.

What its constructor and `predict` read is watched. What `update` reads is found in the source, because a
name such as IRM's `irm_lambda` is first read after hundreds of steps.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

from torch import nn

LOOKUPS = ("get", "pop", "setdefault")


class Hparams(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise _Missing(f"it reads hparams['{name}']. Give that to domainbed(...) in `hparams` or `search`")


class _Missing(KeyError):
    __str__ = Exception.__str__  # a KeyError's own would put it in quotes


class WatchedHparams(Hparams):
    """Notes the names that are read. A copy, as in `Namespace(**hparams)`, reads them all."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self.read.add(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().setdefault(name, default)

    def items(self) -> Any:
        self.read.update(self)
        return super().items()

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # Python copies through `__getitem__` only if this is overridden

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # so that a copied network is watched too


def names_read(algorithm: nn.Module, hparams: WatchedHparams) -> set[str]:
    """The names that the algorithm has read or may read later; all of them, if its source cannot tell."""
    # Its parts are its modules, and the other objects that it gave its hparams to.
    modules = list(algorithm.modules())
    members = [member for module in modules for member in vars(module).values()]
    pending: list[Any] = [type(module) for module in modules]
    aliases = {"hparams"}
    for part in (*modules, *members):
        if names := [name for name, value in getattr(part, "__dict__", {}).items() if value is hparams]:
            pending.append(type(part))
            aliases.update(names)

    def is_hparams(node: ast.expr) -> bool:
        return ast.unparse(node).rpartition(".")[2] in aliases

    found = set(hparams.read)
    seen = set()
    while pending:
        code = pending.pop()
        if code in seen or str(code.__module__).partition(".")[0] in ("torch", "builtins", "abc", "typing"):
            continue
        seen.add(code)
        if inspect.isclass(code):
            pending += [*code.__bases__, *filter(inspect.isfunction, map(_function, vars(code).values()))]
            continue
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
        except (OSError, SyntaxError):  # any text in its compiled code may then be a name
            found.update(each for each in code.__code__.co_consts if isinstance(each, str))
            continue
        has_run = code.__name__ == "__init__"
        for node in ast.walk(tree):
            if lookup := _lookup(node):
                mapping, key = lookup
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    found.add(key.value)
                elif is_hparams(mapping) and not has_run:
                    return set(hparams)
            elif isinstance(node, ast.Call) and not has_run:
                if any(is_hparams(each.value) for each in node.keywords if each.arg is None):
                    return set(hparams)
                if any(map(is_hparams, [*node.args, *(each.value for each in node.keywords)])):
                    pending += _callee(node, code.__globals__)
    return found & set(hparams)


def _function(member: Any) -> Any:
    """What is behind a property, a static method or a decorator."""
    function: Any = member.fget if isinstance(member, property) else member
    return inspect.unwrap(function)


def _lookup(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """The two parts of `mapping[key]` or `mapping.get(key)`."""
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        return node.value, node.slice
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in LOOKUPS:
        return (node.func.value, node.args[0]) if node.args else None
    return None


def _callee(call: ast.Call, scope: dict[str, Any]) -> list[Any]:
    """The function or class that is called, if it is a global one."""
    first, *attributes = ast.unparse(call.func).split(".")
    with suppress(KeyError, AttributeError):
        callee = scope[first]
        for name in attributes:
            callee = getattr(callee, name)
        if inspect.isclass(callee):
            return [callee]
        if inspect.isfunction(_function(callee)):
            return [_function(callee)]
    return []
