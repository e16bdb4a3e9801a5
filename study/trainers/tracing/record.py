"""The kernels that a function launches, in terms of the memory that they read and write."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from study.trainers.sparse import SparseRows

UNREPEATABLE = {
    torch.Tag.nondeterministic_seeded,
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
}


@dataclass(frozen=True)
class View:
    """A tensor. Views are not kernels: however many of them led to it, this is all that is left."""

    memory: int
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    offset: int = 0
    dtype: torch.dtype | None = None  # None: it is a `SparseRows`

    @property
    def size(self) -> int:
        return torch.Size(self.shape).numel()


@dataclass
class Call:
    kernel: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    results: Sequence[View | None] = ()  # those in new memory
    written: Sequence[View] = ()  # the arguments that it changes

    @property
    def result(self) -> View | None:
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
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


class Recorder(TorchDispatchMode):
    """It sits below autograd, so a backward pass is kernels like any other."""

    def __init__(self, substitutes: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.substitutes, self.trace = substitutes, Trace()
        self.sparse: SparseRows | None = None
        self._memory: dict[Any, View] = {}  # weak references: they keep an address unique, but hold no data

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it, for seconds

    def run(
        self, function: Callable[..., Sequence[Tensor]], arguments: Sequence[Tensor | SparseRows]
    ) -> Trace:
        """The function gets `SparseRows` as a tensor, and must change no argument."""
        trace, tensors = self.trace, []
        for argument in arguments:
            trace.arguments.append(self._new(argument))
            if isinstance(argument, SparseRows):
                self.sparse, argument = argument, self.call(as_tensor, argument)
            tensors.append(argument)
        given = set(self._memory.values())
        with self:
            results = function(*tensors)
        trace.results = self._views(list(results))
        kept = {view.memory for view in (*given, *trace.constants)}
        trace.repeatable &= not any(view.memory in kept for call in trace.calls for view in call.written)
        return trace

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.substitutes and not kwargs:
            with self:
                found = self.substitutes[func](self, *args)
            if found is not None:
                return found
        return self.call(func, *args, **kwargs or {})

    def call(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        """Run an operator, or a function that returns a new tensor, and note it as one call."""
        call = Call(kernel, self._views(args), {name: self._views(value) for name, value in kwargs.items()})
        with torch._C._DisableTorchDispatch():
            found = kernel(*args, **kwargs)
        tags = getattr(kernel, "tags", ())
        if kernel is not torch.ops.aten.index.Tensor or any(v.dtype == torch.bool for v in call.inputs):
            self.trace.repeatable &= UNREPEATABLE.isdisjoint(tags)
        if hasattr(kernel, "_schema") and kernel._schema.is_mutable and torch.Tag.inplace_view not in tags:
            named = dict(zip((a.name for a in kernel._schema.arguments), call.args, strict=False)) | {
                **call.kwargs
            }
            changed = [
                named[a.name]
                for a in kernel._schema.arguments
                if a.name in named and a.alias_info and a.alias_info.is_write
            ]
            call.written = [view for view in leaves(changed) if view]
        call.results = [
            self._new(each) if isinstance(each, Tensor) and _key(each) not in self._memory else None
            for each in leaves(found)
        ]
        if call.written or any(call.results):
            self.trace.calls.append(call)
        return found

    def is_sparse(self, tensor: Tensor) -> bool:
        """Whether it holds all the numbers of the argument that is `SparseRows`."""
        whole = self.sparse and self.sparse.tensor
        return isinstance(whole, Tensor) and _key(tensor) == _key(whole) and tensor.numel() == whole.numel()

    def _new(self, value: Tensor | SparseRows) -> View:
        if _key(value) not in self._memory:
            self._memory[_key(value)] = _view(len(self._memory), value)
        return self._views(value)

    def _views(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._views(item) for item in value]
        if not isinstance(value, Tensor | SparseRows):
            return value
        if (whole := self._memory.get(_key(value))) is None:
            assert isinstance(value, Tensor)
            whole = self._new(value)
            self.trace.constants[whole] = value
        view = _view(whole.memory, value)
        # A `View` cannot say that memory is read as another type, as complex numbers often are.
        self.trace.repeatable &= view.dtype == whole.dtype and not (view.dtype and view.dtype.is_complex)
        return view


def as_tensor(rows: SparseRows) -> Tensor:
    return rows.tensor


def _key(value: Tensor | SparseRows) -> Any:
    return StorageWeakRef(value.untyped_storage()) if isinstance(value, Tensor) else id(value)


def _view(memory: int, value: Tensor | SparseRows) -> View:
    if isinstance(value, SparseRows):
        return View(memory)
    return View(memory, tuple(value.shape), value.stride(), int(value.storage_offset()), value.dtype)
