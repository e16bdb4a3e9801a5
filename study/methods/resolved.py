"""The method of a resolved arm."""

from collections.abc import Sequence

from study.data.base import Signature
from study.invariance.mechanisms import MECHANISMS, mechanism_names
from study.invariance.mechanisms.adapter import Adapter
from study.methods import METHODS
from study.methods.base import Method, Setup
from study.networks.base import Network
from study.protocol.schema import Arm


def method_of(arm: Arm, network: Network, sizes: Sequence[int]) -> Method:
    kind = METHODS[arm.method]
    adapter = Adapter(arm.mechanism, network) if arm.mechanism else None
    tapped = [placement.layer.name for placement in adapter.placements] if adapter else []
    setup = Setup(network.tapping(tapped), len(sizes), adapter, sizes)
    return kind(setup, kind.Options.model_validate(arm.options))


def arm_revision(method: str, mechanism: str | None, signature: Signature) -> int:
    """A number that rises whenever the revision of the method or of one of the mechanisms does."""
    raised = sum(MECHANISMS[name].revision - 1 for name in mechanism_names(mechanism))
    return METHODS[method].revision_on(signature) + raised
