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
from study.store.lock import ExecutionStrategy
from study.trainers.checkpoint import Checkpoint
from study.trainers.stacked import acceleration, schedule
from study.trainers.stacked.batches import Pool
from study.trainers.stacked.stack import Segment, Stack

STREAMS = 8  # captured stacks that share a GPU at a time
BURST_SECONDS = 0.05  # a stack runs about this long between looks at the clock
MAX_BURST = 16


@dataclass
class Job:
    """A stack to train. Its results are tensors by name, as `model` and `curve` read them."""

    name: str  # unique within a checkpoint
    method: Method
    pool: Pool
    segments: Sequence[Segment]
    strategy: ExecutionStrategy
    recipe: str  # see `acceleration.compile_`
    observe: Callable[[Weights], Tensor] | None = None  # weights [S, ...] -> [S, k], for the curve
    curve_points: int = 1
    results: Weights = field(default_factory=dict)
    fallbacks: set[str] = field(default_factory=set)
    preparation: float = 0.0  # seconds spent compiling and capturing

    def model(self, segment: int, step: int) -> Weights:
        prefix = f"model/{segment}/{step}/"
        return {name.removeprefix(prefix): t for name, t in self.results.items() if name.startswith(prefix)}

    def last_penalty(self, segment: int) -> float:
        return float(self.results[f"penalty/{segment}"])

    def curve(self, segment: int) -> list[list[float]]:
        """Rows of the step, what `observe` gave, and the penalty."""
        prefix = f"curve/{segment}/"
        points = {int(n.removeprefix(prefix)): t for n, t in self.results.items() if n.startswith(prefix)}
        return [[step, *points[step].tolist()] for step in sorted(points)]


def train(jobs: Sequence[Job], checkpoint: Checkpoint) -> None:
    """Fill each job's `results`. Captured stacks overlap on streams; others run one after another."""
    width = STREAMS if all(job.strategy.graph for job in jobs) else 1
    for first in range(0, len(jobs), width):
        lanes = {_advance(job, checkpoint): _stream(job) for job in jobs[first : first + width]}
        streams = [stream for stream in lanes.values() if stream is not None]
        try:
            while lanes:
                for lane, stream in list(lanes.items()):
                    with nullcontext() if stream is None else torch.cuda.stream(stream):
                        if next(lane, None) is None:
                            del lanes[lane]
                checkpoint.tick()
        finally:
            checkpoint.live.clear()
            for stream in streams:
                stream.synchronize()


def _stream(job: Job) -> torch.cuda.Stream | None:
    if not job.strategy.graph or job.pool.y.device.type != "cuda":
        return None
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    return stream


def _advance(job: Job, checkpoint: Checkpoint) -> Iterator[bool]:
    """Train one job, yielding whenever its state could be saved."""
    if job.name in checkpoint.pieces:
        job.results = _on_device(checkpoint.pieces[job.name], job)
        return
    # Longest first, so that those still running are always the front of the stack.
    order = sorted(range(len(job.segments)), key=lambda i: -job.segments[i].length)
    stack = Stack(job.method, job.pool, [job.segments[i] for i in order])
    events = _events(job, stack, order)
    # A compiled or captured step has one shape, so there finished runs idle on, unread.
    shrinks = not (job.strategy.compile or job.strategy.graph)
    state, under_way = f"{job.name}/state", f"{job.name}/results"
    if state in checkpoint.pieces:
        saved, job.results = (
            checkpoint.pieces.pop(state),
            _on_device(checkpoint.pieces.pop(under_way, {}), job),
        )
        stack.shrink_(len(saved["flat"]))
        stack.restore_(saved)
        stack.iteration = int(saved["counter"])
        events = {iteration: due for iteration, due in events.items() if iteration > stack.iteration}
    started = time.perf_counter()
    step = _stepper(job, stack) if stack.segments[0].length else stack.step_
    job.preparation = time.perf_counter() - started
    checkpoint.live |= {state: stack.changing, under_way: lambda: job.results}
    burst = 1
    for iteration in sorted(events):
        running = sum(segment.length > stack.iteration for segment in stack.segments)
        while stack.iteration < iteration:
            started, count = time.perf_counter(), min(burst, iteration - stack.iteration)
            for _ in range(count):
                step()
                stack.iteration += 1
            burst = max(1, min(MAX_BURST, int(BURST_SECONDS * count / (time.perf_counter() - started))))
            checkpoint.advance(count * running)
            if stack.iteration < iteration:
                yield True
        for event in events[iteration]:
            event()
        running = sum(segment.length > iteration for segment in stack.segments)
        if shrinks and 0 < running < len(stack):
            stack.shrink_(running)
        yield True
    del checkpoint.live[state], checkpoint.live[under_way]
    checkpoint.pieces[job.name] = job.results


def _on_device(results: Weights, job: Job) -> Weights:
    """A checkpoint is read onto the CPU."""
    return {name: tensor.to(job.pool.y.device) for name, tensor in results.items()}


def _stepper(job: Job, stack: Stack) -> Callable[[], None]:
    if job.strategy.compile and (fallback := acceleration.compile_(stack, job.recipe)):
        job.fallbacks.add(fallback)
    if job.strategy.graph and stack.device.type == "cuda":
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
        for position, segment in enumerate(stack.segments):
            if stack.iteration <= segment.length:
                job.results[f"curve/{order[position]}/{segment.start + stack.iteration}"] = points[
                    position
                ].clone()

    for position, segment in enumerate(stack.segments):
        for step in set(segment.stops):
            events[step - segment.start].append(keep(position, step))
        if segment.start < schedule.reset_step(segment.run) < max(segment.stops):
            events[schedule.reset_step(segment.run) - segment.start].append(reset(position))
    if job.observe:
        interval = -(-stack.segments[0].run.steps // job.curve_points)
        for iteration in range(interval, stack.segments[0].length + 1, interval):
            events[iteration].append(observe)
    return events
