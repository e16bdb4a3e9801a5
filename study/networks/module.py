"""Any torch.nn.Module as a `Network`. The module is called as it is, with other tensors as its weights."""

import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from study.data.backbones.folding import folded
from study.data.base import Signature
from study.errors import InputError
from study.networks import small_maps
from study.networks.base import Architecture, Layer, Network, Pass, Size, Tap, Weights
from study.networks.convolution import convolve_one
from study.networks.freezing import Stem
from study.networks.layers import Structure, after_norm, find_layers
from study.networks.perturbation import COEFFICIENTS, perturbed
from study.networks.second_order import REPLACEMENTS
from study.networks.watching import BATCH_NORMS, makes_integers
from study.protocol.streams import Key, digest

BatchNormMode = Literal["batch", "frozen"]
MOMENTUM = 0.1  # torch's default, for a BatchNorm that names none


class ModuleArchitecture(Architecture):
    """A subclass needs `module`. Its fields are its options in the protocol."""

    batch_norm: BatchNormMode = "batch"
    """`batch`: each environment's own statistics, which move the running ones. `frozen`: the running ones."""

    def module(self, signature: Signature) -> nn.Module:
        """A new module from rows [N, *signature.shape] to logits [N, signature.outputs], ending in an
        nn.Linear. Torch's generator is seeded by the trial."""
        raise NotImplementedError

    def build(self, signature: Signature) -> Network:
        make = partial(self.module, signature)
        try:
            # This key seeds the tensors that a module does not register, so results depend on it.
            structure = find_layers(seeded(make, ("anatomy",)), signature.shape, signature.outputs)
        except Exception as error:  # it is the user's code, and the planner is the first to run it
            file = type(self).module.__code__.co_filename
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
            where = f"{Path(file).name}, line {lines[-1]}: " if lines else ""
            raise InputError(
                f"{type(self).__name__} on rows of the shape {signature.shape}: {where}{error}"
            ) from error
        return ModuleNetwork(repr(self), signature, self.batch_norm, structure, make)


def seeded(make: Callable[[], nn.Module], key: Key) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(digest([*key, "weights"])[:15], 16))
        return make()


@dataclass(eq=False)
class ModuleNetwork(Network):
    """A network that calls a module for one run of a stack after another.

    Two things differ from the general contract: the hidden layers are tapped only for a stack of one with
    gradients enabled, and `hidden` holds three depths.
    """

    name: str
    signature: Signature
    batch_norm: BatchNormMode
    structure: Structure = field(repr=False)
    make: Callable[[], nn.Module] = field(repr=False)  # with its first weights
    transform: Callable[[Tensor], Tensor] = field(repr=False, default=lambda x: x)  # of the inputs [N, ...]
    stem: Stem | None = field(repr=False, default=None)  # frozen stages, in the transform's place
    training_capturable: bool = field(repr=False, default=False)

    def __post_init__(self) -> None:
        self.capturable = False  # a module may draw random numbers or read a tensor's value
        module = self.structure.module
        self.layers = self.structure.layers
        self.reads_ids = bool(self.structure.id_types)
        self.unreached = self.structure.unreached
        self.norms = self.structure.norms
        self.tapped = {layer.name for layer in (*self.layers, *self.norms)}
        self.revision = 1 if any(layer.tokens for layer in self.layers) else 0  # run ids hold it
        self._fixed: list[Weights] = []  # made once, for this network and those that `tapping` gives
        self.batch_norms = {
            name: part for name, part in module.named_modules() if isinstance(part, BATCH_NORMS)
        }
        self.running = {f"{name}.running_{kind}" for name in self.batch_norms for kind in ("mean", "var")}
        counters = {f"{name}.num_batches_tracked" for name in self.batch_norms}
        self.others = {name for name, _ in module.named_buffers()} - self.running - counters
        affines = {f"{layer.norm}.{kind}" for layer in self.layers for kind in ("weight", "bias")}
        self.outside = affines & set(self.structure.stand_ins)  # the module has no place for these
        inner = [layer.name for layer in self.layers[1:]]
        first_middle_last = [inner[0], inner[(len(inner) - 1) // 2], inner[-1]] if inner else []
        self.probed = list(dict.fromkeys(first_middle_last))  # the layers whose inputs are `Pass.hidden`

    @cached_property
    def size(self) -> Size:
        return self.structure.size

    def tapping(self, names: Iterable[str]) -> Network:
        other = copy(self)
        other.tapped = set(names)
        return other

    def initialise(self, key: Key) -> Weights:
        parameters = seeded(self.make, key).named_parameters()
        return {name: value.detach() for name, value in parameters if value.requires_grad}

    def buffers(self) -> Weights:
        if not self._fixed:
            self._fixed.append(self._buffers())
        return dict(self._fixed[0])

    def _buffers(self) -> Weights:
        module = seeded(self.make, ("buffers",))
        fixed = {name: value.detach() for name, value in module.named_parameters() if not value.requires_grad}
        fixed |= {name: value for name, value in module.named_buffers() if name in self.running | self.others}
        return fixed | {name: torch.full((n,), float(v)) for name, (n, v) in self.structure.stand_ins.items()}

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Cast the inputs, but never narrow ids: bfloat16 would round those above 256 to others."""
        types = self.structure.id_types
        if torch.int64 in types and not (x.is_floating_point() and torch.float32 in types):
            return _whole(x, x.long())
        return x.to(torch.promote_types(dtype, torch.float32) if types else dtype)

    def forward(self, weights: Weights, x: Tensor, groups: int | None = None) -> Pass:
        if COEFFICIENTS in weights:
            return perturbed(self, weights, x, groups)
        folds = self.structure.folds if groups is None or self.batch_norm == "frozen" else {}
        self.structure.module.train(groups is not None)
        for part in self.batch_norms.values():
            part.eval()  # so that it writes to no tensor; `_Run` takes the batch's statistics
        if len(x) == 1:  # a squeeze, whose gradient copies nothing
            own = {name: w.squeeze(0) for name, w in weights.items()}
            tapped = self.tapped if torch.is_grad_enabled() else set()
            return _Run(self, own, groups, tapped, folds)(x.squeeze(0))
        columns = zip(*(w.unbind() for w in weights.values()), strict=True)
        passes = [
            _Run(self, dict(zip(weights, column, strict=True)), groups, set(), folds)(rows)
            for column, rows in zip(columns, x.unbind(), strict=True)
        ]
        readout = self.layers[-1].name
        logits = torch.cat([each.logits for each in passes])
        return Pass(
            logits,
            {readout: Tap(torch.cat([each.taps[readout].input for each in passes]), logits, logits)},
            [torch.cat(same) for same in zip(*(each.hidden for each in passes), strict=True)],
            {name: torch.cat([each.buffers[name] for each in passes]) for name in passes[0].buffers},
        )


class _Run(TorchFunctionMode):
    """One run's pass. Hooks tap the layers, and a few of torch's functions are replaced while it lasts."""

    def __init__(
        self,
        network: ModuleNetwork,
        weights: Weights,
        groups: int | None,
        tapped: set[str],
        folds: dict[str, str],
    ) -> None:
        super().__init__()
        self.network = network
        self.weights = weights
        self.groups = groups
        self.tapped = tapped | {network.layers[-1].name}
        self.folds = folds
        self.skipped: set[str] = set()  # the BatchNorms that are folded into their convolutions
        self.plain = tapped & network.structure.norm_axes.keys()  # norms whose scale and shift we apply
        self.norm_names = {weights[f"{name}.running_mean"]: name for name in network.batch_norms}
        self.taps: dict[str, Tap] = {}
        self.hidden: Weights = {}
        self.buffers: Weights = {}

    def __call__(self, x: Tensor) -> Pass:
        network = self.network
        module = self.network.structure.module
        dtype = self.weights[f"{network.layers[-1].name}.weight"].dtype if network.reads_ids else x.dtype
        self.inputs = _base(x)
        self.rows = len(x)
        for name, weight in self.weights.items():
            if weight.is_floating_point() and name not in network.running:
                self.weights[name] = weight.to(dtype)
        # A module may write to its buffers, so it gets copies.
        copies = {name: self.weights[name].clone() for name in network.others}
        given = {name: w for name, w in self.weights.items() if name not in network.outside} | copies
        for name in self.plain:
            scale = given[f"{name}.weight"]
            given |= {f"{name}.weight": torch.ones_like(scale), f"{name}.bias": torch.zeros_like(scale)}
        self._fold(given)
        x = network.stem(x, self.groups is not None) if network.stem else network.transform(x)
        with ExitStack() as hooks:
            for layer in network.layers:
                if layer.name in self.tapped or layer.name in network.probed:
                    hook = partial(self._after_layer, layer)
                    hooks.enter_context(module.get_submodule(layer.name).register_forward_hook(hook))
            for name in self.plain | network.structure.channels.keys():
                hooks.enter_context(after_norm(module.get_submodule(name), partial(self._after_norm, name)))
            with self:
                torch.func.functional_call(module, given, (x,))
        for name, copied in copies.items():
            if self.groups and (given[name] is not copied or copied._version):
                self.buffers[name] = given[name].detach().unsqueeze(0)
        hidden = [self.hidden[name] for name in network.probed]
        return Pass(self.taps[network.layers[-1].name].output, self.taps, hidden, self.buffers)

    def _fold(self, given: Weights) -> None:
        """Fold each fixed BatchNorm into its convolution's weight, where the output is the larger."""
        for name, norm in self.folds.items():
            weight = given.get(f"{name}.weight")
            positions = self.network.structure.positions.get(name)
            if weight is None or name in self.tapped or norm in self.tapped:
                continue
            if positions is None or self.rows * positions >= 2 * weight[0].numel():
                held: Any = [
                    given.get(f"{norm}.{k}") for k in ("running_mean", "running_var", "weight", "bias")
                ]
                both = folded(weight, given.get(f"{name}.bias"), held, self.network.batch_norms[norm].eps)
                given[f"{name}.weight"], given[f"{name}.bias"] = both
                self.skipped.add(norm)

    def _tap(self, name: str, x: Tensor, output: Tensor) -> Tensor:
        """Note a layer's tap. The pass must go on from what this returns, so that the tap has a gradient."""
        tapped = output.unsqueeze(0)
        if not tapped.requires_grad and torch.is_grad_enabled() and self.groups:  # behind frozen weights only
            tapped.requires_grad_()
        self.taps[name] = Tap(x.unsqueeze(0), tapped, tapped)
        return tapped.squeeze(0)

    def _after_layer(
        self, layer: Layer, part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor
    ) -> Tensor:
        name = layer.name
        x = inputs[0]
        axis = self.network.structure.row_axes.get(name, 0)

        def by_row(value: Tensor) -> Tensor:
            return value.movedim(axis, 0).reshape(self.rows, -1, value.shape[-1]).mT

        if name in self.network.probed:
            self.hidden[name] = (by_row(x).mean(2) if layer.tokens else x).unsqueeze(0)
        if name not in self.tapped:
            return output
        if layer.tokens:
            shape = output.movedim(axis, 0).shape
            output = self._tap(name, by_row(x), by_row(output)).mT.reshape(shape).movedim(0, axis)
        else:
            output = self._tap(name, x, output)
        # A copy, wherever an in-place activation or `+=` could overwrite the tap.
        return output if name in self.network.structure.direct else output.clone()

    def _after_norm(self, name: str, output: Tensor) -> Tensor:
        if name in self.plain:
            axis = self.network.structure.norm_axes[name]
            x = output.movedim(axis, 1)
            scale, shift = (_per_channel(self.weights[f"{name}.{k}"], x) for k in ("weight", "bias"))
            output = self._tap(name, x, torch.addcmul(shift, x, scale)).movedim(1, axis).clone()
        for layer, first in self.network.structure.channels.get(name, ()):
            if layer.norm == name and layer.name not in self.tapped:
                continue
            own = output  # the layer's channels, which may be only some of the normalisation's
            rest = output.shape[1] - first - layer.shape[0]
            if first or rest:
                before, own, after = output.split([first, layer.shape[0], rest], 1)
            if layer.norm != name:
                scale, shift = (
                    _per_channel(self.weights[f"{layer.norm}.{k}"], own) for k in ("weight", "bias")
                )
                own = torch.addcmul(shift, own, scale)
            if layer.name in self.tapped:
                tap = self.taps[layer.name]
                self.taps[layer.name] = tap = Tap(tap.input, tap.output, own.unsqueeze(0))
                own = tap.normed.squeeze(0)
            if first or rest:
                output = torch.cat([piece for piece in (before, own, after) if piece.shape[1]], 1)
            else:
                output = own.clone() if layer.name in self.tapped else own
        return output

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.batch_norm and args[1] in self.norm_names:
            return self._batch_norm(self.norm_names[args[1]], args[0])
        if func in REPLACEMENTS:
            return REPLACEMENTS[func](*args, **kwargs)
        if func is torch.conv2d and len(args) == 7 and args[0].ndim == 4 and args[5:] == ((1, 1), 1):
            x, weight, bias, stride, padding = args[:5]
            if bias is not None and all(
                isinstance(pair, tuple) and len(pair) == 2 for pair in (stride, padding)
            ):
                small = small_maps.suits(x, weight, (stride, padding))
                return (small_maps.convolve if small else convolve_one)(x, weight, bias, (stride, padding))
        if func is Tensor.view and not kwargs and not isinstance(args[1], torch.dtype):
            func = Tensor.reshape  # `convolve` leaves the channels last, which the usual view cannot flatten
        if not self.network.reads_ids:
            return func(*args, **kwargs)
        if func is functional.linear and len(args) > 1:  # real inputs beside the ids were not narrowed either
            args = (args[0].to(args[1].dtype), *args[1:])
        result = func(*args, **kwargs)
        converted = args and makes_integers(args[0], result) and _base(args[0]) is self.inputs
        return _whole(args[0], result) if converted else result

    def _batch_norm(self, name: str, x: Tensor) -> Tensor:
        if name in self.skipped:
            return x
        part = self.network.batch_norms[name]
        keys = [f"{name}.running_mean", f"{name}.running_var"]
        mean, variance = (self.weights[key] for key in keys)
        # In bfloat16 the statistics stay wide, and torch then wants the scale and the shift wide too.
        scale, shift = (None if w is None else w.to(mean.dtype) for w in (part.weight, part.bias))
        if self.groups is None or self.network.batch_norm == "frozen":
            return functional.batch_norm(x, mean, variance, scale, shift, eps=part.eps)
        momentum = MOMENTUM if part.momentum is None else part.momentum
        running = [(mean.clone(), variance.clone()) for _ in range(self.groups)]
        by_group = x.chunk(self.groups) if self.groups > 1 else [x]
        pieces = [
            functional.batch_norm(rows, own_mean, own_variance, scale, shift, True, momentum, part.eps)
            for rows, (own_mean, own_variance) in zip(by_group, running, strict=True)
        ]
        for key, values in zip(keys, zip(*running, strict=True), strict=True):
            self.buffers[key] = torch.stack(values).mean(0, keepdim=True)
        return torch.cat(pieces) if self.groups > 1 else pieces[0]


def _per_channel(value: Tensor, like: Tensor) -> Tensor:
    return value.view(-1, *[1] * (like.ndim - 2))


def _base(x: Tensor) -> Tensor:
    return x if x._base is None else x._base


def _whole(x: Tensor, ids: Tensor) -> Tensor:
    if x.is_floating_point() and (ids != x).any():
        raise InputError(
            "the network reads its inputs as ids, and they are not whole numbers. Set `standardise: false` "
            "for a table or an .npz file, and give ids as int64: bytes are scaled as pixels"
        )
    return ids
