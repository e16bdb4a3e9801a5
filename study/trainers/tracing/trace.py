"""A trace: the kernels that a function launches, in terms of the memory that they read and write."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class View:
    """A tensor, as a layout within a numbered piece of memory. Taking a view launches no kernel."""

    memory: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype

    @property
    def size(self) -> int:
        return torch.Size(self.shape).numel()


@dataclass
class Call:
    kernel: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    results: Sequence[View | None] = ()  # None for each that is not in new memory
    written: Sequence[View] = ()  # the arguments that it changes

    @property
    def result(self) -> View | None:
        """The result of a kernel that has exactly one."""
        return self.results[0] if len(self.results) == 1 else None

    @property
    def inputs(self) -> list[View]:
        return [each for each in leaves([self.args, list(self.kwargs.values())]) if isinstance(each, View)]


@dataclass
class Trace:
    arguments: list[View] = field(default_factory=list)
    constants: dict[View, Tensor] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    results: list[View] = field(default_factory=list)
    repeatable: bool = True


def leaves(value: Any) -> Iterator[Any]:
    """The items of nested lists and tuples, in order."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def alike(first: View, *others: View) -> bool:
    """Whether the views have one type, and each element at the same place in their memories."""

    def form(view: View) -> Any:
        steps = [stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]
        return view.dtype, view.shape, steps, view.offset

    return all(form(view) == form(first) for view in others)
