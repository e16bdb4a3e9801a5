"""A data set or a network, as an experiment names it and sets its options."""

from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar

from study.data.base import DataSet, Signature
from study.networks import NETWORKS
from study.networks.base import Network
from study.protocol.schema import Component, Defaults
from study.protocol.settings import Range
from study.protocol.source import Node
from study.protocol.written import WrittenExperiment
from study.registry import Registry

T = TypeVar("T")


@dataclass(frozen=True)
class Draft:
    """An experiment as it is written, with its data set resolved."""

    node: Node
    entry: WrittenExperiment
    data: DataSet
    signature: Signature
    groups: list[str]
    defaults: Defaults

    @property
    def training_environments(self) -> list[str]:
        return self.data.environments()[0]


@dataclass(frozen=True)
class Networks:
    """A resolved network entry, and a network for each corner of its search space to check arms on."""

    component: Component
    corners: list[Network]


def registered_name(node: Node, registry: Registry[T], usual: str | None = None) -> str:
    """The registered spelling of the `name` in a mapping."""
    name = node.get("name") if "name" in node.written() else Node(usual, node.get("name").place)
    if not isinstance(name.value, str):
        raise name.error(f"expected the name of a {registry.kind}: {', '.join(registry.names())}")
    with name.blamed():
        return registry.spell(name.value)


def resolve_network(node: Node, draft: Draft) -> Networks:
    name = registered_name(node, NETWORKS, "mlp")
    kind = NETWORKS[name]
    options = node.without("name")
    search = {key: item.read(Range) for key, item in options.value.items() if Range.is_written(item.value)}
    first = {key: space.outcomes()[0] for key, space in search.items()}
    fixed = options.read(kind, **first).model_dump(mode="json", exclude_unset=True, exclude=set(search))
    extremes: list[list[Any]] = []
    for key, space in search.items():
        values: list[Any] = [getattr(options.read(kind, **first | {key: v}), key) for v in space.outcomes()]
        extremes.append(values if isinstance(values[0], str) else sorted({min(values), max(values)}))
    architectures = [
        options.read(kind, **dict(zip(search, corner, strict=True))) for corner in product(*extremes)
    ]
    implied = {k: v for k, v in architectures[0].implied(draft.data).items() if k not in options.value}
    for key, value in implied.items():
        if any(each.implied(draft.data)[key] != value for each in architectures):
            raise node.error(f"`{key}` would differ between trials; set it, or write two experiments")
    with node.blamed():
        corners = [
            each.model_copy(update=implied).beside(draft.data.protocol_folder).build(draft.signature)
            for each in architectures
        ]
    revision = kind.revision + max(each.revision for each in corners)
    return Networks(Component(name=name, options=fixed | implied, search=search, revision=revision), corners)
