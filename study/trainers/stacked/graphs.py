"""CUDA graphs, and the streams that they are captured on.

Destroying a graph frees the cuBLAS workspace of its stream, which any other graph from that stream still
uses (pytorch issue 193402). So no two live graphs may share a stream, and `torch.cuda.Stream()` cannot be
called for each: it hands out the same 32 in turn.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from study.devices import out_of_memory
from study.networks.nested import map_tensors, tensors_in

STREAMS = 8  # for stacks that train at the same time
KEPT_GRAPHS = 24  # for `replayed`, each on one of the other streams


@dataclass(frozen=True)
class _KeptGraph:
    stream: int
    inputs: list[Tensor]
    output: Tensor
    replay: Callable[[], None]


_kept: dict[Hashable, _KeptGraph] = {}
_failed: list[torch.cuda.CUDAGraph] = []  # torch's allocator of pinned memory may still point to them


@cache
def _reserved(device: torch.device) -> list[torch.cuda.Stream]:
    """Streams of high priority, which neither torch nor Triton uses."""
    return [torch.cuda.Stream(device, priority=-1) for _ in range(STREAMS + KEPT_GRAPHS)]


def stream(device: torch.device, number: int) -> torch.cuda.Stream:
    """A reserved stream, which first waits for the work that the current one has."""
    reserved = _reserved(device)[number]
    reserved.wait_stream(torch.cuda.current_stream(device))
    return reserved


@contextmanager
def on_stream(device: torch.device, number: int = 0) -> Iterator[None]:
    reserved = stream(device, number)
    with torch.cuda.stream(reserved):
        yield
    reserved.synchronize()


def capture(work: Callable[[], None], changing: Iterable[Tensor]) -> Callable[[], None] | None:
    """Capture `work`, which changes only these tensors, on the current stream. That must be a reserved one.

    Returns the graph's replay, or None if the capture fails or a replay does not do what `work` does. Either
    way the tensors are left as they were.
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
        agrees = all(
            torch.allclose(tensor, value, rtol=1e-4, atol=1e-6, equal_nan=True)
            for tensor, value in expected.items()
        )
    except RuntimeError as error:
        if out_of_memory(error):
            raise
        agrees = False
    restore()
    return graph.replay if agrees else None


def _captured(work: Callable[[], None]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    memory = torch.cuda.graph_pool_handle()
    current = torch.cuda.current_stream()
    try:
        with torch.cuda.graph(graph, pool=memory, stream=current):
            work()
    except RuntimeError:
        # Torch 2.11 goes on as if the capture were under way (pytorch issue 171263): its generator refuses
        # every later draw, and its allocator keeps the graph's memory.
        generator = torch.cuda.default_generators[current.device.index]
        generator.graphsafe_set_state(generator.clone_state())
        _failed.append(graph)
        graph.reset()
        # No public call frees that memory. A torch that has ended the capture itself, or that lacks these
        # calls, raises an error here.
        with suppress(RuntimeError, AttributeError):
            torch._C._cuda_endAllocateToPool(current.device.index, memory)
            torch._C._cuda_releasePool(current.device.index, memory)
        raise
    return graph


def replayed(recipe: Hashable, function: Callable[..., Tensor], like: Tensor, *others: Any) -> Tensor:
    """`function(like, *others)` on a GPU, as one graph that serves every call with this recipe and shapes.

    The function must change none of its arguments, read no tensor besides them, and return one like its
    first.
    """
    arguments = (like, *others)
    key = (recipe, repr(map_tensors(lambda t: (t.shape, t.dtype, t.device), arguments)))
    if key not in _kept:
        if len(_kept) >= KEPT_GRAPHS:
            del _kept[next(iter(_kept))]
        number = min(set(range(STREAMS, STREAMS + KEPT_GRAPHS)) - {kept.stream for kept in _kept.values()})
        inputs = map_tensors(Tensor.clone, arguments)
        output = torch.full_like(like, torch.inf)

        def work() -> None:
            output.copy_(function(*inputs))

        with on_stream(like.device, number):
            _kept[key] = _KeptGraph(number, tensors_in(inputs), output, capture(work, [output]) or work)
    graph = _kept[key]
    for held, tensor in zip(graph.inputs, tensors_in(arguments), strict=True):
        held.copy_(tensor)
    graph.replay()
    return graph.output.clone()


def forget() -> None:
    """Free the memory that `replayed` holds."""
    _kept.clear()
