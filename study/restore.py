"""Retrains the selected runs whose weights have gone from a store."""

import os
from pathlib import Path

import torch

from study.errors import say
from study.machine import departures
from study.replay import replay
from study.store.contents import Contents
from study.store.folder import Store

UNASKED_SECONDS = 120  # of recorded training. A clone has no weights at all, and may not want hours of it.


def restore_weights(store: Store, data: Path, device: torch.device, *, always: bool = False) -> None:
    """Only weights that give the recorded metrics exactly are kept."""
    contents = Contents(store)
    index = contents.index
    selected = set(index.loc[index["current"], "subject"]) - {""}
    lost = sorted(run for run in selected if not store.weights_path(run).exists())
    if not lost:
        return
    named = f"{len(lost):,} selected runs have no weights in {store.weights}, such as {lost[0]}"
    cheap = index.loc[index["current"] & index["id"].isin(lost), "seconds"].sum() <= UNASKED_SECONDS
    here = device.type == "cpu" or torch.cuda.is_available()  # a cluster's login node has no GPU
    possible = here and os.access(store.root, os.W_OK)
    if not (possible and (always or (cheap and not departures(contents.locks[-1], device)))):
        say(f"{named}. No result needs them; `girm run --repair` retrains them all, and `girm replay` one.")
        return
    say(f"{named}; retraining them")
    for found in replay(contents, lost, data, device, weights=store.weights_path):
        if found.differences:
            store.weights_path(found.record.id).unlink()
            say(f"run {found.record.id} does not retrain to its record here, so its weights are not kept")
