"""Faster ways to run the same step: compiled, and captured as a CUDA graph. Each falls back to eager."""

import copy
import logging
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from study.networks.base import Weights
from study.trainers.stacked.stack import Stack

NOT_COMPILED = "compilation is not available, so training runs eagerly"
NOT_CAPTURED = "the CUDA graph did not match the eager step, so training runs without it"
KEPT_GRAPHS = 32

_compiled: dict[Hashable, Callable[..., Any] | None] = {}
_graphs: dict[Hashable, Callable[..., torch.Tensor]] = {}


def compile_(stack: Stack, recipe: Hashable) -> str | None:
    """Replace the stack's update by a compiled one. Returns the fallback taken, if any.

    `recipe` must be equal for two stacks only if their methods, networks and settings are.
    """
    arguments = stack.arguments()
    tensors, structure = pytree.tree_flatten(arguments)
    key = (recipe, str(structure), *((t.shape, t.stride(), t.device) for t in tensors if t is not None))
    if key not in _compiled:
        _compiled[key] = _compile(stack, arguments)
    compiled = _compiled[key]
    if compiled is None:
        return NOT_COMPILED
    stack.update = compiled
    return None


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
        function = inductor(graph, tensors(arguments), {"compile_threads": 1})
        function(*tensors((copy.deepcopy(arguments[:5]), arguments[5:])))  # a missing compiler may show late
    except torch.OutOfMemoryError:
        raise
    except Exception:  # no compiler, no Triton, an operator that it cannot lower: eager is always right
        return None
    return lambda *arguments: function(*tensors(arguments))


def capture(stack: Stack) -> Callable[[], None] | None:
    """The step as a CUDA graph on the current stream, which must not be the default one.

    None if it cannot be captured, or if its first replay differs from the eager step. Either way the
    stack's state is as it was.
    """
    before = _copy(stack)
    for _ in range(2):  # libraries allocate and choose kernels in their first calls
        stack.restore_(before)
        stack.step_()
    expected = _copy(stack)
    stack.restore_(before)
    try:
        graph = torch.cuda.CUDAGraph()
        # On its own stream: graphs captured on one stream share cuBLAS's workspace, and could not overlap.
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            stack.step_()
        graph.replay()
        agrees = all(
            torch.allclose(tensor, expected[name], rtol=1e-4, atol=1e-6, equal_nan=True)
            for name, tensor in stack.changing().items()
        )
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        agrees = False
    stack.restore_(before)
    return graph.replay if agrees else None


def replayed(recipe: Hashable, function: Callable[..., torch.Tensor], *arguments: Any) -> torch.Tensor:
    """`function(*arguments)` on a GPU, as one CUDA graph that serves every call with this recipe and shapes.

    The function must change none of its arguments, and read no tensor besides them.
    """
    tensors, structure = pytree.tree_flatten(arguments)
    key = (recipe, str(structure), *((t.shape, t.dtype, t.device) for t in tensors))
    if key not in _graphs:
        if len(_graphs) >= KEPT_GRAPHS:
            del _graphs[next(iter(_graphs))]
        _graphs[key] = _graph(lambda *given: function(*pytree.tree_unflatten(given, structure)), tensors)
    return _graphs[key](*tensors)


def _graph(function: Callable[..., torch.Tensor], tensors: list[torch.Tensor]) -> Callable[..., torch.Tensor]:
    inputs, stream, graph = (
        [tensor.clone() for tensor in tensors],
        torch.cuda.Stream(),
        torch.cuda.CUDAGraph(),
    )
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            expected = function(*inputs)
        with torch.cuda.graph(graph, stream=stream):
            output = function(*inputs)
        graph.replay()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        return function
    if not torch.allclose(output, expected, rtol=1e-4, atol=1e-6, equal_nan=True):
        return function

    def replay(*given: torch.Tensor) -> torch.Tensor:
        for kept, tensor in zip(inputs, given, strict=True):
            kept.copy_(tensor)
        graph.replay()
        return output.clone()

    return replay


def _copy(stack: Stack) -> Weights:
    return {name: tensor.clone() for name, tensor in stack.changing().items()}
