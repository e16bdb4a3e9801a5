from pathlib import Path

import pytest
import torch

from study.data.sets.teacher import AntiCausalTeacher, CausalTeacher
from study.protocol.resolution.resolve import load_protocol
from study.stages.followup import selected
from tests.tiny_study import search

PROTOCOL = Path(__file__).parents[2] / "protocol.yaml"


@pytest.mark.parametrize("name", ["teacher-anticausal", "teacher-causal"])
def test_the_oracle_beats_erm_and_the_constant_predictor_by_ten_points(tmp_path, name):
    """On the `quick` profile's data and recipe, with the pilot's seed."""
    quick = load_protocol(PROTOCOL, "quick", tmp_path)
    experiment = quick.experiment(name)
    experiment = experiment.model_copy(
        update={"arms": [experiment.arm("erm"), experiment.arm("oracle")], "trials": 3}
    )
    protocol = quick.model_copy(update={"experiments": [experiment], "seed": 3})
    _, replicate, records = search(tmp_path, protocol)
    chosen = selected(replicate, {run_id: record.metrics for run_id, record in records.items()})
    best = {records[i].arm: records[i].metrics for i in chosen if "S1" in chosen[i]}
    constant = min(best["erm"][f"constant/test/{e}"] for e in experiment.environments)
    assert 100 - best["oracle"]["worst_case_error"] >= 10 + max(
        100 - best["erm"]["worst_case_error"], constant
    )


@pytest.mark.parametrize("kind", [AntiCausalTeacher, CausalTeacher])
def test_a_draw_follows_from_its_key_and_its_parts_are_disjoint(tmp_path, kind):
    data = kind(train=[0.9, 0.8, 0.7], test=[0.1, 0.2], classes=4, samples=500)
    draw, again, other = (data.draw(tmp_path, (key,)) for key in (0, 0, 1))
    assert (len(draw.training), len(draw.unseen)) == (3, 2)
    assert torch.equal(draw.unseen[1].test.x, again.unseen[1].test.x)
    assert not torch.equal(draw.unseen[1].test.x, other.unseen[1].test.x)
    parts = [part for environment in draw.environments for part in environment.parts().values()]
    assert len(torch.cat([part.x for part in parts]).unique(dim=0)) == 5 * 500
    assert all(part.y.unique().tolist() == [0, 1, 2, 3] for part in parts)


def test_the_context_agrees_with_the_label_as_often_as_its_environment_says(tmp_path):
    """Without noise there is one input for each label and context, so the commonest is the agreeing one."""
    data = AntiCausalTeacher(
        train=[0.9, 0.7], test=[0.2], samples=20_000, label_code_noise=0, context_code_noise=0
    )
    draw = data.draw(tmp_path, (0,))
    first = draw.training[0].fit
    agreeing = torch.stack([first.x[first.y == label, 0].mode().values for label in (0, 1)])
    parts = [*(e.fit for e in draw.environments), draw.training[0].oracle_fit]
    rates = [(part.x[:, 0] == agreeing[part.y]).float().mean().item() for part in parts]
    assert rates == pytest.approx([0.9, 0.7, 0.2, 0.5], abs=0.015)
