"""What every registered method must do, on the real trainer."""

import json
from dataclasses import replace

import pytest
import torch

from study.data.resolved import data_set
from study.errors import InputError
from study.invariance.mechanisms.adapter import Adapter
from study.methods import METHODS
from study.methods.base import Method, Setup
from study.networks.resolved import architecture_of
from study.protocol.plan import Replicate
from study.protocol.resolution import resolve
from study.trainers.batches import TrainingRows
from study.trainers.stacked.stack import Segment, Stack

NAMES = [name for name in METHODS.names() if not METHODS[name].is_oracle]  # see test_tied_oracle.py
STEPS = 3
every_method = pytest.mark.parametrize("name", NAMES)


def protocol(folder, **changes):
    def arm(name):
        method = METHODS[name]
        search = {"warmup_fraction": 0} if "warmup_fraction" in method.search else {}
        return {"method": name, "name": name, "search": search} | (
            {"mechanism": "A2"} if method.needs_mechanism else {}
        )

    experiment = {
        "replicates": 1,
        "trials": 2,
        "data": {"name": "teacher_anticausal", "train": [0.9, 0.8, 0.6], "samples": 60, "features": 4},
        "network": {"name": "mlp", "width": 6, "activation": "elu"},
        "training": {"precision": "float64", "optimizer": "sgd"},
        "arms": [arm(name) for name in NAMES],
    }
    search = {
        "lr": {"log_uniform": [0.01, 0.1]},
        "weight_decay": 0,  # so that only a gradient moves a weight
        "batch_size": 12,
        "steps": STEPS,
        "penalty_weight": {"log_uniform": [1, 100]},
        "warmup_fraction": 0.5,
        "environment_weight": {"log_uniform": [0.1, 10]},
    }
    document = {
        "version": 1,
        "title": "contract",
        "defaults": experiment | {"search": search},
        "experiments": {"e": {}},
        "profiles": {"p": {"seed": 1, "experiments": {"e": changes}}},
    }
    (folder / "protocol.yaml").write_text(json.dumps(document))
    return resolve.load_protocol(folder / "protocol.yaml", "p", folder)


class Bench:
    def __init__(self, folder, **changes):
        resolved = protocol(folder, **changes)
        self.experiment = resolved.experiments[0]
        self.replicate = Replicate(resolved, self.experiment, 0)
        data = data_set(self.experiment)
        self.draw = data.draw(folder, self.replicate.key)
        self.network = architecture_of(self.experiment, {}).build(data.signature(folder))

    def runs(self, name):
        return [run for run in self.replicate.runs if run.arm.name == name]

    def stack(self, runs, device="cpu"):
        arm = runs[0].arm
        adapter = arm.mechanism and Adapter(arm.mechanism, self.network)
        method = METHODS[arm.method](Setup(self.network, len(self.draw.training), adapter))
        pool = TrainingRows(self.draw.to(torch.device(device)), oracle=method.needs_oracle)
        return Stack(method, pool, [Segment(run, (STEPS,)) for run in runs])


def changes(stack):
    """How far each tensor moves in training."""
    before = {name: value.clone() for name, value in stack.weights().items()}
    for _ in range(STEPS):
        stack.step_()
        stack.iteration += 1
    return {name: value - before[name] for name, value in stack.weights().items()}


@pytest.fixture(scope="module", params=[2, 3], ids=["binary", "three"])
def bench(request, tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("contract"), data={"classes": request.param})


@every_method
def test_all_its_parameters_train(bench, name):
    for tensor, change in changes(bench.stack(bench.runs(name))).items():
        assert change.isfinite().all(), tensor
        assert (change.flatten(1).abs().amax(1) > 0).all(), tensor


# On environments of one size, pooled ERM is ERM. erm-reset differs only in its optimiser: see test_switch.py.
@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("erm", "erm-pooled", "erm-reset")])
def test_it_moves_the_gradient_away_from_erms(bench, name):
    def direction(arm):
        stack = bench.stack(bench.runs(arm))
        before = {tensor: value.clone() for tensor, value in stack.weights().items()}
        stack.step_()
        moved = [(stack.weights()[n] - before[n]).flatten(1) for n in bench.network.initialise(("names",))]
        return torch.nn.functional.normalize(torch.cat(moved, 1), eps=1e-300)

    # Directions, because dividing the objective by λ would change the length alone.
    assert ((direction(name) - direction("erm")).norm(dim=1) > 1e-8).all()


@every_method
def test_a_stack_of_two_equals_each_alone(bench, name):
    runs = bench.runs(name)
    together = changes(bench.stack(runs))
    for i, run in enumerate(runs):
        for tensor, alone in changes(bench.stack([run])).items():
            torch.testing.assert_close(together[tensor][i], alone[0], rtol=1e-7, atol=1e-14)


@every_method
def test_a_nan_stays_in_its_run(bench, name):
    healthy = bench.stack(bench.runs(name))
    poisoned = bench.stack(bench.runs(name))
    poisoned.flat[0] = torch.nan
    expected = changes(healthy)
    for tensor, change in changes(poisoned).items():
        assert torch.equal(change[1], expected[tensor][1])


@every_method
def test_a_step_reads_nothing_from_the_device(bench, name):
    stack = bench.stack(bench.runs(name), "meta")
    stack.step_()  # on this device a host read or a stray CPU tensor raises
    assert stack.flat.is_meta


@pytest.mark.parametrize("name", [name for name in NAMES if METHODS[name].starts_as_erm])
def test_it_is_erm_before_the_switch_if_it_says_so(bench, name):
    late = [
        replace(r, hyperparameters=r.hyperparameters | {"warmup_fraction": 1, "steps": 9})
        for r in bench.runs(name)
    ]
    stack = bench.stack(late)
    expected = changes(bench.stack(bench.runs("erm")))
    first = {key: value.clone() for key, value in stack.state.items()}
    for tensor, change in changes(stack).items():
        torch.testing.assert_close(change, expected[tensor], rtol=1e-9, atol=1e-15)
    assert all(torch.equal(stack.state[key], first[key]) for key in first)


@pytest.mark.parametrize(
    "setting",
    [
        {"training": {"precision": "bf16", "estimator": "halves"}},
        {"training": {"precision": "float32"}, "search": {"batch_size": "full"}, "data": {"samples": 51}},
        {"network": {"depth": 0}},
    ],
    ids=["bf16-halves", "padded-full-batch", "linear-model"],
)
def test_every_method_trains_under_other_settings(tmp_path, setting):
    if "network" in setting:
        hidden = {name for name in NAMES if METHODS[name].needs_mechanism or METHODS[name].needs_hidden_layer}
        setting = setting | {"arms": [name for name in NAMES if name not in hidden]}
    bench = Bench(tmp_path, **setting)
    for arm in bench.experiment.arms:
        change = changes(bench.stack(bench.runs(arm.name)))["readout.weight"]
        assert change.isfinite().all() and change.any(), arm.name


def test_a_method_with_a_penalty_has_a_weight_for_it():
    for name in NAMES:
        assert (METHODS[name].penalty is not Method.penalty) == ("penalty_weight" in METHODS[name].search), (
            name
        )


def test_ranges_come_from_the_arm_then_the_experiment_then_the_method(tmp_path):
    arms = ["erm", "vrex", "mixup", {"method": "mixup", "name": "own", "search": {"mixup_alpha": 3}}, "fishr"]
    experiment = protocol(tmp_path, arms=arms, search={"mixup_alpha": 2}).experiments[0]
    assert experiment.arm("own").search["mixup_alpha"].values == [3]
    assert experiment.arm("mixup").search["mixup_alpha"].values == [2]
    assert experiment.arm("fishr").search["fishr_decay"].values == [0.9, 0.99]
    assert experiment.arm("vrex").search["penalty_weight"].values == [0.1, 1e5]  # not G-IRM's


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"search": {"mixup_alpha": 0}}, "numbers above 0"),
        ({"search": {"fishr_decay": 1}}, "below 1"),
        ({"network": {"depth": 0}, "arms": ["erm", "coral"]}, "coral acts on hidden layers"),
        ({"data": {"train": [0.9]}}, "vrex needs 2 training environments"),
    ],
)
def test_impossible_settings_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        protocol(tmp_path, **change)
