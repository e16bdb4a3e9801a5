"""Watches one forward pass of a module, to see how its layers and normalisations follow each other."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from study.networks.nested import tensors_in

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
NORMS = (*BATCH_NORMS, nn.GroupNorm, nn.LayerNorm, nn.InstanceNorm2d)


def makes_integers(given: object, result: object) -> bool:
    """Whether a call turned real numbers into as many integers."""
    if not (isinstance(given, Tensor) and isinstance(result, Tensor) and given.is_floating_point()):
        return False
    return result.dtype in (torch.int64, torch.int32, torch.int16) and result.shape == given.shape


def _is_plain(part: nn.Module) -> bool:
    """Whether `Layer` describes it in full."""
    if isinstance(part, nn.Conv2d) and type(part).forward is nn.Conv2d.forward:
        usual = (part.groups, part.dilation, part.padding_mode) == (1, (1, 1), "zeros")
        return usual and padding_of(part) is not None
    return type(part).forward is nn.Linear.forward


def padding_of(part: nn.Conv2d) -> Any:
    """The padding as two numbers, even if it is written `same` or `valid`. None if the two sides differ."""
    if not isinstance(part.padding, str):
        return part.padding
    height, width = (0, 0) if part.padding == "valid" else (size - 1 for size in part.kernel_size)
    return None if height % 2 or width % 2 else (height // 2, width // 2)


def _moved(given: Tensor, result: Tensor) -> bool:
    """Whether a view has another axis in the channels' place, which can happen to be as long."""
    is_view = result._base is (given if given._base is None else given._base)
    return is_view and result.ndim > 1 and result.shape[1] > 1 and result.stride(1) != given.stride(1)


class Watcher(TorchFunctionMode):
    """Follows each layer's channels through activations, pooling and concatenation to a normalisation.

    Looking only at the next module would miss DenseNet's order, in which a convolution's channels are
    concatenated first. A scale before that normalisation would be cancelled by it.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.inputs = {x}  # and what is made of them without weights
        self.rows = len(x)
        self.dtype = x.dtype
        self.made_integers = False
        self.logits: Any = None  # whatever the module returned
        self.norms: dict[str, torch.Size] = {}  # with the shape of their input
        self.on_tokens: dict[str, torch.Size] = {}  # linear layers and LayerNorms on more than [N, d]
        self.calls: Counter[str] = Counter()
        self.outputs: dict[str, Tensor] = {}
        self.reached: dict[str, tuple[str, int]] = {}  # layer -> its normalisation and first channel there
        self.direct: set[str] = set()
        self.functions: set[Callable[..., Any]] = set()  # those of torch's that the pass called
        self.origins: dict[Tensor, dict[str, int]] = {}  # the layers in a tensor, by their first channel

    def after_layer(self, name: str, part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        self.calls[name] += 1
        if len(output) == self.rows and output.ndim == (4 if isinstance(part, nn.Conv2d) else 2):
            self.outputs[name] = output
            self.origins[output] = {name: 0}
        elif isinstance(part, nn.Linear):
            self.outputs[name] = output
            self.on_tokens[name] = output.shape

    def before_norm(self, name: str, part: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self.calls[name] += 1
        self.norms[name] = shape = inputs[0].shape
        if shape[0] != self.rows or (isinstance(part, nn.LayerNorm) and len(shape) > 2):
            self.on_tokens[name] = shape
        for layer, first in self.origins.get(inputs[0], {}).items():
            self.reached.setdefault(layer, (name, first))
            if inputs[0] is self.outputs[layer] and not inputs[0]._version:
                self.direct.add(layer)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        self.functions.add(func)
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        if self.inputs.intersection(tensors) and not any(isinstance(t, nn.Parameter) for t in tensors):
            pieces = result if isinstance(result, tuple) else [result]
            self.inputs.update(piece for piece in pieces if isinstance(piece, Tensor))
            self.made_integers |= makes_integers(tensors[0], result)
        if not isinstance(result, Tensor):
            return result
        origins: dict[str, int] = {}
        if func is torch.cat and args and result.ndim > 1 and result.shape[1] > args[0][0].shape[1]:
            firsts = accumulate((piece.shape[1] for piece in args[0]), initial=0)
            for piece, offset in zip(args[0], firsts, strict=False):
                origins |= {layer: offset + first for layer, first in self.origins.get(piece, {}).items()}
        elif func is torch.cat and args and len(args[0]) == 1:
            origins = self.origins.get(args[0][0], {})
        elif (
            len(tensors) == 1 and tensors[0].shape[:2] == result.shape[:2] and not _moved(tensors[0], result)
        ):
            origins = self.origins.get(tensors[0], {})
        self.origins[result] = origins
        return result


def watch(module: nn.Module, x: Any) -> Watcher:
    """Evaluates the module on `x`, whose first tensor has the rows on its first axis."""
    watcher = Watcher(tensors_in([x])[0])
    with ExitStack() as undo, torch.no_grad():
        for name, part in module.named_modules():
            undo.callback(setattr, part, "training", part.training)
            if isinstance(part, NORMS):
                undo.enter_context(part.register_forward_pre_hook(partial(watcher.before_norm, name)))
            elif _is_plain(part):
                undo.enter_context(part.register_forward_hook(partial(watcher.after_layer, name)))
        with watcher:
            watcher.logits = module.eval()(x)
    torch.clear_autocast_cache()  # or a later pass under the same autocast would get weights with no gradient
    return watcher
