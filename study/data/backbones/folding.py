"""A BatchNorm with fixed statistics is a scale and a shift, which the convolution before it can take over."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def foldable(module: nn.Module, x: Tensor) -> dict[str, str]:
    """Maps each convolution to its BatchNorm, where both are called once and nothing else reads between."""
    outputs: dict[str, list[Tensor]] = defaultdict(list)
    with ExitStack() as hooks, torch.no_grad(), _Readers() as watched:
        for name, part in module.named_modules():
            if isinstance(part, nn.Conv2d) and type(part).forward is nn.Conv2d.forward:
                keep = partial(lambda kept, part, inputs, output: kept.append(output), outputs[name])
                hooks.enter_context(part.register_forward_hook(keep))
        module.eval()(x)
    norms = {p.running_mean: name for name, p in module.named_modules() if isinstance(p, nn.BatchNorm2d)}
    pairs = {}
    for name, made in outputs.items():
        readers = watched.readers[made[0]] if len(made) == 1 else []
        if len(readers) == 1 and readers[0].function is functional.batch_norm:
            mean = readers[0].arguments[1]
            if mean is not None and mean in norms and len(watched.readers[mean]) == 1:
                pairs[name] = norms[mean]
    return pairs


def folded(
    weight: Tensor, bias: Tensor | None, norm: tuple[Tensor, Tensor, Tensor | None, Tensor | None], eps: float
) -> tuple[Tensor, Tensor]:
    """The convolution's weight and bias. `norm` holds the mean, the variance, the scale and the shift."""
    mean, variance, scale, shift = norm
    factor = torch.rsqrt(variance + eps) if scale is None else scale * torch.rsqrt(variance + eps)
    offset = (-mean if bias is None else bias - mean) * factor
    offset = offset if shift is None else offset + shift
    return weight * factor.to(weight.dtype).view(-1, 1, 1, 1), offset.to(weight.dtype)


class Frozen:
    """A module that is only ever evaluated, folded and with its channels last. It takes the module over."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        self.module: Any = module.eval().requires_grad_(False)
        self.skipped: list[Any] = []
        for name, norm_name in foldable(module, torch.zeros(1, *shape)).items():
            part: Any = module.get_submodule(name)
            norm: Any = module.get_submodule(norm_name)
            held = norm.running_mean, norm.running_var, norm.weight, norm.bias
            weight, bias = folded(part.weight, part.bias, held, norm.eps)
            part.weight = nn.Parameter(weight, requires_grad=False)
            part.bias = nn.Parameter(bias, requires_grad=False)
            self.skipped.append(norm)
        for part in module.modules():
            if isinstance(part, nn.Conv2d):
                part.weight.data = part.weight.data.contiguous(memory_format=torch.channels_last)

    def __call__(self, x: Tensor) -> Tensor:
        with _Skipping({norm.running_mean for norm in self.skipped}):
            return self.module(x.contiguous(memory_format=torch.channels_last))


class _Skipping(TorchFunctionMode):
    """Skips the function and not the module, because timm's BatchNorms apply the activation too."""

    def __init__(self, means: set[Tensor]) -> None:
        super().__init__()
        self.means = means

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.batch_norm and args[1] in self.means:
            return args[0]
        return func(*args, **kwargs or {})


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: Any


class _Readers(TorchFunctionMode):
    """Records, for each tensor, the calls that make another tensor from it."""

    def __init__(self) -> None:
        super().__init__()
        self.readers: dict[Tensor, list[_Call]] = defaultdict(list)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func is Tensor.__setitem__ or any(True for _ in _tensors([result])):
            for tensor in _tensors([*args, *(kwargs or {}).values()]):
                self.readers[tensor].append(_Call(func, args))
        return result


def _tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
