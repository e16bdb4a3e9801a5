"""Two GPUs, pretended on a CPU, which compute real values and refuse what CUDA would.

Their tensors say that they are on `cuda:N`, and wrap CPU tensors. To torch's C++ they are on `meta:N`, for
which it needs no driver. A graph records its operators and replays them on the same memory. No kernel, cuDNN
or concurrency is imitated, so passing here is necessary for a GPU and far from sufficient.
"""

import re
import warnings
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from study.networks import freezing
from study.trainers.stacked import graphs

aten = torch.ops.aten
CPU = torch.device("cpu")
POOL = 32  # streams of one priority, handed out in turn
COPIES = (aten.copy_.default, aten._to_copy.default)
INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)
READS = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
# From the documentation of `torch.use_deterministic_algorithms`: the operators that have no such form.
NOT_DETERMINISTIC = re.compile(
    r"aten\.(_adaptive_avg_pool[23]d_backward|(avg|adaptive_max|fractional_max)_pool3d_backward"
    r"|(adaptive|fractional)_max_pool2d_backward|max_pool3d_with_indices_backward|max_unpool|nll_loss2d"
    r"|_?upsample_(bi|tri)?(linear|cubic).*backward|reflection_pad.*backward|grid_sampler.*backward"
    r"|_ctc_loss_backward|put|histc|(nan)?median\.dim|kthvalue|cumsum|scatter_reduce)"
)
SORTING = re.compile(r"aten\.(scatter|index_add|index_copy|_?index_put)")  # whose deterministic form sorts


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, number):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        device = torch.device("meta", number)
        self = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=device, **layout)
        self.held = values
        self.number = number
        return self

    def __init__(self, values, number):
        pass

    is_cuda = True
    is_meta = False
    device = property(lambda self: torch.device("cuda", self.number))

    @property
    def data(self):
        return super().data

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def __repr__(self):
        return f"{self.held} on {self.device}"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **options):
        raise TypeError(f"can't convert {self.device} device type tensor to numpy")

    def to(self, *args, **kwargs):
        """As on a GPU, moving a tensor to where it is gives that tensor."""
        same = [
            torch.device("meta", self.number) if isinstance(a, torch.device) and a == self.device else a
            for a in args
        ]
        return super().to(*same, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("a tensor has outlived its pretended GPU")


def _map(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_map(function, each) for each in value]) if value else value
    return function(value) if isinstance(value, torch.Tensor) else value


def _tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def _held(tensor):
    return tensor.held if isinstance(tensor, OnGpu) else tensor


@cache
def _written(func):
    return [
        (i, a.name) for i, a in enumerate(func._schema.arguments) if a.alias_info and a.alias_info.is_write
    ]


class Stream:
    def __init__(self, gpu, number):
        self.gpu = gpu
        self.device = torch.device("cuda", number)
        self.workspace = 0  # cuBLAS's; freed with any graph that was captured here
        self.queued = 0  # replays that nobody has waited for

    def wait_stream(self, other):
        pass

    def synchronize(self):
        if self.gpu.capturing:
            self.gpu.refuse("host read", "synchronize")
        self.queued = 0


class Graph:
    def __init__(self, gpu):
        self.gpu = gpu
        self.operators = []
        self.undo = []
        self.stream = None

    def replay(self):
        if self.workspace != self.stream.workspace:
            self.gpu.refuse("freed workspace", "replay")
        stream = self.gpu.current_stream()
        stream.queued += 1
        self.gpu.counts["replays"] += 1
        self.gpu.longest_queue = max(self.gpu.longest_queue, stream.queued)
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            for func, args, kwargs, results in self.operators:
                for kept, new in zip(results, _tensors(func(*args, **kwargs)), strict=True):
                    if kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)

    def reset(self):
        if self.stream:
            self.stream.workspace += 1
        self.stream = None
        self.operators = []

    __del__ = reset


class Generator:
    """As in torch 2.11, it is told that a capture has ended only if the capture succeeded."""

    capturing = False

    def clone_state(self):
        return Generator()

    def graphsafe_set_state(self, other):
        self.capturing = other.capturing


class Gpu(TorchDispatchMode):
    """`faults` lists all that it refused, since the code under test may catch the errors and fall back."""

    def __init__(self, capacity=None):
        super().__init__()
        self.capacity = capacity
        self.used = 0
        self.peak = 0
        self.storages = weakref.WeakSet()
        self.faults = []
        self.counts = Counter()
        self.longest_queue = 0
        self.current = 0
        self.capturing = None
        self.default_generators = (Generator(), Generator())
        self.open_pools = set()
        self.live_graphs = weakref.WeakSet()
        self.most_graphs = 0
        self.streams = [Stream(self, 0), Stream(self, 1)]  # the current one of each device
        self.pooled = cache(lambda number, priority, place: Stream(self, number))

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which would import the compiler, for seconds

    def refuse(self, kind, where):
        self.faults.append(f"{kind}: {where}")
        raise RuntimeError(f"pretended CUDA error: {self.faults[-1]}")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kwargs.get("pin_memory"):
            self.counts["pinned"] += 1
            kwargs = kwargs | {"pin_memory": False}
        operands = _tensors([args, list(kwargs.values())])
        asked = kwargs.get("device")
        numbers = {tensor.number for tensor in operands if isinstance(tensor, OnGpu)}
        ours = asked is not None and (
            asked.type == "cuda" or (asked.type == "meta" and asked.index is not None)
        )
        if not (numbers or ours):
            return func(*args, **kwargs)
        if func is aten.as_strided_.default and args[0].shape == (*args[1][:2], 1, 1):
            return args[0]  # global pooling marks its result as channels last, which moves no element
        target = self._number(asked) if ours else None if asked else min(numbers)
        self._check(func, args, operands, numbers, target)
        given = _map(_held, args)
        named = {name: _map(_held, value) for name, value in kwargs.items()} | (
            {"device": CPU} if ours else {}
        )
        graph = self.capturing if self.capturing and self.capturing.stream.device.index == target else None
        for i, name in _written(func) if graph else ():
            graph.undo += [(t, t.clone()) for t in _tensors(given[i] if i < len(given) else named[name])]
        result = func(*given, **named)
        if graph and not func.is_view:
            graph.operators.append((func, given, named, _tensors(result)))
        known = {id(_held(tensor)): tensor for tensor in operands}

        def wrapped(values):
            if id(values) in known and _written(func):
                return known[id(values)]
            return values if target is None else OnGpu(self._allocated(values), target)

        assert torch.Tag.inplace_view not in func.tags or func is aten.detach_.default, func
        return _map(wrapped, result)

    def _check(self, func, args, operands, numbers, target):
        hosts = [tensor for tensor in operands if not isinstance(tensor, OnGpu) and tensor.ndim]
        crosses = func in COPIES or (
            func in INDEXING
            and isinstance(args[0], OnGpu)
            and all(any(h is i for i in args[1]) for h in hosts)
        )
        if (hosts or len(numbers) > 1) and not crosses:
            self.refuse("mixed devices", func)
        if self.capturing:
            masks = func in INDEXING and any(i is not None and i.dtype == torch.bool for i in args[1])
            reads = masks or (func not in INDEXING and any(tag in func.tags for tag in READS))
            copies = func in COPIES and not all(isinstance(tensor, OnGpu) for tensor in operands)
            if reads or copies or hosts or target is None:
                self.refuse("host read", func)
            self.counts["captured sorts"] += bool(SORTING.match(str(func)))
        elif torch.Tag.nondeterministic_seeded in func.tags and self.default_generators[target].capturing:
            self.refuse("offset increment outside graph capture", func)
        if NOT_DETERMINISTIC.match(str(func)):
            self.counts["not deterministic"] += 1
            if torch.is_deterministic_algorithms_warn_only_enabled():
                warnings.warn(f"{func} does not have a deterministic implementation, but", stacklevel=1)
        if func is aten.native_batch_norm.default and args[0].shape[1] % 4 == 0:
            self.counts["batch norms"] += 1
            if any(w.storage_offset() * w.element_size() % 16 for w in _tensors(args[1:5])):
                self.refuse("misaligned address", func)

    def _allocated(self, values):
        storage = values.untyped_storage()
        if self.capacity and storage not in self.storages:
            if self.used + storage.nbytes() > self.capacity:
                raise torch.OutOfMemoryError("CUDA out of memory. It is pretended.")
            self.storages.add(storage)
            self._count(storage.nbytes())
            weakref.finalize(storage, self._count, -storage.nbytes())
        return values

    def _count(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)

    def _number(self, device):
        return self.current if device is None or device.index is None else device.index

    # The rest stands in for `torch.cuda`.

    def set_device(self, device):
        self.current = device.index

    def current_stream(self, device=None):
        return self.streams[self._number(device)]

    def synchronize(self, device=None):
        self.current_stream(device).synchronize()

    def new_stream(self, device=None, priority=0):
        pool = (self._number(device), priority)
        self.counts[pool] += 1
        return self.pooled(*pool, self.counts[pool] % POOL)

    @contextmanager
    def stream(self, stream):
        before = self.current, list(self.streams)
        self.current = stream.device.index
        self.streams[self.current] = stream
        try:
            yield
        finally:
            self.current, self.streams = before

    @contextmanager
    def graph(self, graph, pool=None, stream=None):
        graph.stream = stream
        graph.workspace = stream.workspace
        self.capturing = graph
        generator = self.default_generators[stream.device.index]
        generator.capturing = True
        self.open_pools.add(pool)
        self.live_graphs.add(graph)
        self.most_graphs = max(self.most_graphs, len(self.live_graphs))
        try:
            with self.stream(stream):
                yield
        finally:
            self.capturing = None
            with torch._C._DisableTorchDispatch(), torch.no_grad():  # a capture runs nothing
                while graph.undo:
                    torch.Tensor.copy_(*graph.undo.pop())
        generator.capturing = False
        self.open_pools.remove(pool)
        self.counts["graphs" if graph.operators else "empty graphs"] += 1


@contextmanager
def pretend_gpu(capacity=None):
    """`capacity` is in bytes."""
    gpu = Gpu(capacity)
    cuda = {
        name: getattr(gpu, name)
        for name in ("set_device", "current_stream", "synchronize", "stream", "graph")
    }
    cuda |= {
        "Stream": type("Stream", (), {"__new__": lambda cls, *a, **k: gpu.new_stream(*a, **k)}),
        "CUDAGraph": lambda: Graph(gpu),
        "graph_pool_handle": object,
        "default_generators": gpu.default_generators,
        "is_current_stream_capturing": lambda: gpu.capturing is not None,
        "mem_get_info": lambda device: ((capacity or 2**36) - gpu.used, capacity or 2**36),
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_arch_list": lambda: ["sm_90"],
        "get_device_capability": lambda device: (9, 0),
        "get_device_name": lambda device: "pretended GPU",
        "manual_seed_all": lambda seed: None,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(
            patch("torch.accelerator.current_accelerator", return_value=None)
        )  # for torch.optim
        allocator = {
            "_cuda_endAllocateToPool": lambda device, pool: gpu.open_pools.remove(pool),
            "_cuda_releasePool": lambda device, pool: None,
        }
        stack.enter_context(patch.multiple(torch._C, create=True, **allocator))
        stack.callback(torch.set_deterministic_debug_mode, "default")
        stack.callback(freezing._memory.cache_clear)
        stack.callback(graphs._failed.clear)
        stack.callback(graphs._reserved.cache_clear)
        stack.callback(graphs.forget)
        stack.callback(torch._C._set_only_lift_cpu_tensors, False)
        torch._C._set_only_lift_cpu_tensors(True)  # or `torch.tensor(device=...)` would pass us by
        yield stack.enter_context(gpu)
