"""Equations 2 and 3 against explicit adapter layers and torch.optim, in float64."""

from dataclasses import replace

import pytest
import torch

from study.execution.followup import run_followup
from study.invariance.adaptation import Mode, Problem
from study.invariance.mechanisms.adapter import Adapter
from study.store.lock import Execution, Stacking
from study.trainers.resume import ResumeState
from tests import plain_loop
from tests.tiny_study import search, tiny_protocol

MECHANISMS = [
    "irmv1",
    "A1",
    "A2",
    "A3-in",
    "A3-out",
    "A3-kernel",
    "A3-all",
    "A1+A2@last",
    "lora(2)+A2-scale(0.5)",
]
CONV = {
    "data": {"name": "test_pictures", "classes": 3},
    "network": {"name": "convnet", "channels": 4, "width": 4, "norm": "batch", "activation": "elu"},
    "arms": ["erm", "A1", "A2", "A3-1x1", "A3-kernel", "norm+lora(1)@2"],
    "adaptation": {"joint": False},
}


def followed_up(folder, device="cpu", fused=False, **changes):
    protocol = tiny_protocol(
        folder, **{"arms": ["erm", *MECHANISMS], "training": {"precision": "float64"}} | changes
    )
    site, replicate, runs = search(folder, protocol, device=torch.device(device))
    tactics = {"tiny": {"batch_size=16": Stacking(stack_size=3, graph=device == "cuda", fused=fused)}}
    execution = Execution(device=device, threads=1, tactics=tactics)
    finite = {run_id: record.metrics for run_id, record in runs.items() if record.status == "done"}
    return site, replicate, runs, run_followup(site, replicate, execution, finite, ResumeState())


def plain_adaptation(build, draw, environment, settings):
    """The test accuracy and risk at the learning rate that does best on the validation part."""
    fit, validation, test = (
        (draw.inputs(p, torch.arange(len(p))), p.y) for p in environment.parts().values()
    )
    outcomes = []
    for lr in settings.learning_rates:
        net = build().eval()
        optimizer = torch.optim.Adam(net.alphas(), lr)
        for _ in range(settings.steps):
            optimizer.zero_grad()
            net.risk(fit[0][: settings.samples], fit[1][: settings.samples]).backward()
            optimizer.step()
        outcomes.append((-net.accuracy(*validation), net.risk(*validation).item(), lr, net))
    *_, lr, net = min(outcomes)
    return [net.accuracy(*test), net.risk(*test).item(), lr]


def recorded(record, environment):
    return [record.metrics[f"{name}/{environment.name}"] for name in ("accuracy/after", "risk/after", "lr")]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("changes", [{}, CONV], ids=["mlp", "conv"])
def test_sda_and_readaptation_equal_the_plain_loop(tmp_path, changes, device):
    site, replicate, runs, records = followed_up(tmp_path, device, **changes)
    loaded, by_id, experiment = (
        site.load(replicate),
        {run.id: run for run in replicate.runs},
        replicate.experiment,
    )
    erm = [record for record in runs.values() if record.arm == "erm"]
    best = max(
        erm,
        key=lambda r: min(r.metrics[f"accuracy/validation/{e}"] for e in experiment.training_environments),
    )
    sda = [record for record in records if record.kind == "sda"]
    assert [(r.mechanism, r.subject) for r in sda] == [
        (arm.mechanism, best.id) for arm in experiment.arms[1:]
    ]
    for record in [*sda, [record for record in records if record.kind == "readaptation"][-1]]:
        run = by_id[record.subject]

        def build(run=run, record=record):
            return plain_loop.PlainNet(loaded.network(run), site.read_weights(run), record.mechanism)

        assert record.metrics["parameters"] == sum(alpha.numel() for alpha in build().alphas())
        for environment in loaded.draw.environments:
            expected = plain_adaptation(build, loaded.draw, environment, experiment.adaptation)
            assert recorded(record, environment) == pytest.approx(expected)


def test_equation_3_equals_the_plain_loop(tmp_path):
    site, replicate, _, records = followed_up(tmp_path, fused=True, arms=["erm", "A2", "A3-in", "lora(2)"])
    loaded = site.load(replicate)
    by_id = {run.id: run for run in replicate.runs}
    joint = [record for record in records if record.kind == "joint"]
    assert [record.mechanism for record in joint] == ["A2", "A3-in", "lora(2)"]
    for record in joint:
        run = by_id[record.subject]
        network = loaded.network(run)
        drawn = run.hyperparameters
        net = plain_loop.PlainNet(network, network.initialise(run.key), record.mechanism)
        alphas = [plain_loop.PlainNet(network, {}, record.mechanism).alpha for _ in loaded.draw.training]
        trained = [*net.parameters(), *(t for alpha in alphas for tensors in alpha.values() for t in tensors)]
        optimizer = torch.optim.Adam(trained, drawn["lr"], weight_decay=drawn["weight_decay"])
        for step in range(run.steps):
            optimizer.zero_grad()
            for net.alpha, rows in zip(alphas, plain_loop.batch(run, loaded.draw, step), strict=True):
                (net.risk(*rows) / len(alphas)).backward()
            optimizer.step()
        mean = {
            key: [(a + b) / 2 for a, b in zip(alphas[0][key], alphas[1][key], strict=True)]
            for key in alphas[0]
        }
        for environment, start in zip(loaded.draw.environments, [*alphas, mean], strict=True):

            def build(net=net, start=start):
                copy = plain_loop.PlainNet(loaded.network(replicate.runs[0]), net.state_dict())
                copy.alpha = {
                    key: [t.detach().clone().requires_grad_() for t in ts] for key, ts in start.items()
                }
                return copy

            expected = plain_adaptation(build, loaded.draw, environment, replicate.experiment.adaptation)
            assert recorded(record, environment) == pytest.approx(expected)


def test_adapting_never_reads_a_test_part(tmp_path):
    site, replicate, _ = search(tmp_path, tiny_protocol(tmp_path))
    loaded = site.load(replicate)
    run = replicate.runs[0]
    settings = replicate.experiment.adaptation
    network = loaded.network(run)
    draw = loaded.draw
    flipped = replace(draw, unseen=[replace(e, test=replace(e.test, y=1 - e.test.y)) for e in draw.unseen])
    name = draw.unseen[0].name
    found = []
    for each in (draw, flipped):
        problem = Problem(network, Adapter("A3-all", network), site.read_weights(run), each, settings)
        found.append(problem.score(problem.fit(Mode()), 1000))
    assert found[0][f"lr/{name}"] == found[1][f"lr/{name}"]
    assert found[0][f"accuracy/after/{name}"] + found[1][f"accuracy/after/{name}"] == 100


def test_selected_models_get_every_probe_and_keep_their_weights(tmp_path):
    site, _, _, records = followed_up(tmp_path, arms=["erm", "A2"])
    probes = [record for record in records if record.kind == "probe"]
    for arm in ("erm", "A2"):
        assert sorted(s for r in probes if r.arm == arm for s in r.details["strategies"]) == [
            "S1",
            "S2",
            "S3a",
            "S3b",
        ]
    assert {path.stem for path in site.store.weights.iterdir()} == {record.subject for record in probes}
    names = [f"cka{of}/{kernel}" for of in ("", "_erm") for kernel in ("linear", "rbf")]
    names += [
        f"decode/{d}/{t}" for d in ("logistic", "svc") for t in ("class", "domain", "domain_within_class")
    ]
    girm = next(record for record in probes if record.arm == "A2")
    assert set(girm.metrics) == {f"{name}/{depth}" for name in names for depth in ("first", "last")}


def test_a_replicate_in_which_every_run_diverged_is_still_followed_up(tmp_path):
    changes = {"arms": ["erm", "A2"], "training": {"optimizer": "sgd"}, "search": {"lr": 1e30}}
    _, _, runs, records = followed_up(tmp_path, **changes)
    assert {record.status for record in runs.values()} == {"diverged"}
    assert [(r.kind, r.status) for r in records] == [
        ("followup", "done"),
        ("sda", "diverged"),
        ("joint", "diverged"),
    ]
