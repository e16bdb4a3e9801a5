"""The seconds of one step of each arm, as a worker takes it.

`python -m benchmarks.steps PROTOCOL PROFILE [--steps N]` uses the first trial of the first experiment.
"""

import argparse
import json
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from statistics import median

from girm.folders import data_folder
from study.data.resolved import data_set
from study.devices import find_device, tune_process
from study.devices.timing import now
from study.protocol import plan
from study.protocol.resolution.resolve import load_protocol
from study.trainers.loaded import Loaded
from study.trainers.stacked import fusion, graphs
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.stacked.stepping import stepper


def step_seconds(loaded: Loaded, run: plan.Run, steps: int) -> float:
    method = loaded.method_of(run)
    ends = []
    stack = Stack(method, loaded.rows_of(method), [Segment(run, (steps + 1,))])
    if loaded.device.type == "cpu":
        fusion.fuse_(stack, run.id)
    graph = loaded.device.type == "cuda" and (stack.network.capturable or stack.network.training_capturable)
    with graphs.on_stream(loaded.device) if graph else nullcontext():
        step, _ = stepper(stack, graph)
        for _ in range(steps + 1):
            step()
            ends.append(now(loaded.device))
    return median(b - a for a, b in pairwise(ends))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol", type=Path)
    parser.add_argument("profile")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--data", type=Path)
    given = parser.parse_args()
    tune_process(1)
    data = data_folder(given.data)
    replicate = plan.replicates(load_protocol(given.protocol, given.profile, data))[0]
    data_set(replicate.experiment).prepare(data)
    loaded = Loaded(replicate, data, find_device(given.device))
    runs = replicate.runs
    print(json.dumps({run.arm.name: step_seconds(loaded, run, given.steps) for run in runs if not run.trial}))


if __name__ == "__main__":
    main()
