"""A calibrated λ, another method's warm-up and the controls, each against the plain loop."""

from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from study.errors import InputError
from study.networks.base import stack
from study.protocol import plan
from study.trainers.resume import ResumeState, Stopped
from study.trainers.stacked.update import dealt
from tests import plain_loop
from tests.tiny_study import search, tiny_protocol

KAPPA = {"penalty_weight": {"choice": [0, 0.5, 4]}}
OWN = {"name": "deep", "mechanism": "A2", "network": {"name": "mlp", "depth": 3, "width": 5}}
TIED = {"name": "tied", "mechanism": "A2", "training": {"warmup_method": "tied-oracle"}}
TWO_BITS = {"name": "two_bit", "samples": 200}


def protocol(folder, training=None, **changes):
    return tiny_protocol(folder, training={"precision": "float64"} | (training or {}), **changes)


def assert_same(weights, plain):
    for name, expected in plain.named_parameters():
        torch.testing.assert_close(weights[name], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("estimator", ["squared", "halves"])
def test_lambda_is_kappa_times_the_ratio_of_the_gradient_norms_at_the_switch(tmp_path, estimator):
    training = {"calibration_batches": 3, "estimator": estimator}
    study = protocol(tmp_path, training, arms=["erm", "A3-all", OWN], search=KAPPA, stratified=True)
    workspace, replicate, records = search(tmp_path, study)
    loaded = workspace.load(replicate)
    assert not any(name.startswith("switch/") for name in records[replicate.runs[0].id].metrics)
    for run in (run for run in replicate.runs if run.arm.mechanism):
        network = loaded.network(run)
        metrics = records[run.id].metrics
        net = plain_loop.train(run, network, loaded.draw, until=run.switch)
        rows = [each for step in range(3) for each in plain_loop.batch(run, loaded.draw, step)]
        risk, squared = (sum(t) / len(rows) for t in zip(*(net.terms(*r, False) for r in rows), strict=True))
        halves = sum(net.terms(*each, True)[1] for each in rows) / len(rows)
        norms = [
            torch.cat([g.flatten() for g in torch.autograd.grad(t, [*net.parameters()], retain_graph=True)])
            .norm()
            .item()
            for t in (risk, halves if estimator == "halves" else squared)
        ]
        weight = metrics["switch/penalty_weight"]
        assert weight == pytest.approx(run.hyperparameters["penalty_weight"] * norms[0] / norms[1], rel=1e-5)
        assert metrics["switch/sampling_share"] == pytest.approx(1 - (halves / squared).item())
        fixed = replace(run, hyperparameters=run.hyperparameters | {"penalty_weight": weight})
        assert_same(workspace.read_weights(run), plain_loop.train(fixed, network, loaded.draw))


def test_the_reset_control_is_a_penalised_arm_with_no_weight_and_not_erm(tmp_path):
    arms = ["erm", "erm-reset", "A1"]
    workspace, replicate, _ = search(tmp_path, protocol(tmp_path, arms=arms, search={"penalty_weight": 0}))
    erm, reset, unweighted = (workspace.read_weights(run) for run in replicate.runs[:3])
    torch.testing.assert_close(reset, unweighted)
    assert (reset["readout.weight"] - erm["readout.weight"]).abs().max() > 1e-4


@pytest.mark.parametrize("batch_size", [12, "full"])
def test_shuffled_environments_are_the_same_rows_dealt_evenly(tmp_path, monkeypatch, batch_size):
    changes = {"data": {"train": [0.9, 0.8, 0.7]}, "search": {"batch_size": batch_size}, "trials": 1}
    shuffled = {"mechanism": "A1", "training": {"shuffle_environments": True, "estimator": "halves"}}
    workspace, replicate, _ = search(tmp_path, protocol(tmp_path, arms=["erm", shuffled], **changes))
    loaded = workspace.load(replicate)
    run = replicate.runs[1]
    unshuffled = plain_loop.batch

    def batch(*arguments):
        rows = unshuffled(*arguments)
        return [
            [torch.stack([rows[(e + i) % 3][k][i] for i in range(len(rows[0][1]))]) for k in (0, 1)]
            for e in range(3)
        ]

    monkeypatch.setattr(plain_loop, "batch", batch)
    assert_same(workspace.read_weights(run), plain_loop.train(run, loaded.network(run), loaded.draw))


@given(st.integers(1, 5), st.integers(1, 20))
def test_dealing_keeps_every_row_and_gives_each_environment_equal_shares(environments, n):
    rows = torch.arange(environments * n).view(1, environments, n)
    found = dealt(rows)[0]
    assert sorted(found.flatten().tolist()) == rows.flatten().tolist()
    counts = torch.stack([(each // n).bincount(minlength=environments) for each in found])
    assert counts.max() - counts.min() <= 1


def test_an_arm_that_warms_up_as_the_tied_oracle_is_blind_until_its_switch(tmp_path):
    changes = {"data": TWO_BITS, "evaluation": {"checkpoints": 2}, "search": {"warmup_fraction": 0.5}}
    workspace, replicate, _ = search(tmp_path, protocol(tmp_path, arms=["tied-oracle", TIED], **changes))
    oracle, run = replicate.runs[:2]
    assert run.arm.role == "oracle"
    torch.testing.assert_close(workspace.read_weights(run.at(1)), workspace.read_weights(oracle.at(1)))
    network = workspace.load(replicate).network(run)
    x = torch.tensor([[[1.0, 1], [1, -1]]]).double()
    before, after = (
        network.forward(stack([workspace.read_weights(r)]), x).logits[0] for r in (run.at(1), run)
    )
    assert before[0] == before[1] and after[0] != after[1]


def test_a_stop_at_any_point_changes_no_calibrated_run(tmp_path):
    study = protocol(tmp_path, {"calibration_batches": 2}, data=TWO_BITS, arms=["A1", TIED], trials=2)
    _, _, expected = search(tmp_path, study)
    records = None
    stops = 0
    while records is None:
        steps = []
        stops = stops + 1
        checkpoint = ResumeState(tmp_path / "state", lambda s=steps: sum(s) >= 7, steps.append)
        with suppress(Stopped):
            _, _, records = search(tmp_path, study, checkpoint=checkpoint)
    assert stops > 3
    assert {i: (r.metrics, r.curve) for i, r in records.items()} == {
        i: (r.metrics, r.curve) for i, r in expected.items()
    }


def test_a_methods_own_range_stays_one_of_lambda(tmp_path):
    arms = ["erm", "erm-reset", "vrex", "coral", "A1", {"name": "v", "method": "vrex", "search": KAPPA}]
    (experiment,) = protocol(tmp_path, {"calibration_batches": 2}, arms=arms).experiments
    assert [arm.name for arm in experiment.arms if arm.training.calibration_batches] == ["A1", "v"]


@pytest.mark.parametrize(
    ("arm", "field"),
    [
        ({"method": "vrex", "training": {"calibration_batches": 2}}, "calibration_batches"),
        ({"method": "coral", "training": {"warmup_method": "oracle"}}, "warmup_method"),
        (
            {"mechanism": "A1", "training": {"calibration_batches": 2, "warmup": "linear"}},
            "calibration_batches",
        ),
        ({"mechanism": "A1", "training": {"warmup_method": "vrex"}}, "warmup_method"),
        ({"mechanism": "A1", "training": {"warmup_method": "nothing"}}, "warmup_method"),
        (TIED, "tied-oracle"),
    ],
)
def test_a_setting_that_an_arm_cannot_follow_is_refused(tmp_path, arm, field):
    with pytest.raises(InputError, match=field):
        protocol(tmp_path, arms=[arm])


def test_stratified_trials_fall_one_in_each_part_of_every_range(tmp_path):
    ranges = {"penalty_weight": {"choice": list(range(8))}, "warmup_fraction": {"uniform": [0, 1]}}
    study = protocol(tmp_path, arms=["A1"], trials=8, replicates=4, stratified=True, search=ranges)
    orders = set()
    for replicate in plan.replicates(study):
        weights, shares = zip(*([r.hyperparameters[n] for n in ranges] for r in replicate.runs), strict=True)
        parts = tuple(int(8 * share) for share in shares)
        assert sorted(weights) == sorted(parts) == list(range(8))
        orders |= {weights, parts}
    assert len(orders) == 8
