"""Shortens a trace: it drops unused and repeated kernels, and fuses each product into its sum."""

from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from study.trainers.tracing.trace import Call, Trace, View, alike

aten = torch.ops.aten
NEUTRAL_ONE = {aten.mul.Tensor, aten.mul.Scalar, aten.pow.Tensor_Scalar}  # autograd writes x·1 and x¹


def simplify_(trace: Trace) -> None:
    _bypass_repeats_(trace)
    _drop_unused_(trace)
    _fuse_products_(trace)
    _drop_unused_(trace)


def _drop_unused_(trace: Trace) -> None:
    needed = {view.memory for view in trace.results}
    kept = []
    for call in reversed(trace.calls):
        if any(view and view.memory in needed for view in (*call.results, *call.written)):
            needed.update(view.memory for view in call.inputs)
            kept.append(call)
    trace.calls = kept[::-1]


def _last_changes(trace: Trace) -> dict[int, int]:
    """Finds the position of the last call that changes each piece of memory in place."""
    return {view.memory: i for i, call in enumerate(trace.calls) for view in call.written}


def _bypass_repeats_(trace: Trace) -> None:
    """Where a kernel repeats an earlier one or changes nothing, make its readers read the earlier memory."""
    changed = _last_changes(trace)
    returned = {view.memory for view in trace.results}
    first_results: dict[str, int] = {}
    equal_memory: dict[int, int] = {}

    def renamed(value: Any) -> Any:
        if isinstance(value, list):
            return [renamed(item) for item in value]
        if isinstance(value, View) and value.memory in equal_memory:
            return replace(value, memory=equal_memory[value.memory])
        return value

    for i, call in enumerate(trace.calls):
        call.args = renamed(call.args)
        call.kwargs = {name: renamed(value) for name, value in call.kwargs.items()}
        result = call.result
        if result is None or result.memory in returned:
            continue
        if any(changed.get(view.memory, -1) >= i for view in (result, *call.inputs)):
            continue
        if call.kernel in NEUTRAL_ONE and call.args[1] == 1 and alike(result, call.args[0]):
            equal_memory[result.memory] = call.args[0].memory
        else:
            key = repr((call.kernel, call.args, call.kwargs))
            equal_memory[result.memory] = first_results.setdefault(key, result.memory)


def _fusable_products(trace: Trace) -> dict[int, Call]:
    """Finds the products that are read once and whose factors stay as they are, keyed by their memory."""
    changed = _last_changes(trace)
    reads = Counter(view.memory for view in trace.results)
    for call in trace.calls:
        reads.update(view.memory for view in call.inputs)
    products = {}
    for i, call in enumerate(trace.calls):
        product = call.result
        factors = call.inputs
        if call.kernel is not aten.mul.Tensor or product is None or len(factors) != 2:
            continue
        same_type = all(factor.dtype == product.dtype for factor in factors)
        settled = all(changed.get(factor.memory, -1) < i for factor in factors)
        if same_type and settled and reads[product.memory] == 1:
            products[product.memory] = call
    return products


def _fuse_products_(trace: Trace) -> None:
    """Make a + b·c one kernel, where nothing else reads b·c."""
    products = _fusable_products(trace)
    for i, call in enumerate(trace.calls):
        if call.kernel is not aten.add.Tensor or call.kwargs or len(call.inputs) < 2 or not call.result:
            continue
        for term, other in (call.args, call.args[::-1]):
            if term.memory not in products:
                continue
            product = products[term.memory].result
            factors = products[term.memory].args
            if product == term and alike(call.result, term) and other.dtype == term.dtype:
                trace.calls[i] = Call(aten.addcmul.default, [other, *factors], {}, [call.result])
            elif product and product.size == term.size and alike(call.result, term, other):
                # The sum reads the product in another shape, so it is taken in the product's own.
                addend = replace(product, memory=other.memory)
                total = replace(product, memory=call.result.memory)
                trace.calls[i] = Call(aten.addcmul.default, [addend, *factors], {}, [total])
