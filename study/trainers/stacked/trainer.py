"""Our trainer: the runs of an arm as one stack, after a warm-up that the arms share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from study.networks.base import Network, stack
from study.plan import Replicate, Run
from study.streams import digest
from study.timing import MAX_CALLS, now, seconds_a_call
from study.trainers.base import Fit, Trained, Trainer
from study.trainers.stacked import compilation, graphs, loop
from study.trainers.stacked.loop import Job
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.stacked.update import OWN
from study.trainers.stacked.warmup import Warmup

TIMED_SECONDS = 0.15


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
        if self.frugal:
            graphs.forget()
        warmup, trials = Warmup(self.loaded.replicate), [run.trial for run in fits[0].runs]
        erm = [fit for fit in fits if not fit.name and fit.runs[0].arm is warmup.arm]
        shared = None
        if any(not fit.name and warmup.serves(fit.runs[0].arm) for fit in fits):
            segments, until = warmup.segments(trials)
            runs = [segment.run for segment in segments]
            shared = self._job(Fit(self.loaded.method_of(runs[0]), runs), segments, until)
            seconds = self._timed([shared])
            yield from (self._trained(fit, shared, seconds, None) for fit in erm)

        def segments_of(fit: Fit) -> list[Segment]:
            if shared and not fit.name and warmup.serves(fit.runs[0].arm):
                starts = [shared.model(i, run.switch) for i, run in enumerate(fit.runs)]
                return [Segment(r, (r.steps,), r.switch, w) for r, w in zip(fit.runs, starts, strict=True)]
            return [Segment(run, (run.steps,)) for run in fit.runs]

        others = [fit for fit in fits if fit not in erm]
        width = graphs.STREAMS if self.strategy.graph and not self.frugal else 1
        for first in range(0, len(others), width):
            group = others[first : first + width]
            jobs = [self._job(fit, segments_of(fit)) for fit in group]
            seconds = self._timed(jobs)
            for fit, job in zip(group, jobs, strict=True):
                yield self._trained(fit, job, seconds, shared)
                del self.checkpoint.pieces[job.name]

    def seconds(self, fits: Sequence[Fit]) -> tuple[float, float]:
        """From a few timed steps of each. On a GPU it is an upper bound, because they do not overlap here."""
        replicate, size, total = self.loaded.replicate, self.strategy.stack_size, 0.0
        warmup, experiment = Warmup(replicate), replicate.experiment
        runs = [run for i in range(experiment.replicates) for run in replace(replicate, index=i).runs]
        compiling, gain = self._compilation(fits) if self.strategy.compile else (0.0, 1.0)
        for fit in fits:
            arm = fit.runs[0].arm
            shared = not fit.name and arm.name in warmup.sharing
            # The warm-up of an arm that stands in for ERM is counted as its own.
            skips = shared and arm is not warmup.source
            steps = fmean(run.steps - run.switch * skips for run in runs if run.arm is arm)
            # A stack of runs that start at different switches is on average about half full.
            stacked = self._rehearsal(fit, (size + 2) // 2 if shared and not self.strategy.graph else size)
            total += steps * gain * self._step_seconds(stacked) / len(stacked)
        return total, compiling

    def _rehearsal(self, fit: Fit, size: int) -> Stack:
        segments = [Segment(fit.runs[0], (3 * MAX_CALLS,))] * size
        return Stack(fit.method, self.loaded.pool_of(fit.method), segments)

    def _step_seconds(self, stacked: Stack) -> float:
        if not self.strategy.graph:
            return seconds_a_call(stacked.step_, stacked.device, TIMED_SECONDS)
        with graphs.on_stream(stacked.device):
            step = graphs.capture(stacked.step_, stacked.changing().values()) or stacked.step_
            return seconds_a_call(step, stacked.device, TIMED_SECONDS)

    def _compilation(self, fits: Sequence[Fit]) -> tuple[float, float]:
        """Seconds to compile every arm, and the share of an eager step's time that is then left."""
        seconds, eager, compiled, device = [], 0.0, 0.0, self.loaded.device
        for fit in (fits[0], fits[len(fits) // 2], fits[-1]):
            stacked = self._rehearsal(fit, self.strategy.stack_size)
            eager += seconds_a_call(stacked.step_, device, 4 * TIMED_SECONDS)
            started = now(device)
            compilation.compile_(stacked, _recipe(fit))
            seconds.append(now(device) - started)
            compiled += seconds_a_call(stacked.step_, device, 4 * TIMED_SECONDS)
        return fmean(seconds[1:]) * len(fits), compiled / eager  # the first also starts the compiler

    def _job(self, fit: Fit, segments: list[Segment], until: int | None = None) -> Job:
        arm, network = fit.runs[0].arm, fit.method.setup.network
        eager = self.strategy.model_copy(update={"compile": False, "graph": False})
        return Job(
            name=fit.name or f"{tuple(run.trial for run in fit.runs)} trained {arm.name}",
            method=fit.method,
            pool=self.loaded.pool_of(fit.method),
            segments=segments,
            until=until,
            strategy=eager if self.frugal else self.strategy,
            by_environment=self.frugal,
            recipe=_recipe(fit),
            observe=None if fit.name else partial(self.loaded.observer, network),
            curve_points=self.loaded.experiment.evaluation.curve_points,
        )

    def _timed(self, jobs: list[Job]) -> float:
        """Train them. Returns the seconds of each."""
        started = now(self.loaded.device)
        loop.train(jobs, self.checkpoint)
        return (now(self.loaded.device) - started - sum(job.preparation for job in jobs)) / len(jobs)

    def _trained(self, fit: Fit, job: Job, seconds: float, shared: Job | None) -> Trained:
        finals = [sorted(job.model(i, run.steps).items()) for i, run in enumerate(fit.runs)]
        states = [{n: w.contiguous() for n, w in final if not n.startswith(OWN)} for final in finals]
        own = [{n.removeprefix(OWN): w.contiguous() for n, w in f if n.startswith(OWN)} for f in finals]
        curves = []
        for i, end in enumerate(job.observe(stack(states)).tolist() if job.observe else ()):
            start, steps = job.segments[i].start, fit.runs[i].steps
            before = [point for point in shared.curve(i) if point[0] <= start] if shared and start else []
            since = [point for point in job.curve(i) if point[0] < steps]
            curves.append([*before, *since, [steps, *end, job.last_penalty(i)]])
        return Trained(fit, states, curves, seconds, job.preparation, own, job.fallbacks)


def _recipe(fit: Fit) -> str:
    settings = {k: v for k, v in fit.runs[0].arm.identity().items() if k not in ("search", "name", "role")}
    return digest([fit.name, settings, repr(fit.method.setup.network)])
