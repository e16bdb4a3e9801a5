"""CUDA graphs, and the streams that they are captured on.

Destroying a graph frees the cuBLAS workspace of its stream, which any other graph from that stream still
uses (pytorch issue 193402). So no two live graphs may share a stream, and `torch.cuda.Stream()` cannot be
called for each: it hands out the same 32 in turn.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from study.devices import out_of_memory

STREAMS = 8  # for stacks that train at the same time
KEPT_GRAPHS = 24  # for `replayed`, each on one of the other streams

_kept: dict[Hashable, tuple[int, list[Tensor], Callable[[], None]]] = {}  # its stream, inputs and replay
_failed: list[torch.cuda.CUDAGraph] = []  # torch's allocator of pinned memory may still point to them


@cache
def _reserved(device: torch.device) -> list[torch.cuda.Stream]:
    """From the pool of high priority, which neither torch nor Triton draws on."""
    return [torch.cuda.Stream(device, priority=-1) for _ in range(STREAMS + KEPT_GRAPHS)]


def stream(device: torch.device, number: int) -> torch.cuda.Stream:
    """A reserved stream, which first waits for the work that the current one has."""
    reserved = _reserved(device)[number]
    reserved.wait_stream(torch.cuda.current_stream(device))
    return reserved


@contextmanager
def on_stream(device: torch.device, number: int = 0) -> Iterator[None]:
    with torch.cuda.stream(reserved := stream(device, number)):
        yield
    reserved.synchronize()


def capture(work: Callable[[], None], changing: Iterable[Tensor]) -> Callable[[], None] | None:
    """`work` as a graph on the current stream, which must be a reserved one. It changes only those tensors.

    None if it cannot be captured, or if a replay does not do what it does. Either way the tensors are left
    as they were.
    """
    before = {tensor: tensor.clone() for tensor in changing}

    def restore() -> None:
        for tensor, value in before.items():
            tensor.copy_(value)

    for _ in range(2):  # libraries allocate and choose kernels in their first calls
        restore()
        work()
    expected = {tensor: tensor.clone() for tensor in before}
    restore()
    try:
        graph = _captured(work)
        restore()  # work that escaped the capture has run already, and would make an empty graph look right
        graph.replay()
        agrees = all(torch.allclose(*pair, rtol=1e-4, atol=1e-6, equal_nan=True) for pair in expected.items())
    except RuntimeError as error:
        if out_of_memory(error):
            raise
        agrees = False
    restore()
    return graph.replay if agrees else None


def _captured(work: Callable[[], None]) -> torch.cuda.CUDAGraph:
    graph, pool, current = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle(), torch.cuda.current_stream()
    try:
        with torch.cuda.graph(graph, pool=pool, stream=current):
            work()
    except RuntimeError:
        # Torch 2.11 goes on as if the capture were under way (pytorch issue 171263): its generator refuses
        # every later draw, and its allocator keeps the graph's memory.
        generator = torch.cuda.default_generators[current.device.index]
        generator.graphsafe_set_state(generator.clone_state())
        _failed.append(graph)
        graph.reset()
        with suppress(RuntimeError):  # torch has ended it itself
            torch._C._cuda_endAllocateToPool(current.device.index, pool)
            torch._C._cuda_releasePool(current.device.index, pool)
        raise
    return graph


def replayed(recipe: Hashable, function: Callable[..., Tensor], like: Tensor, *others: Any) -> Tensor:
    """`function(like, *others)` on a GPU, as one graph that serves every call with this recipe and shapes.

    The function must change none of its arguments, read no tensor besides them, and return one like its
    first.
    """
    tensors, structure = pytree.tree_flatten((like, *others))
    key = (recipe, str(structure), *((t.shape, t.dtype, t.device) for t in tensors))
    if key not in _kept:
        if len(_kept) >= KEPT_GRAPHS:
            del _kept[next(iter(_kept))]
        number = min(set(range(STREAMS, STREAMS + KEPT_GRAPHS)) - {kept[0] for kept in _kept.values()})
        inputs, output = [tensor.clone() for tensor in tensors], torch.full_like(like, torch.inf)

        def work() -> None:
            output.copy_(function(*pytree.tree_unflatten(inputs, structure)))

        with on_stream(like.device, number):
            _kept[key] = number, [*inputs, output], capture(work, [output]) or work
    _, (*held, result), replay = _kept[key]
    for kept, tensor in zip(held, tensors, strict=True):
        kept.copy_(tensor)
    replay()
    return result.clone()


def forget() -> None:
    """Free the memory that `replayed` holds."""
    _kept.clear()
