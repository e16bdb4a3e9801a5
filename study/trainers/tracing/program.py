"""A trace as a Python function with no autograd, few views and nothing that its results do not need."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from study.trainers.sparse import SparseRows
from study.trainers.tracing.record import Call, Recorder, Trace, View, as_tensor
from study.trainers.tracing.substitutes import SUBSTITUTES

aten = torch.ops.aten
# Element-wise kernels, and the keyword that lets each write over an input.
OUT: dict[Any, str] = {
    **dict.fromkeys((aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor), "out"),
    **dict.fromkeys((aten.addcmul.default, aten.clamp_min.default), "out"),
    aten.threshold_backward.default: "grad_input",
}
# torch's functions of these names take the operator's arguments, and are called in half the time.
FUNCTIONS = {"add", "sub", "mul", "div", "addcmul", "clamp_min", "bmm", "mm", "sum", "mean", "pow", "cat"}
ARITHMETIC = {"add", "sub", "mul", "div"}
NEUTRAL_ONE = {aten.mul.Tensor, aten.mul.Scalar, aten.pow.Tensor_Scalar}  # autograd writes x·1 and x¹
FULL_PRECISION = (torch.float32, torch.float64)

Program = Callable[..., list[Tensor]]


def traced(
    function: Callable[..., Sequence[Tensor]], arguments: Sequence[Tensor | SparseRows]
) -> Program | None:
    """The function, for arguments laid out like these; or None where its kernels depend on their values.

    It must change no argument, and whatever else it reads must stay as it is.
    """
    trace = Recorder(SUBSTITUTES).run(function, arguments)
    if not trace.repeatable:
        return None
    for improve in (_without_repeats, _needed, _multiply_add, _needed):
        trace.calls = improve(trace)
    return _Writer(trace).function()


def _needed(trace: Trace) -> list[Call]:
    live, kept = {view.memory for view in trace.results}, []
    for call in reversed(trace.calls):
        if any(view and view.memory in live for view in (*call.results, *call.written)):
            live.update(view.memory for view in call.inputs)
            kept.append(call)
    return kept[::-1]


def _changed(trace: Trace) -> dict[int, int]:
    """Memory -> the last call that changes it in place."""
    return {view.memory: i for i, call in enumerate(trace.calls) for view in call.written}


def _without_repeats(trace: Trace) -> list[Call]:
    """A kernel that has already run on the same inputs does not run again, nor one that changes nothing."""
    changed, returned = _changed(trace), {view.memory for view in trace.results}
    first: dict[str, int] = {}
    same: dict[int, int] = {}

    def renamed(value: Any) -> Any:
        if isinstance(value, list):
            return [renamed(item) for item in value]
        known = isinstance(value, View) and value.memory in same
        return replace(value, memory=same[value.memory]) if known else value

    for i, call in enumerate(trace.calls):
        call.args, call.kwargs = renamed(call.args), {k: renamed(v) for k, v in call.kwargs.items()}
        if not (result := call.result) or result.memory in returned:
            continue
        if all(changed.get(view.memory, -1) < i for view in (result, *call.inputs)):
            if call.kernel in NEUTRAL_ONE and call.args[1] == 1 and _alike(result, call.args[0]):
                same[result.memory] = call.args[0].memory
            else:
                key = repr((call.kernel, call.args, call.kwargs))
                same[result.memory] = first.setdefault(key, result.memory)
    return trace.calls


def _multiply_add(trace: Trace) -> list[Call]:
    """a + b·c becomes one kernel, where nothing else reads b·c."""
    changed, calls = _changed(trace), list(trace.calls)
    reads = Counter(view.memory for view in (*trace.results, *(v for call in calls for v in call.inputs)))
    products = {
        product.memory: (product, call.args)
        for i, call in enumerate(calls)
        if call.kernel is aten.mul.Tensor and (product := call.result) and len(call.inputs) == 2
        if all(v.dtype == product.dtype and changed.get(v.memory, -1) < i for v in call.inputs)
        if reads[product.memory] == 1
    }
    for i, call in enumerate(trace.calls):
        if call.kernel is not aten.add.Tensor or call.kwargs or len(call.inputs) < 2 or not call.result:
            continue
        for term, other in (call.args, call.args[::-1]):
            product, factors = products.get(term.memory, (None, ()))
            if product == term and _alike(call.result, term) and other.dtype == term.dtype:
                calls[i] = Call(aten.addcmul.default, [other, *factors], {}, [call.result])
            elif product and product.size == term.size and _alike(call.result, term, other):
                addend, total = (replace(product, memory=each.memory) for each in (other, call.result))
                calls[i] = Call(aten.addcmul.default, [addend, *factors], {}, [total])
    return calls


def _alike(first: View, *others: View) -> bool:
    """Whether they have one type, and each element at the same place in their memories."""

    def form(view: View) -> Any:
        steps = [stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]
        return view.dtype, view.shape, steps, view.offset

    return all(form(view) == form(first) for view in others)


class _Writer:
    """Each piece of memory is a variable, which is deleted after its last use."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.lines = trace, list[str]()
        self.names: dict[str, Any] = {
            f"m{view.memory}": value.detach() for view, value in trace.constants.items()
        }
        self.held = {
            view.memory: view for view in (*trace.constants, *trace.arguments[::-1])
        }  # by each variable
        self.own: set[int] = set()  # the memory that nothing outside the function sees
        self.last = {view.memory: i for i, call in enumerate(trace.calls) for view in call.inputs}
        self.last |= {view.memory: len(trace.calls) for view in trace.results}

    def function(self) -> Program:
        given = [view.memory for view in self.trace.arguments]
        header = ", ".join(f"_{i}" if memory in given[:i] else f"m{memory}" for i, memory in enumerate(given))
        for i, call in enumerate(self.trace.calls):
            self._write(call, {view.memory for view in call.inputs if self.last[view.memory] == i} & self.own)
        self.lines.append(f"return {self._text(self.trace.results)}")
        exec("\n    ".join([f"def program({header}):", *self.lines]), self.names)
        return self.names["program"]

    def _write(self, call: Call, ending: set[int]) -> None:
        kernel, args, kwargs = call.kernel, list(call.args), dict(call.kwargs)
        if kernel is aten.relu.default:
            kernel, args = aten.clamp_min.default, [*args, 0]
        name = getattr(kernel, "overloadpacket", kernel).__name__
        if (result := call.result) and kernel in OUT:
            if isinstance(args[1], int | float) and name in ARITHMETIC and result.dtype in FULL_PRECISION:
                args[1] = torch.tensor(args[1], dtype=result.dtype)  # or it would be made one at every call
            spent = [view for view in call.inputs if view.memory in ending]
            if free := [v for v in spent if _alike(result, *(o for o in spent if o.memory == v.memory))]:
                kwargs[OUT[kernel]] = out = replace(result, memory=free[0].memory)
                args = [out if isinstance(a, View) and a.memory == out.memory else a for a in args]
            elif kernel is aten.addcmul.default:  # if it is `_multiply_add`'s, it could choose another layout
                new = partial(torch.empty_strided, result.shape, result.strides, dtype=result.dtype)
                self.lines.append(f"m{result.memory} = {self._text(new)}()")
                kwargs["out"] = self.held[result.memory] = result
        if name in FUNCTIONS:
            kernel = getattr(torch, name)
        elif "grad_input" in kwargs:
            kernel = getattr(aten, name).grad_input
        kernel = getattr(kernel, "op", kernel)  # an operator without its Python wrapper
        texts = [*map(self._text, args), *(f"{key}={self._text(value)}" for key, value in kwargs.items())]
        targets = ", ".join(f"m{view.memory}" if view else "_" for view in call.results)
        line = f"{self._text(kernel)}({', '.join(texts)})"
        self.lines.append(f"{targets} = {line}" if any(call.results) else line)
        self.held |= {view.memory: view for view in call.results if view}
        if call.kernel is not as_tensor:  # which other stacks may share
            self.own.update(view.memory for view in call.results if view)
        if ending:
            self.lines.append("del " + ", ".join(f"m{memory}" for memory in ending))

    def _text(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._text, value))}]"
        if not isinstance(value, View):
            self.names[name := f"c{len(self.names)}"] = value
            return name
        if value == self.held[value.memory]:
            return f"m{value.memory}"
        return f"m{value.memory}.as_strided({value.shape}, {value.strides}, {value.offset})"
