"""The linear unit tests: the data against its closed forms, and the recipe's tables against the records."""

from pathlib import Path

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from scipy.stats import norm

from girm.reproductions import RECIPES
from girm.reproductions.compare import compare
from study.data.sets.colored_mnist import ColoredMnist
from study.data.sets.unit_tests import LinearUnitTest
from study.execution.freeze import freeze
from study.protocol.resolution import resolve
from study.protocol.settings import Range
from study.store.contents import Contents
from study.store.folder import Store
from tests.data.made_up import write_mnist
from tests.reproductions.test_reproduce import train
from tests.tiny_study import CPU

KEY = (3,)


def drawn(example, **options):
    return LinearUnitTest(example=example, **options).draw(Path(), KEY)


def rows(part):
    return part.x.double().numpy(), part.y.numpy()


def square_error(x, y):
    return np.linalg.lstsq(x, y, rcond=None)[1][0] / len(y)


def test_example_1_has_the_invariant_error_and_effects_that_help_until_shuffled():
    draw = drawn(1, standardised=False)
    for seen, unseen, deviation in zip(draw.training, draw.unseen, (0.1, 1.5, 2), strict=True):
        x, y = rows(seen.fit)
        assert x[:, :5].std() == pytest.approx(deviation, rel=0.03)
        for blind in ((x[:, :5], y), rows(seen.oracle_fit), rows(unseen.fit)):
            assert square_error(*blind) == pytest.approx(5 * deviation**2, rel=0.07)
    assert square_error(x, y) < 0.9 * square_error(x[:, :5], y)
    scaled = drawn(1)
    assert torch.cat([e.fit.y for e in scaled.training]).square().mean() == pytest.approx(1, rel=1e-4)
    torch.testing.assert_close(scaled.unseen[1].test.y * scaled.target_scale[1], draw.unseen[1].test.y)


def test_example_2_has_its_shares_of_cows_and_of_fitting_backgrounds():
    draw = drawn(2)
    for seen, unseen, (p, s) in zip(
        draw.training, draw.unseen, [(0.95, 0.3), (0.97, 0.5), (0.99, 0.7)], strict=True
    ):
        grass = s * p + (1 - s) * (1 - p)
        for part, agreement in ((seen.fit, p), (unseen.fit, s * grass + (1 - s) * (1 - grass))):
            x, y = rows(part)
            assert np.array_equal(x[:, :5].sum(1) > 0, y) and y.mean() == pytest.approx(s, abs=0.02)
            assert ((x[:, 5:].sum(1) > 0) == y).mean() == pytest.approx(agreement, abs=0.02)
            assert np.abs(x).mean(0) == pytest.approx([0.01] * 5 + [1] * 5, rel=0.03)


def test_example_3_has_a_small_invariant_margin_and_a_shortcut_for_each_environment():
    draw = drawn(3)
    shortcuts = []
    for seen, unseen in zip(draw.training, draw.unseen, strict=True):
        x, y = rows(seen.fit)
        assert y.mean() == 0.5
        assert ((x[:, :5].sum(1) < 0) != y).mean() == pytest.approx(norm.cdf(-(5**0.5)), abs=0.005)
        shortcuts.append(x[y == 0, 5:].mean(0))
        for part, error in ((seen.test, 0), (unseen.test, 0.5)):
            x, y = rows(part)
            assert ((x[:, 5:] @ shortcuts[-1] < 0) != y).mean() == pytest.approx(error, abs=0.04)
    assert np.linalg.matrix_rank(shortcuts, 0.1) == 3


@pytest.mark.parametrize("example", [1, 2, 3])
def test_scrambling_is_one_rotation_of_every_environment(example):
    options = {"samples": 50, "training_environments": 4, "spurious_features": 2}
    plain, scrambled = (drawn(example, scrambled=s, **options).environments for s in (False, True))
    x, turned = (torch.cat([e.fit.x for e in each]).double() for each in (plain, scrambled))
    torch.testing.assert_close(x @ x.T, turned @ turned.T, atol=1e-3, rtol=1e-4)
    assert not torch.allclose(x, turned, atol=0.1)


def test_the_task_follows_from_the_example():
    assert [LinearUnitTest(example=n).task for n in (1, 2)] == ["regression", "classification"]
    with pytest.raises(ValidationError, match="classification"):
        LinearUnitTest(example=2, task="regression")


def test_held_out_augmentation_changes_only_the_training_environments_held_out_images(tmp_path):
    write_mnist(tmp_path / "MNIST", 240, 60)
    plain, tilted = (ColoredMnist(augment_held_out=on).draw(tmp_path, KEY) for on in (False, True))
    for i, (one, other) in enumerate(zip(plain.environments, tilted.environments, strict=True)):
        for split, part in one.parts().items():
            same = other.parts()[split]
            assert torch.equal(part.y, same.y) and set(same.x.unique().tolist()) <= {
                0,
                *part.x.unique().tolist(),
            }
            assert torch.equal(part.x, same.x) == (split == "fit" or i == 2)


def test_the_recipes_tables_are_those_of_its_records(tmp_path):
    def brief(experiment):
        arms = [a.model_copy(update={"search": a.search | {"steps": Range.of(2)}}) for a in experiment.arms]
        data = experiment.data.model_copy(update={"options": experiment.data.options | {"samples": 60}})
        changes = {"replicates": 1, "trials": min(3, experiment.trials), "arms": arms, "data": data}
        return experiment.model_copy(update=changes)

    recipe = RECIPES["linear-unit-tests"]
    store = Store(tmp_path / "runs")
    protocol = resolve.load_protocol(recipe.protocol, "reduced", tmp_path)
    assert protocol.experiments[0].replicates == 10
    protocol = protocol.model_copy(update={"experiments": [brief(e) for e in protocol.experiments]})
    freeze(store, protocol, tmp_path, CPU)
    outcome, _ = compare(recipe, Contents(store), tmp_path)
    assert {cell["verdict"] for cell in outcome["cells"]} == {"unfinished"}

    train(store, protocol, tmp_path)
    contents = Contents(store)
    outcome, lines = compare(recipe, contents, tmp_path)
    assert (tmp_path / "cells.txt").read_text().splitlines() == lines and outcome["misses"]
    cells = {(cell["experiment"], cell["arm"], cell["quantity"]): cell for cell in outcome["cells"]}
    first, third = (contents.frame("run", name).set_index("arm") for name in ("example1", "example3s"))
    assert len(cells) == 72 and cells["example1", "IGA", "E2 error"]["tolerance"] == 3.1901
    assert cells["example1", "IGA", "E2 error"]["values"] == [first["risk/test/E2 shuffled"]["IGA"]]
    assert (
        cells["example3s", "erm", "E0 error"]["ours"] == 1 - third["accuracy/test/E0 shuffled"]["erm"] / 100
    )
    trials = contents.frame("run", "example1s-search").query("arm == 'MRI'")
    found = [one for one in outcome["exploratory"] if (one["experiment"], one["arm"]) == ("example1s", "MRI")]
    for one, columns in zip(found, ("^risk/validation/E.$", "^risk/validation/E. shuffled"), strict=True):
        best = trials.filter(regex=columns).mean(axis=1).idxmin()
        assert one["values"] == pytest.approx(
            [trials.filter(regex="^risk/test/E. shuffled").loc[best].mean()]
        )
