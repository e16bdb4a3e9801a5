"""Whether reading a batch from the disk overlaps the step. It needs no GPU, and no data.

python -m benchmarks.feeding [--steps N]

Each row prints a line of JSON, in milliseconds a step. In `waiting` the step sleeps, as the host does while a
GPU works. In `computing` it multiplies matrices on one core, so the readers need another. `slow disk`
computes too, and each environment's read first waits 3 ms, as on a network's file system.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from study.data.base import Draw, Environment, Part
from study.data.io.decoded import DiskRows
from study.devices import tune_process
from study.trainers import batches

SHAPE = (3, 224, 224)
ROWS = 400
BATCH = 32
ENVIRONMENTS = 3
KEY = ("feeding",)


def delayed(rows: np.ndarray) -> np.ndarray:
    time.sleep(0.003)
    return rows


def on_disk(folder: Path, convert: Callable[[np.ndarray], np.ndarray]) -> batches.TrainingRows:
    environments = []
    labels = torch.zeros(ROWS, dtype=torch.int64)
    for e in range(ENVIRONMENTS):
        path = folder / f"{e}.npy"
        np.save(path, np.full((ROWS, *SHAPE), e, np.uint8))
        part = Part(DiskRows(np.load(path, mmap_mode="r"), np.arange(ROWS), convert), labels, labels)
        environments.append(Environment(str(e), part, part, part))
    return batches.TrainingRows(Draw(environments, [], 2))


def milliseconds(training: batches.TrainingRows, step: Callable[[], object], steps: int) -> dict[str, float]:
    slots = torch.from_numpy(batches.slots(KEY, [e.name for e in training.draw.training], BATCH))[None]
    feed = training.feed(slots, torch.from_numpy(batches.multipliers(KEY, steps))[:, None], None)
    assert feed
    loops: dict[str, Callable[[int], object]] = {
        "reading": lambda number: feed.read(number, None),
        "step": lambda number: step(),
        "in_turn": lambda number: (feed.read(number, None), step()),
        "read_ahead": lambda number: (feed(number), step()),
    }
    found = {}
    for name, work in loops.items():
        ends = []
        for number in range(steps):
            work(number)
            ends.append(time.perf_counter())
        found[name] = round(1000 * float(np.median(np.diff(ends))), 1)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps
    if steps < 2:
        parser.error("--steps: expected at least 2")
    tune_process(1)
    matrix = torch.ones(800, 800)
    multiply = partial(torch.mm, matrix, matrix)
    rows: dict[str, tuple[Callable[[], object], Callable[[np.ndarray], np.ndarray]]] = {
        "waiting": (partial(time.sleep, 0.01), np.asarray),
        "computing": (multiply, np.asarray),
        "slow disk": (multiply, delayed),
    }
    for name, (step, convert) in rows.items():
        with tempfile.TemporaryDirectory() as scratch:
            training = on_disk(Path(scratch), convert)
            print(json.dumps({"row": name} | milliseconds(training, step, steps)), flush=True)


if __name__ == "__main__":
    main()
