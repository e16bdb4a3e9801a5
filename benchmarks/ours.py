"""Times the runner on all of a workload's runs, in worker processes as `girm run` does."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from study.execution.base import Scheduler
from study.execution.forkserver import start_forkserver
from study.execution.share import Share
from study.execution.task import Task
from study.execution.units import shape, units
from study.execution.worker import Worker
from study.invariance.adaptation import Mode, Problem
from study.invariance.mechanisms.adapter import Adapter
from study.invariance.stages import Sda
from study.networks.nested import map_tensors
from study.protocol import plan
from study.protocol.plan import Replicate, Run
from study.protocol.schema import Protocol
from study.run import run as run_study
from study.store.folder import Store
from study.trainers.loaded import Loaded
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.stacked.warmup import Warmup

_process: dict[str, Any] = {}


@dataclass(frozen=True)
class Timing:
    steady: float  # seconds of training alone, divided among the workers
    whole: float  # from starting the workers until the last shard is written
    peak_bytes: int  # of all workers: resident on a CPU, allocated on a GPU
    fallbacks: list[str]


@dataclass(frozen=True)
class _Timed(Scheduler):
    """Runs a workload's timed part alone: the search without its follow-up, or for `sda` the adaptations."""

    timings: list[Timing] = field(default_factory=list)

    def start(self) -> None:
        """Starting the workers is timed too."""

    def execute(
        self, store: Store, data: Path, device: torch.device, share: Share, deadline: float | None
    ) -> None:
        lock = store.lock()
        workers = self.workers or 1
        replicates = plan.replicates(lock.protocol)
        name = lock.protocol.experiments[0].name
        if name == "sda":
            work = _adapt
            tasks = [Task(name, replicate.index) for replicate in replicates]
        else:
            found = [unit for replicate in replicates for unit in units(replicate, lock.execution)]
            work = _search
            tasks = [Task(name, u.replicate.index, u.trials, frozenset(r.id for r in u.runs)) for u in found]
        started = time.perf_counter()
        with ProcessPoolExecutor(
            workers, start_forkserver(self.device), _start, (store, data, device)
        ) as executor:
            seconds, peaks, fallbacks = zip(*executor.map(work, tasks), strict=True)
            whole = time.perf_counter() - started
        noted = sorted(set().union(*fallbacks))
        self.timings.append(Timing(sum(seconds) / workers, whole, max(peaks) * workers, noted))


def measure(protocol: Protocol, store: Store, data: Path, device: torch.device, workers: int) -> Timing:
    """Time a protocol that has one experiment."""
    scheduler = _Timed(str(device), workers)
    run_study(protocol, protocol.profile, store, data, scheduler)
    return scheduler.timings[0]


def _start(store: Store, data: Path, device: torch.device) -> None:
    _process["worker"] = Worker(store.lock(), store, data, device)


def _peak() -> int:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _search(task: Task) -> tuple[float, int, set[str]]:
    records = _process["worker"].run(task, lambda: False, lambda _: None)
    if failed := [record.message for record in records if record.status == "failed"]:
        raise RuntimeError(failed[0])
    fallbacks = {text for record in records for text in record.details["fallbacks"]}
    return sum(record.details["seconds"]["train"] for record in records), _peak(), fallbacks


def _adapt(task: Task) -> tuple[float, int, set[str]]:
    worker = _process["worker"]
    experiment = worker.lock.protocol.experiment(task.experiment)
    replicate = Replicate(worker.lock.protocol, experiment, task.replicate)
    loaded = worker.workspace.load(replicate)
    device = worker.workspace.device
    seconds = 0.0
    for problem in _adaptations(loaded, device):
        started = time.perf_counter()
        alpha = problem.fit(Mode(fused=True))
        next(iter(alpha.values())).sum().item()
        seconds += time.perf_counter() - started
        problem.score(alpha, experiment.evaluation.max_samples)
    return seconds, _peak(), set()


def _adaptations(loaded: Loaded, device: torch.device) -> list[Problem]:
    run = loaded.replicate.runs[0]
    network = loaded.network(run)
    model = {name: weight.to(device) for name, weight in network.initialise(run.key).items()}
    return [
        Problem(network, Adapter(name, network), model, loaded.draw, loaded.experiment.adaptation)
        for name in Sda.mechanisms(loaded.experiment)
    ]


def flops(replicates: list[Replicate], data: Path) -> float:
    """The operations of the matrix products and convolutions that the runner's training needs.

    They are counted on the CPU: a CUDA graph's would be counted for its warm-up, and never for a replay.
    """
    loaded = Loaded(replicates[0], data, torch.device("cpu"))
    experiment = loaded.experiment
    if experiment.name == "sda":
        with FlopCounterMode(display=False) as counter:
            for problem in _adaptations(loaded, loaded.device):
                problem.fit(Mode())
        return counter.get_total_flops() * len(replicates)

    def one_step(run: Run) -> int:
        method = loaded.method_of(run)
        stack = Stack(method, loaded.rows_of(method), [Segment(run, (1,))])
        arguments = map_tensors(lambda tensor: tensor.to("meta"), stack.arguments())
        with FlopCounterMode(display=False) as counter:
            stack.update(arguments)
        return counter.get_total_flops()

    runs = [run for replicate in replicates for run in replicate.runs]
    examples = {(shape(experiment, run), run.arm.name): run for run in runs}
    step = {key: one_step(run) for key, run in examples.items()}
    warmup = Warmup(loaded.replicate)
    return sum(step[shape(experiment, run), run.arm.name] * (run.steps - warmup.start(run)) for run in runs)
