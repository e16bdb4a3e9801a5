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
from study.protocol.plan import model_id
from study.replay.retraining import Replay, replay
from study.store.contents import Contents
from study.store.folder import Store
from study.trainers.resume import read_tensors, to_bytes

UNASKED_SECONDS = 120  # of recorded training. A clone has no weights at all, and may not want hours of it.


def restore_weights(store: Store, data: Path, device: torch.device, *, always: bool = False) -> None:
    """Of the models that a follow-up worked on."""
    contents = Contents(store)
    index = contents.index
    lost = sorted(model for model in _subjects(contents) if not store.weights_path(model).exists())
    if not lost:
        return
    named = f"{len(lost):,} selected runs have no weights in {store.weights}, such as {lost[0]}"
    cheap = (
        index.loc[index["current"] & index["id"].isin(map(_run_of, lost)), "seconds"].sum() <= UNASKED_SECONDS
    )
    here = device.type == "cpu" or torch.cuda.is_available()  # a cluster's login node has no GPU
    cheap = cheap and not (store.root / "merged").exists()  # an archive leaves the weights behind
    possible = here and os.access(store.root, os.W_OK)
    if not (possible and (always or (cheap and not departures(contents.locks[-1], device)))):
        say(f"{named}. No result needs them; `girm run --repair` retrains them all, and `girm replay` one.")
        return
    say(f"{named}; retraining them")
    for model, _, found in _retrain(contents, lost, data, device):
        if found.differences:
            say(f"run {model} does not retrain to its record here, so its weights are not kept")


def weights_of(
    contents: Contents, models: Collection[str], data: Path, device: torch.device
) -> tuple[dict[str, Weights], set[str]]:
    """By `Run.model_id`, from the store or retrained; and the models that are not quite the recorded ones."""
    weights = {model: held for model in models if (held := read_tensors(contents.store.weights_path(model)))}
    lost, inexact = sorted(set(models) - set(weights)), set()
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
            for model in (model for model in models if _run_of(model) == found.record.id):
                weights = read_tensors(files[model]) or {}
                files[model].unlink()
                if not found.differences and os.access(store.root, os.W_OK):
                    write_whole(store.weights_path(model), to_bytes(weights), replace=True)
                yield model, weights, found


def _subjects(contents: Contents) -> set[str]:
    """Only the records themselves name a checkpoint, so they are read only where there can be one."""
    index = contents.index
    about = index["current"] & (index["subject"] != "")
    several = index["experiment"].isin(
        [e.name for e in contents.protocol.experiments if e.evaluation.earlier]
    )
    checkpoints = {(r.subject, r.details.get("checkpoint")) for r in contents.records(about & several)}
    return {*index.loc[about & ~several, "subject"], *(model_id(run, k) for run, k in checkpoints)}


def _run_of(model: str) -> str:
    return model.partition(".")[0]
