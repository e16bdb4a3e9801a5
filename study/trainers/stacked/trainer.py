"""Our trainer: the runs of an arm as one stack, after a warm-up that the arms share."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from statistics import fmean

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


@dataclass(frozen=True)
class _Jobs:
    """The jobs that train a fit."""

    warmup: Job | None  # up to the switch, where that is trained apart
    main: Job
    at_switch: Weights  # what calibrating λ measured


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
        warmup = Warmup(self.loaded.replicate)
        shared = None
        served = [fit for fit in fits if fit.arm and warmup.serves(fit.arm)]
        erm = [fit for fit in served if fit.arm is warmup.arm]
        if served:
            segments, until = warmup.segments([run.trial for run in served[0].runs])
            segments = [replace(each, stops=(*each.stops, *self._earlier(each.run))) for each in segments]
            runs = [segment.run for segment in segments]
            shared = self._job(Fit(self.loaded.method_of(runs[0]), runs), segments, until)
            shared.arm = (erm or served)[0].runs[0].arm.name
            seconds = self._timed([shared])
            for fit in erm:
                yield self._trained(fit, _Jobs(None, shared, {}), seconds)

        others = [fit for fit in fits if fit not in erm]
        while others:
            group = list(takewhile(self._takes_turns, others[: graphs.STREAMS])) or others[:1]
            yield from self._together(group, [shared if fit in served else None for fit in group])
            others = others[len(group) :]

    def _together(self, fits: list[Fit], shared: list[Job | None]) -> Iterator[Trained]:
        """Train fits in turns. `shared` has the warm-up that each shares with other arms, if any."""
        started = now(self.loaded.device)
        warmups = [job or self._own_warmup(fit) for fit, job in zip(fits, shared, strict=True)]
        planned = [self._after(fit, warmup) for fit, warmup in zip(fits, warmups, strict=True)]
        seconds = (now(self.loaded.device) - started) / len(fits)
        seconds += self._timed([jobs.main for jobs in planned])
        for fit, jobs, shared_warmup in zip(fits, planned, shared, strict=True):
            yield self._trained(fit, jobs, seconds)
            del self.resume.pieces[jobs.main.name]
            if jobs.warmup and not shared_warmup:
                del self.resume.pieces[jobs.warmup.name]

    def _own_warmup(self, fit: Fit) -> Job | None:
        """Train the fit up to its switch, if that stretch must be trained apart and is not shared."""
        runs = list(filter(None, map(own_warmup, fit.runs))) if fit.arm else []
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

    def _after(self, fit: Fit, warmup: Job | None) -> _Jobs:
        """Plan the job that goes on from a trained warm-up, or from the first step."""
        self.resume.working_on(fit.runs[0].arm.name)
        segments = []
        for i, run in enumerate(fit.runs):
            start = run.switch if warmup else 0
            earlier = [step for step in self._earlier(run) if step > start] if fit.arm else []
            segments.append(
                Segment(run, (*earlier, run.steps), start, warmup.model(i, start) if warmup else None)
            )
        measured: Weights = {}
        if warmup and fit.runs[0].arm.training.calibration_batches:
            segments, measured = calibrated(fit.method, self._rows(fit), segments, self._step_type)
        return _Jobs(
            warmup, self._job(fit, segments), {f"switch/{n}": value for n, value in measured.items()}
        )

    def seconds(self, fits: Sequence[Fit]) -> tuple[float, float]:
        """Estimate from a few timed steps of each. On a GPU it is an upper bound, as none overlap."""
        replicate = self.loaded.replicate
        warmup = Warmup(replicate)
        runs = [
            run for i in range(replicate.experiment.replicates) for run in replace(replicate, index=i).runs
        ]
        compiled = [fit for fit in fits if self._stacking(fit).compile]
        compiling, share_left = self._compilation(compiled) if compiled else (0.0, 1.0)
        total = 0.0
        for fit in fits:
            arm = fit.runs[0].arm
            stacking = self._stacking(fit)
            shares = not fit.name and arm.name in warmup.sharing
            # The warm-up of an arm that stands in for ERM is counted as its own.
            skips = shares and arm is not warmup.source
            steps = fmean(run.steps - run.switch if skips else run.steps for run in runs if run.arm is arm)
            size = stacking.stack_size
            if shares and not stacking.graph:  # its runs start at different switches, so it is half full
                size = (size + 2) // 2
            total += steps * self._step_seconds(fit, size) * (share_left if stacking.compile else 1)
        return total, compiling

    def _step_seconds(self, fit: Fit, size: int) -> float:
        """One run's share of a step that is not compiled, in a stack of this size."""
        stacking = self._stacking(fit)
        stacked = self._rehearsal(fit, size)
        if stacking.fused:
            fusion.fuse_(stacked, _recipe(fit))
        with graphs.on_stream(stacked.device) if stacking.graph else nullcontext():
            step, _ = stepper(stacked, stacking.graph)
            seconds = seconds_a_call(step, stacked.device, TIMED_SECONDS)
            del step  # before the next graph takes its stream
        return seconds / size

    @property
    def _step_type(self) -> type[Step]:
        return StepByEnvironment if self.low_memory else Step

    def _stacking(self, fit: Fit) -> Stacking:
        """How this fit is executed, which is as the store froze it where that is possible."""
        if self.low_memory:
            return Stacking()
        stacking = self.stacking
        if fit.runs[0].arm.network:  # the frozen one was chosen for the experiment's network
            stacking = Stacking(fused=stacking.fused)
        # A plugin's step, which is not traced, is compiled instead where the stacking has both.
        fused = stacking.fused and self.loaded.device.type == "cpu"
        fused = fused and (fusion.traceable(fit.method) or not stacking.compile)
        return stacking.model_copy(update={"fused": fused, "compile": stacking.compile and not fused})

    def _takes_turns(self, fit: Fit) -> bool:
        """Whether the fit gains from training in turns with others.

        On a GPU their graphs overlap, and on a CPU small networks share the gathering of each batch. A graph
        holds its step's activations for as long as it lives, so a ResNet's is alone.
        """
        stacking = self._stacking(fit)
        network = fit.method.setup.network
        small = stacking.fused and fusion.traceable(fit.method) and network.size.weights <= TURNS_UP_TO
        return (stacking.graph and network.capturable) or small

    def _rows(self, fit: Fit) -> TrainingRows:
        return self.loaded.rows_of(fit.method, bool(fit.arm and fit.arm.by_groups))

    def _rehearsal(self, fit: Fit, size: int) -> Stack:
        return Stack(fit.method, self._rows(fit), [Segment(fit.runs[0], (3 * MAX_CALLS,))] * size)

    def _compilation(self, fits: Sequence[Fit]) -> tuple[float, float]:
        """Seconds to compile every arm, and the share of an eager step's time that is then left."""
        device = self.loaded.device
        seconds = []
        eager = compiled = 0.0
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
            rows=self._rows(fit),
            segments=segments,
            until=until,
            stacking=self._stacking(fit),
            step_type=self._step_type,
            arm=fit.runs[0].arm.name,
            recipe=_recipe(fit),
            observe=None if fit.name else partial(self.loaded.observer, fit.method.setup.network),
            curve_points=self.loaded.experiment.evaluation.curve_points,
        )

    def _timed(self, jobs: list[Job]) -> float:
        """Train the jobs, and return an equal share of the seconds that their steps took."""
        started = now(self.loaded.device)
        loop.train(jobs, self.resume)
        return (now(self.loaded.device) - started - sum(job.preparation for job in jobs)) / len(jobs)

    def _trained(self, fit: Fit, jobs: _Jobs, seconds: float) -> Trained:
        main = jobs.main

        def state(i: int, step: int) -> Weights:
            job = jobs.warmup if jobs.warmup and step <= main.segments[i].start else main
            return {
                name: w.contiguous() for name, w in job.model(i, step).items() if not name.startswith(OWN)
            }

        self.resume.working_on(fit.runs[0].arm.name)  # and the caller then measures it
        states = [state(i, run.steps) for i, run in enumerate(fit.runs)]
        earlier = []
        if fit.arm:
            for steps in zip(*map(self._earlier, fit.runs), strict=True):
                earlier.append([state(i, step) for i, step in enumerate(steps)])
        own = []
        for i, run in enumerate(fit.runs):
            own.append({name: w.contiguous() for name, w in under(OWN, main.model(i, run.steps)).items()})
        last_points = main.observe(stack(states)).tolist() if main.observe else []
        return Trained(
            fit=fit,
            states=states,
            earlier=earlier,
            curves=[_curve(jobs, i, point) for i, point in enumerate(last_points)],
            seconds=seconds,
            preparation=main.preparation,
            own=own,
            fallbacks=main.fallbacks,
            metrics=jobs.at_switch,
        )


def _curve(jobs: _Jobs, i: int, last_point: list[float]) -> list[list[float]]:
    """The curve of run `i`, through its warm-up and to what was observed at its end."""
    segment = jobs.main.segments[i]
    warmup = jobs.warmup.curve(i) if jobs.warmup and segment.start else []
    before = [point for point in warmup if point[0] <= segment.start]
    since = [point for point in jobs.main.curve(i) if point[0] < segment.run.steps]
    return [*before, *since, [segment.run.steps, *last_point, jobs.main.last_penalty(i)]]


def _recipe(fit: Fit) -> str:
    """A key that is equal for two fits only if one traced or compiled step serves both."""
    settings = {k: v for k, v in fit.runs[0].arm.identity().items() if k not in ("search", "name", "role")}
    return digest([fit.name, settings, repr(fit.method.setup.network), list(fit.method.setup.sizes)])
