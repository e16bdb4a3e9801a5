"""Any torch.nn.Module as a `Network`. The module is called as it is, with other tensors as its weights."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from study.data.base import Signature
from study.errors import InputError
from study.networks.base import Architecture, Network, Pass, Size, Tap, Weights
from study.networks.convolution import convolve
from study.networks.layers import BATCH_NORMS, Structure, find_layers, makes_integers
from study.networks.perturbation import COEFFICIENTS, perturbed
from study.streams import Key, digest

BatchNormMode = Literal["batch", "frozen"]
MOMENTUM = 0.1  # torch's default, for a BatchNorm that names none


class ModuleArchitecture(Architecture):
    """A subclass needs `module`. Its fields are its options in the protocol."""

    # batch: a training pass uses each environment's own statistics, and updates the running ones.
    # frozen: the running statistics are used throughout, and never change.
    batch_norm: BatchNormMode = "batch"

    def module(self, signature: Signature) -> nn.Module:
        """A new module from rows [N, *signature.shape] to logits [N, signature.outputs], ending in an
        nn.Linear. Torch's generator is seeded by the trial."""
        raise NotImplementedError

    def build(self, signature: Signature) -> Network:
        make = partial(self.module, signature)
        try:
            # This key seeds the tensors that a module does not register, so results depend on it.
            structure = find_layers(_seeded(make, ("anatomy",)), signature.shape, signature.outputs)
        except Exception as error:  # it is the user's code, and the planner is the first to run it
            file = type(self).module.__code__.co_filename
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
            where = f"{Path(file).name}, line {lines[-1]}: " if lines else ""
            raise InputError(
                f"{type(self).__name__} on rows of the shape {signature.shape}: {where}{error}"
            ) from error
        return ModuleNetwork(repr(self), signature, self.batch_norm, structure, make)


def _seeded(make: Callable[[], nn.Module], key: Key) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(digest([*key, "weights"])[:15], 16))
        return make()


@dataclass(eq=False)
class ModuleNetwork(Network):
    """The runs of a stack pass one after another. Two things differ from the general contract: the hidden
    layers are tapped only for a stack of one with gradients enabled, and `hidden` holds three depths."""

    name: str
    signature: Signature
    batch_norm: BatchNormMode
    structure: Structure = field(repr=False)
    make: Callable[[], nn.Module] = field(repr=False)  # with its first weights
    transform: Callable[[Tensor], Tensor] = field(repr=False, default=lambda x: x)  # of the inputs [N, ...]

    def __post_init__(self) -> None:
        self.capturable = False  # a module may draw random numbers or read a tensor's value
        self.layers, module = self.structure.layers, self.structure.module
        self.reads_ids, self.unreached = bool(self.structure.id_types), self.structure.unreached
        self.batch_norms = {
            name: part for name, part in module.named_modules() if isinstance(part, BATCH_NORMS)
        }
        self.running = {f"{name}.running_{kind}" for name in self.batch_norms for kind in ("mean", "var")}
        counters = {f"{name}.num_batches_tracked" for name in self.batch_norms}
        self.others = {name for name, _ in module.named_buffers()} - self.running - counters
        affines = {f"{layer.norm}.{kind}" for layer in self.layers for kind in ("weight", "bias")}
        self.outside = affines & set(self.structure.stand_ins)  # the module has no place for these
        inner = [layer.name for layer in self.layers[1:]]
        self.probed = list(
            dict.fromkeys([inner[0], inner[(len(inner) - 1) // 2], inner[-1]] if inner else [])
        )

    @cached_property
    def size(self) -> Size:
        return self.structure.size

    def initialise(self, key: Key) -> Weights:
        parameters = _seeded(self.make, key).named_parameters()
        return {name: value.detach() for name, value in parameters if value.requires_grad}

    def buffers(self) -> Weights:
        return dict(self._buffers)

    @cached_property
    def _buffers(self) -> Weights:
        module = _seeded(self.make, ("buffers",))
        fixed = {name: value.detach() for name, value in module.named_parameters() if not value.requires_grad}
        fixed |= {name: value for name, value in module.named_buffers() if name in self.running | self.others}
        return fixed | {name: torch.full((n,), float(v)) for name, (n, v) in self.structure.stand_ins.items()}

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Ids are never narrowed: bfloat16 would round those above 256 to others."""
        types = self.structure.id_types
        if torch.int64 in types and not (x.is_floating_point() and torch.float32 in types):
            return _whole(x, x.long())
        return x.to(torch.promote_types(dtype, torch.float32) if types else dtype)

    def forward(self, weights: Weights, x: Tensor, groups: int | None = None) -> Pass:
        if COEFFICIENTS in weights:
            return perturbed(self, weights, x, groups)
        self.structure.module.train(groups is not None)
        for part in self.batch_norms.values():
            part.eval()  # so that it writes to no tensor; `_Run` takes the batch's statistics
        if len(x) == 1:  # a squeeze, whose gradient copies nothing
            run = _Run(
                self, {name: w.squeeze(0) for name, w in weights.items()}, groups, torch.is_grad_enabled()
            )
            return run(x.squeeze(0))
        columns = zip(*(w.unbind() for w in weights.values()), strict=True)
        passes = [
            _Run(self, dict(zip(weights, column, strict=True)), groups, False)(rows)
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

    def __init__(self, network: ModuleNetwork, weights: Weights, groups: int | None, tap_all: bool) -> None:
        super().__init__()
        self.network, self.weights, self.groups, self.tap_all = network, weights, groups, tap_all
        self.norm_names = {weights[f"{name}.running_mean"]: name for name in network.batch_norms}
        self.taps: dict[str, Tap] = {}
        self.hidden: Weights = {}
        self.buffers: Weights = {}

    def __call__(self, x: Tensor) -> Pass:
        network, module = self.network, self.network.structure.module
        dtype = self.weights[f"{network.layers[-1].name}.weight"].dtype if network.reads_ids else x.dtype
        self.inputs = _base(x)
        for name, weight in self.weights.items():
            if weight.is_floating_point() and name not in network.running:
                self.weights[name] = weight.to(dtype)
        # A module may write to its buffers, so it gets copies.
        copies = {name: self.weights[name].clone() for name in network.others}
        given = {name: w for name, w in self.weights.items() if name not in network.outside} | copies
        with ExitStack() as hooks:
            for layer in network.layers:
                hook = partial(self._after_layer, layer.name)
                hooks.enter_context(module.get_submodule(layer.name).register_forward_hook(hook))
            for name in network.structure.channels:
                hook = partial(self._after_norm, name)
                hooks.enter_context(module.get_submodule(name).register_forward_hook(hook))
            with self:
                torch.func.functional_call(module, given, (network.transform(x),))
        for name, copy in copies.items() if self.groups else ():
            if given[name] is not copy or copy._version:
                self.buffers[name] = given[name].detach().unsqueeze(0)
        hidden = [self.hidden[name] for name in network.probed]
        return Pass(self.taps[network.layers[-1].name].output, self.taps, hidden, self.buffers)

    def _after_layer(self, name: str, part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if name in self.network.probed:
            self.hidden[name] = inputs[0].unsqueeze(0)
        if not self.tap_all and name != self.network.layers[-1].name:
            return output
        tapped = output.unsqueeze(0)
        if self.groups and not tapped.requires_grad:  # behind frozen weights only
            tapped.requires_grad_()
        self.taps[name] = Tap(inputs[0].unsqueeze(0), tapped, tapped)
        # The pass goes on from the tap, so that it has a gradient, and from a copy wherever an in-place
        # activation or `+=` could overwrite it.
        return tapped.squeeze(0) if name in self.network.structure.direct else tapped.squeeze(0).clone()

    def _after_norm(self, name: str, part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        for layer, first in self.network.structure.channels[name]:
            own, rest = output, output.shape[1] - first - layer.shape[0]
            if first or rest:
                before, own, after = output.split([first, layer.shape[0], rest], 1)
            if layer.norm != name:
                scale, shift = (
                    _per_channel(self.weights[f"{layer.norm}.{k}"], own) for k in ("weight", "bias")
                )
                own = torch.addcmul(shift, own, scale)
            if self.tap_all:
                tap = self.taps[layer.name]
                self.taps[layer.name] = tap = Tap(tap.input, tap.output, own.unsqueeze(0))
                own = tap.normed.squeeze(0)
            if first or rest:
                output = torch.cat([piece for piece in (before, own, after) if piece.shape[1]], 1)
            else:
                output = own.clone() if self.tap_all else own
        return output

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.batch_norm and args[1] in self.norm_names:
            return self._batch_norm(self.norm_names[args[1]], args[0])
        if func is torch.conv2d and len(args) == 7 and args[0].ndim == 4 and args[5:] == ((1, 1), 1):
            x, weight, bias, stride, padding = args[:5]
            if bias is not None and all(
                isinstance(pair, tuple) and len(pair) == 2 for pair in (stride, padding)
            ):
                return convolve(x[None], weight[None], bias[None], (stride, padding)).squeeze(0)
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
        part, keys = self.network.batch_norms[name], [f"{name}.running_mean", f"{name}.running_var"]
        mean, variance = (self.weights[key] for key in keys)
        # In bfloat16 the statistics stay wide, and torch then wants the scale and the shift wide too.
        scale, shift = (None if w is None else w.to(mean.dtype) for w in (part.weight, part.bias))
        if self.groups is None or self.network.batch_norm == "frozen":
            return functional.batch_norm(x, mean, variance, scale, shift, eps=part.eps)
        momentum = MOMENTUM if part.momentum is None else part.momentum
        running = [(mean.clone(), variance.clone()) for _ in range(self.groups)]
        pieces = [
            functional.batch_norm(rows, *own, scale, shift, True, momentum, part.eps)
            for rows, own in zip(x.chunk(self.groups) if self.groups > 1 else [x], running, strict=True)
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
