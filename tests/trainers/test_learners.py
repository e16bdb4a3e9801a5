"""DomainBed's algorithms and scikit-learn's estimators, against using them directly."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.tree import DecisionTreeClassifier

from girm.extend import domainbed, estimator
from study.errors import InputError, RunError
from study.execution import inputs
from study.execution.freeze import freeze
from study.execution.local import _Dispatcher
from study.execution.queue import WorkQueue
from study.execution.worker import Worker
from study.execution.workers import Outcome
from study.methods import METHODS
from study.metrics.scores import Models
from study.networks.base import stack
from study.replay.retraining import replay
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.folder import Store
from study.trainers.base import Trainer, seed_generators
from study.trainers.estimator import Estimator, _configured
from study.trainers.loaded import Loaded
from tests import plain_loop
from tests.tiny_study import CPU, search, tiny_protocol, work_through
from tests.trainers.pretend_gpu import pretend_gpu

LEARNERS = Path(__file__).with_name("learners.py")


@pytest.fixture(scope="module", autouse=True)
def plugin(load_plugin):
    load_plugin(LEARNERS)


def line_of(text):
    return next(i for i, line in enumerate(LEARNERS.read_text().splitlines(), 1) if text in line)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_algorithm_is_scored_at_each_checkpoint_as_in_domainbeds_own_loop(tmp_path, classes):
    arms = [{"method": "Noisy", "options": {"width": 7}}]
    protocol = tiny_protocol(
        tmp_path, arms=arms, trials=1, data={"classes": classes}, evaluation={"checkpoints": 2}
    )
    workspace, replicate, records = search(tmp_path, protocol)
    loaded = workspace.load(replicate)
    (run,) = replicate.runs
    seed_generators(Trainer(loaded).problem(run).seed)
    algorithm = METHODS["Noisy"].algorithm((6,), classes, 2, run.hyperparameters | {"width": 7})
    (unseen,) = loaded.draw.unseen
    for step in range(12):
        algorithm.train().update(plain_loop.batch(run, loaded.draw, step))
        if prefix := {5: "checkpoint/1/risk", 11: "risk"}.get(step):
            risk = torch.nn.functional.cross_entropy(algorithm.eval().predict(unseen.test.x), unseen.test.y)
            assert records[run.id].metrics[f"{prefix}/test/{unseen.name}"] == pytest.approx(
                risk.item(), rel=1e-5
            )


@pytest.mark.parametrize("classes", [2, 3])
def test_an_estimator_is_scored_as_scikit_learn_scores_it(tmp_path, classes):
    protocol = tiny_protocol(tmp_path, arms=["logit", "svm", "forest"], trials=1, data={"classes": classes})
    workspace, replicate, records = search(tmp_path, protocol)
    loaded = workspace.load(replicate)
    (unseen,) = loaded.draw.unseen
    seed = Trainer(loaded).problem(replicate.runs[0]).seed
    x, y = (np.concatenate([getattr(e.fit, name) for e in loaded.draw.training]) for name in "xy")
    for run in replicate.runs:
        assert "lr" not in run.hyperparameters
        model = clone(METHODS[run.arm.method].model)
        metrics = records[run.id].metrics
        drawn = {name: run.hyperparameters[name] for name in METHODS[run.arm.method].search}
        if run.arm.name == "forest":
            drawn |= {"n_estimators": round(drawn["n_estimators"]), "random_state": seed}
        model.set_params(**drawn).fit(x, y)
        assert metrics[f"accuracy/test/{unseen.name}"] == pytest.approx(
            100 * model.score(unseen.test.x, unseen.test.y)
        )
        if run.arm.name == "logit":
            risk = log_loss(unseen.test.y, model.predict_proba(unseen.test.x))
            assert metrics[f"risk/test/{unseen.name}"] == pytest.approx(risk, rel=1e-5)


class Undeclared(RegressorMixin, BaseEstimator):
    def __init__(self, bare=1, real: float = 1, whole: int | None = None):
        self.bare = bare
        self.real = real
        self.whole = whole


@pytest.mark.parametrize(
    ("model", "name", "ends", "drawn", "given", "revision"),
    [
        (KernelRidge(), "alpha", [1, 10], 2.6, 2.6, 2),
        (make_pipeline(KernelRidge()), "kernelridge__alpha", [1, 10], 2.6, 2.6, 2),
        (RandomForestRegressor(), "n_estimators", [1.5, 10], 2.6, 3, 1),
        (RandomForestRegressor(), "max_depth", [1, 10], 2.6, 3, 1),
        (RandomForestRegressor(), "min_samples_leaf", [1, 10], 2.6, 3, 1),
        (RandomForestRegressor(), "min_samples_leaf", [0.1, 0.5], 0.3, 0.3, 1),
        (RandomForestRegressor(), "max_features", [0.5, 1], 1.0, 1.0, 1),
        (GradientBoostingRegressor(), "subsample", [0.5, 2], 1.3, 1.3, 1),  # to be refused, not rounded
        (Undeclared(), "bare", [1, 1e1], 2.6, 3, 1),
        (Undeclared(), "bare", [0.1, 10], 2.6, 2.6, 2),
        (Undeclared(), "real", [1, 10], 2.6, 2.6, 2),
        (Undeclared(), "whole", [1, 10], 2.6, 3, 1),
    ],
)
def test_an_estimators_parameter_is_rounded_only_if_it_is_a_count(model, name, ends, drawn, given, revision):
    method = estimator(model, search={name: {"uniform": ends}})
    found = _configured(method, {name: drawn}, 0).get_params()[name]
    assert (found, type(found), method.revision_on(None)) == (given, type(given), revision)


def test_on_a_gpu_they_mix_no_devices(tmp_path):
    protocol = tiny_protocol(tmp_path, arms=["logit", "Noisy"], trials=1, search={"steps": 2})
    expected, _ = search(tmp_path, protocol)[2].values()
    with pretend_gpu() as gpu:
        logit, noisy = search(tmp_path, protocol, device=torch.device("cuda", 1))[2].values()
    assert (gpu.faults, noisy.status, logit.metrics) == ([], "done", expected.metrics)


def test_a_regressor_is_scored_by_its_square_loss(tmp_path):
    protocol = tiny_protocol(tmp_path, arms=["ridge"], trials=1, data={"name": "linear_model"})
    workspace, replicate, records = search(tmp_path, protocol)
    draw = workspace.load(replicate).draw
    x, y = (np.concatenate([getattr(e.fit, name) for e in draw.training]) for name in "xy")
    test = draw.unseen[0].test
    (record,) = records.values()
    errors = clone(METHODS["ridge"].model).fit(x, y).predict(test.x.numpy()) - test.y.numpy()
    assert record.metrics[f"risk/test/{draw.unseen[0].name}"] == pytest.approx(
        np.square(errors).mean(), rel=1e-4
    )


def test_they_are_stored_hashed_as_the_users_source_and_replayed(tmp_path):
    store = Store(tmp_path / "runs")
    protocol = tiny_protocol(tmp_path, arms=["forest", "Noisy"], trials=2, evaluation={"checkpoints": 2})
    lock = freeze(store, protocol, tmp_path, CPU)
    assert {name: list(source.files) for name, source in lock.plugins.items()} == {
        "method forest": ["learners.py"],
        "method Noisy": ["learners.py"],
    }
    assert inputs.options(protocol.experiments[0])["arms"]["Noisy"] == {"width": 5}
    runs = [record for record in work_through(store, tmp_path).values() if record.kind == "run"]
    kept = tmp_path / "kept"
    again = list(replay(Contents(store), [run.id for run in runs], tmp_path, CPU, weights=kept.joinpath))
    assert [each.differences for each in again] == [{}] * 4
    assert {path.name for path in kept.iterdir()} == {run.id + end for run in runs for end in ("", ".1")}


def test_an_estimator_is_fitted_again_where_it_is_needed_and_held_to_its_outputs(tmp_path):
    workspace, replicate, records = search(tmp_path, tiny_protocol(tmp_path, arms=["forest"], trials=2))
    loaded = Loaded(replicate, tmp_path, CPU)
    (first, second) = replicate.runs
    (unseen,) = loaded.draw.unseen

    def accuracy(run, state):
        return Models(loaded.network(run), stack([state]), loaded.draw).score(unseen.test, 999)[0].item()

    state = workspace.read_weights(first)
    assert accuracy(first, state) == records[first.id].metrics[f"accuracy/test/{unseen.name}"]
    with pytest.raises(RunError, match=second.id):
        accuracy(second, state)


@pytest.mark.parametrize(
    ("arm", "cause"),
    [
        ("Flat", r"Flat.predict.*\(3,\).*\(3, 2\)"),
        ("no-width", rf"learners.py, line {line_of('width = hparams')}: .*hparams\['width'\]"),
        ("negative", "'C'"),
        ("ridge", "regressor"),
        ({"method": "Noisy", "training": {"optimizer": "sgd"}}, "training"),
        ({"method": "forest", "search": {"lr": 0.1}}, "`lr`"),
        ({"method": "Noisy", "options": {"widht": 3}}, "width"),
        ("misspelt", "'my_wieght'.*'my_weight'.*lr, my_weight, weight_decay, width$"),
        ("logged", "'logged'"),
        ({"method": "late", "options": {"spare": 1}}, "'spare'"),
        ("own-rate", r"lr_g.*without=\['lr', 'weight_decay'\]"),
        ({"method": "without-lr", "search": {"weight_decay": {"choice": [1, 0]}}}, "weight_decay"),
        ({"method": "without-lr", "search": {"lr": 0.1}}, "`lr`"),
    ],
    ids=str,
)
def test_a_mistake_is_named_when_the_protocol_is_read(tmp_path, arm, cause):
    with pytest.raises(InputError, match=cause):
        tiny_protocol(tmp_path, arms=[arm])


def test_names_that_are_read_late_or_indirectly_may_be_searched(tmp_path):
    arms = ["late", "computed", "copying", {"method": "without-lr", "search": {"weight_decay": 0}}]
    assert len(tiny_protocol(tmp_path, arms=arms).experiments[0].arms) == 4


def test_an_algorithm_records_no_value_that_it_does_without(tmp_path):
    (record,) = search(tmp_path, tiny_protocol(tmp_path, arms=["without-both"], trials=1))[2].values()
    assert (record.status, record.hyperparameters) == ("done", {"batch_size": 16, "lr_g": 0.1, "steps": 12})


def test_a_mistake_in_wrapping_is_named():
    with pytest.raises(InputError, match="'steps'"):
        domainbed(METHODS["Noisy"].algorithm, without=["steps"])
    with pytest.raises(InputError, match="update and predict"):
        domainbed(torch.nn.Linear)
    with pytest.raises(InputError, match="classifier or regressor"):
        estimator("forest")
    with pytest.raises(InputError, match="did you mean 'max_depth'"):
        estimator(METHODS["forest"].model, search={"maxdepth": 3})


def test_an_error_names_its_line_and_fails_only_its_own_arm(tmp_path, monkeypatch):
    monkeypatch.setattr("study.execution.worker.tune_process", lambda threads: None)
    store = Store(tmp_path / "runs")
    arms = ["Failing", "erm", "bad-risk", "A1", "Forgetful", "logit"]
    lock = freeze(store, tiny_protocol(tmp_path, arms=arms, trials=2), tmp_path, CPU)
    worker = Worker(lock, store, tmp_path, CPU)
    queue = WorkQueue(Contents(store), tmp_path)
    asked = []
    with Claims(store) as claims:
        dispatcher = _Dispatcher(queue, pool := Mock(work={}), claims, Mock(total=0), [])
        while task := queue.take(claims):
            pool.work[task.unit] = 0
            asked.append(len(task.wanted))
            dispatcher._settle(Outcome(task, worker.run(task, bool, bool)))
    assert asked == [12, 6, 6]
    contents = Contents(store)
    records = {
        (record.arm, record.trial): record for record in contents.records(contents.index["kind"] == "run")
    }
    assert len(records) == 12
    assert {arm for (arm, _), record in records.items() if record.status == "done"} == {"erm", "A1", "logit"}
    assert (
        f"learners.py, line {line_of('in an algorithm')}: ZeroDivisionError" in records["Failing", 1].message
    )
    assert f"learners.py, line {line_of('in a method')}: RuntimeError" in records["bad-risk", 1].message
    assert "register_buffer" in records["Forgetful", 1].message
    (stacking,) = store.lock().execution.tactics["tiny"].values()
    _, _, alone = search(tmp_path, tiny_protocol(tmp_path, arms=["erm", "A1"], trials=2), stacking)
    assert all(record.metrics == records[record.arm, record.trial].metrics for record in alone.values())


def test_checking_parameters_runs_no_fit_of_the_users():
    fitted = []

    class Scaler(BaseEstimator):
        def fit(self, x, y):
            fitted.append(self)
            return self

        def transform(self, x):
            return x

    class Tree(DecisionTreeClassifier):
        def fit(self, x, y):
            fitted.append(self)
            return super().fit(x, y)

    for steps in ([("tree", Tree())], [("scaler", Scaler()), ("tree", Tree())]):
        method = estimator(Pipeline(steps), search={"tree__max_depth": {"uniform": [1, 4]}})
        Estimator.check(method, {"tree__max_depth": 2.4})
        with pytest.raises(ValueError, match="max_depth"):
            Estimator.check(method, {"tree__max_depth": -1})
    assert fitted == []
