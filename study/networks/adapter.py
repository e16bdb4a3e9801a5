"""A mechanism as the protocol names it (`NAME`, `NAME(4)@last`, `ONE+OTHER@1-2`), placed on a network."""

import inspect
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor

from study.errors import InputError
from study.networks import MECHANISMS, loss
from study.networks.base import Layer, Network, Pass, Weights, each_repeated
from study.networks.mechanism import Mechanism, Site

TERM = re.compile(r"([^(@]*)(?:\(([^)]*)\))?(?:@(.*))?")


@dataclass(frozen=True)
class Placement:
    """One mechanism on one layer."""

    name: str
    layer: Layer
    argument: float | None = None

    @cached_property
    def mechanism(self) -> Mechanism:
        kind: Callable[..., Mechanism] = MECHANISMS[self.name]
        return kind() if self.argument is None else kind(self.argument)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """α's tensors, under names that are unique in a network."""
        return {self.key(kind): shape for kind, shape in self.mechanism.shapes(self.layer).items()}

    def initial(self, like: Tensor) -> Weights:
        """The α that changes nothing, without the axis S."""
        start = self.mechanism.initial(self.layer, like)
        return {
            self.key(kind): start[kind] if kind in start else like.new_zeros(shape)
            for kind, shape in self.mechanism.shapes(self.layer).items()
        }

    def own(self, alpha: Weights) -> Weights:
        """Its tensors among a whole adapter's, under the mechanism's own names."""
        return {kind: alpha[self.key(kind)] for kind in self.mechanism.shapes(self.layer)}

    def key(self, kind: str) -> str:
        return f"{_spelled(self.name, self.argument)}:{self.layer.name}:{kind}"


def _parse(term: str) -> tuple[str, float | None, str | None]:
    """A registered name, its argument and its layers."""
    parts = TERM.fullmatch(term)
    if not parts or (parts[2] is not None and not re.fullmatch(r"\d{1,9}(\.\d{1,4})?", parts[2])):
        raise InputError(f"'{term}': expected NAME, NAME(NUMBER) or either with @LAYERS, as in lora(4)@last")
    name = MECHANISMS.spell(parts[1])
    if parts[2] is None:
        return name, None, parts[3]
    if not inspect.signature(MECHANISMS[name]).parameters:
        raise InputError(f"'{term}': {name} takes no number")
    number = float(parts[2])
    return name, int(number) if number.is_integer() else number, parts[3]


def _spelled(name: str, argument: float | None) -> str:
    return name if argument is None else f"{name}({argument})"


def spell(written: str) -> str:
    """The one spelling of a mechanism, whatever the spaces and letter case."""
    terms = []
    for term in "".join(written.split()).split("+"):
        name, argument, layers = _parse(term)
        terms.append(_spelled(name, argument) + ("" if layers is None else f"@{layers.lower()}"))
    return "+".join(terms)


class Adapter:
    def __init__(self, name: str, network: Network) -> None:
        self.terms = [_place(term, network) for term in spell(name).split("+")]
        self.placements = [placement for term in self.terms for placement in term]
        if len(self.identity()) < len(self.placements):
            raise InputError(f"'{name}' applies the same mechanism to a layer twice")

    def identity(self) -> frozenset[Hashable]:
        """Equal for two adapters that coincide on this network."""
        return frozenset((p.layer.name, p.mechanism.identity(p.layer)) for p in self.placements)

    def zeros(self) -> Weights:
        """α = 0, without the axis S."""
        return {key: torch.zeros(shape) for p in self.placements for key, shape in p.shapes().items()}

    def initial(self, like: Tensor) -> Weights:
        """The α that changes nothing, without the axis S, on the device and in the type of `like`."""
        return {key: start for p in self.placements for key, start in p.initial(like).items()}

    def adapt(self, weights: Weights, alpha: Weights) -> Weights:
        """The effective weights. All tensors are [S, ...]."""
        return _adapt(self.placements, weights, alpha)


def _adapt(placements: Iterable[Placement], weights: Weights, alpha: Weights) -> Weights:
    for p in placements:
        weights = weights | p.mechanism.adapt(p.layer, weights, p.own(alpha))
    return weights


def _place(term: str, network: Network) -> list[Placement]:
    name, argument, subset = _parse(term)
    *hidden, readout = network.layers
    try:
        mechanism = Placement(name, readout, argument).mechanism
    except InputError as error:
        raise InputError(f"'{term}': {error}") from error
    if mechanism.on_readout:
        if subset is not None:
            raise InputError(f"'{term}': {name} acts on the read-out alone, so it takes no layers")
        return [Placement(name, readout, argument)]
    hidden, what = (network.norms, "normalisations") if mechanism.on_norms else (hidden, "hidden layers")
    if not hidden:
        raise InputError(f"'{term}' acts on {what}, and this network has none")
    chosen: set[int] = set()
    for item in ["first-last"] if subset is None else subset.split(","):
        span = re.fullmatch(r"(first|last|[0-9]{1,4})(?:-(last|[0-9]{1,4}))?", item)
        named = {"first": 1, "last": len(hidden)}
        ends = [int(named.get(end, end)) for end in span.groups(span[1])] if span else [0, 0]
        if not 1 <= ends[0] <= ends[1] <= len(hidden):
            raise InputError(
                f"'{term}': expected first, last, or {what} from 1 to {len(hidden)}, as in 1,3 or 2-4"
            )
        chosen.update(range(ends[0] - 1, ends[1]))
    return [Placement(name, hidden[i], argument) for i in sorted(chosen)]


@dataclass(frozen=True)
class Rows:
    """A finished pass over G equal groups of rows, from which gradients in α are taken."""

    network: Network
    weights: Weights
    x: Tensor  # [S, N, ...]
    labels: Tensor  # [S, N]
    row_weights: Tensor | float  # [N, 1]: a group's risk is the sum of its rows' losses times these
    groups: int
    output: Pass
    training: bool  # batch statistics, and a gradient that can be differentiated again

    def gradients(self, placements: Iterable[Placement]) -> dict[Placement, list[Tensor]]:
        """∂R_g/∂α at the initial α, for each group g: [S, G, ...] for each of α's tensors."""
        placements = list(placements)
        quick = [p for p in placements if p.mechanism.has_shortcut and p.layer.name in self.output.taps]
        slow = [p for p in placements if p not in quick] if len(quick) < len(placements) else []
        found = self.from_activations(quick) | (self.by_definition(slow) if slow else {})
        return {p: [loss.widened(g).unflatten(0, (-1, self.groups)) for g in found[p]] for p in placements}

    def from_activations(self, placements: list[Placement]) -> dict[Placement, list[Tensor]]:
        """No row affects another group's risk, so one backward pass serves every group and mechanism."""
        logits, taps = self.output.logits, self.output.taps
        outputs = {
            p: taps[p.layer.name].normed if p.mechanism.after_norm else taps[p.layer.name].output
            for p in placements
        }
        slopes = (loss.slopes(loss.widened(logits), self.labels) * self.row_weights).to(logits.dtype)
        deltas = {logits: slopes}
        inner = [output for output in dict.fromkeys(outputs.values()) if output is not logits]
        if inner:
            found = torch.autograd.grad(logits, inner, slopes, create_graph=self.training)
            deltas |= dict(zip(inner, found, strict=True))
        site = cache(self._site)  # it copies inputs that a stack shares, and a layer may have many mechanisms
        with torch.set_grad_enabled(self.training):
            return {
                p: p.mechanism.gradient(site(p.layer, taps[p.layer.name].input, output, deltas[output]))
                for p, output in outputs.items()
            }

    def by_definition(self, placements: list[Placement]) -> dict[Placement, list[Tensor]]:
        """Give each group its own α, and differentiate through the mechanism's map."""
        x, size = self._by_group(self.x), len(self.x) * self.groups
        alpha = {
            key: start.expand(size, *start.shape).clone().requires_grad_()
            for p in placements
            for key, start in p.initial(self.output.logits).items()
        }
        weights = _adapt(placements, each_repeated(self.weights, self.groups), alpha)
        network = self.network.tapping(p.layer.name for p in placements)
        logits = network.forward(weights, x, 1 if self.training else None).logits
        losses = loss.losses(loss.widened(logits).view_as(self.output.logits), self.labels)
        risk = (losses.unsqueeze(-1) * self.row_weights).sum()
        found = torch.autograd.grad(risk, list(alpha.values()), create_graph=self.training)
        by_key = dict(zip(alpha, found, strict=True))
        return {p: [by_key[key] for key in p.shapes()] for p in placements}

    def _site(self, layer: Layer, *tensors: Tensor) -> Site:
        as_rows = (each.movedim(2, -1).flatten(1, -2) if layer.tokens else each for each in tensors)
        return Site(layer, *map(self._by_group, as_rows))

    def _by_group(self, value: Tensor) -> Tensor:
        return value.reshape(len(value) * self.groups, -1, *value.shape[2:])
