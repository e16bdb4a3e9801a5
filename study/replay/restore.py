"""Retrains the models whose weights have gone from a store."""

import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import torch

from study.devices.machine import departures
from study.errors import RunError, say
from study.files.writing import write_whole
from study.networks.base import Weights
from study.protocol.plan import Replicate, model_id
from study.replay.retraining import Replay, replay
from study.stages.followup import selected
from study.store.contents import Contents
from study.trainers.resume import read_tensors, to_bytes

UNASKED_SECONDS = 120  # of recorded training. A clone has no weights at all, and may not want hours of it.


def restore_weights(contents: Contents, data: Path, device: torch.device, *, always: bool = False) -> None:
    """Retrains the lost models of follow-ups. Unless `always`, it does so only if quick and exact."""
    store = contents.store
    lost = sorted(model for model in _subjects(contents) if not store.weights_path(model).exists())
    if not lost:
        return
    index = contents.index
    seconds = index.loc[index["current"] & index["id"].isin(map(_run_of, lost)), "seconds"].sum()
    has_device = device.type == "cpu" or torch.cuda.is_available()  # a cluster's login node has no GPU
    retrain = has_device and os.access(store.root, os.W_OK)
    if retrain and not always:
        retrain = seconds <= UNASKED_SECONDS and not departures(contents.locks[-1], device)

    named = f"{len(lost):,} selected runs have no weights in {store.weights}, such as {lost[0]}"
    if not retrain:
        say(f"{named}. No result needs them; `girm run --repair` retrains them all, and `girm replay` one.")
        return
    say(f"{named}; retraining them")
    for model, _, found in _retrain(contents, lost, data, device):
        if found.differences:
            say(f"run {model} does not retrain to its record here, so its weights are not kept")


def weights_of(
    contents: Contents, models: Collection[str], data: Path, device: torch.device
) -> tuple[dict[str, Weights], set[str]]:
    """The weights by `Run.model_id`, read or retrained, and the models that are not quite as recorded."""
    weights = {}
    for model in models:
        if stored := read_tensors(contents.store.weights_path(model)):
            weights[model] = stored
    lost = sorted(set(models) - set(weights))
    inexact = set()
    if lost:
        say(f"the store lacks the weights of {', '.join(lost)}; retraining")
    for model, retrained, found in _retrain(contents, lost, data, device):
        weights[model] = retrained
        if found.contradicts:
            raise RunError(f"run {model} does not retrain to its record. `girm replay` shows how it differs.")
        if found.differences:
            inexact.add(model)
            causes = "; ".join(found.departures)
            say(f"warning: run {model} retrains to another model than the recorded one: {causes}")
    return weights, inexact


def _retrain(
    contents: Contents, models: Collection[str], data: Path, device: torch.device
) -> Iterator[tuple[str, Weights, Replay]]:
    """Only weights that give the recorded metrics exactly are kept in the store."""
    store = contents.store
    with tempfile.TemporaryDirectory(prefix="girm-weights-") as folder:
        files = {model: Path(folder, model) for model in models}
        for found in replay(contents, sorted({*map(_run_of, models)}), data, device, weights=files.get):
            own = [model for model in models if _run_of(model) == found.record.id]
            for model in own:
                weights = read_tensors(files[model]) or {}
                files[model].unlink()
                if not found.differences and os.access(store.root, os.W_OK):
                    write_whole(store.weights_path(model), to_bytes(weights), replace=True)
                yield model, weights, found


def _subjects(contents: Contents) -> set[str]:
    """The models that the follow-ups kept, which the records of their stages name."""
    index = contents.index
    of_a_model = index["current"] & (index["subject"] != "")
    with_checkpoints = [e.name for e in contents.protocol.experiments if e.evaluation.earlier]
    may_be_earlier = index["experiment"].isin(with_checkpoints)
    models = set(index.loc[of_a_model & ~may_be_earlier, "subject"])
    for record in contents.records(of_a_model & may_be_earlier):  # the index names no checkpoint
        models.add(model_id(record.subject, record.details.get("checkpoint")))
    with_stages = set(index.loc[of_a_model, "unit"])
    for replicate in contents.replicates:
        if replicate.experiment.script:  # it keeps its own weights
            continue
        if replicate.followup_id not in with_stages and contents.is_complete(replicate):
            models.update(_selected(contents, replicate))
    return models


def _selected(contents: Contents, replicate: Replicate) -> list[str]:
    """Selects again, for a replicate that ran no stage."""
    records = contents.records(contents.index["id"].isin([run.id for run in replicate.runs]))
    return list(selected(replicate, {one.id: one.metrics for one in records if one.status == "done"}))


def _run_of(model: str) -> str:
    return model.partition(".")[0]
