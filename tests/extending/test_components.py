"""Plugins' metrics, strategies and stages, from the protocol to the records."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sklearn.metrics import brier_score_loss

from girm.commands.plan import plan
from girm.extend import Method, Metric, Stage, Strategy, register
from study import plugins
from study.errors import InputError
from study.execution.followup import run_followup
from study.metrics.scores import of_outputs
from study.networks.base import stack
from study.protocol.plan import replicates
from study.protocol.resolution.resolve import load_protocol
from study.selection import STRATEGIES, rules
from study.store.lock import Execution, Stacking
from study.trainers.resume import ResumeState
from tests.tiny_study import search, tiny_protocol

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))


def load(*names):
    for name in names:
        Path(name).write_text(EXAMPLES[name], encoding="utf-8")
    plugins.load([Path(name) for name in names])


def asking(folder, hypothesis, **changes):
    tiny_protocol(folder, **changes)
    path = folder / "protocol.yaml"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"hypotheses": {"H": hypothesis}}))
    return load_protocol(path, "p", folder)


def followed_up(folder, protocol, searched=None):
    site, replicate, runs = searched or search(folder, protocol)
    strategy = Stacking(stack_size=replicate.experiment.trials)
    execution = Execution(device="cpu", threads=1, tactics={"tiny": {"batch_size=16": strategy}})
    finite = {run_id: record.metrics for run_id, record in runs.items() if record.status == "done"}
    return list(runs.values()), run_followup(site, replicate, execution, finite, ResumeState())


def test_a_metric_is_recorded_and_a_strategy_selects_by_it(tmp_path):
    load("my_metric.py", "my_strategy.py")
    hypothesis = {"test": "paired", "arms": ["vrex"], "baseline": "erm"}
    hypothesis |= {"strategy": "Steady", "outcome": "Brier"}
    protocol = asking(tmp_path, hypothesis, arms=["erm", "vrex"], stages=["probe"])
    site, replicate, records = searched = search(tmp_path, protocol)
    loaded = site.load(replicate)
    experiment = replicate.experiment
    assert experiment.metric("brier").points == -100
    seen = torch.cat([environment.fit.y for environment in loaded.draw.training])
    for run in replicate.runs:
        for environment in loaded.draw.environments:
            part = environment.test
            found = records[run.id].metrics
            logits = loaded.network(run).forward(stack([site.read_weights(run)]), part.x[None]).logits[0]
            expected = brier_score_loss(part.y, logits.sigmoid()[:, 0])
            constant = brier_score_loss(part.y, [(int(seen.sum()) + 1) / (len(seen) + 2)] * len(part))
            assert found[f"brier/test/{environment.name}"] == pytest.approx(expected, rel=1e-5)
            assert found[f"constant/test/brier/{environment.name}"] == pytest.approx(constant)
            for name in ("accuracy", "risk"):
                recorded = found[f"{name}/test/{environment.name}"]
                assert of_outputs(name, part.y, logits) == pytest.approx(recorded, rel=1e-5)

    def by_hand(record):
        low, high = sorted(record.metrics[f"brier/validation/{e}"] for e in experiment.training_environments)
        return (low + high) / 2 + high - low

    runs, later = followed_up(tmp_path, protocol, searched)
    chosen = {r.arm: r.subject for r in later if "steady by brier" in r.details.get("strategies", ())}
    assert chosen == {a: min((r for r in runs if r.arm == a), key=by_hand).id for a in ("erm", "vrex")}


def test_ids_change_with_what_is_recorded_and_with_nothing_else(tmp_path):
    load("my_metric.py", "my_strategy.py", "my_stage.py")

    @register("every")
    class Every(Stage):
        def every_run(self, models):
            return {"zero": torch.zeros(models.count)}

    def changed(strategy="S2", outcome="accuracy", **changes):
        hypothesis = {"test": "paired", "baseline": "erm", "strategy": strategy, "outcome": outcome}
        (now,), (then,) = (
            replicates(asking(tmp_path, hypothesis, **changes)),
            replicates(tiny_protocol(tmp_path)),
        )
        assert [run.hyperparameters for run in now.runs] == [run.hyperparameters for run in then.runs]
        return now.runs[0].id != then.runs[0].id, now.followup_id != then.followup_id

    assert changed(strategy="S3a") == changed(stages=["probe"]) == (False, False)
    assert changed(strategy="steady") == changed(stages=["margin"]) == (False, True)
    assert (
        changed(outcome="risk")
        == changed(outcome="brier")
        == changed(evaluation={"metrics": ["brier"]})
        == (True, True)
    )
    assert changed(stages=["every"]) == (True, True)


@pytest.mark.parametrize("result", [lambda: math.nan, lambda: 1 / 0, lambda: [1, 2]])
def test_a_metric_that_fails_is_named_and_passes_for_no_divergence(result):
    @register("broken")
    class Broken(Metric):
        higher_is_better = True

        def score(self, labels, outputs):
            return result()

    labels = torch.tensor([0, 1])
    with pytest.raises(InputError, match="the metric 'broken'"):
        of_outputs("broken", labels, torch.ones(2, 1))
    assert math.isnan(of_outputs("broken", labels, torch.full((2, 1), math.inf)))


def test_a_strategy_that_is_not_loaded_or_gives_no_number_is_named(tmp_path):
    @register("mine")
    class Mine(Strategy):
        def score(self, candidate):
            return math.nan if candidate.trial else 1

    protocol = asking(tmp_path, {"test": "paired", "baseline": "erm", "strategy": "mine"})
    rules.require(*protocol.experiments[0].selections)
    with pytest.raises(InputError, match="'mine' chose no trial"):
        rules.pick([rules.Candidate(t, {}, {}, 0, {}, None) for t in (0, 1)], "mine", protocol.analysis)
    Mine.revision = 2
    with pytest.raises(InputError, match=r"revision 1 .*'mine'.*--plugin"):
        rules.require(*protocol.experiments[0].selections)
    STRATEGIES.keep(["S1", "S2", "S3a", "S3b"])
    with pytest.raises(InputError, match=r"'mine'.*--plugin"):
        rules.require(*protocol.experiments[0].selections)


def test_a_metrics_and_a_strategys_files_load_no_torch():
    load("my_metric.py", "my_strategy.py")
    code = "import sys, my_metric, my_strategy, study.invariance.selection; sys.exit('torch' in sys.modules)"
    root = str(Path(__file__).parents[2])
    assert (
        subprocess.run([sys.executable, "-c", f"import sys; sys.path.append({root!r}); {code}"]).returncode
        == 0
    )


@pytest.mark.parametrize("role", ["arms", "baseline"])
def test_s3_never_ranks_your_own_method_by_a_stand_in_unasked(tmp_path, capsys, role):
    @register("mine")
    class Mine(Method):
        search = {"penalty_weight": 1}  # noqa: RUF012

        def penalty(self, step):
            return step.risks.amax(1)

    sides = {"arms": ["mine"], "baseline": "A2"} if role == "arms" else {"baseline": "mine"}
    hypothesis = {"test": "paired", "strategy": "S3b"} | sides
    arms = ["mine", "A2"]
    with pytest.raises(InputError, match=r"hypotheses.H.strategy: .*'mine'.*A1.*stand_in"):
        asking(tmp_path, hypothesis, arms=arms)
    accepted = asking(tmp_path, hypothesis | {"stand_in": True}, arms=arms)
    assert "stand_in" not in accepted.model_dump_json()  # so a store that was frozen without it resumes
    plan(data=tmp_path, as_json=True)
    (note,) = json.loads(capsys.readouterr().out)["notes"]
    assert "'mine'" in note and "A1" in note


def test_without_erm_only_what_starts_from_it_is_missing(tmp_path):
    runs, later = followed_up(tmp_path, tiny_protocol(tmp_path, arms=["vrex", "A2"]))
    assert {record.status for record in (*runs, *later)} == {"done"}
    assert {record.kind for record in later} == {"followup", "readaptation", "probe"}
    assert {name.split("/")[0] for r in later if r.kind == "probe" for name in r.metrics} == {"cka", "decode"}
    with pytest.raises(InputError, match=r"hypotheses.H: .*'erm'"):
        asking(tmp_path, {"test": "concordance", "strategy": "S1"}, arms=["A1", "A2"])


def test_a_study_of_other_methods_never_mentions_the_papers(tmp_path, capsys):
    hypothesis = {"test": "paired", "arms": ["coral"], "baseline": "vrex", "strategy": "S2"}
    _, later = followed_up(tmp_path, asking(tmp_path, hypothesis, arms=["vrex", "coral"]))
    assert {record.kind for record in later} == {"followup"}
    plan(data=tmp_path)
    assert not re.search("IRM|SDA|A1|S3|mechanism", capsys.readouterr().out)
