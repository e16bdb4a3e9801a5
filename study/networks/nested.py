"""The tensors within nested dictionaries, lists and tuples."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")


def tensors_in(nested: Any) -> list[Tensor]:
    """The tensors, in order. Anything else is left out."""
    found = []
    for item in nested.values() if isinstance(nested, dict) else nested:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, (dict, list, tuple)):
            found += tensors_in(item)
    return found


def map_tensors(function: Callable[[Tensor], Any], nested: T) -> T:
    """The same structure, with the function's result in place of each tensor."""
    kind: Any = type(nested)
    if isinstance(nested, Tensor):
        return function(nested)
    if isinstance(nested, dict):
        return kind({name: map_tensors(function, item) for name, item in nested.items()})
    if isinstance(nested, list | tuple):
        items = [map_tensors(function, item) for item in nested]
        return kind(*items) if hasattr(nested, "_fields") else kind(items)
    return nested


def with_tensors(nested: T, tensors: Iterable[Tensor]) -> T:
    """The same structure with other tensors, which are given in the order of `tensors_in`."""
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), nested)
