"""Adaptation with patience against explicit adapter layers and torch.optim, in float64."""

import pytest
import torch

from study.invariance.adaptation import Mode
from study.invariance.stages import Sda
from study.protocol import plan
from study.trainers.loaded import Loaded
from tests import plain_loop
from tests.invariance.test_adaptation import CONV
from tests.tiny_study import CPU, tiny_protocol
from tests.trainers.pretend_gpu import pretend_gpu

BUDGET = {"samples": 20, "steps": 13, "patience": 6, "interval": 2, "learning_rates": [0.003, 0.1]}


def adapted(folder, mechanism, device=CPU, low_memory=False, fused=False, **changes):
    protocol = tiny_protocol(folder, **changes | {"adaptation": BUDGET, "arms": ["erm", "A1"], "trials": 1})
    loaded = Loaded(plan.replicates(protocol)[0], folder, device)
    network = loaded.network(loaded.replicate.runs[0])
    weights = {
        n: w.to(device, torch.float64) for n, w in (network.initialise((0,)) | network.buffers()).items()
    }
    found = Sda(loaded.experiment, loaded.draw).adapt(network, weights, mechanism, Mode(low_memory, fused))
    return loaded.draw, network, weights, {name: float(value) for name, value in found.items()}


def plain(net, draw, environment, lr):
    fit, validation, test = (
        (draw.inputs(p, torch.arange(len(p))), p.y) for p in environment.parts().values()
    )
    optimizer = torch.optim.Adam(net.alphas(), lr)
    seen = []
    for step in range(BUDGET["steps"] + 1):
        if step % BUDGET["interval"] == 0 or step == BUDGET["steps"]:
            seen.append(
                (net.accuracy(*validation), -net.risk(*validation).item(), step, net.risk(*test).item())
            )
            converged = step - max(seen, key=lambda point: point[0])[2] >= BUDGET["patience"]
            if converged:
                break
        optimizer.zero_grad()
        net.risk(*(rows[: BUDGET["samples"]] for rows in fit)).backward()
        optimizer.step()
    return *max(seen), converged, lr


@pytest.mark.parametrize(
    ("changes", "mechanisms"), [({}, ["A2", "lora(2)@last", "A3-all"]), (CONV, ["norm"])], ids=["mlp", "conv"]
)
def test_it_keeps_the_best_step_and_says_whether_it_converged(tmp_path, changes, mechanisms):
    endings = set()
    for mechanism in mechanisms:
        draw, network, weights, found = adapted(tmp_path, mechanism, fused=True, **changes)
        for environment in draw.environments:
            by_rate = [
                plain(plain_loop.PlainNet(network, weights, mechanism).eval(), draw, environment, lr)
                for lr in BUDGET["learning_rates"]
            ]
            expected = max(by_rate, key=lambda each: each[:2])[2:]
            names = ("step", "risk/after", "converged", "lr")
            assert [found[f"{n}/{environment.name}"] for n in names] == pytest.approx(
                list(map(float, expected))
            )
            endings.add(expected[2])
    assert changes or endings == {True, False}


def test_it_is_the_same_one_at_a_time_and_on_a_pretended_gpu(tmp_path):
    expected = pytest.approx(adapted(tmp_path, "lora(1)")[3])
    assert adapted(tmp_path, "lora(1)", low_memory=True)[3] == expected
    with pretend_gpu() as gpu:
        assert adapted(tmp_path, "lora(1)", torch.device("cuda", 0))[3] == expected
    assert not gpu.faults


def test_fused_adam_gives_the_same(tmp_path):
    wide = {"network": {"width": 96}}  # enough numbers in α for that kernel
    plain, fused = (adapted(tmp_path, "A3-all", fused=each, **wide)[3] for each in (False, True))
    assert fused == pytest.approx(plain) and any(n.startswith("step/") and v for n, v in fused.items())
