"""Forms of attention and of the hard sigmoid that have a second derivative, which torch's own lack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode


def unfused(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with sdpa_kernel(SDPBackend.MATH):
        return function(*args, **kwargs)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """Compute `scaled_dot_product_attention`, with its arguments, so that it has a second derivative."""
    function: Callable[..., Tensor] = partial(
        functional.scaled_dot_product_attention, dropout_p=dropout_p, is_causal=is_causal, **options
    )
    # Computing it again would draw another mask, and on a GPU the fused gradient is not deterministic.
    if dropout_p or query.is_cuda:
        return unfused(function, query, key, value, attn_mask)
    return _Twice.apply(function(query, key, value, attn_mask), function, query, key, value, attn_mask)


class _Twice(torch.autograd.Function):
    """A gradient goes on to the fused kernel, unless it will be differentiated: then it goes round it."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, function: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return output.clone()

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return delta, None, None, None, None, None
        # Aliases, because the query, the key and the value may be one tensor.
        inputs: list[Any] = [x if x is None else x.view_as(x) for x in ctx.saved_tensors]
        wanted = ctx.needs_input_grad[2:]
        leaves = [x for x, needed in zip(inputs, wanted, strict=True) if needed]
        found = iter(torch.autograd.grad(unfused(ctx.function, *inputs), leaves, delta, create_graph=True))
        return None, None, *(next(found) if needed else None for needed in wanted)


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    function = attend if torch.is_grad_enabled() else functional.scaled_dot_product_attention
    return function(*args, **kwargs)


def _multi_head_attention(*args: Any, **kwargs: Any) -> Any:
    if torch.is_grad_enabled():
        return unfused(functional.multi_head_attention_forward, *args, **kwargs)
    return functional.multi_head_attention_forward(*args, **kwargs)


def _hard_sigmoid(x: Tensor, inplace: bool = False) -> Tensor:
    result = functional.relu6(x + 3) / 6
    return x.copy_(result) if inplace else result


REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    functional.scaled_dot_product_attention: _attention,
    functional.multi_head_attention_forward: _multi_head_attention,
    functional.hardsigmoid: _hard_sigmoid,
}


class TwiceDifferentiable(TorchFunctionMode):
    """While it lasts, those functions are replaced."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return REPLACEMENTS.get(func, func)(*args, **kwargs or {})
