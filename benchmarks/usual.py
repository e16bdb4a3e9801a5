"""Times the baseline on a sample of a workload's runs, and scales the sample up to all of them."""

import io
import time
from dataclasses import dataclass
from functools import partial

import torch

from benchmarks import baseline
from study.data.base import Part
from study.devices.timing import seconds_a_call
from study.execution.units import shape
from study.invariance.selection import recorded_mechanisms
from study.invariance.stages import Sda
from study.protocol.plan import Replicate, Run
from study.protocol.schema import FULL
from study.trainers.loaded import Loaded

SAMPLE_SECONDS = 0.3  # of steps, for each arm and shape


@dataclass(frozen=True)
class Timing:
    steady: float  # seconds of training alone
    whole: float
    sample: str


def _rows(loaded: Loaded, part: Part, limit: int | None = None) -> baseline.Batch:
    index = torch.arange(min(len(part), limit or len(part)), device=part.y.device)
    return loaded.draw.inputs(part, index), part.y[index].float()


def _model(loaded: Loaded, run: Run, mechanism: str | None) -> baseline.Model:
    network = loaded.network(run)
    return baseline.Model(network.layers, network.initialise(run.key), mechanism).to(loaded.device)


def search(loaded: Loaded, replicates: list[Replicate]) -> Timing:
    """Steps are timed on one run of each arm and shape. Before its switch, a run costs what ERM does."""
    experiment = loaded.experiment
    device = loaded.device
    fits = [_rows(loaded, environment.fit) for environment in loaded.draw.training]
    runs = [run for replicate in replicates for run in replicate.runs]
    size = runs[0].hyperparameters["batch_size"]

    def batches(_: int) -> list[baseline.Batch]:
        if size == FULL:
            return fits
        drawn = [torch.randint(len(y), (int(size),), device=device) for _, y in fits]
        return [(x[index], y[index]) for (x, y), index in zip(fits, drawn, strict=True)]

    def step_seconds(run: Run) -> float:
        trainer = baseline.Trainer(_model(loaded, run, run.arm.mechanism), run, batches)
        trainer.restart(float(run.hyperparameters.get("penalty_weight", 0)))
        return seconds_a_call(lambda: trainer.step(0), device, SAMPLE_SECONDS)

    def record_seconds(run: Run) -> float:
        limit = experiment.evaluation.max_samples
        environments = loaded.draw.environments
        parts = [_rows(loaded, part, limit) for e in environments for part in e.parts().values()]
        penalised = [rows for i, rows in enumerate(parts) if i % 3 < 2]
        models = [_model(loaded, run, name) for name in recorded_mechanisms(experiment) if "+" not in name]

        def record() -> None:
            baseline.evaluate(models, parts, penalised)
            torch.save(models[0].state_dict(), io.BytesIO())

        return seconds_a_call(record, device)

    sample = {(shape(experiment, run), run.arm.name): run for run in runs}
    step = {key: step_seconds(run) for key, run in sample.items()}
    record = {label: record_seconds(run) for (label, arm), run in sample.items() if arm == "erm"}
    steady = whole = 0.0
    for run in runs:
        label = shape(experiment, run)
        steady += run.switch * step[label, "erm"] + (run.steps - run.switch) * step[label, run.arm.name]
        whole += record[label]
    return Timing(
        steady, steady + whole, f"steps of {len(sample)} of {len(runs)} runs, one for each arm and shape"
    )


def sda(loaded: Loaded, replicates: list[Replicate]) -> Timing:
    """Every mechanism and environment of one replicate, at one of the learning rates."""
    settings = loaded.experiment.adaptation
    device = loaded.device
    run = replicates[0].runs[0]
    steady = scoring = 0.0
    for mechanism in Sda.mechanisms(loaded.experiment):
        for environment in loaded.draw.environments:
            model = _model(loaded, run, mechanism)
            batch = _rows(loaded, environment.fit, settings.samples)
            validation = _rows(loaded, environment.validation, settings.validation_samples)
            test = _rows(loaded, environment.test, loaded.experiment.evaluation.max_samples)
            baseline.adapt(model, batch, settings.learning_rates[0], 2)
            started = time.perf_counter()
            baseline.adapt(model, batch, settings.learning_rates[0], settings.steps)
            model.risk(batch).item()
            steady += (time.perf_counter() - started) * len(settings.learning_rates)
            with torch.no_grad():
                for rows, times in ((validation, len(settings.learning_rates)), (test, 1)):
                    scoring += times * seconds_a_call(partial(model.risk, rows, True), device)
    count = len(replicates)
    return Timing(
        steady * count, (steady + scoring) * count, f"one learning rate of one of {count} replicates"
    )
