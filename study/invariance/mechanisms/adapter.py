"""A mechanism as the protocol names it (`NAME`, `NAME(4)@last`, `ONE+OTHER@1-2`), placed on a network."""

import inspect
import re
from collections.abc import Hashable

import torch
from torch import Tensor

from study.errors import InputError
from study.invariance.mechanisms import MECHANISMS
from study.invariance.mechanisms.placement import Placement, adapted, spelled
from study.networks.base import Network, Weights

TERM = re.compile(r"([^(@]*)(?:\(([^)]*)\))?(?:@(.*))?")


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


def spell(written: str) -> str:
    """The one spelling of a mechanism, whatever the spaces and letter case."""
    terms = []
    for term in "".join(written.split()).split("+"):
        name, argument, layers = _parse(term)
        head = spelled(name, argument)
        terms.append(head if layers is None else f"{head}@{layers.lower()}")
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
        return adapted(self.placements, weights, alpha)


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
    what = "hidden layers"
    if mechanism.on_norms:
        hidden = network.norms
        what = "normalisations"
    if not hidden:
        raise InputError(f"'{term}' acts on {what}, and this network has none")
    chosen: set[int] = set()
    for item in ["first-last"] if subset is None else subset.split(","):
        span = re.fullmatch(r"(first|last|[0-9]{1,4})(?:-(last|[0-9]{1,4}))?", item)
        named = {"first": 1, "last": len(hidden)}
        first, last = [int(named.get(end, end)) for end in span.groups(span[1])] if span else [0, 0]
        if not 1 <= first <= last <= len(hidden):
            raise InputError(
                f"'{term}': expected first, last, or {what} from 1 to {len(hidden)}, as in 1,3 or 2-4"
            )
        chosen.update(range(first - 1, last))
    return [Placement(name, hidden[i], argument) for i in sorted(chosen)]
