"""Drives stacks to their ends: optimiser resets, curves, kept weights, saved states and streams."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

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
from study.trainers.stacked.graphs import STREAMS
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.stacked.stepping import stepper

BURST_SECONDS = 0.05  # a stack runs about this long between looks at the clock
MAX_BURST = 16

Event = Callable[[], None]


@dataclass
class Job:
    """A stack to train. Its results are tensors by name, as `model` and `curve` read them."""

    name: str  # unique within a `ResumeState`
    method: Method
    rows: TrainingRows
    segments: Sequence[Segment]
    stacking: Stacking
    recipe: str  # see `compilation.compile_`
    observe: Callable[[Weights], Tensor] | None = None  # weights [S, ...] -> [S, k], for the curve
    curve_points: int = 1
    until: int | None = None  # the number of steps after which to stop, if before the segments end
    step_type: type[Step] = Step
    arm: str = ""  # the name of the arm that it trains for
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
    streams = [_stream(job, number) for number, job in enumerate(jobs)]
    turns = {number: _advance(job, resume, longest) for number, job in enumerate(jobs)}
    try:
        while turns:
            for number, steps in list(turns.items()):
                stream = streams[number]
                # Single steps run none of a plugin's code, and are too short to report each.
                resume.working_on("" if single_steps else jobs[number].arm)
                with nullcontext() if stream is None else torch.cuda.stream(stream):
                    if next(steps, None) is None:
                        del turns[number]
            resume.tick()
    finally:
        resume.live.clear()
        for stream in streams:
            if stream is not None:
                stream.synchronize()


def _stream(job: Job, number: int) -> torch.cuda.Stream | None:
    device = job.rows.y.device
    return graphs.stream(device, number) if job.stacking.graph and device.type == "cuda" else None


def _advance(job: Job, resume: ResumeState, longest_burst: int) -> Iterator[bool]:
    """Train one job, yielding whenever its state could be saved."""
    if job.name in resume.pieces:
        job.results = _on_device(resume.pieces[job.name], job)
        return
    # Longest first, so that those still running are always the front of the stack.
    order = sorted(range(len(job.segments)), key=lambda i: -job.segments[i].length)
    stack = Stack(job.method, job.rows, [job.segments[i] for i in order], job.step_type)
    events = _events(job, stack, order, resume)
    # A compiled or captured step has one shape, so there finished runs idle on, unread.
    shrinks = not (job.stacking.compile or job.stacking.graph)
    state_piece = f"{job.name}/state"
    results_piece = f"{job.name}/results"
    if state_piece in resume.pieces:
        saved = resume.pieces.pop(state_piece)
        job.results = _on_device(resume.pieces.pop(results_piece, {}), job)
        stack.shrink_(len(saved["flat"]))
        stack.restore_(saved)
        stack.iteration = int(saved["counter"])
        events = {iteration: due for iteration, due in events.items() if iteration > stack.iteration}
    started = now(stack.device)
    tracing_seconds = fusion.fuse_(stack, job.recipe).tracing_seconds if job.stacking.fused else []
    step = _stepper(job, stack) if stack.iteration < max(events, default=0) else stack.step_
    job.preparation = now(stack.device) - started
    resume.live |= {state_piece: stack.changing, results_piece: lambda: job.results}
    burst = 0  # the steps between two looks at the clock
    for iteration in sorted(events):
        running = sum(segment.length > stack.iteration for segment in stack.segments)
        while stack.iteration < iteration:
            # This waits for the last burst, so a GPU's queue never holds more than a stop can wait for.
            previous, started = started, now(stack.device)
            steps_a_second = burst / (started - previous + 1e-9)
            burst = max(
                1, min(int(BURST_SECONDS * steps_a_second), longest_burst, iteration - stack.iteration)
            )
            for _ in range(burst):
                step()
                stack.iteration += 1
            resume.advance(burst * running)
            if stack.iteration < iteration:
                yield True
        for event in events[iteration]:
            event()
        running = sum(segment.length > iteration for segment in stack.segments)
        if shrinks and 0 < running < len(stack):
            stack.shrink_(running)
        yield True
    job.preparation += sum(tracing_seconds)
    del resume.live[state_piece], resume.live[results_piece]
    resume.pieces[job.name] = job.results


def _on_device(results: Weights, job: Job) -> Weights:
    """Move saved results, which are read onto the CPU, to the job's device."""
    return {name: tensor.to(job.rows.y.device) for name, tensor in results.items()}


def _stepper(job: Job, stack: Stack) -> Callable[[], None]:
    if job.stacking.compile and not compilation.compile_(stack, job.recipe):
        job.results[f"fallback/{NOT_COMPILED}"] = torch.ones(1)
    graph = job.stacking.graph and stack.device.type == "cuda"
    step, captured = stepper(stack, graph)
    if graph and not captured:
        job.results[f"fallback/{NOT_CAPTURED}"] = torch.ones(1)
    return step


def _events(job: Job, stack: Stack, order: list[int], resume: ResumeState) -> dict[int, list[Event]]:
    """What to do after so many iterations. `order` gives the job's segment at each position of the stack."""
    events: dict[int, list[Event]] = defaultdict(list)

    def keep(position: int, step: int) -> None:
        for name, weight in stack.weights().items():
            job.results[f"model/{order[position]}/{step}/{name}"] = weight[position].clone()
        job.results[f"penalty/{order[position]}"] = stack.last_penalty[position].clone()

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
            events[step - segment.start].append(partial(keep, position, step))
        reset = schedule.reset_step(segment.run)
        if segment.start < reset < max(segment.stops):
            events[reset - segment.start].append(partial(stack.reset_optimiser_, position))
    if job.observe:
        interval = math.ceil(stack.segments[0].run.steps / job.curve_points)
        for iteration in range(interval, stack.segments[0].length + 1, interval):
            events[iteration].append(observe)
    return {at: due for at, due in events.items() if job.until is None or at <= job.until}
