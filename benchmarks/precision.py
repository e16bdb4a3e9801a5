"""What TF32 and bf16 do to speed and to selected accuracies: `python -m benchmarks.precision [PROFILE]`.

The profile's first experiment is searched once for each precision, on the same seeds, with a few arms.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from analysis.evidence.choices import Choices
from analysis.evidence.grid import load
from benchmarks import ours
from benchmarks.throughput import workers
from girm.folders import data_folder, packaged_protocol
from study.devices import find_device
from study.protocol.resolution.resolve import load_protocol
from study.protocol.schema import Protocol
from study.store.contents import Contents
from study.store.folder import Store

ARMS = ("erm", "irmv1", "A1", "A2")


def with_precision(protocol: Protocol, precision: str) -> Protocol:
    experiment = protocol.experiments[0]
    training = experiment.arms[0].training.model_copy(update={"precision": precision})
    arms = [experiment.arm(name).model_copy(update={"training": training}) for name in ARMS]
    return protocol.model_copy(update={"experiments": [experiment.model_copy(update={"arms": arms})]})


def search(protocol: Protocol, data: Path, device: torch.device, store: Store) -> tuple[float, np.ndarray]:
    """The seconds of training, and S1's worst-case accuracies [arms, replicates]."""
    seconds = ours.measure(protocol, store, data, device, workers(device)).steady
    choices = Choices(load(Contents(store), protocol.experiments[0]))
    return seconds, np.array([choices.outcomes(arm, "S1") for arm in ARMS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", nargs="?", default="quick")
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    device = find_device(given.device)
    data = data_folder(None)
    protocol = load_protocol(packaged_protocol(), given.profile, data)
    first = protocol.experiments[0]
    with tempfile.TemporaryDirectory() as scratch:
        found = {
            precision: search(
                with_precision(protocol, precision), data, device, Store(Path(scratch) / precision)
            )
            for precision in ("float32", *(["tf32"] if device.type == "cuda" else []), "bf16")
        }
    seconds, reference = found.pop("float32")
    print(
        json.dumps(
            {"precision": "float32", "accuracy": dict(zip(ARMS, reference.mean(1).round(1), strict=True))}
        )
    )
    for precision, (taken, accuracies) in found.items():
        changes = accuracies - reference
        margins = stats.t.ppf(0.975, first.replicates - 1) * stats.sem(changes, axis=1)
        by_arm = {arm: f"{c.mean():+.1f} ± {m:.1f}" for arm, c, m in zip(ARMS, changes, margins, strict=True)}
        print(
            json.dumps(
                {"precision": precision, "speed": round(seconds / taken, 2), "change": by_arm},
                ensure_ascii=False,
            )
        )


if __name__ == "__main__":
    main()
