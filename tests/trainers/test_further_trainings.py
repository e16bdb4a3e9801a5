"""Earlier checkpoints, trainings without an environment, and trainings on groups, against the plain loop."""

from dataclasses import replace

import pytest
import torch

from study.execution.search import steps_to_train
from study.execution.units import Unit
from study.execution.workspace import Workspace
from study.protocol import plan
from study.store.folder import Store
from study.store.lock import Stacking
from study.trainers.resume import ResumeState, Stopped
from tests import plain_loop
from tests.tiny_study import CPU, search, tiny_protocol

EXACT = {"training": {"precision": "float64"}, "trials": 2}


def with_arms(protocol, **changes):
    (experiment,) = protocol.experiments
    arms = [arm.model_copy(update=changes) for arm in experiment.arms]
    return protocol.model_copy(update={"experiments": [experiment.model_copy(update={"arms": arms})]})


@pytest.mark.parametrize("arms", [["erm", "A2"], ["A2"]], ids=str)
def test_a_checkpoint_is_the_run_stopped_there(tmp_path, arms):
    """The first lies in the shared warm-up, the second at the switch, and the third after it."""
    changes = EXACT | {"arms": arms, "search": {"warmup_fraction": 0.5}}
    _, _, plain = search(tmp_path, tiny_protocol(tmp_path, **changes))
    workspace, replicate, records = search(
        tmp_path, tiny_protocol(tmp_path, **changes, evaluation={"checkpoints": 4})
    )
    loaded = workspace.load(replicate)
    run = replicate.runs[-1]
    (unseen,) = loaded.draw.unseen
    for k in (1, 2, 3):
        net = plain_loop.train(run, loaded.network(run), loaded.draw, until=3 * k)
        torch.testing.assert_close(workspace.read_weights(run.at(k)), dict(net.state_dict()))
        risk = net.risk(unseen.test.x, unseen.test.y).item()
        assert records[run.id].metrics[f"checkpoint/{k}/risk/test/{unseen.name}"] == pytest.approx(risk)
    for before, after in zip(plain.values(), records.values(), strict=True):
        assert before.metrics.items() <= after.metrics.items() and before.curve == after.curve


def test_leaving_an_environment_out_trains_on_the_others_and_resumes(tmp_path):
    changes = EXACT | {
        "arms": ["erm", "A1"],
        "data": {"train": [0.9, 0.8, 0.7]},
        "evaluation": {"checkpoints": 2},
    }
    protocol = with_arms(tiny_protocol(tmp_path, **changes), leave_one_out=True)
    steps = []
    with pytest.raises(Stopped):
        search(
            tmp_path, protocol, checkpoint=ResumeState(tmp_path / "c", lambda: sum(steps) > 80, steps.append)
        )
    workspace, replicate, records = search(
        tmp_path, protocol, checkpoint=ResumeState(tmp_path / "c", advance=steps.append)
    )
    assert sum(steps) == steps_to_train(Unit(replicate, (0, 1), Stacking()), records)
    loaded = workspace.load(replicate)
    run = replicate.runs[-1]
    whole = plain_loop.train(run, loaded.network(run), loaded.draw)
    torch.testing.assert_close(workspace.read_weights(run), dict(whole.state_dict()))
    for environment in loaded.draw.training:
        others = replace(loaded.draw, training=[e for e in loaded.draw.training if e is not environment])
        for prefix, until in (("checkpoint/1/", 6), ("", 12)):
            risk = plain_loop.train(run, loaded.network(run), others, until).risk(
                environment.fit.x, environment.fit.y
            )
            assert records[run.id].metrics[f"{prefix}left_out/fit/risk/{environment.name}"] == pytest.approx(
                risk.item()
            )


def test_an_arm_by_groups_draws_equally_from_each_group(tmp_path):
    protocol = with_arms(tiny_protocol(tmp_path, arms=["erm"], **EXACT), by_groups=True)
    workspace = Workspace(tmp_path, CPU, Store(tmp_path / "runs"))
    loaded = workspace.load(plan.replicates(protocol)[0])
    grouped = [
        replace(e, fit=replace(e.fit, group=torch.arange(len(e.fit)) % 7 // 3)) for e in loaded.draw.training
    ]
    loaded.draw = replace(loaded.draw, training=grouped)
    _, replicate, _ = search(tmp_path, protocol, site=workspace)
    x, y, group = (torch.cat([getattr(e.fit, name) for e in grouped]) for name in ("x", "y", "group"))
    groups = [
        replace(grouped[0], name=f"group {g}", fit=replace(grouped[0].fit, x=x[group == g], y=y[group == g]))
        for g in range(3)
    ]
    run = replicate.runs[0]
    net = plain_loop.train(run, loaded.network(run), replace(loaded.draw, training=groups))
    torch.testing.assert_close(workspace.read_weights(run), dict(net.state_dict()))
