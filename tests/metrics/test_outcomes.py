"""Outcomes over environments, groups and pooled rows: from the protocol, against scikit-learn on the rows."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from study.data import DATA_SETS
from study.data.base import DataSet, Draw, Signature
from study.errors import InputError
from study.execution.checks import check_experiment
from study.methods.groups import regrouped
from study.metrics.scores import Models, reference_scores
from study.networks.base import stack
from study.protocol.schema import Evaluation, Outcome, prefix
from study.protocol.streams import stream
from study.selection import outcome, rules
from study.trainers.resume import read_tensors
from tests.extending.test_components import asking, followed_up
from tests.tiny_study import search, tiny_protocol


class Clinics(DataSet):
    """Environments of unequal sizes and class shares. A row's last feature is its group."""

    sizes: list[int] = [200, 80, 120]  # noqa: RUF012
    unseen: int = 1
    names: list[str] = ["old", "young"]  # noqa: RUF012
    ill: float = 0.5  # the share in the last environment

    def environments(self):
        names = list("abc"[: len(self.sizes)])
        return names[: len(names) - self.unseen], names[len(names) - self.unseen :]

    def signature(self, root):
        return Signature((2,), 2)

    def groups(self, root):
        return self.names

    def draw(self, root, key):
        found = []
        for name, size, share in zip("abc", self.sizes, (0.3, 0.6, self.ill), strict=False):
            rng = stream(*key, name)
            y = rng.random(size) < share
            group = rng.integers(2, size=size)
            x = np.column_stack([y + rng.normal(size=size) + share, group]).astype(np.float32)
            environment = self.environment(name, x, y, np.arange(size))
            parts = {k: replace(p, group=p.x[:, 1].long()) for k, p in environment.parts().items()}
            found.append(replace(environment, **parts))
        seen = len(found) - self.unseen
        return Draw(found[:seen], found[seen:], 2)


@pytest.fixture(autouse=True)
def clinics(monkeypatch):
    monkeypatch.setitem(DATA_SETS._entries, "clinics", Clinics)


def check_draws(protocol, data):
    check_experiment(protocol, protocol.experiments[0], data)


def question(folder, hypothesis, arms=("erm", "vrex"), **data):
    return asking(folder, {"baseline": "erm"} | hypothesis, arms=arms, data={"name": "clinics"} | data)


@pytest.mark.parametrize("metric", ["auroc", "risk", "accuracy"])
def test_every_outcome_equals_scikit_learns_on_its_rows(tmp_path, metric):
    asked = {"outcome": {"metric": metric, "aggregate": "pooled"}, "strategy": "worst-group"}
    protocol = question(tmp_path, asked)
    site, replicate, records = search(tmp_path, protocol)
    loaded = site.load(replicate)
    experiment = replicate.experiment
    draw = site.load(replicate).draw
    seen = torch.cat([environment.fit.y for environment in draw.training])
    points = {
        "auroc": lambda y, p: 100 * roc_auc_score(y, p),
        "risk": lambda y, p: -100 * log_loss(y, p),
        "accuracy": lambda y, p: 100 * accuracy_score(y, p > 0.5),
    }[metric]

    def model(run):
        weights = stack([site.read_weights(run)])
        return lambda x: loaded.network(run).forward(weights, x[None]).logits[0, :, 0].double().sigmoid()

    def on(predict, parts, group=None):
        x, y = torch.cat([part.x for part in parts]), torch.cat([part.y for part in parts])
        rows = x[:, 1] >= 0 if group is None else x[:, 1] == group
        return points(y[rows].numpy(), predict(x[rows]).numpy())

    def constant(x):
        return torch.full([len(x)], (int(seen.sum()) + 1) / (len(seen) + 2), dtype=torch.float64)

    run = replicate.runs[0]
    for predict, read in ((model(run), outcome.score), (constant, outcome.constant)):
        scopes = {"all": draw.environments, "training": draw.training, "unseen": draw.unseen}
        for over in (*scopes, "groups"):
            parts = [environment.test for environment in scopes.get(over, draw.environments)]
            each = (
                [on(predict, parts, g) for g in (0, 1)]
                if over == "groups"
                else [on(predict, [p]) for p in parts]
            )
            for aggregate, value in {
                "worst": min(each),
                "mean": np.mean(each),
                "pooled": on(predict, parts),
            }.items():
                target = Outcome(metric=metric, over=over, aggregate=aggregate)
                assert read(records[run.id].metrics, experiment, target) == pytest.approx(value, rel=1e-5)
    runs = replicate.runs[::2]
    parts = [environment.validation for environment in draw.training]
    worst = [min(on(model(run), parts, group) for group in (0, 1)) for run in runs]
    finite = {run.trial: records[run.id].metrics for run in runs}
    found = rules.choices(experiment, protocol.analysis, experiment.erm, finite)
    assert found[experiment.selections[0].label] == (np.argmax(worst), None)


def test_a_limit_on_the_rows_keeps_the_environments_weights_in_a_pool(tmp_path):
    sizes = reference_scores(Clinics().draw(tmp_path, (1,)), Evaluation(max_samples=20, pooled=True))
    assert [sizes[f"size/test/{name}"] for name in "abc"] == [20, 16, 20]  # of 40, 16 and 24
    assert sizes["size/test/pooled:all"] == 20 + 8 + 12


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"ill": 0.0}, "replicate 0: .*'auroc'.* training split of 'c'.*two classes"),
        ({"names": ["old", "young", "unborn"]}, "replicate 0: the group 'unborn' has no rows in the test"),
    ],
)
def test_a_split_that_cannot_be_scored_is_named_before_training(tmp_path, data, message):
    check_draws(question(tmp_path, {"outcome": "auroc"}), tmp_path)
    with pytest.raises(InputError, match=message):
        check_draws(question(tmp_path, {"outcome": "auroc"}, **data), tmp_path)


def test_one_environment_and_no_unseen_one_is_a_whole_study(tmp_path):
    protocol = question(tmp_path, {"outcome": {"over": "groups"}}, ["erm", "A2"], sizes=[200], unseen=0)
    runs, later = followed_up(tmp_path, protocol)
    assert {record.status for record in (*runs, *later)} == {"done"}
    assert {record.kind for record in later} == {"followup", "sda", "joint", "readaptation", "probe"}


@pytest.mark.parametrize(
    ("hypothesis", "data", "field"),
    [
        ({"outcome": {"over": "unseen"}}, {"unseen": 0}, "outcome.over"),
        ({"outcome": {"over": "groups"}}, {"names": []}, "outcome.over"),
        ({"strategy": "worst-group"}, {"names": []}, "strategy"),
        ({"strategy": "test-domain"}, {"unseen": 0}, "strategy"),
        ({"strategy": "leave-one-out"}, {}, "strategy: .*'vrex'"),
        ({"outcome": "auroc"}, {"name": "linear_model"}, "outcome: .*regression"),
        ({}, {"name": "linear_model"}, "outcome: .*regression"),
        ({"outcome": {"aggregate": "median"}}, {}, "outcome.aggregate"),
        ({"baseline": ["erm", "ERM"]}, {}, "baseline"),
        ({"baseline": ["erm", "constnat"]}, {}, r"baseline\[1\]: .*did you mean 'constant'"),
    ],
)
def test_a_question_that_the_experiment_cannot_answer_is_refused(tmp_path, hypothesis, data, field):
    with pytest.raises(InputError, match=f"hypotheses.H.{field}"):
        question(tmp_path, hypothesis, **data)


def test_pooled_erm_descends_the_mean_loss_of_all_training_rows(tmp_path):
    settings = {"steps": 1, "lr": 0.5, "weight_decay": 0, "batch_size": "full"}
    changes = {"data": {"name": "clinics"}, "training": {"optimizer": "sgd", "precision": "float64"}}
    protocol = tiny_protocol(tmp_path, trials=1, arms=["erm-pooled"], search=settings, **changes)
    site, replicate, _ = search(tmp_path, protocol)
    (run,) = replicate.runs
    loaded = site.load(replicate)
    x, y = (torch.cat([getattr(e.fit, column) for e in loaded.draw.training]).double() for column in "xy")
    first = {n: w[None].double().requires_grad_() for n, w in loaded.network(run).initialise(run.key).items()}
    logits = loaded.network(run).forward(first, x[None]).logits[0, :, 0]
    torch.nn.functional.binary_cross_entropy_with_logits(logits, y).backward()
    for name, weight in site.read_weights(run).items():
        torch.testing.assert_close(weight, (first[name] - 0.5 * first[name].grad)[0])


class OnDisk:
    def __init__(self, x):
        self.x = x

    def __getitem__(self, index):
        return self.x[index]


@pytest.mark.parametrize("stored", [torch.as_tensor, OnDisk])
def test_groups_become_environments_of_the_training_rows_alone(tmp_path, stored):
    draw = Clinics().draw(tmp_path, (1,))
    x, y = (torch.cat([getattr(e.fit, column) for e in draw.training]) for column in "xy")
    training = [replace(e, fit=replace(e.fit, x=stored(e.fit.x))) for e in draw.training]
    found = regrouped(replace(draw, training=training)).training
    assert len(found) == 2
    for group, environment in enumerate(found):
        index = torch.from_numpy(stream("rows").integers(len(environment.fit), size=50))
        assert torch.equal(environment.fit.x[index], x[x[:, 1] == group][index])
        assert torch.equal(environment.fit.y, y[x[:, 1] == group])


def test_groupdro_and_any_arm_that_asks_train_on_the_groups(tmp_path):
    arms = ["erm", "groupdro", {"method": "vrex", "by_groups": True}]
    (experiment,) = question(tmp_path, {}, arms, sizes=[100], unseen=0).experiments
    assert [arm.by_groups for arm in experiment.arms] == [False, True, True]
    with pytest.raises(InputError, match=r"arms\[2\].by_groups"):
        question(tmp_path, {}, arms, names=[])


def test_later_stages_get_the_checkpoint_that_was_chosen(tmp_path):
    changes = {"evaluation": {"checkpoints": 4}, "search": {"lr": 0.3}, "data": {"name": "clinics"}}
    protocol = asking(tmp_path, {"baseline": "erm"}, arms=["erm", "A2"], **changes)
    site, replicate, runs = searched = search(tmp_path, protocol)
    _, later = followed_up(tmp_path, protocol, searched)
    assert len({record.id for record in later}) == len(later)
    assert {record.kind for record in later if record.details.get("checkpoint")} >= {"probe", "readaptation"}
    loaded = site.load(replicate)
    planned = {run.id: run for run in replicate.runs}
    for record in later[1:]:
        run, metrics = (
            planned[record.subject].at(record.details.get("checkpoint")),
            runs[record.subject].metrics,
        )
        model = Models(loaded.network(run), stack([read_tensors(site.kept(run))]), loaded.draw)
        risk = float(model.score(loaded.draw.unseen[0].test, 1000)[1])
        assert risk == pytest.approx(metrics[f"{prefix(run.checkpoint)}risk/test/c"], rel=1e-5)
        assert record.kind == "probe" or record.metrics["risk/before/c"] == pytest.approx(risk, rel=1e-5)
        if "training-domain" in record.details.get("strategies", ()):
            means = {
                (other.id, k): sum(
                    runs[other.id].metrics[f"{prefix(k)}accuracy/validation/{e}"] for e in "ab"
                )
                for other in replicate.runs
                for k in (1, 2, 3, None)
                if other.arm is run.arm
            }
            assert means[run.id, run.checkpoint] == max(means.values())
