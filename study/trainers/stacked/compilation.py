"""The same step, compiled."""

import copy
import logging
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from study.devices import out_of_memory
from study.trainers.stacked.stack import Stack

_compiled: dict[Hashable, Callable[..., Any] | None] = {}


def compile_(stack: Stack, recipe: Hashable) -> bool:
    """Replace the stack's update by a compiled one. Returns whether that could be done.

    `recipe` must be equal for two stacks only if their methods, networks and settings are.
    """
    arguments = stack.arguments()
    tensors, structure = pytree.tree_flatten(arguments)
    key = (recipe, str(structure), *((t.shape, t.stride(), t.device) for t in tensors if t is not None))
    if key not in _compiled:
        _compiled[key] = _compile(stack, arguments)
    stack.update = _compiled[key] or stack.update
    return _compiled[key] is not None


def _compile(stack: Stack, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
    # torch.compile cannot take a gradient of a gradient, so both are first traced into one plain graph.
    from torch._inductor import compile as inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns that a CPU has no CUDA
    leaves, structure = pytree.tree_flatten(arguments)
    present = [leaf is not None for leaf in leaves]
    update = stack.update

    def plain(*tensors: torch.Tensor) -> list[torch.Tensor]:
        given = iter(tensors)
        update(*pytree.tree_unflatten([next(given) if kept else None for kept in present], structure))
        return []

    def tensors(arguments: Any) -> list[Any]:
        return [leaf for leaf in pytree.tree_leaves(arguments) if leaf is not None]

    try:
        graph = make_fx(plain, tracing_mode="fake")(*tensors(arguments))
        # Each core already has a worker, so compiling in further processes would only cost memory.
        # On a GPU Inductor would choose among kernels by timing them, and so change the last bits.
        options = {"compile_threads": 1, "deterministic": stack.device.type != "cpu"}
        function = inductor(graph, tensors(arguments), options)
        function(*tensors((copy.deepcopy(arguments[:5]), arguments[5:])))  # a missing compiler may show late
    except Exception as error:  # no compiler, no Triton, an operator that it cannot lower: eager is right
        if out_of_memory(error):
            raise
        return None
    return lambda *arguments: function(*tensors(arguments))
