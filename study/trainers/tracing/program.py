"""Writes a trace as a Python function with no autograd and few views, which reuses its own memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from study.trainers import tracing
from study.trainers.tracing.simplify import simplify_
from study.trainers.tracing.substitutes import SUBSTITUTES
from study.trainers.tracing.trace import Call, Trace, View, alike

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
FULL_PRECISION = (torch.float32, torch.float64)

Program = Callable[..., list[Tensor]]


def traced(function: Callable[..., Sequence[Tensor]], arguments: Sequence[Tensor]) -> Program | None:
    """A quicker form of the function, for arguments that are laid out like these.

    The function must change no argument, and whatever else it reads must stay as it is. Returns None if its
    kernels depend on the arguments' values, or if the tracer does not know this torch.
    """
    if not tracing.knows_torch():
        return None
    from study.trainers.tracing.record import Recorder  # on another torch, even this import could fail

    trace = Recorder(SUBSTITUTES).run(function, arguments)
    if not trace.repeatable:
        return None
    simplify_(trace)
    return _Writer(trace).function()


class _Writer:
    """Writes each piece of memory as a variable, which is deleted after its last use."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {f"m{view.memory}": t.detach() for view, t in trace.constants.items()}
        # The view that each variable holds. Of arguments that share memory, it is the first.
        self.held = {view.memory: view for view in (*trace.constants, *trace.arguments[::-1])}
        self.own: set[int] = set()  # the memory that nothing outside the function sees
        self.last_use = {view.memory: i for i, call in enumerate(trace.calls) for view in call.inputs}
        self.last_use |= {view.memory: len(trace.calls) for view in trace.results}

    def function(self) -> Program:
        parameters: list[str] = []
        for i, view in enumerate(self.trace.arguments):
            name = f"m{view.memory}"
            parameters.append(f"_{i}" if name in parameters else name)
        for i, call in enumerate(self.trace.calls):
            ending = {view.memory for view in call.inputs if self.last_use[view.memory] == i} & self.own
            self._write(call, ending)
        self.lines.append(f"return {self._text(self.trace.results)}")
        exec("\n    ".join([f"def program({', '.join(parameters)}):", *self.lines]), self.scope)
        return self.scope["program"]

    def _write(self, call: Call, ending: set[int]) -> None:
        """Add the call's line. `ending` is the function's own memory that no later call reads."""
        if call.kernel is aten.relu.default:
            call = replace(call, kernel=aten.clamp_min.default, args=[*call.args, 0])
        if call.result and call.kernel in OUT:
            call = self._with_output(_with_tensor_operand(call, call.result), call.result, ending)
        texts = [self._text(value) for value in call.args]
        texts += [f"{key}={self._text(value)}" for key, value in call.kwargs.items()]
        line = f"{self._text(_quickest_form(call))}({', '.join(texts)})"
        targets = ", ".join(f"m{view.memory}" if view else "_" for view in call.results)
        self.lines.append(f"{targets} = {line}" if any(call.results) else line)
        self.held |= {view.memory: view for view in call.results if view}
        self.own.update(view.memory for view in call.results if view)
        if ending:
            self.lines.append("del " + ", ".join(f"m{memory}" for memory in ending))

    def _with_output(self, call: Call, result: View, ending: set[int]) -> Call:
        """The element-wise call, writing over an input that is laid out like its result, if one ends here."""
        spent = [view for view in call.inputs if view.memory in ending]
        for memory in (view.memory for view in spent):
            if alike(result, *(view for view in spent if view.memory == memory)):
                out = replace(result, memory=memory)
                args = [out if isinstance(a, View) and a.memory == memory else a for a in call.args]
                return replace(call, args=args, kwargs={**call.kwargs, OUT[call.kernel]: out})
        if call.kernel is not aten.addcmul.default:
            return call
        # A fused product and sum could choose another layout than the sum had, so it is given its output.
        allocate = partial(torch.empty_strided, result.shape, result.strides, dtype=result.dtype)
        self.lines.append(f"m{result.memory} = {self._text(allocate)}()")
        self.held[result.memory] = result
        return replace(call, kwargs={**call.kwargs, "out": result})

    def _text(self, value: Any) -> str:
        """An expression for the value. Anything but a view or a list becomes a name in the scope."""
        if isinstance(value, list):
            return f"[{', '.join(map(self._text, value))}]"
        if not isinstance(value, View):
            name = f"c{len(self.scope)}"
            self.scope[name] = value
            return name
        if value == self.held[value.memory]:
            return f"m{value.memory}"
        return f"m{value.memory}.as_strided({value.shape}, {value.strides}, {value.offset})"


def _name(call: Call) -> str:
    return getattr(call.kernel, "overloadpacket", call.kernel).__name__


def _with_tensor_operand(call: Call, result: View) -> Call:
    """Arithmetic with a tensor in place of its Python number, which torch would convert at every call."""
    first, second, *others = call.args
    if isinstance(second, int | float) and _name(call) in ARITHMETIC and result.dtype in FULL_PRECISION:
        return replace(call, args=[first, torch.tensor(second, dtype=result.dtype), *others])
    return call


def _quickest_form(call: Call) -> Callable[..., Any]:
    name = _name(call)
    if name in FUNCTIONS:
        return getattr(torch, name)
    kernel = getattr(aten, name).grad_input if "grad_input" in call.kwargs else call.kernel
    return getattr(kernel, "op", kernel)  # an operator without its Python wrapper
