"""The data of a resolved experiment: its data set, its files, and each replicate's draw."""

from pathlib import Path

import torch

from study.data import DATA_SETS
from study.data.backbones.extraction import extracting_on
from study.data.base import DataSet, Draw
from study.data.unseen import with_more_test_rows
from study.errors import InputError
from study.protocol.plan import Replicate
from study.protocol.schema import Component, Experiment


def data_set(experiment: Experiment) -> DataSet:
    if experiment.script:
        raise InputError(
            f"the experiment '{experiment.name}' runs a script, so girm has neither its data nor its models"
        )
    return build_data_set(experiment.data, experiment.protocol_folder)


def build_data_set(component: Component, folder: Path | None) -> DataSet:
    kind = DATA_SETS[component.name]
    return kind.model_validate(kind.former_defaults | component.options).beside(folder)


def prepare_data(experiment: Experiment, data: Path, device: torch.device) -> None:
    """Fetches and checks its files. Any frozen features are extracted on this device."""
    with extracting_on(device):
        data_set(experiment).prepare(data)


def draw_data(replicate: Replicate, data: Path) -> Draw:
    """A replicate's data, on the CPU, with the test rows that its experiment scores."""
    settings = replicate.experiment.evaluation
    dealt = data_set(replicate.experiment).draw(data, replicate.key)
    if settings.unseen_rows == "test":
        return dealt
    return with_more_test_rows(dealt, settings.adaptation_rows, replicate.key)
