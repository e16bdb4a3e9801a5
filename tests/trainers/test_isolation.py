"""What must not affect what: other runs in the stack, other arms, test splits, unseen environments."""

from dataclasses import replace

import pytest
import torch

from study.execution.workspace import Workspace
from study.protocol import plan
from study.stages.followup import selected
from study.store.folder import Store
from study.trainers.stacked.stack import Stack
from tests.tiny_study import CPU, search, tiny_protocol

CONV = {
    "data": {"name": "test_pictures"},
    "network": {"name": "convnet", "channels": 4, "width": 4, "norm": "batch"},
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("changes", [{"training": {"clip_norm": 1.0}}, CONV], ids=["mlp", "conv"])
def test_a_nan_in_one_stacked_run_changes_no_other(tmp_path, monkeypatch, changes, device):
    protocol = tiny_protocol(tmp_path, **changes)
    _, _, clean = search(tmp_path, protocol, device=torch.device(device))
    step = Stack.step_

    def poisoned(stack):
        for position, segment in enumerate(stack.segments[: len(stack)]):
            if segment.run.trial == 1:
                stack.flat[position, 0] = torch.nan
        step(stack)

    monkeypatch.setattr(Stack, "step_", poisoned)
    _, _, records = search(tmp_path, protocol, device=torch.device(device))
    for run_id, record in records.items():
        if record.trial == 1:
            assert record.status == "diverged" and "worst_case_error" not in record.metrics
        else:
            assert (record.status, record.metrics, record.curve) == (
                "done",
                clean[run_id].metrics,
                clean[run_id].curve,
            )


def test_another_arm_or_hyperparameter_changes_no_other_run(tmp_path):
    _, _, few = search(tmp_path, tiny_protocol(tmp_path, arms=["erm", "A2"]))
    _, _, more = search(tmp_path, tiny_protocol(tmp_path, arms=["erm-tuned", "A3-all", "A2", "erm"]))
    for run_id, record in few.items():
        assert record.hyperparameters == more[run_id].hyperparameters
        assert record.metrics.items() <= more[run_id].metrics.items()


def selections(folder, scramble):
    protocol = tiny_protocol(folder, trials=8, search={"steps": 30})
    site = Workspace(folder, CPU, Store(folder / "runs"))
    loaded = site.load(plan.replicates(protocol)[0])
    loaded.draw = scramble(loaded.draw)
    _, replicate, records = search(folder, protocol, site=site)
    chosen = selected(replicate, {run_id: record.metrics for run_id, record in records.items()})
    by_strategy = {(records[i].arm, strategy): records[i].trial for i in chosen for strategy in chosen[i]}
    return by_strategy, [record.metrics["worst_case_error"] for record in records.values()]


@pytest.fixture(scope="module")
def unscrambled(tmp_path_factory):
    return selections(tmp_path_factory.mktemp("unscrambled"), lambda draw: draw)


def shuffled(part, inputs=False):
    order = torch.randperm(len(part), generator=torch.Generator().manual_seed(0))
    return replace(part, y=part.y[order], x=torch.randn_like(part.x) if inputs else part.x)


def test_scrambling_every_test_split_changes_no_selection(tmp_path, unscrambled):
    def scramble(draw):
        training, unseen = (
            [replace(e, test=shuffled(e.test)) for e in group] for group in (draw.training, draw.unseen)
        )
        return replace(draw, training=training, unseen=unseen)

    (before, errors), (after, other_errors) = (
        unscrambled,
        selections(tmp_path, scramble),
    )
    assert errors != other_errors
    assert before == after and len(before) == 3 * 4


def test_scrambling_unseen_environments_changes_only_s1(tmp_path, unscrambled):
    def scramble(draw):
        return replace(
            draw,
            unseen=[replace(e, **{k: shuffled(p, True) for k, p in e.parts().items()}) for e in draw.unseen],
        )

    (before, _) = unscrambled
    (after, _) = selections(tmp_path, scramble)
    assert {strategy for arm, strategy in before if before[arm, strategy] != after[arm, strategy]} == {"S1"}
