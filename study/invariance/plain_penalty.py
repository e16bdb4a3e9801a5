"""G-IRM's penalty on a user's own module, for a plain training loop."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from study.errors import InputError
from study.invariance.mechanisms.adapter import Adapter, spell
from study.invariance.mechanisms.base import Site
from study.invariance.mechanisms.placement import Placement, adapted
from study.networks.base import Layer, Network, Weights
from study.networks.layers import Parts, after_norm, find_parts
from study.networks.loss import widened
from study.networks.second_order import REPLACEMENTS, TwiceDifferentiable

LossFunction = Callable[[Any, Any], Tensor]


class Penalty:
    """G-IRM's penalty for any `nn.Module` and any mechanism, such as `"irmv1"`, `"A2"` or `"lora(4)@last"`.

    ```python
    penalty = girm.Penalty(model, "A2")
    loss = risk + weight * penalty(batches, loss_fn)
    ```

    The first call finds the model's layers, and fills in `layers` and `unreached`.
    """

    def __init__(self, model: nn.Module, mechanism: str) -> None:
        self.model = model
        self.mechanism = spell(mechanism)
        self.layers: list[str] = []
        """The names of the layers that carry the mechanism."""
        self.unreached: list[str] = []
        """The names of the weight matrices that cannot carry one, such as embeddings and shared layers."""
        self._placed: _Placed | None = None

    def __repr__(self) -> str:
        if self._placed is None:
            return f"Penalty({self.mechanism!r}, not yet called)"
        return f"Penalty({self.mechanism!r}, layers={self.layers}, unreached={self.unreached})"

    def __call__(self, batches: Iterable[tuple[Any, Any]], loss_fn: LossFunction) -> Tensor:
        """The mean over environments of the squared norm of the risk's gradient in α, at α = 0.

        `batches` has one `(x, y)` for each environment, and `loss_fn(model(x), y)` is its risk. The model's
        weights, buffers and mode are left as they were.
        """
        batches = list(batches)
        if not batches or any(isinstance(batch, Tensor) or len(batch) != 2 for batch in batches):
            raise InputError("expected `batches` to hold one pair (x, y) for each environment")
        if self._placed is None:
            self._placed = _Placed(self.model, self.mechanism, batches[0][0])
            self.layers = list(dict.fromkeys(each.layer.name for each in self._placed.placements))
            self.unreached = self._placed.parts.unreached()
        squares = []
        for x, y in batches:
            squares += [gradient.square().sum() for gradient in self._placed.gradients(x, y, loss_fn)]
        return torch.stack(squares).sum() / len(batches)


class _Placed:
    """A mechanism on the layers of a module. As in the runner, a gradient comes from a layer's activations
    where the mechanism allows it, and otherwise through the mechanism's change of the weights."""

    def __init__(self, model: nn.Module, mechanism: str, example: Any) -> None:
        self.model = model
        self.parts: Parts = find_parts(model, example)
        network = Network()
        network.layers = self.parts.layers
        network.norms = self.parts.norms
        self.placements = Adapter(mechanism, network).placements
        self.tapped = [each for each in self.placements if _has_shortcut(each)]
        self.defined = [each for each in self.placements if not _has_shortcut(each)]
        self.device_type = next(model.parameters()).device.type
        self.has_buffers = any(True for _ in model.buffers())
        self.needs_replacements = not self.parts.watcher.functions.isdisjoint(REPLACEMENTS)
        # For a layer that a normalisation follows: that module, and the layer's first channel in it.
        self.following = {
            layer.name: (norm, first) for norm, own in self.parts.channels.items() for layer, first in own
        }

    def gradients(self, x: Any, y: Any, loss_fn: LossFunction) -> list[Tensor]:
        """One environment's gradient in each of α's tensors. It can be differentiated if grad mode is on."""
        differentiable = torch.is_grad_enabled()
        full_precision: AbstractContextManager[Any] = nullcontext()
        if torch.is_autocast_enabled(self.device_type):
            full_precision = torch.autocast(self.device_type, enabled=False)
        taps = _Taps()
        with torch.enable_grad():
            with full_precision:
                alpha, weights = self._adapted_weights()
            if self.has_buffers:  # a BatchNorm would move its running statistics, so it gets copies
                weights |= {name: buffer.clone() for name, buffer in self.model.named_buffers()}
            with self._hooks(taps), TwiceDifferentiable() if self.needs_replacements else nullcontext():
                output = torch.func.functional_call(self.model, weights, (x,)) if weights else self.model(x)
            risk = loss_fn(output, y)
        if risk.numel() != 1:
            raise InputError(f"expected `loss_fn` to give one number, not the shape {tuple(risk.shape)}")
        with full_precision:
            wanted = taps.outputs | alpha
            found = torch.autograd.grad(
                risk, list(wanted.values()), create_graph=differentiable, materialize_grads=True
            )
            deltas = dict(zip(wanted, found, strict=True))
            gradients = [widened(deltas[key]) for key in alpha]
            for placement in self.tapped:
                gradients += placement.mechanism.gradient(self._site(placement, taps, deltas))
        return gradients

    def _adapted_weights(self) -> tuple[Weights, Weights]:
        """α for the mechanisms that have no shortcut, and the weights that it changes."""
        alpha: Weights = {}
        weights: Weights = {}
        for placement in self.defined:
            weights |= self._weights_of(placement.layer)
            initial = placement.initial(weights[f"{placement.layer.name}.weight"])
            alpha |= {key: start[None].requires_grad_() for key, start in initial.items()}
        try:
            changed = adapted(self.defined, weights, alpha)
        except KeyError as error:
            raise InputError(f"the mechanism changes {error}, which this model does not have") from error
        return alpha, {name: new.squeeze(0) for name, new in changed.items() if new is not weights.get(name)}

    def _weights_of(self, layer: Layer) -> Weights:
        """The weights of a layer and of its own normalisation, as a stack of one."""
        names = [layer.name]
        if layer.norm and f"{layer.norm}.weight" not in self.parts.stand_ins:
            names.append(layer.norm)
        weights: Weights = {}
        for name in names:
            part: Any = self.model.get_submodule(name)
            bias = part.weight.new_zeros(len(part.weight)) if part.bias is None else part.bias
            weights |= {f"{name}.weight": part.weight[None], f"{name}.bias": bias[None]}
        return weights

    def _source(self, placement: Placement) -> tuple[str, int]:
        """The module whose output the mechanism reads, and the layer's first channel there."""
        name = placement.layer.name
        return self.following.get(name, (name, 0)) if placement.mechanism.after_norm else (name, 0)

    def _hooks(self, taps: "_Taps") -> ExitStack:
        hooks = ExitStack()
        layers = {placement.layer.name for placement in self.tapped}
        sources = {self._source(placement)[0] for placement in self.tapped}
        for name in layers:
            part = self.model.get_submodule(name)
            hooks.enter_context(part.register_forward_hook(partial(taps.after_layer, name, name in sources)))
        for name in sources - layers:
            hooks.enter_context(after_norm(self.model.get_submodule(name), partial(taps.keep, name)))
        return hooks

    def _site(self, placement: Placement, taps: "_Taps", deltas: Weights) -> Site:
        layer = placement.layer
        source, first = self._source(placement)
        if source not in taps.outputs:
            raise InputError(f"the model's layer '{source}' took part in its first call, but not in this one")

        def as_rows(value: Tensor) -> Tensor:
            """[1, rows, channels, ...], where each token counts as a row."""
            return widened(value.reshape(-1, value.shape[-1]) if layer.tokens else value)[None]

        channels = slice(first, first + layer.shape[0])
        output, delta = as_rows(taps.outputs[source]), as_rows(deltas[source])
        if output.shape[2] != layer.shape[0]:
            output, delta = output[:, :, channels], delta[:, :, channels]
        return Site(layer, as_rows(taps.inputs[layer.name]), output, delta)


def _has_shortcut(placement: Placement) -> bool:
    mechanism, layer = placement.mechanism, placement.layer
    if mechanism.on_norms or (mechanism.on_readout and layer.kernel):  # no shortcut knows these
        return False
    # Where α has the shape of a whole hidden weight, the shortcut saves nothing.
    is_whole = not mechanism.on_readout and layer.shape in placement.shapes().values()
    return mechanism.has_shortcut and not is_whole


class _Taps:
    """What went into and came out of some modules in one pass."""

    def __init__(self) -> None:
        self.inputs: Weights = {}
        self.outputs: Weights = {}

    def after_layer(
        self, name: str, keeps_output: bool, part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor
    ) -> Tensor:
        self.inputs[name] = inputs[0]
        return self.keep(name, output) if keeps_output else output

    def keep(self, name: str, output: Tensor) -> Tensor:
        """The pass goes on from a copy, because an activation may work in place."""
        self.outputs[name] = output if output.requires_grad else output.requires_grad_()
        return output.clone()
