"""Drives stacks to their ends: optimiser resets, curves, kept weights, checkpoints and streams."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor

from study.devices.timing import now
from study.methods.base import Method
from study.methods.step import Step
from study.networks.base import Weights
from study.store.lock import Stacking
from study.trainers.base import NOT_CAPTURED, NOT_COMPILED
from study.trainers.batches import TrainingRows
from study.trainers.resume import ResumeState, under
from study.trainers.stacked import compilation, fusion, graphs, schedule
from study.trainers.stacked.by_environment import StepByEnvironment
from study.trainers.stacked.graphs import STREAMS
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.stacked.stepping import stepper

BURST_SECONDS = 0.05  # a stack runs about this long between looks at the clock
MAX_BURST = 16


@dataclass
class Job:
    """A stack to train. Its results are tensors by name, as `model` and `curve` read them."""

    name: str  # unique within a checkpoint
    method: Method
    pool: TrainingRows
    segments: Sequence[Segment]
    stacking: Stacking
    recipe: str  # see `compilation.compile_`
    observe: Callable[[Weights], Tensor] | None = None  # weights [S, ...] -> [S, k], for the curve
    curve_points: int = 1
    until: int | None = None  # the number of steps after which to stop, if before the segments end
    by_environment: bool = False
    arm: str = ""  # that it trains for
    results: Weights = field(default_factory=dict)
    preparation: float = 0.0  # seconds spent tracing, compiling and capturing

    @property
    def fallbacks(self) -> frozenset[str]:
        return frozenset(under("fallback/", self.results))

    def model(self, segment: int, step: int) -> Weights:
        return under(f"model/{segment}/{step}/", self.results)

    def last_penalty(self, segment: int) -> float:
        return float(self.results[f"penalty/{segment}"])

    def curve(self, segment: int) -> list[list[float]]:
        """Rows of the step, what `observe` gave, and the penalty."""
        prefix = f"curve/{segment}/"
        points = {int(n.removeprefix(prefix)): t for n, t in self.results.items() if n.startswith(prefix)}
        return [[step, *points[step].tolist()] for step in sorted(points)]


def train(jobs: Sequence[Job], resume: ResumeState) -> None:
    """Fill the `results` of up to `STREAMS` jobs. They take turns, and captured ones overlap on a GPU."""
    assert len(jobs) <= STREAMS
    # Fused ones go step by step, so that they can share each batch.
    single_steps = len(jobs) > 1 and jobs[0].stacking.fused
    longest = 1 if single_steps else MAX_BURST
    turns = {_advance(job, resume, longest): (job, _stream(job, n)) for n, job in enumerate(jobs)}
    streams = [stream for _, stream in turns.values() if stream is not None]
    try:
        while turns:
            for steps, (job, stream) in list(turns.items()):
                # Single steps run none of a plugin's code, and are too short to report each.
                resume.working_on("" if single_steps else job.arm)
                with nullcontext() if stream is None else torch.cuda.stream(stream):
                    if next(steps, None) is None:
                        del turns[steps]
            resume.tick()
    finally:
        resume.live.clear()
        for stream in streams:
            stream.synchronize()


def _stream(job: Job, number: int) -> torch.cuda.Stream | None:
    device = job.pool.y.device
    return graphs.stream(device, number) if job.stacking.graph and device.type == "cuda" else None


def _advance(job: Job, resume: ResumeState, longest_burst: int) -> Iterator[bool]:
    """Train one job, yielding whenever its state could be saved."""
    if job.name in resume.pieces:
        job.results = _on_device(resume.pieces[job.name], job)
        return
    # Longest first, so that those still running are always the front of the stack.
    order = sorted(range(len(job.segments)), key=lambda i: -job.segments[i].length)
    kind = StepByEnvironment if job.by_environment else Step
    stack = Stack(job.method, job.pool, [job.segments[i] for i in order], kind)
    events = _events(job, stack, order, resume)
    # A compiled or captured step has one shape, so there finished runs idle on, unread.
    shrinks = not (job.stacking.compile or job.stacking.graph)
    state, under_way = f"{job.name}/state", f"{job.name}/results"
    saved, results = resume.pieces.pop(state, None), resume.pieces.pop(under_way, {})
    if saved and saved["flat"].shape[1] == stack.flat.shape[1]:  # else it has another release's layout
        job.results = _on_device(results, job)
        stack.shrink_(len(saved["flat"]))
        stack.restore_(saved)
        stack.iteration = int(saved["counter"])
        events = {iteration: due for iteration, due in events.items() if iteration > stack.iteration}
    started = now(stack.device)
    tracing = fusion.fuse_(stack, job.recipe).tracing if job.stacking.fused else []
    step = _stepper(job, stack) if stack.iteration < max(events, default=0) else stack.step_
    job.preparation = now(stack.device) - started
    resume.live |= {state: stack.changing, under_way: lambda: job.results}
    count = 0
    for iteration in sorted(events):
        running = sum(segment.length > stack.iteration for segment in stack.segments)
        while stack.iteration < iteration:
            # This waits for the last burst, so a GPU's queue never holds more than a stop can wait for.
            last, started = started, now(stack.device)
            burst = max(1, min(longest_burst, int(BURST_SECONDS * count / (started - last + 1e-9))))
            count = min(burst, iteration - stack.iteration)
            for _ in range(count):
                step()
                stack.iteration += 1
            resume.advance(count * running)
            if stack.iteration < iteration:
                yield True
        for event in events[iteration]:
            event()
        running = sum(segment.length > iteration for segment in stack.segments)
        if shrinks and 0 < running < len(stack):
            stack.shrink_(running)
        yield True
    job.preparation += sum(tracing)
    del resume.live[state], resume.live[under_way]
    resume.pieces[job.name] = job.results


def _on_device(results: Weights, job: Job) -> Weights:
    """A checkpoint is read onto the CPU."""
    return {name: tensor.to(job.pool.y.device) for name, tensor in results.items()}


def _stepper(job: Job, stack: Stack) -> Callable[[], None]:
    if job.stacking.compile and not compilation.compile_(stack, job.recipe):
        job.results[f"fallback/{NOT_COMPILED}"] = torch.ones(1)
    graph = job.stacking.graph and stack.device.type == "cuda"
    step, captured = stepper(stack, graph)
    if graph and not captured:
        job.results[f"fallback/{NOT_CAPTURED}"] = torch.ones(1)
    return step


def _events(
    job: Job, stack: Stack, order: list[int], resume: ResumeState
) -> dict[int, list[Callable[[], None]]]:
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
                step = segment.start + stack.iteration
                job.results[f"curve/{order[position]}/{step}"] = points[position].clone()
                if resume.watch:
                    resume.watch([step, *points[position].tolist()])

    for position, segment in enumerate(stack.segments):
        for step in set(segment.stops):
            events[step - segment.start].append(keep(position, step))
        if segment.start < schedule.reset_step(segment.run) < max(segment.stops):
            events[schedule.reset_step(segment.run) - segment.start].append(reset(position))
    if job.observe:
        interval = -(-stack.segments[0].run.steps // job.curve_points)
        for iteration in range(interval, stack.segments[0].length + 1, interval):
            events[iteration].append(observe)
    return {at: due for at, due in events.items() if job.until is None or at <= job.until}
