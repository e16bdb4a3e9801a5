"""A family of mechanisms, from which an experiment draws arms at random."""

from collections.abc import Hashable
from itertools import product

from study.errors import InputError
from study.invariance.mechanisms import MECHANISMS
from study.invariance.mechanisms.adapter import Adapter, spell
from study.networks.base import Network
from study.protocol.settings import MAX_NAME
from study.protocol.source import Node
from study.protocol.streams import Key, uniform
from study.protocol.written import Family, WrittenArm

MAX_MEMBERS = 2000


def arms(at: Node, written: WrittenArm, networks: list[Network], seed: int) -> list[WrittenArm]:
    """A family's arms. The key holds no experiment, so that all which name the family draw alike."""
    assert written.family
    if not written.name or written.mechanism:
        raise at.error("a family needs a `name`, and takes no `mechanism`")
    with at.get("family").blamed():
        names = draw(written.family, networks, (seed, "family", written.name))
    if len(written.name) + max(map(len, names)) >= MAX_NAME:
        raise at.get("name").error(f"expected at most {MAX_NAME} characters, with a mechanism behind it")
    return [written.model_copy(update={"name": f"{written.name} {m}", "mechanism": m}) for m in names]


def draw(family: Family, networks: list[Network], key: Key) -> list[str]:
    """Draws members uniformly and without replacement. A larger `size` keeps those of a smaller."""
    found = members(family, networks)
    if family.size > len(found):
        raise InputError(
            f"expected a `size` of at most {len(found)}: on this network, only so many members differ"
        )
    chosen = sorted(found, key=lambda name: uniform(*key, name))[: family.size]
    return [name for name in found if name in chosen]


def members(family: Family, networks: list[Network]) -> list[str]:
    """Each kind with each argument on each set of layers. Of those that coincide on a network, the first."""
    written: list[str] = []
    for kind, space in family.kinds.items():
        if space and not space.discrete:
            raise InputError(f"'{kind}': expected null, a number, a choice or powers_of_two")
        arguments = [f"({value})" for value in space.outcomes()] if space else [""]
        layers = ["all"] if MECHANISMS[kind].on_readout else [str(each) for each in family.layers]
        if len(written) + len(arguments) * len(layers) > MAX_MEMBERS:
            raise InputError(f"expected at most {MAX_MEMBERS:,} combinations of kind, argument and layers")
        places = ["" if each.casefold() == "all" else f"@{each}" for each in layers]
        written += [spell(f"{kind}{argument}{place}") for argument, place in product(arguments, places)]
    found = []
    seen: set[Hashable] = set()
    for name in written:
        identities = {(n, Adapter(name, network).identity()) for n, network in enumerate(networks)}
        if not identities & seen:
            found.append(name)
            seen |= identities
    return found
