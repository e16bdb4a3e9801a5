"""`girm plan --power` sizes each confirmatory test of a protocol from a pilot's store."""

import pytest
from statsmodels.stats.power import TTestPower

from analysis.evidence import planning
from study.errors import InputError
from study.protocol.resolution import resolve
from study.store.contents import Contents
from tests.synthetic_store import write_store

TEXT = """
version: 1
title: Mine
hypotheses:
  Success: {{arms: [{arms}], baseline: [irmv1, erm, constant], strategy: S1, scope: seeds}}
  Link: {{test: correlation, arms: [pool], strategy: S1}}
  Fixed: {{test: concordance, arms: [pool], strategy: S1}}
defaults:
  replicates: {replicates}
  trials: 1
  search: {{steps: 10, lr: 0.01, batch_size: 8, weight_decay: 0, penalty_weight: 1, warmup_fraction: 0.5}}
  network: {{name: mlp, depth: 2, width: 8}}
  arms:
    - erm
    - irmv1
    - A1
    - A2
    - name: pool
      family: {{size: 20, kinds: {{lora: {{choice: [1, 2, 3, 4, 5, 6, 7, 8]}}}}, layers: [first, last, all]}}
profiles:
  only:
    seed: {seed}
    experiments:
      teacher: {{data: {{name: teacher_anticausal}}}}
{more}
"""


def written(folder, seed, arms="A1", replicates=30, other=""):
    more = f"      {other}: {{data: {{name: teacher_causal}}}}" if other else ""
    text = TEXT.format(seed=seed, arms=arms, replicates=replicates, more=more)
    (path := folder / f"{seed}.yaml").write_text(text)
    return path


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pilot")
    frozen = resolve.load_protocol(written(folder, 1, replicates=8), "only", folder)
    drawn = [arm for arm in frozen.experiments[0].arms if arm.family]
    gains = {name: place for place, arm in enumerate(drawn) for name in (arm.name, arm.mechanism)}
    return Contents(write_store(folder / "runs", frozen, gains=gains | {"irmv1": 12}))


def test_every_confirmatory_test_is_sized_or_named(pilot, girm, tmp_path, monkeypatch):
    def smallest_tau(sda, outcome, replicates, design):
        assert (sda.shape, outcome.shape, design.family, design.alpha) == ((8, 20), (8, 20), 4, 0.05)
        return 1 / design.arms

    monkeypatch.setattr(planning, "SIZES", ())
    monkeypatch.setattr(planning, "smallest_tau", smallest_tau)
    path = written(tmp_path, 2, arms="A1, A2", other="causal")
    command = ("plan", path, "--power", pilot.store.root, "--effect", 30)
    rows = {
        (row["hypothesis"], row["experiment"]): row
        for row in girm(*command, "--json").json["smallest_effects"]
    }
    assert len(rows) == 4 and [key for key, row in rows.items() if row["sizes"]] == [
        ("Success", "teacher"),
        ("Link", "teacher"),
    ]
    paired = rows["Success", "teacher"]
    link = rows["Link", "teacher"]
    # A run's noise is planted with a variance of 1.25, and two arms share the level with three other tests.
    expected = 2.5**0.5 * TTestPower().solve_power(None, 30, 0.025 / 2 / 4, 0.8, alternative="larger")
    assert paired["effect"] == pytest.approx(expected, rel=0.35)
    assert (paired["arms"], link["effect"], link["effect_with_twice_the_arms"]) == (2, 1 / 20, 1 / 40)
    text = girm(*command).out
    assert f"{paired['effect']:.2f}" in text and text.count("Not sized") == 2


def test_a_pilot_without_the_outcome_is_refused(pilot):
    asked = pilot.protocol.hypotheses[0].model_copy(update={"aggregate": "pooled"})
    with pytest.raises(InputError, match="Success's outcome"):
        planning.power(pilot.protocol.model_copy(update={"hypotheses": [asked]}), pilot, 2)


def test_a_correlation_takes_each_mechanism_once(tmp_path):
    path = written(tmp_path, 1)
    text = path.read_text().replace("correlation, arms: [pool]", "correlation, arms: [A2, twin]")
    path.write_text(
        text.replace("    - A2\n", "    - A2\n    - {name: twin, mechanism: A2, search: {lr: 0.1}}\n")
    )
    with pytest.raises(InputError, match="'A2' and 'twin'"):
        resolve.load_protocol(path, "only", tmp_path)
