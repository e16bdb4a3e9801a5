"""Finds a torch module's layers, their normalisations and its read-out, by watching one forward pass."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from study.data.backbones.folding import foldable
from study.errors import InputError
from study.networks.base import Layer, Size
from study.networks.watching import BATCH_NORMS, Watcher, padding_of, watch

ROWS = 3  # of the watched pass


@dataclass(frozen=True)
class Structure:
    module: nn.Module  # only its structure is used; its tensors may be on the meta device
    shape: tuple[int, ...]  # of a row
    layers: list[Layer]
    positions: dict[str, int]  # by layer: the pixels or tokens of one row's output
    row_axes: dict[str, int]  # by layer on tokens: the axis along which the rows follow one another
    norms: list[Layer]  # as in `Network`
    norm_axes: dict[str, int]  # the channels' axis, for those whose output can be told apart by row
    # By normalisation: the layers whose channels it is the first to see, with the first channel of each.
    channels: dict[str, list[tuple[Layer, int]]]
    direct: set[str]  # the layers whose output goes straight into their normalisation
    # What a mechanism needs and the module lacks, as constants that change nothing: name -> (size, value).
    # They are zero biases, and a scale and a shift where a layer has no normalisation weights to itself.
    stand_ins: dict[str, tuple[int, float]]
    size: Size
    unreached: list[str]  # as in `Network`
    id_types: list[torch.dtype]  # if it reads inputs as ids: those of float32 and int64 that it runs on

    @cached_property
    def folds(self) -> dict[str, str]:
        """Names the BatchNorm of each convolution that can take it over."""
        if self.id_types or not any(isinstance(part, nn.BatchNorm2d) for part in self.module.modules()):
            return {}
        device = next(self.module.parameters()).device
        return foldable(self.module, torch.zeros(ROWS, *self.shape, device=device))


def after_norm(part: nn.Module, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Hooks a normalisation's output. timm's can go on to a dropout and an activation of their own."""
    if isinstance(following := getattr(part, "drop", None), nn.Module):
        return following.register_forward_pre_hook(lambda _, inputs: hook(inputs[0]))
    return part.register_forward_hook(lambda _, inputs, output: hook(output))


def find_layers(
    module: nn.Module, shape: tuple[int, ...], outputs: int, rows_lead: bool = False
) -> Structure:
    """Find the structure of a module that takes rows of this shape.

    `rows_lead` promises that where a first axis holds several windows of each row, a row's are adjacent.
    """
    for name, each in module.named_modules():
        if isinstance(each, BATCH_NORMS) and not each.track_running_stats:
            raise InputError(f"'{name}' keeps no running statistics, so a test row would depend on its batch")
        if isinstance(each, nn.Conv2d):  # the runner's own convolutions need numbers in place of `same`
            each.padding = padding_of(each) or each.padding
    watcher, id_types = _watch_either_type(module.eval(), shape)
    parts = Parts(module, watcher)
    row_axes = _row_axes(module, shape, watcher, rows_lead)
    by_row = [name for name in watcher.outputs if name in row_axes or name not in watcher.on_tokens]
    names = [name for name in by_row if parts.is_used_once(name)]
    logits = watcher.logits
    if not names or logits is not watcher.outputs[names[-1]] or logits.ndim != 2 or logits._version:
        raise InputError("expected the module to return the output of its last nn.Linear: logits, unchanged")
    if logits.shape[1] != outputs:
        hint = "; two classes share one logit" if outputs == 1 else ""
        raise InputError(f"expected {outputs} outputs (signature.outputs{hint}), not {logits.shape[1]}")
    for name in names:
        parts.add_layer(name, tokens=name in row_axes)
    for name in watcher.norms:
        parts.add_norm(name, row_axes.get(name))
    activations = {name: watcher.outputs[name].numel() // ROWS for name in names}
    products = sum(activations[layer.name] * math.prod(layer.shape[1:]) for layer in parts.layers)
    weights = sum(tensor.numel() for tensor in (*module.parameters(), *module.buffers()))
    return Structure(
        module=module,
        shape=shape,
        layers=parts.layers,
        positions={layer.name: activations[layer.name] // layer.shape[0] for layer in parts.layers},
        row_axes=row_axes,
        norms=parts.norms,
        norm_axes=parts.norm_axes,
        channels=parts.channels,
        direct=watcher.direct,
        stand_ins=parts.stand_ins,
        size=Size(weights, sum(activations.values()), 2 * products),
        unreached=parts.unreached(),
        id_types=id_types,
    )


def find_parts(module: nn.Module, example: Any) -> "Parts":
    """The layers and normalisations of a module whose inputs and outputs may be anything.

    The read-out is the last linear or convolutional layer that it calls.
    """
    watcher = watch(module, example)
    parts = Parts(module, watcher)
    names = list(watcher.outputs)
    if not names or watcher.calls[names[-1]] > 1:
        raise InputError("expected a model whose last nn.Linear or nn.Conv2d is called exactly once")
    for name in [*filter(parts.is_used_once, names[:-1]), names[-1]]:
        parts.add_layer(name, tokens=name in watcher.on_tokens)
    for name in watcher.norms:
        parts.add_norm(name, row_axis=None)
    return parts


class Parts:
    """Collects a watched module's layers and normalisations, as `Structure` holds them."""

    def __init__(self, module: nn.Module, watcher: Watcher) -> None:
        self.module = module
        self.watcher = watcher
        self.parameters = dict(module.named_parameters(remove_duplicate=False))
        self.uses = Counter(map(id, self.parameters.values()))
        self.layers: list[Layer] = []
        self.norms: list[Layer] = []
        self.norm_axes: dict[str, int] = {}
        self.channels: dict[str, list[tuple[Layer, int]]] = {}
        self.stand_ins: dict[str, tuple[int, float]] = {}

    def is_used_once(self, name: str) -> bool:
        """Whether a change of this part's weights changes one call, and nothing else."""
        kinds = ["weight"] if self.module.get_submodule(name).bias is None else ["weight", "bias"]
        unshared = all(self.uses[id(self.parameters.get(f"{name}.{kind}"))] == 1 for kind in kinds)
        return self.watcher.calls[name] == 1 and unshared

    def add_layer(self, name: str, *, tokens: bool) -> None:
        part: Any = self.module.get_submodule(name)
        size = len(part.weight)
        if part.bias is None:
            self.stand_ins[f"{name}.bias"] = (size, 0)
        layer = Layer(name, tuple(part.weight.shape), tokens=tokens)
        if isinstance(part, nn.Conv2d):
            layer = replace(layer, stride=part.stride, padding=padding_of(part))  # type: ignore[arg-type]
        norm, first_channel = self.watcher.reached.get(name, ("", 0))
        if norm and self.watcher.calls[norm] == 1:
            if self._affine_size(norm) == size and self.is_used_once(norm):
                layer = replace(layer, norm=norm)
            else:
                layer = replace(layer, norm=f"{name}.after")
                self.stand_ins |= {f"{layer.norm}.weight": (size, 1), f"{layer.norm}.bias": (size, 0)}
            self.channels.setdefault(norm, []).append((layer, first_channel))
        self.layers.append(layer)

    def add_norm(self, name: str, row_axis: int | None) -> None:
        """Add a normalisation, if it has a scale and a shift to itself."""
        size = self._affine_size(name)
        if size is None or not self.is_used_once(name):
            return
        self.norms.append(Layer(name, (size,)))
        if name not in self.watcher.on_tokens:
            self.norm_axes[name] = 1
            return
        # It is a LayerNorm, which may have its channels first or last.
        shape = self.watcher.norms[name]
        axes = [axis for axis in (1, -1) if shape[axis] == size]
        if len(axes) == 1 and shape[0] == ROWS and row_axis == 0:
            self.norm_axes[name] = axes[0]

    def unreached(self) -> list[str]:
        """The weight matrices that are not among the layers."""
        reached = {layer.name for layer in self.layers}
        matrices = [name.removesuffix(".weight") for name, p in self.module.named_parameters() if p.ndim > 1]
        return [name for name in matrices if name not in reached]

    def _affine_size(self, norm: str) -> int | None:
        """The length of a normalisation's scale and shift, if it has both as vectors."""
        scale, shift = self.parameters.get(f"{norm}.weight"), self.parameters.get(f"{norm}.bias")
        if scale is None or shift is None or scale.ndim != 1 or scale.shape != shift.shape:
            return None
        return len(scale)


def _row_axes(module: nn.Module, shape: tuple[int, ...], first: Watcher, rows_lead: bool) -> dict[str, int]:
    """Finds the axis of rows in each part that acts on tokens: the one that grows with one more row."""
    if not first.on_tokens:
        return {}
    second = _watch(module, shape, first.dtype, ROWS + 1)
    found = {}
    for name, sizes in first.on_tokens.items():
        pairs = list(zip(sizes, second.on_tokens.get(name, sizes), strict=True))
        grown = [axis for axis, (a, b) in enumerate(pairs) if a != b]
        if len(grown) == 1:
            a, b = pairs[grown[0]]
            if a * (ROWS + 1) == b * ROWS and (a == ROWS or (rows_lead and grown == [0])):
                found[name] = grown[0]
    return found


def _watch_either_type(module: nn.Module, shape: tuple[int, ...]) -> tuple[Watcher, list[torch.dtype]]:
    """A watched pass, and the types that the module runs on if it reads its inputs as ids.

    It reads ids if it makes integers of its inputs, or runs on integers alone.
    """
    watchers = []
    errors = []
    for dtype in (torch.float32, torch.int64):
        try:
            watcher = _watch(module, shape, dtype)
        except Exception as error:  # it is the user's code
            errors.append(error)
            continue
        if dtype.is_floating_point and not watcher.made_integers:
            return watcher, []
        watchers.append(watcher)
    if not watchers:
        raise errors[0]
    return watchers[0], [watcher.dtype for watcher in watchers]


def _watch(module: nn.Module, shape: tuple[int, ...], dtype: torch.dtype, rows: int = ROWS) -> Watcher:
    device = next(module.parameters(), torch.empty(0)).device
    return watch(module, torch.zeros(rows, *shape, dtype=dtype, device=device))
