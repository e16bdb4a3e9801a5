"""Records a function's trace by running it once. All the tracer's private interfaces of torch are here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from study.trainers.tracing.trace import Call, Trace, View, leaves

UNREPEATABLE = {
    torch.Tag.nondeterministic_seeded,
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
}


class Recorder(TorchDispatchMode):
    """Sees each kernel below autograd, so it records a backward pass like any other."""

    def __init__(self, substitutes: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.substitutes = substitutes
        self.trace = Trace()
        # The keys are weak references: they keep an address unique, but hold no data.
        self._memory: dict[StorageWeakRef, View] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def run(self, function: Callable[..., Sequence[Tensor]], arguments: Sequence[Tensor]) -> Trace:
        """The trace of one call. It is not repeatable if the function changes an argument or a constant."""
        trace = self.trace
        trace.arguments = [self._register(argument) for argument in arguments]
        with self:
            results = function(*arguments)
        trace.results = self._views(list(results))
        outside = {view.memory for view in (*trace.arguments, *trace.constants)}
        if any(view.memory in outside for call in trace.calls for view in call.written):
            trace.repeatable = False
        return trace

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.substitutes and not kwargs:
            with self:
                result = self.substitutes[func](self.call, *args)
            if result is not None:
                return result
        return self.call(func, *args, **kwargs or {})

    def call(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        """Run an operator, or a function that returns a new tensor, and note it as one call."""
        call = Call(kernel, self._views(args), {name: self._views(value) for name, value in kwargs.items()})
        with torch._C._DisableTorchDispatch():
            result = kernel(*args, **kwargs)
        if not _is_repeatable(call):
            self.trace.repeatable = False
        call.written = _written(call)
        call.results = [
            self._register(each) if isinstance(each, Tensor) and _key(each) not in self._memory else None
            for each in leaves(result)
        ]
        if call.written or any(call.results):
            self.trace.calls.append(call)
        return result

    def _register(self, tensor: Tensor) -> View:
        """Give the tensor's memory a number, unless it has one, and return its view."""
        if _key(tensor) not in self._memory:
            self._memory[_key(tensor)] = _view(len(self._memory), tensor)
        return self._views(tensor)

    def _views(self, value: Any) -> Any:
        """The value with views in place of its tensors. A tensor that no call has made is a constant."""
        if isinstance(value, list | tuple):
            return [self._views(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        first = self._memory.get(_key(value))
        if first is None:
            first = self._register(value)
            self.trace.constants[first] = value
        # A `View` cannot say that memory is read as another type, as complex numbers often are.
        if value.dtype != first.dtype or value.is_complex():
            self.trace.repeatable = False
        return _view(first.memory, value)


def _is_repeatable(call: Call) -> bool:
    if call.kernel is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on values
        return all(view.dtype != torch.bool for view in call.inputs)
    return UNREPEATABLE.isdisjoint(getattr(call.kernel, "tags", ()))


def _written(call: Call) -> list[View]:
    """The arguments whose values the call changes in place."""
    kernel: Any = call.kernel
    if not hasattr(kernel, "_schema") or torch.Tag.inplace_view in kernel.tags:
        return []
    written = []
    for position, parameter in enumerate(kernel._schema.arguments):
        if parameter.alias_info and parameter.alias_info.is_write:
            is_positional = position < len(call.args)
            written.append(call.args[position] if is_positional else call.kwargs.get(parameter.name))
    return [view for view in leaves(written) if view]


def _key(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _view(memory: int, tensor: Tensor) -> View:
    return View(memory, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), tensor.dtype)
