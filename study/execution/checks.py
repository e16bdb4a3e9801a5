"""Finds, before any training, the splits on which a protocol's metrics cannot be taken."""

from pathlib import Path

from study.data.resolved import data_set, draw_data
from study.errors import InputError
from study.metrics.scores import reference_scores
from study.protocol.plan import replicates
from study.protocol.schema import Protocol


def check_draws(protocol: Protocol, data: Path) -> None:
    """Scores the constant predictor on every replicate that has groups or further metrics."""
    for replicate in replicates(protocol):
        experiment, settings = replicate.experiment, replicate.experiment.evaluation
        if not (settings.metrics or settings.groups):
            continue
        source = data_set(experiment)
        try:
            reference_scores(draw_data(replicate, data), settings)
        except InputError as error:
            hint = "" if getattr(source, "stratify", True) else ". The data's `stratify: true` may mend it"
            where = f"the experiment '{experiment.name}', replicate {replicate.index}"
            raise InputError(f"{where}: {error}{hint}") from error
