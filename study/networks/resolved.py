"""The architecture that a run of a resolved experiment uses."""

from study.networks import NETWORKS
from study.networks.base import Architecture
from study.protocol.schema import NETWORK, Arm, Experiment
from study.protocol.settings import Value


def architecture_of(
    experiment: Experiment, hyperparameters: dict[str, Value], arm: Arm | None = None
) -> Architecture:
    """The arm's architecture, or else the experiment's, with the options that were drawn."""
    if arm and arm.network:
        network = arm.network
        drawn = {k.removeprefix(NETWORK): v for k, v in hyperparameters.items() if k.startswith(NETWORK)}
    else:
        network = experiment.network
        drawn = {k: hyperparameters[k] for k in network.search}
    return NETWORKS[network.name].model_validate(network.options | drawn).beside(experiment.protocol_folder)
