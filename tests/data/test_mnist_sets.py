"""Colored, background and Rotated MNIST. Rates must lie within four standard errors of their closed form."""

import math

import numpy as np
import pytest
import torch
from PIL import Image

from study.data.sets import mnist
from study.data.sets.colored_mnist import BackgroundMnist, ColoredMnist
from study.data.sets.rotated_mnist import RotatedMnist
from study.errors import InputError
from tests.data.made_up import KEY, label_of, parts, sizes


def assert_rate(hits, expected):
    error = math.sqrt(expected * (1 - expected) / len(hits))
    assert hits.double().mean().item() == pytest.approx(expected, abs=4 * error + 1e-12)


def colour(part):
    return part.x.sum((2, 3)).argmax(1)


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_colored_mnist_has_its_closed_form_rates(made_up_mnist, classes):
    draw = ColoredMnist(classes=classes).draw(made_up_mnist, KEY)
    for environment, agreement in zip(draw.environments, [0.8, 0.9, 0.1], strict=True):
        part = environment.fit
        clean = label_of(part.x.amax(1)) * classes // 10
        assert ((part.x.sum((2, 3)) > 0).sum(1) == 1).all()
        assert_rate(part.y == clean, 0.75)
        assert_rate(colour(part) == part.y, agreement)
        assert_rate(colour(part) == clean, 0.75 * agreement + 0.25 * (1 - agreement) / (classes - 1))


@pytest.mark.parametrize("classes", [2, 5])
def test_the_oracle_differs_only_in_a_colour_that_says_nothing(made_up_mnist, classes):
    draw = ColoredMnist(classes=classes).draw(made_up_mnist, KEY)
    for environment in draw.training:
        fit = environment.fit
        oracle = environment.oracle_fit
        assert torch.equal(oracle.y, fit.y) and torch.equal(oracle.x.amax(1), fit.x.amax(1))
        for label in range(classes):
            assert_rate(colour(oracle)[oracle.y == label] == label, 1 / classes)
    assert draw.unseen[0].oracle_fit is None


@pytest.mark.parametrize(
    "data_set", [ColoredMnist(test=[0.1, 0.5]), BackgroundMnist(), RotatedMnist(size=14)]
)
def test_every_digit_is_in_one_part_and_the_key_decides_which(made_up_mnist, data_set):
    first, again, other = (data_set.draw(made_up_mnist, key) for key in (KEY, KEY, (1, "test", 1)))
    assert sorted(torch.cat([part.source for part in parts(first)]).tolist()) == list(range(24_000))
    assert all(torch.equal(a.x, b.x) for a, b in zip(parts(first), parts(again), strict=True))
    assert not torch.equal(parts(first)[0].source, parts(other)[0].source)
    assert parts(first)[0].x.shape[1:] == data_set.signature(made_up_mnist).shape


def test_the_sweep_repaints_unseen_test_rows_and_changes_nothing_else(made_up_mnist):
    plain, draw = (ColoredMnist(sweep_points=n, sweep_rows=1500).draw(made_up_mnist, KEY) for n in (0, 11))
    assert plain.sweep == {} and list(draw.sweep) == ["0", *(f"0.{i}" for i in range(1, 10)), "1"]
    assert all(torch.equal(a.x, b.x) for a, b in zip(parts(plain), parts(draw), strict=True))
    test = draw.unseen[0].test
    labels = dict(zip(test.source.tolist(), test.y.tolist(), strict=True))
    for name, part in draw.sweep.items():
        assert len(part) == 1500 and [labels[source] for source in part.source.tolist()] == part.y.tolist()
        assert torch.equal(label_of(part.x.amax(1)), part.source % 10)
        assert_rate(colour(part) == part.y, float(name))


def test_digit_and_background_follow_the_label_independently(root, monkeypatch):
    images = np.zeros((20_000, 28, 28), np.uint8)
    images[:, 0, 0] = 255
    monkeypatch.setattr(mnist, "load", lambda root: (images, np.arange(20_000) % 10))
    pairs = [[0.9, 0.6], [0.7, 0.95], [0.1, 0.3]]
    draw = BackgroundMnist(train=pairs[:2], test=pairs[2:], sweep_points=5).draw(root, KEY)
    cases = [(environment.fit, pair) for environment, pair in zip(draw.environments, pairs, strict=True)]
    cases += [(draw.training[0].oracle_fit, [0.5, 0.5]), (draw.sweep["0.25"], [0.25, 0.25])]
    for part, (digit, ground) in cases:
        digit_agrees, ground_agrees = (
            (part.x[:, 2, at, at] > 0) == part.y for at in (0, 1)
        )  # class 1 has blue
        assert_rate(digit_agrees, digit)
        assert_rate(ground_agrees, ground)
        assert_rate(digit_agrees & ground_agrees, digit * ground)


@pytest.mark.parametrize("size", [14, 28])
def test_rotation_agrees_with_pillow(root, monkeypatch, size):
    images = np.pad(
        np.random.default_rng(0).integers(256, size=(90, 20, 20), dtype=np.uint8), [(0,), (4,), (4,)]
    )
    monkeypatch.setattr(mnist, "load", lambda root: (images, np.arange(90) % 10))
    draw = RotatedMnist(train=[0, 22.5], test=90, size=size, images=20).draw(root, KEY)
    assert sizes(draw) == {"0": 20, "22.5": 20, "90": 20}
    for environment in draw.environments:
        for x, source in zip(environment.fit.x, environment.fit.source, strict=True):
            turned = (
                Image.fromarray(images[source]).convert("F").rotate(float(environment.name), Image.BILINEAR)
            )
            np.testing.assert_allclose(x[0], np.asarray(turned.reduce(28 // size)), atol=0.51)


def test_an_empty_part_is_refused(made_up_mnist):
    with pytest.raises(InputError, match="too few rows"):
        ColoredMnist(images=100, test_share=0.001).draw(made_up_mnist, KEY)
