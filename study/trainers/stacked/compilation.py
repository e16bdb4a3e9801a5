"""Compiles a stack's update with Inductor. Where that cannot be done, the update stays eager."""

import copy
import logging
from collections.abc import Callable, Hashable

import torch

from study.devices import out_of_memory
from study.networks.nested import map_tensors, tensors_in, with_tensors
from study.trainers.stacked.stack import Stack
from study.trainers.stacked.update import Arguments

_compiled: dict[Hashable, Callable[[Arguments], None] | None] = {}


def compile_(stack: Stack, recipe: Hashable) -> bool:
    """Replace the stack's update by a compiled one. Returns whether that could be done.

    `recipe` must be equal for two stacks only if their methods, networks and settings are.
    """
    arguments = stack.arguments()
    key = (recipe, repr(map_tensors(lambda t: (t.shape, t.stride(), t.device), arguments)))
    if key not in _compiled:
        _compiled[key] = _compile(stack, arguments)
    stack.update = _compiled[key] or stack.update
    return _compiled[key] is not None


def _compile(stack: Stack, arguments: Arguments) -> Callable[[Arguments], None] | None:
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns that a CPU has no CUDA
    update = stack.update

    def plain(*tensors: torch.Tensor) -> list[torch.Tensor]:
        update(with_tensors(arguments, tensors))
        return []

    try:
        # The public torch.compile cannot take a gradient of a gradient, so both are first traced into one
        # plain graph. On a torch without these two interfaces, the update stays eager.
        from torch._inductor import compile as inductor
        from torch.fx.experimental.proxy_tensor import make_fx

        graph = make_fx(plain, tracing_mode="fake")(*tensors_in(arguments))
        # Each core already has a worker, so compiling in further processes would only cost memory.
        # On a GPU Inductor would choose among kernels by timing them, and so change the last bits.
        options = {"compile_threads": 1, "deterministic": stack.device.type != "cpu"}
        function = inductor(graph, list(tensors_in(arguments)), options)
        # A missing compiler may show only at the first call. So make one, on copies of what it changes.
        changing = set(stack.changing().values())
        function(*(copy.deepcopy(t) if t in changing else t for t in tensors_in(arguments)))
    except Exception as error:  # no compiler, no Triton, an operator that it cannot lower: eager is right
        if out_of_memory(error):
            raise
        return None
    return lambda arguments: function(*tensors_in(arguments))
