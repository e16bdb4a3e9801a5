"""A store's runs as models again: their data drawn anew, and their weights read or retrained."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from study.data.resolved import prepare_data
from study.data.survey import class_names
from study.errors import InputError, RunError, expected_one_of, say
from study.execution.inputs import check_data
from study.metrics.scores import Models
from study.networks.base import stack
from study.protocol.plan import Replicate, Run
from study.protocol.schema import Experiment, Protocol, Selection, prefix
from study.replay.model import Model, in_unit, predicted
from study.replay.restore import weights_of
from study.selection import rules
from study.store.contents import Contents
from study.store.shards import FINAL, Record
from study.trainers.loaded import Loaded

SELECTED = "selected"
WITHOUT_HYPOTHESIS = "S2"  # the best on the training environments' validation splits
TOLERANCE = 0.02  # of a risk that is measured again, perhaps on another device and in bfloat16


def model(loader: "Loader", run_id: str, checkpoint: Any) -> Model:
    """`checkpoint` is a number, None or NaN for the final weights, or `SELECTED`."""
    contents = loader.contents
    index = contents.index
    record = next(contents.records((index["id"] == run_id) & (index["kind"] == "run")), None)
    if record is None:
        raise InputError(
            f"{contents.store.root} has no current run {run_id!r}. `Study.selections` lists some."
        )
    if record.status != "done":
        raise InputError(f"run {run_id} has {record.status}, so there is no model of it")
    experiment = contents.protocol.experiment(record.experiment)
    replicate = Replicate(contents.protocol, experiment, record.replicate)
    run = next(run for run in replicate.runs if run.id == run_id)
    last = experiment.evaluation.checkpoints
    if isinstance(checkpoint, str) and checkpoint == SELECTED:
        checkpoint = _selected_checkpoint(contents, replicate, run) if last > 1 else None
    if not pd.isna(checkpoint) and checkpoint != last:
        if checkpoint not in range(1, last):
            raise InputError(f"checkpoint: expected 1 to {last}, which is the last, not {checkpoint!r}")
        run = run.at(int(checkpoint))
    ((_, found),) = loader.models(replicate, [run], {run_id: record})
    return Model(found.network, {name: stacked[0] for name, stacked in found.weights.items()}, found.draw)


def predictions(
    loader: "Loader",
    experiments: Sequence[Experiment],
    *,
    strategy: str | None = None,
    arm: str | None = None,
    replicate: int | None = None,
) -> pd.DataFrame:
    """A row for each selected model and row of a test split."""
    _check_choice(experiments, arm, replicate)
    contents = loader.contents
    labels = {experiment.name: _label(contents.protocol, experiment, strategy) for experiment in experiments}
    frames: list[pd.DataFrame] = []
    lacking = []
    for one in _replicates(contents, experiments, replicate):
        label = labels[one.experiment.name]
        records = _records(contents, one)
        chosen = []
        for name in [each.name for each in one.experiment.arms if arm in (None, each.name)]:
            run = _choices(one, name, records).get(label)
            if run:
                chosen.append(run)
            else:
                lacking.append(f"{name} in {one.experiment.name}, replicate {one.index}")
        for run, found in loader.models(one, chosen, records):
            frames += _tests(run, label, found)
    if lacking:
        reason = "its runs are pending, failed or diverged, or the strategy does not apply to it"
        if not frames:
            raise InputError(f"no model is selected for {lacking[0]}: {reason}")
        say(f"{len(lacking):,} selections are left out, such as {lacking[0]}: {reason}")
    if not frames:
        raise InputError(f"no experiment has both the arm '{arm}' and replicate {replicate}")
    table = pd.concat(frames, ignore_index=True).astype({"checkpoint": "Int64"})
    return table.astype({"row": "str"}) if table["row"].dtype == object else table


def _check_choice(experiments: Sequence[Experiment], arm: str | None, replicate: int | None) -> None:
    names = [each.name for experiment in experiments for each in experiment.arms]
    if arm is not None and arm not in names:
        raise InputError(f"no arm '{arm}': {expected_one_of(arm, names)}")
    most = max(experiment.replicates for experiment in experiments)
    if replicate is not None and replicate not in range(most):
        raise InputError(f"replicate: expected 0 to {most - 1}, not {replicate!r}")


def _replicates(
    contents: Contents, experiments: Sequence[Experiment], only: int | None
) -> Iterator[Replicate]:
    for experiment in experiments:
        for index in range(contents.stops.get(experiment.name, experiment.replicates)):
            if only in (None, index):
                yield Replicate(contents.protocol, experiment, index)


def _tests(run: Run, label: str, found: Models) -> Iterator[pd.DataFrame]:
    """A model's predictions on each environment's test split."""
    draw = found.draw
    classes = [] if found.network.signature.targets else class_names(draw)
    for number, environment in enumerate(draw.environments):
        part = environment.test
        columns = {
            "run_id": run.id,
            "experiment": run.experiment,
            "replicate": run.replicate,
            "trial": run.trial,
            "arm": run.arm.name,
            "strategy": label,
            "checkpoint": run.checkpoint or math.nan,
            "environment": environment.name,
            "unseen": number >= len(draw.training),
            "row": part.source.cpu().numpy() if part.origin is None else part.origin,
        }
        y = part.y.cpu()
        if classes:
            columns["label"] = np.array(classes)[y.numpy()]
        else:
            targets = torch.view_as_real(y) if y.is_complex() else y[:, None]
            columns |= in_unit("target", targets, draw.target_scale)
        columns |= predicted(found.outputs(part, len(part))[0], classes, draw.target_scale)
        yield pd.DataFrame(columns).sort_values("row", kind="stable")


def _asked(protocol: Protocol, experiment: Experiment) -> list[Selection]:
    """What the hypotheses about an experiment select by."""
    found = [
        Selection(strategy=h.strategy, metric=h.outcome)
        for h in protocol.hypotheses
        if experiment.contenders(h)
    ]
    return found or [Selection(strategy=WITHOUT_HYPOTHESIS)]


def _label(protocol: Protocol, experiment: Experiment, strategy: str | None) -> str:
    """A strategy's bare name means it as the first hypothesis uses it."""
    known = [*_asked(protocol, experiment), *experiment.all_selections]
    for each in known:
        if strategy is None or strategy.casefold() in (each.strategy.casefold(), each.label.casefold()):
            return each.label
    expected = expected_one_of(strategy, (each.label for each in known))
    raise InputError(f"'{experiment.name}' does not select by '{strategy}': {expected}")


def _records(contents: Contents, replicate: Replicate) -> dict[str, Record]:
    wanted = contents.index["id"].isin([run.id for run in replicate.runs])
    return {record.id: record for record in contents.records(wanted) if record.status in FINAL}


def _choices(replicate: Replicate, arm: str, records: dict[str, Record]) -> dict[str, Run]:
    """The run that each strategy selects, by its label. None does until all of the arm's trials are in."""
    runs = {run.trial: run for run in replicate.runs if run.arm.name == arm}
    if any(run.id not in records for run in runs.values()):
        return {}
    finite = {t: records[run.id].metrics for t, run in runs.items() if records[run.id].status == "done"}
    found = rules.choices(replicate.experiment, replicate.protocol.analysis, runs[0].arm, finite)
    return {label: runs[trial].at(checkpoint) for label, (trial, checkpoint) in found.items()}


def _selected_checkpoint(contents: Contents, replicate: Replicate, run: Run) -> int | None:
    """The checkpoint that the hypotheses select, else that any strategy does, else the last."""
    choices = _choices(replicate, run.arm.name, _records(contents, replicate))
    own = {label: chosen.checkpoint for label, chosen in choices.items() if chosen.id == run.id}
    asked = [each.label for each in _asked(replicate.protocol, replicate.experiment)]
    own = {label: own[label] for label in asked if label in own} or own
    if len(set(own.values())) > 1:
        last = replicate.experiment.evaluation.checkpoints
        listed = ", ".join(f"{checkpoint or last} by {label}" for label, checkpoint in own.items())
        raise InputError(
            f"several checkpoints of run {run.id} are selected: {listed}. Name one as `checkpoint`."
        )
    return next(iter(own.values()), None)


class Loader:
    """Makes models of a store's runs."""

    def __init__(self, contents: Contents, data: Path, device: torch.device) -> None:
        self.contents = contents
        self.data = data
        self.device = device
        self.prepared: set[str] = set()  # the experiments whose files have been fetched and checked

    def models(
        self, replicate: Replicate, runs: Sequence[Run], records: dict[str, Record]
    ) -> Iterator[tuple[Run, Models]]:
        if not runs:
            return
        loaded = self._load(replicate)
        states, inexact = weights_of(self.contents, [run.model_id for run in runs], self.data, self.device)
        environment = loaded.draw.training[0]
        for run in runs:
            state = {name: tensor.to(self.device) for name, tensor in states.pop(run.model_id).items()}
            # Weights are no evidence and a plugin may have been edited, so it must give what was recorded.
            then = records[run.id].metrics[f"{prefix(run.checkpoint)}risk/test/{environment.name}"]
            try:
                found = Models(loaded.network(run), stack([state]), loaded.draw)
                now = float(found.score(environment.test, replicate.experiment.evaluation.max_samples)[1])
            except (KeyError, RuntimeError) as error:  # the weights of another network
                raise self._mismatch(run, f"cannot be applied ({error})") from error
            if run.model_id not in inexact and not math.isclose(now, then, rel_tol=TOLERANCE, abs_tol=1e-4):
                raise self._mismatch(run, f"has a test risk of {now:.4g}, not the recorded {then:.4g}")
            yield run, found

    def _load(self, replicate: Replicate) -> Loaded:
        if replicate.experiment.name not in self.prepared:
            with self.contents.store.naming_its_release():
                prepare_data(replicate.experiment, self.data, self.device)
            self.prepared.add(replicate.experiment.name)
        loaded = Loaded(replicate, self.data, self.device)
        check_data(self.contents.locks[-1], replicate, self.data)
        return loaded

    def _mismatch(self, run: Run, fault: str) -> RunError:
        file = self.contents.store.weights_path(run.model_id)
        return RunError(
            f"the model of run {run.id} {fault}. "
            f"Undo any edit of your plugins, or delete {file} to retrain it."
        )
