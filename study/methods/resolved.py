"""The method of a resolved arm."""

from collections.abc import Sequence

from study.invariance.mechanisms.adapter import Adapter
from study.methods import METHODS
from study.methods.base import Method, Setup
from study.networks.base import Network
from study.protocol.schema import Arm


def method_of(arm: Arm, network: Network, sizes: Sequence[int]) -> Method:
    kind, adapter = METHODS[arm.method], Adapter(arm.mechanism, network) if arm.mechanism else None
    network = network.tapping(p.layer.name for p in (adapter.placements if adapter else ()))
    return kind(Setup(network, len(sizes), adapter, sizes), kind.Options.model_validate(arm.options))
