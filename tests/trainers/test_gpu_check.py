"""The parts of `make gpu-check`, and the count that sizes the profile `gpu`."""

import json

import pytest
import torch

from benchmarks import agreement, gpu_budget, gpu_check
from benchmarks.gpu_check import Check
from benchmarks.throughput import stand_in_digits
from tests.trainers.pretend_gpu import pretend_gpu


def test_the_checks_go_on_past_a_crash_and_a_hang(tmp_path):
    checks = [
        Check("crash", 60, ["-c", "import os, sys; print('why', file=sys.stderr, flush=True); os.abort()"]),
        Check("hang", 0.2, ["-c", "import time; time.sleep(600)"]),
        Check("sound", 60, ["-c", "print('{\"speed\": 3}')"]),
    ]
    out = tmp_path / "results.json"
    assert not gpu_check.run(checks, out)
    found = json.loads(out.read_text())
    assert [each["outcome"] for each in found.values()] == ["failed", "timed out", "passed"]
    assert "why" in found["crash"]["errors"] and found["sound"]["figures"] == {"speed": 3}
    assert gpu_check.run(checks[2:], out) and not gpu_check.run(checks[2:], out, seconds=0)


def test_a_pretended_gpu_agrees_with_the_cpu_and_a_lost_penalty_would_not(tmp_path):
    data = stand_in_digits(tmp_path)
    expected = agreement.trained(agreement.CPU, data, captured=False)
    with pretend_gpu() as gpu:
        found = agreement.trained(torch.device("cuda", 0), data, captured=True)
    assert gpu.counts["graphs"] == 10 and agreement.compare(found, expected, agreement.TOLERANCE)["agrees"]
    for name in expected:
        experiment, arm, trial = name.split(", ")
        unpenalised = {name: expected[f"{experiment}, erm, {trial}"]}
        assert agreement.compare(found, unpenalised, agreement.TOLERANCE)["agrees"] == (arm == "erm")


def test_the_count_of_a_product_and_a_small_sum():
    left, right = torch.ones(500, 600), torch.ones(700, 600)
    cost = gpu_budget.counted(lambda: (left @ right.T)[0] + 1)
    assert (cost.kernels, cost.flops) == (2, 2 * 500 * 600 * 700)
    assert cost.device == pytest.approx(cost.flops / gpu_budget.FLOPS + gpu_budget.KERNEL)
