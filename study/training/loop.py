"""Drives stacks to their ends: optimiser resets, curves, kept weights, checkpoints and streams."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor

from study.methods.base import Method
from study.networks.base import Weights
from study.store.lock import Tactic
from study.training import acceleration, schedule
from study.training.batches import Pool
from study.training.journal import Journal
from study.training.stack import Leg, Stack

STREAMS = 8  # captured stacks that share a GPU at a time
BURST_SECONDS = 0.05  # a stack runs about this long between looks at the clock
MAX_BURST = 16


@dataclass
class Job:
    """A stack to train. Its results are tensors by name, as `model` and `curve` read them."""

    name: str  # unique within a journal
    method: Method
    pool: Pool
    legs: Sequence[Leg]
    tactic: Tactic
    recipe: str  # see `acceleration.compile_`
    observe: Callable[[Weights], Tensor] | None = None  # weights [S, ...] -> [S, k], for the curve
    curve_points: int = 1
    results: Weights = field(default_factory=dict)
    fallbacks: set[str] = field(default_factory=set)
    preparation: float = 0.0  # seconds spent compiling and capturing

    def model(self, leg: int, step: int) -> Weights:
        prefix = f"model/{leg}/{step}/"
        return {name.removeprefix(prefix): t for name, t in self.results.items() if name.startswith(prefix)}

    def last_penalty(self, leg: int) -> float:
        return float(self.results[f"penalty/{leg}"])

    def curve(self, leg: int) -> list[list[float]]:
        """Rows of the step, what `observe` gave, and the penalty."""
        prefix = f"curve/{leg}/"
        points = {int(n.removeprefix(prefix)): t for n, t in self.results.items() if n.startswith(prefix)}
        return [[step, *points[step].tolist()] for step in sorted(points)]


def train(jobs: Sequence[Job], journal: Journal) -> None:
    """Fill each job's `results`. Captured stacks overlap on streams; others run one after another."""
    width = STREAMS if all(job.tactic.graph for job in jobs) else 1
    for first in range(0, len(jobs), width):
        lanes = {_advance(job, journal): _stream(job) for job in jobs[first : first + width]}
        streams = [stream for stream in lanes.values() if stream is not None]
        try:
            while lanes:
                for lane, stream in list(lanes.items()):
                    with nullcontext() if stream is None else torch.cuda.stream(stream):
                        if next(lane, None) is None:
                            del lanes[lane]
                journal.tick()
        finally:
            journal.live.clear()
            for stream in streams:
                stream.synchronize()


def _stream(job: Job) -> torch.cuda.Stream | None:
    if not job.tactic.graph or job.pool.y.device.type != "cuda":
        return None
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    return stream


def _advance(job: Job, journal: Journal) -> Iterator[bool]:
    """Train one job, yielding whenever its state could be saved."""
    if job.name in journal.pieces:
        job.results = _on_device(journal.pieces[job.name], job)
        return
    # Longest first, so that those still running are always the front of the stack.
    order = sorted(range(len(job.legs)), key=lambda i: -job.legs[i].length)
    stack = Stack(job.method, job.pool, [job.legs[i] for i in order])
    events = _events(job, stack, order)
    # A compiled or captured step has one shape, so there finished runs idle on, unread.
    shrinks = not (job.tactic.compile or job.tactic.graph)
    state, under_way = f"{job.name}/state", f"{job.name}/results"
    if state in journal.pieces:
        saved, job.results = journal.pieces.pop(state), _on_device(journal.pieces.pop(under_way, {}), job)
        stack.shrink_(len(saved["flat"]))
        stack.restore_(saved)
        stack.iteration = int(saved["counter"])
        events = {iteration: due for iteration, due in events.items() if iteration > stack.iteration}
    started = time.perf_counter()
    step = _stepper(job, stack) if stack.legs[0].length else stack.step_
    job.preparation = time.perf_counter() - started
    journal.live |= {state: stack.changing, under_way: lambda: job.results}
    burst = 1
    for iteration in sorted(events):
        running = sum(leg.length > stack.iteration for leg in stack.legs)
        while stack.iteration < iteration:
            started, count = time.perf_counter(), min(burst, iteration - stack.iteration)
            for _ in range(count):
                step()
                stack.iteration += 1
            burst = max(1, min(MAX_BURST, int(BURST_SECONDS * count / (time.perf_counter() - started))))
            journal.advance(count * running)
            if stack.iteration < iteration:
                yield True
        for event in events[iteration]:
            event()
        running = sum(leg.length > iteration for leg in stack.legs)
        if shrinks and 0 < running < len(stack):
            stack.shrink_(running)
        yield True
    del journal.live[state], journal.live[under_way]
    journal.pieces[job.name] = job.results


def _on_device(results: Weights, job: Job) -> Weights:
    """A checkpoint is read onto the CPU."""
    return {name: tensor.to(job.pool.y.device) for name, tensor in results.items()}


def _stepper(job: Job, stack: Stack) -> Callable[[], None]:
    if job.tactic.compile and (fallback := acceleration.compile_(stack, job.recipe)):
        job.fallbacks.add(fallback)
    if job.tactic.graph and stack.device.type == "cuda":
        if replay := acceleration.capture(stack):
            return replay
        job.fallbacks.add(acceleration.NOT_CAPTURED)
    return stack.step_


def _events(job: Job, stack: Stack, order: list[int]) -> dict[int, list[Callable[[], None]]]:
    """What to do after so many iterations. The host knows all of it in advance."""
    events: dict[int, list[Callable[[], None]]] = defaultdict(list)

    def keep(position: int, step: int) -> Callable[[], None]:
        def event() -> None:
            for name, weight in stack.weights().items():
                job.results[f"model/{order[position]}/{step}/{name}"] = weight[position].clone()
            job.results[f"penalty/{order[position]}"] = stack.last_penalty[position].clone()

        return event

    def reset(position: int) -> Callable[[], None]:
        return lambda: stack.reset_optimiser_(position)

    def observe() -> None:
        assert job.observe
        points = torch.cat([job.observe(stack.weights()), stack.last_penalty.unsqueeze(1)], 1)
        for position, leg in enumerate(stack.legs):
            if stack.iteration <= leg.length:
                job.results[f"curve/{order[position]}/{leg.start + stack.iteration}"] = points[
                    position
                ].clone()

    for position, leg in enumerate(stack.legs):
        for step in set(leg.stops):
            events[step - leg.start].append(keep(position, step))
        if leg.start < schedule.reset_step(leg.run) < max(leg.stops):
            events[schedule.reset_step(leg.run) - leg.start].append(reset(position))
    if job.observe:
        interval = -(-stack.legs[0].run.steps // job.curve_points)
        for iteration in range(interval, stack.legs[0].length + 1, interval):
            events[iteration].append(observe)
    return events
