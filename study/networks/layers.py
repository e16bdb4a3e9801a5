"""Finds a torch module's layers, their normalisations and its read-out, by watching one forward pass."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from study.errors import InputError
from study.networks.base import Layer, Size

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
NORMS = (*BATCH_NORMS, nn.GroupNorm, nn.LayerNorm, nn.InstanceNorm2d)
ROWS = 3  # of the watched pass


@dataclass(frozen=True)
class Structure:
    module: nn.Module  # only its structure is used; its tensors may be on the meta device
    layers: list[Layer]
    # By normalisation: the layers whose channels it is the first to see, with the first channel of each.
    channels: dict[str, list[tuple[Layer, int]]]
    direct: set[str]  # the layers whose output goes straight into their normalisation
    # What a mechanism needs and the module lacks, as constants that change nothing: name -> (size, value).
    # They are zero biases, and a scale and a shift where a layer has no normalisation weights to itself.
    stand_ins: dict[str, tuple[int, float]]
    size: Size
    unreached: list[str]  # as in `Network`
    id_types: list[torch.dtype]  # if it reads inputs as ids: those of float32 and int64 that it runs on


def find_layers(module: nn.Module, shape: tuple[int, ...], outputs: int) -> Structure:
    """`shape` is that of one row."""
    for name, each in module.named_modules():
        if isinstance(each, BATCH_NORMS) and not each.track_running_stats:
            raise InputError(f"'{name}' keeps no running statistics, so a test row would depend on its batch")
    watcher, logits, id_types = _watch_either_type(module, shape)
    parameters = dict(module.named_parameters(remove_duplicate=False))
    uses = Counter(map(id, parameters.values()))

    def is_its_own(name: str) -> bool:
        """Whether a change of this part's weights changes one call, and nothing else."""
        keys = [f"{name}.weight", *([f"{name}.bias"] if module.get_submodule(name).bias is not None else [])]
        return watcher.calls[name] == 1 and all(uses[id(parameters.get(key))] == 1 for key in keys)

    names = [name for name in watcher.outputs if is_its_own(name)]
    if not names or logits is not watcher.outputs[names[-1]] or logits.ndim != 2 or logits._version:
        raise InputError("expected the module to return the output of its last nn.Linear: logits, unchanged")
    if logits.shape[1] != outputs:
        hint = "; two classes share one logit" if outputs == 1 else ""
        raise InputError(f"expected {outputs} outputs (signature.outputs{hint}), not {logits.shape[1]}")
    layers: list[Layer] = []
    channels: dict[str, list[tuple[Layer, int]]] = {}
    stand_ins: dict[str, tuple[int, float]] = {}
    for name in names:
        part: Any = module.get_submodule(name)
        size, (norm, first) = len(part.weight), watcher.reached.get(name, ("", 0))
        if part.bias is None:
            stand_ins[f"{name}.bias"] = (size, 0)
        affine = norm if watcher.calls[norm] == 1 else None
        whole = all(
            getattr(parameters.get(f"{norm}.{k}"), "shape", ()) == (size,) for k in ("weight", "bias")
        )
        if affine and not (whole and is_its_own(norm)):
            affine = f"{name}.after"
            stand_ins |= {f"{affine}.weight": (size, 1), f"{affine}.bias": (size, 0)}
        geometry = (part.stride, part.padding) if isinstance(part, nn.Conv2d) else ()
        layers.append(Layer(name, tuple(part.weight.shape), affine, *geometry))
        if affine:
            channels.setdefault(norm, []).append((layers[-1], first))
    counts = [watcher.outputs[name].numel() // ROWS for name in names]
    work = sum(n * torch.Size(layer.shape[1:]).numel() for n, layer in zip(counts, layers, strict=True))
    weights = sum(tensor.numel() for tensor in (*module.parameters(), *module.buffers()))
    matrices = [name.removesuffix(".weight") for name, p in module.named_parameters() if p.ndim > 1]
    unreached = [name for name in matrices if name not in names]
    total = Size(weights, sum(counts), 2 * work)
    return Structure(module, layers, channels, watcher.direct, stand_ins, total, unreached, id_types)


def _watch_either_type(
    module: nn.Module, shape: tuple[int, ...]
) -> tuple["_Watcher", Tensor, list[torch.dtype]]:
    """A module reads ids if it makes integers of its inputs, or runs on integers alone."""
    passes, errors = {}, []
    for dtype in (torch.float32, torch.int64):
        try:
            passes[dtype] = watcher, logits = _watch(module, shape, dtype)
        except Exception as error:  # it is the user's code
            errors.append(error)
        else:
            if dtype.is_floating_point and not watcher.made_integers:
                return watcher, logits, []
    if not passes:
        raise errors[0]
    return *next(iter(passes.values())), list(passes)


def _watch(module: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> tuple["_Watcher", Tensor]:
    x = torch.zeros(ROWS, *shape, dtype=dtype, device=next(module.parameters(), torch.empty(0)).device)
    watcher = _Watcher(x)
    with ExitStack() as hooks, torch.no_grad():
        for name, part in module.named_modules():
            if isinstance(part, NORMS):
                hooks.enter_context(part.register_forward_pre_hook(partial(watcher.before_norm, name)))
            elif _is_plain(part):
                hooks.enter_context(part.register_forward_hook(partial(watcher.after_layer, name)))
        with watcher:
            return watcher, module.eval()(x)


def makes_integers(given: object, result: object) -> bool:
    """Whether a call turned real numbers into as many integers."""
    if not (isinstance(given, Tensor) and isinstance(result, Tensor) and given.is_floating_point()):
        return False
    return result.dtype in (torch.int64, torch.int32, torch.int16) and result.shape == given.shape


def _is_plain(part: nn.Module) -> bool:
    """Whether `Layer` describes it in full."""
    if isinstance(part, nn.Conv2d) and type(part).forward is nn.Conv2d.forward:
        usual = (part.groups, part.dilation, part.padding_mode) == (1, (1, 1), "zeros")
        return usual and (not isinstance(part.padding, str) or _spell_padding(part))
    return type(part).forward is nn.Linear.forward


def _spell_padding(part: nn.Conv2d) -> bool:
    """Write `same` or `valid` as numbers, unless the two sides differ."""
    height, width = (0, 0) if part.padding == "valid" else (size - 1 for size in part.kernel_size)
    if height % 2 or width % 2:
        return False
    part.padding = (height // 2, width // 2)
    return True


class _Watcher(TorchFunctionMode):
    """Follows each layer's channels through activations, pooling and concatenation to a normalisation.

    Looking only at the next module would miss DenseNet's order, in which a convolution's channels are
    concatenated first. A scale before that normalisation would be cancelled by it.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.inputs = {x}  # and what is made of them without weights
        self.made_integers = False
        self.calls: Counter[str] = Counter()
        self.outputs: dict[str, Tensor] = {}
        self.reached: dict[str, tuple[str, int]] = {}  # layer -> its normalisation and first channel there
        self.direct: set[str] = set()
        self.origins: dict[Tensor, dict[str, int]] = {}  # the layers in a tensor, by their first channel

    def after_layer(self, name: str, part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        self.calls[name] += 1
        if len(output) == ROWS and output.ndim == (4 if isinstance(part, nn.Conv2d) else 2):
            self.outputs[name], self.origins[output] = output, {name: 0}

    def before_norm(self, name: str, part: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self.calls[name] += 1
        for layer, first in self.origins.get(inputs[0], {}).items():
            self.reached.setdefault(layer, (name, first))
            if inputs[0] is self.outputs[layer] and not inputs[0]._version:
                self.direct.add(layer)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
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
        elif len(tensors) == 1 and tensors[0].shape[:2] == result.shape[:2]:
            origins = self.origins.get(tensors[0], {})
        self.origins[result] = origins
        return result
