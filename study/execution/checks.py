"""Finds, before any training, the faults of an experiment's data that would waste it."""

import hashlib
from pathlib import Path

import torch

from study import plugins
from study.data.base import DataSet
from study.data.resolved import data_set, draw_data
from study.errors import InputError
from study.execution.inputs import SEEDING
from study.metrics.scores import reference_scores
from study.protocol.plan import Replicate
from study.protocol.schema import Experiment, Protocol

COMPARED_ROWS = 64  # of each split's inputs


def check_experiment(protocol: Protocol, experiment: Experiment, data: Path) -> None:
    _check_seeded(Replicate(protocol, experiment, 0), data)
    if experiment.evaluation.metrics or experiment.evaluation.groups:
        for index in range(experiment.replicates):
            _check_scores(Replicate(protocol, experiment, index), data)


def _check_seeded(replicate: Replicate, data: Path) -> None:
    """A plugin's data set must give the same files and the same draw when it is asked again."""
    source = data_set(replicate.experiment)
    if plugins.is_built_in(type(source)):
        return
    if _fingerprint(source, replicate, data) != _fingerprint(source, replicate, data):
        raise InputError(
            f"the data set '{replicate.experiment.data.name}' gives other rows each time it is asked, so it "
            f"uses unseeded randomness, and no run could be repeated. {SEEDING}"
        )


def _fingerprint(source: DataSet, replicate: Replicate, data: Path) -> tuple[dict[str, str] | None, str]:
    files = source.prepare(data).get("files")
    checksum = hashlib.sha256()
    for environment in source.draw(data, replicate.key).environments:
        for part in environment.parts().values():
            for values in (part.x[torch.arange(min(len(part), COMPARED_ROWS))], part.y):
                checksum.update(values.flatten().contiguous().view(torch.uint8).numpy().tobytes())
    return files, checksum.hexdigest()


def _check_scores(replicate: Replicate, data: Path) -> None:
    """Scores the constant predictor, which fails on a split where a metric is undefined."""
    experiment = replicate.experiment
    try:
        reference_scores(draw_data(replicate, data), experiment.evaluation)
    except InputError as error:
        message = f"the experiment '{experiment.name}', replicate {replicate.index}: {error}"
        if not getattr(data_set(experiment), "stratify", True):
            message += ". The data's `stratify: true` may mend it"
        raise InputError(message) from error
