"""Another learner behind the trainers' interface, and the warm-up in experiments without an `erm` arm."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid

from study.errors import RunError
from study.execution.estimate import estimate
from study.execution.freeze import freeze
from study.execution.search import steps_to_train
from study.execution.units import Unit
from study.methods import METHODS
from study.protocol import plan
from study.protocol.resolution.resolve import load_protocol
from study.replay.retraining import replay
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import Stacking
from study.trainers import TRAINERS
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState, Stopped
from tests import plain_loop
from tests.tiny_study import BASE, CPU, search, tiny_protocol, work_through

PAGE = (Path(__file__).parents[2] / "docs/trainers.md").read_text()
PLUGIN = (
    PAGE.split("```python")[1].split("```")[0]
    + """

@register("torch-loop")
class Loop(Trainer):
    def fit(self, problem):
        model = torch.nn.Linear(*problem.signature.shape, 1)
        optimiser = torch.optim.SGD(model.parameters(), problem.hyperparameters["lr"])
        for step in range(problem.checkpoints[-1]):
            x, y = map(torch.cat, zip(*problem.batch(step)))
            optimiser.zero_grad()
            logits = model(torch.nn.functional.dropout(x, 0.1))[:, 0]
            torch.nn.functional.binary_cross_entropy_with_logits(logits, y.float()).backward()
            optimiser.step()
            if step + 1 in problem.checkpoints:
                yield step + 1, model.state_dict()

    @classmethod
    def predictor(cls, method, hyperparameters, state):
        model = torch.nn.Linear(state["weight"].shape[1], 1)
        model.load_state_dict(state)
        return model


@register("logistic")
class Logistic(Method):
    trainer = "torch-loop"
"""
)


@pytest.fixture(scope="module", autouse=True)
def plugin(tmp_path_factory, load_plugin):
    path = tmp_path_factory.mktemp("plugin") / "learners.py"
    path.write_text(PLUGIN)
    load_plugin(path)


def test_a_plugins_trainers_run_beside_ours_through_to_records_and_replay(tmp_path):
    profile = {"seed": 5, "experiments": {"tiny": {"arms": ["centroids", "erm", "logistic", "A1"]}}}
    document = {"version": 1, "title": "t", "defaults": BASE, "profiles": {"p": profile}}
    (tmp_path / "p.yaml").write_text(json.dumps(document))
    store = Store(tmp_path / "runs")
    protocol = load_protocol(tmp_path / "p.yaml", "p", tmp_path)
    freeze(store, protocol, tmp_path, CPU)
    records = work_through(store, tmp_path).values()
    assert Contents(store).finished and {record.status for record in records} == {"done"}
    runs = {(record.arm, record.trial): record for record in records if record.kind == "run"}

    draw = Loaded(plan.replicates(protocol)[0], tmp_path, CPU).draw
    x, y = (np.concatenate([getattr(e.fit, name) for e in draw.training]) for name in "xy")
    reference = NearestCentroid().fit(x, y)
    for environment in draw.environments:
        expected = 100 * reference.score(environment.test.x, environment.test.y)
        assert runs["centroids", 0].metrics[f"accuracy/test/{environment.name}"] == pytest.approx(expected)
    assert (runs["centroids", 0].curve["step"], runs["logistic", 0].curve["step"]) == ([12], [4, 8, 12])

    chosen = {record.subject for record in records}
    kept = [r.id for (arm, _), r in runs.items() if arm in ("centroids", "logistic") and r.id in chosen]
    assert len(kept) >= 2 and all(store.weights_path(run).exists() for run in kept)
    again = list(replay(Contents(store), kept, tmp_path, CPU))
    assert [each.differences for each in again] == [{}] * len(kept)

    (stacking,) = store.lock().execution.tactics["tiny"].values()
    _, _, alone = search(tmp_path, tiny_protocol(tmp_path, arms=["erm", "A1"]), stacking)
    assert all(record.metrics == runs[record.arm, record.trial].metrics for record in alone.values())


def test_a_problem_holds_the_training_splits_and_every_arms_batches(tmp_path, monkeypatch):
    problems = []
    fit = TRAINERS["torch-loop"].fit
    monkeypatch.setattr(TRAINERS["torch-loop"], "fit", lambda s, p: (problems.append(p), fit(s, p))[1])
    workspace, replicate, _ = search(tmp_path, tiny_protocol(tmp_path, arms=["logistic"], trials=2))
    draw = workspace.load(replicate).draw
    assert problems[0].seed != problems[1].seed
    for problem, run in zip(problems, replicate.runs, strict=True):
        torch.testing.assert_close(problem.splits(), [(e.fit.x, e.fit.y) for e in draw.training])
        torch.testing.assert_close(problem.batch(7), plain_loop.batch(run, draw, 7))


def test_a_stop_loses_only_the_run_under_way(tmp_path):
    protocol = tiny_protocol(tmp_path, arms=["logistic"])
    path = tmp_path / "state"
    steps = []
    with pytest.raises(Stopped):
        search(tmp_path, protocol, checkpoint=ResumeState(path, lambda: sum(steps) >= 16, steps.append))
    _, _, resumed = search(tmp_path, protocol, checkpoint=ResumeState(path, advance=steps.append))
    assert sum(steps) == 3 * 12 + 4
    # Nor does the number of checkpoints, at each of which a predictor is built, change the training.
    _, _, whole = search(tmp_path, tiny_protocol(tmp_path, arms=["logistic"], evaluation={"curve_points": 1}))
    assert [r.metrics for r in resumed.values()] == [r.metrics for r in whole.values()]


@pytest.mark.parametrize(
    ("name", "wrong", "cause"),
    [
        ("predictor", lambda *given: lambda x: x[:, :2], r"'centroids'.*, 2\).*, 1\)"),
        ("fit", lambda *given: iter(()), "step 0.*12"),
        ("fit", lambda *given: iter([(12, {})]), "NearestCentroid.*empty"),
    ],
)
def test_a_trainer_that_breaks_the_contract_is_named(tmp_path, monkeypatch, name, wrong, cause):
    monkeypatch.setattr(TRAINERS[METHODS["centroids"].trainer], name, wrong)
    with pytest.raises(RunError, match=cause):
        search(tmp_path, tiny_protocol(tmp_path, arms=["centroids"]))


def test_another_trainer_is_estimated(tmp_path):
    protocol = tiny_protocol(tmp_path, arms=["centroids", "logistic"])
    assert estimate(protocol, protocol.experiments[0], tmp_path, CPU).training > 0


@pytest.mark.parametrize(
    "arms", [["A2"], ["vrex", "A2"], [{"name": "plain", "method": "erm"}, "A2"]], ids=str
)
def test_the_warm_up_is_shared_to_the_same_bits_without_an_erm_arm(tmp_path, arms):
    _, _, expected = search(tmp_path, tiny_protocol(tmp_path, arms=["erm", "A2"]))
    steps = []
    _, replicate, records = search(
        tmp_path, tiny_protocol(tmp_path, arms=arms), checkpoint=ResumeState(advance=steps.append)
    )
    assert len(records) == 3 * len(arms)
    for key in (run.id for run in replicate.runs if run.arm.name == "A2"):
        assert (records[key].metrics, records[key].curve) == (expected[key].metrics, expected[key].curve)
    assert sum(steps) == steps_to_train(Unit(replicate, (0, 1, 2), Stacking()), records)
