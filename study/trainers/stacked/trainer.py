"""Our trainer: the runs of an arm as one stack, after a warm-up that the arms share."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import takewhile
from statistics import fmean

from torch import Tensor

from study.devices.timing import MAX_CALLS, now, seconds_a_call
from study.methods.step import Step
from study.networks import freezing
from study.networks.base import Network, Weights, stack
from study.protocol.plan import Replicate, Run
from study.protocol.streams import digest
from study.store.lock import Stacking
from study.trainers.base import Fit, Trained, Trainer
from study.trainers.batches import TrainingRows
from study.trainers.resume import under
from study.trainers.stacked import compilation, fusion, graphs, loop
from study.trainers.stacked.by_environment import StepByEnvironment
from study.trainers.stacked.calibration import calibrated
from study.trainers.stacked.loop import Job
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.stacked.stepping import stepper
from study.trainers.stacked.update import OWN
from study.trainers.stacked.warmup import Warmup, own_warmup

TIMED_SECONDS = 0.15
TURNS_UP_TO = 2**20  # weights; all the stacks that take turns are in memory at once


class Stacked(Trainer):
    def network(self, run: Run) -> Network:
        return self.loaded.architecture(run)

    @classmethod
    def steps(cls, replicate: Replicate, runs: Sequence[Run]) -> int:
        warmup = Warmup(replicate)
        total = sum(run.steps - warmup.start(run) for run in runs if run.arm is not warmup.arm)
        if any(warmup.serves(run.arm) for run in runs):
            segments, until = warmup.segments(sorted({run.trial for run in runs}))
            total += sum(min(until, segment.length) for segment in segments)
        return total

    def train(self, fits: Sequence[Fit]) -> Iterator[Trained]:
        if self.low_memory:
            graphs.forget()
            freezing.leave_gpu()
        warmup, shared = Warmup(self.loaded.replicate), None
        served = [fit for fit in fits if fit.arm and warmup.serves(fit.arm)]
        erm = [fit for fit in served if fit.arm is warmup.arm]
        if served:
            segments, until = warmup.segments([run.trial for run in served[0].runs])
            segments = [replace(each, stops=(*each.stops, *self._earlier(each.run))) for each in segments]
            runs = [segment.run for segment in segments]
            shared = self._job(Fit(self.loaded.method_of(runs[0]), runs), segments, until)
            shared.arm = (erm or served)[0].runs[0].arm.name
            seconds = self._timed([shared])
            yield from (self._trained(fit, shared, seconds, None) for fit in erm)

        others = [fit for fit in fits if fit not in erm]
        while others:
            group = list(takewhile(self._takes_turns, others[: graphs.STREAMS])) or others[:1]
            yield from self._together(group, [shared if fit in served else None for fit in group])
            others = others[len(group) :]

    def _together(self, fits: list[Fit], shared: list[Job | None]) -> Iterator[Trained]:
        """Fits that take turns, each with the warm-up that it shares, if any."""
        started = now(self.loaded.device)
        firsts = [job or self._own_warmup(fit) for fit, job in zip(fits, shared, strict=True)]
        jobs, measured = zip(*map(self._after, fits, firsts), strict=True)
        seconds = (now(self.loaded.device) - started) / len(fits) + self._timed(list(jobs))
        for fit, job, first, common, metrics in zip(fits, jobs, firsts, shared, measured, strict=True):
            yield replace(self._trained(fit, job, seconds, first), metrics=metrics)
            del self.resume.pieces[job.name]
            if first and not common:
                del self.resume.pieces[first.name]

    def _own_warmup(self, fit: Fit) -> Job | None:
        runs = [first for run in fit.runs if fit.arm and (first := own_warmup(run))]
        if not runs:
            return None
        segments = [
            Segment(first, (*(step for step in self._earlier(run) if step < run.switch), run.switch))
            for first, run in zip(runs, fit.runs, strict=True)
        ]
        job = self._job(Fit(self.loaded.method_of(runs[0]), runs), segments)
        job.arm = fit.runs[0].arm.name
        self._timed([job])
        return job

    def _after(self, fit: Fit, first: Job | None) -> tuple[Job, Weights]:
        """The job that goes on from a warm-up, or from nothing, and what was measured at its start."""
        self.resume.working_on(fit.runs[0].arm.name)
        segments, measured = [], dict[str, Tensor]()
        for i, run in enumerate(fit.runs):
            start = run.switch if first else 0
            stops = (*(step for step in self._earlier(run) if fit.arm and step > start), run.steps)
            segments.append(Segment(run, stops, start, first.model(i, start) if first else None))
        if first and fit.runs[0].arm.training.calibration_batches:
            kind = StepByEnvironment if self.low_memory else Step
            segments, measured = calibrated(fit.method, self._pool(fit), segments, kind)
        return self._job(fit, segments), {f"switch/{name}": value for name, value in measured.items()}

    def seconds(self, fits: Sequence[Fit]) -> tuple[float, float]:
        """From a few timed steps of each. On a GPU it is an upper bound, because they do not overlap here."""
        replicate, total = self.loaded.replicate, 0.0
        warmup, experiment = Warmup(replicate), replicate.experiment
        runs = [run for i in range(experiment.replicates) for run in replace(replicate, index=i).runs]
        compiled = [fit for fit in fits if self._strategy(fit).compile]
        compiling, gain = self._compilation(compiled) if compiled else (0.0, 1.0)
        for fit in fits:
            arm, stacking = fit.runs[0].arm, self._strategy(fit)
            shared, size = not fit.name and arm.name in warmup.sharing, stacking.stack_size
            # The warm-up of an arm that stands in for ERM is counted as its own.
            skips = shared and arm is not warmup.source
            steps = fmean(run.steps - run.switch * skips for run in runs if run.arm is arm)
            # A stack of runs that start at different switches is on average about half full.
            stacked = self._rehearsal(fit, (size + 2) // 2 if shared and not stacking.graph else size)
            if stacking.fused:
                fusion.fuse_(stacked, _recipe(fit))
            with graphs.on_stream(stacked.device) if stacking.graph else nullcontext():
                step, _ = stepper(stacked, stacking.graph)
                each = seconds_a_call(step, stacked.device, TIMED_SECONDS) / len(stacked)
                del step  # before the next graph takes its stream
            total += steps * each * (gain if stacking.compile else 1)
        return total, compiling

    def _strategy(self, fit: Fit) -> Stacking:
        stacking = self.stacking
        if (
            self.low_memory or fit.runs[0].arm.network
        ):  # the frozen one was chosen for the experiment's network
            stacking = Stacking(fused=stacking.fused and not self.low_memory)
        # A plugin's step, which is not traced, is compiled instead where the stacking has both.
        fused = stacking.fused and self.loaded.device.type == "cpu"
        fused = fused and (fusion.traceable(fit.method) or not stacking.compile)
        return stacking.model_copy(update={"fused": fused, "compile": stacking.compile and not fused})

    def _takes_turns(self, fit: Fit) -> bool:
        """Graphs overlap on a GPU. On a CPU, small networks spend much of a step on gathering its batch.

        A graph holds its step's activations for as long as it lives, so a ResNet's is alone.
        """
        stacking, network = self._strategy(fit), fit.method.setup.network
        small = stacking.fused and fusion.traceable(fit.method) and network.size.weights <= TURNS_UP_TO
        return (stacking.graph and network.capturable) or small

    def _pool(self, fit: Fit) -> TrainingRows:
        return self.loaded.rows_of(fit.method, bool(fit.arm and fit.arm.by_groups))

    def _rehearsal(self, fit: Fit, size: int) -> Stack:
        return Stack(fit.method, self._pool(fit), [Segment(fit.runs[0], (3 * MAX_CALLS,))] * size)

    def _compilation(self, fits: Sequence[Fit]) -> tuple[float, float]:
        """Seconds to compile every arm, and the share of an eager step's time that is then left."""
        seconds, eager, compiled, device = [], 0.0, 0.0, self.loaded.device
        for fit in (fits[0], fits[len(fits) // 2], fits[-1]):
            stacked = self._rehearsal(fit, self.stacking.stack_size)
            eager += seconds_a_call(stacked.step_, device, 4 * TIMED_SECONDS)
            started = now(device)
            compilation.compile_(stacked, _recipe(fit))
            seconds.append(now(device) - started)
            compiled += seconds_a_call(stacked.step_, device, 4 * TIMED_SECONDS)
        return fmean(seconds[1:]) * len(fits), compiled / eager  # the first also starts the compiler

    def _job(self, fit: Fit, segments: list[Segment], until: int | None = None) -> Job:
        return Job(
            name=self._piece(fit),
            method=fit.method,
            pool=self._pool(fit),
            segments=segments,
            until=until,
            stacking=self._strategy(fit),
            by_environment=self.low_memory,
            arm=fit.runs[0].arm.name,
            recipe=_recipe(fit),
            observe=None if fit.name else partial(self.loaded.observer, fit.method.setup.network),
            curve_points=self.loaded.experiment.evaluation.curve_points,
        )

    def _timed(self, jobs: list[Job]) -> float:
        """Train them. Returns the seconds of each."""
        started = now(self.loaded.device)
        loop.train(jobs, self.resume)
        return (now(self.loaded.device) - started - sum(job.preparation for job in jobs)) / len(jobs)

    def _trained(self, fit: Fit, job: Job, seconds: float, shared: Job | None) -> Trained:
        def state(i: int, step: int) -> Weights:
            kept = (shared if shared and step <= job.segments[i].start else job).model(i, step)
            return {name: weight.contiguous() for name, weight in kept.items() if not name.startswith(OWN)}

        self.resume.working_on(fit.runs[0].arm.name)  # and the caller then measures it
        states = [state(i, run.steps) for i, run in enumerate(fit.runs)]
        due = zip(*map(self._earlier, fit.runs), strict=True) if fit.arm else ()
        earlier = [[state(i, step) for i, step in enumerate(steps)] for steps in due]
        finals = [under(OWN, job.model(i, run.steps)) for i, run in enumerate(fit.runs)]
        own = [{name: weight.contiguous() for name, weight in final.items()} for final in finals]
        curves = []
        for i, end in enumerate(job.observe(stack(states)).tolist() if job.observe else ()):
            start, steps = job.segments[i].start, fit.runs[i].steps
            before = [point for point in shared.curve(i) if point[0] <= start] if shared and start else []
            since = [point for point in job.curve(i) if point[0] < steps]
            curves.append([*before, *since, [steps, *end, job.last_penalty(i)]])
        return Trained(fit, states, earlier, curves, seconds, job.preparation, own, job.fallbacks)


def _recipe(fit: Fit) -> str:
    settings = {k: v for k, v in fit.runs[0].arm.identity().items() if k not in ("search", "name", "role")}
    return digest([fit.name, settings, repr(fit.method.setup.network), list(fit.method.setup.sizes)])
