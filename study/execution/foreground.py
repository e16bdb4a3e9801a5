"""Trains one configuration of one arm in this process, to be watched and debugged. Nothing is stored."""

import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from study.data.resolved import prepare_data
from study.errors import InputError, RunError, expected_one_of
from study.execution.search import CURVE_FIELDS, run_record
from study.metrics.scores import Models
from study.networks.base import stack
from study.protocol.plan import Replicate
from study.protocol.resolution.arms import check_search
from study.protocol.schema import FULL, Arm, Experiment, Protocol
from study.protocol.script import REPORTED, SCRIPT
from study.protocol.settings import Range, Value
from study.protocol.source import Node, Place
from study.stages.measurements import Measurements
from study.store.lock import Stacking
from study.trainers.base import Fit, train
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState
from study.trainers.script.process import STDERR
from study.trainers.script.run import ScriptRun

POINTS = 20  # of the training curve, unless the protocol has more
SPLITS = {"fit": "training", "validation": "validation"}


Scores = dict[str, dict[str, dict[str, float]]]  # environment -> split -> metric -> value


def with_fixed(arm: Arm, fixed: dict[str, Value]) -> Arm:
    """The arm with the hyperparameters that `--set` gives."""
    nodes = {}
    for number, (name, value) in enumerate(fixed.items(), 1):
        nodes[name] = Node(value, Place("--set", number, name))
    given = Node(nodes, Place("--set", 1))
    search = {name: node.read(Range) for name, node in nodes.items()}
    if arm.command:
        for name in search.keys() - arm.search.keys():
            raise given.get(name).error(f"unknown hyperparameter: {expected_one_of(name, arm.search)}")
        return arm.model_copy(update={"search": arm.search | search})
    check_search(given, search, set(arm.search))
    size = fixed.get("batch_size", FULL)
    if arm.training.estimator == "halves" and size != FULL and int(size) % 2:
        raise given.get("batch_size").error("expected an even number under the estimator `halves`")
    return arm.model_copy(update={"search": arm.search | search})


class SingleRun:
    """A run of the study, by itself.

    It shows no test split and no unseen environment, so that nobody can tune a method on them.
    """

    def __init__(
        self, protocol: Protocol, experiment: Experiment, arm: Arm, replicate: int, trial: int
    ) -> None:
        for flag, number, count in (
            ("--replicate", replicate, experiment.replicates),
            ("--trial", trial, experiment.trials),
        ):
            if not 0 <= number < count:
                raise InputError(f"{flag}: expected 0 to {count - 1} in '{experiment.name}', not {number}")
        points = max(POINTS, experiment.evaluation.curve_points)
        evaluation = experiment.evaluation.model_copy(update={"curve_points": points})
        alone = experiment.model_copy(update={"arms": [arm], "evaluation": evaluation})
        self.replicate = Replicate(protocol, alone, replicate)
        self.run = self.replicate.runs[trial]

    def train(self, data: Path, device: torch.device, watch: Callable[[dict[str, float]], None]) -> Scores:
        """`watch` gets each point of the curve as it is reached."""
        run = self.run
        experiment = self.replicate.experiment
        if experiment.script:
            return self._run_script(device)
        prepare_data(experiment, data, device)
        loaded = Loaded(self.replicate, data, device)
        usual = ["risk"] if loaded.signature.targets else ["risk", "accuracy"]

        def show(row: list[float]) -> None:
            point = dict(zip(CURVE_FIELDS, row, strict=False))
            watch({name: point[name] for name in ("step", *usual)} | {"penalty": row[-1]})

        resume = ResumeState()
        resume.watch = show
        (trained,) = train(loaded, [Fit(loaded.method_of(run), [run])], Stacking(), resume)
        model = Models(loaded.network(run), stack(trained.states), loaded.draw, run.arm)
        found = Measurements(experiment, loaded.draw)(model)

        names = [*usual, *experiment.evaluation.metrics]
        scores: Scores = {environment: {} for environment in experiment.training_environments}
        for environment, splits in scores.items():
            for split, shown in SPLITS.items():
                splits[shown] = {name: float(found[f"{name}/{split}/{environment}"]) for name in names}
        return scores

    def _run_script(self, device: torch.device) -> Scores:
        """Its output may hold the outcome, so that is shown only if it fails."""
        experiment = self.replicate.experiment
        with tempfile.TemporaryDirectory(prefix="girm-try-") as folder:
            script = ScriptRun(experiment, self.run, Path(folder), device)
            print(shlex.join(script.command.words), flush=True)
            record = script.record(run_record(self.run, ""), while_waiting=lambda: None)
            if record.status != "done":
                errors = Path(folder, STDERR).read_text(errors="replace")
                raise RunError(f"the script {record.message}\n{errors}".strip())
        selected_by = {name: record.metrics[REPORTED + name] for name in script.reported.select.names}
        return {SCRIPT: {"validation": selected_by}}
