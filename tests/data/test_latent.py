"""The MRI paper's data, against its closed forms and torchvision."""

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torchvision.transforms import functional

from study.data import augment, survey
from study.data.sets.colored_mnist import ColoredMnist
from study.data.sets.latent import LinearModel, ShapeTexture, TwoBit, waves
from study.data.sets.photos import TerraIncognita, Vlcs
from tests.data.made_up import KEY, label_of, write_folders


def moments(part):
    columns = torch.cat([part.x, part.y[:, None]], 1).double()
    return (columns.T @ columns / len(columns)).numpy()


@pytest.mark.parametrize(("population", "error"), [(True, 1e-12), (False, 0.03)])
def test_the_linear_regression_has_equations_20_and_21(root, population, error):
    draw = ShapeTexture(task="regression", inputs="linear", population=population).draw(root, KEY)
    parts = [*(e.fit for e in draw.environments), draw.training[0].oracle_fit]
    for part, q in zip(parts, (1, 0.8, 0, 0), strict=True):
        assert moments(part) == pytest.approx(
            np.array([[1, 0.75 * q, 0.75], [0.75 * q, 1, q], [0.75, q, 1]]), abs=error
        )


def test_the_shape_alone_classifies_seven_eighths(root):
    for environment, q in zip(
        ShapeTexture(inputs="linear").draw(root, KEY).environments, (1, 0.8, 0), strict=True
    ):
        right = ((environment.fit.x > 0) == environment.fit.y[:, None]).double().mean(0)
        assert right.tolist() == pytest.approx([0.875, (1 + q) / 2], abs=0.012)


@pytest.mark.parametrize(("population", "error"), [(True, 1e-12), (False, 0.012)])
def test_two_bits_agree_with_the_label_independently(root, population, error):
    draw = TwoBit(invariant=0.95, train=[1, 0.8], population=population).draw(root, KEY)
    parts = [*(e.fit for e in draw.environments), draw.training[1].oracle_fit]
    for part, q in zip(parts, (1, 0.8, 0.1, 0.5), strict=True):
        agree = ((part.x > 0) == part.y[:, None]).double()
        found = [*agree.mean(0).tolist(), agree.prod(1).mean().item(), part.y.double().mean().item()]
        assert found == pytest.approx([0.95, q, 0.95 * q, 0.5], abs=error)


def test_an_image_is_the_product_of_two_waves():
    angles = np.array([[0.3, 2.0]])
    frequencies = np.array([[0.04, 0.25]])
    for u, v in ((0, 0), (-14, 3), (5, 14), (7, -2)):
        each = (1 + np.cos(2 * np.pi * frequencies * (u * np.cos(angles) + v * np.sin(angles)))) / 2
        assert waves(angles, frequencies)[0, 0, u + 14, v + 14] == pytest.approx(255 * each.prod(), abs=0.51)


def test_the_textures_angle_read_from_the_spectrum_gives_the_target(root):
    draw = ShapeTexture(task="regression", samples=100).draw(root, KEY)

    def errors(part):
        power = abs(np.fft.fft2(part.x[:, 0].numpy(), (128, 128)))
        wave = np.fft.fftfreq(128)[:, None] + 1j * np.fft.fftfreq(128)
        peak = wave.ravel()[(power * (abs(wave) > 0.15)).reshape(len(power), -1).argmax(1)]
        return abs((peak / abs(peak)) ** 2 - part.y.numpy())

    assert errors(draw.training[0].fit).max() < 0.1
    assert errors(draw.training[0].oracle_fit).mean() > 1 and errors(draw.unseen[0].fit).mean() > 1
    assert (
        sum(survey.counts(draw)["test1 (0)"]["classes"].values()) == 100 and survey.contact_sheet(draw).width
    )


def test_only_the_linear_models_spurious_features_change_with_the_environment(root):
    data = LinearModel(same_rows=True, samples=20_000)
    draw = data.draw(root, KEY)
    slopes = np.array([moments(e.fit)[-1, :-1] @ data.rotation(KEY) for e in draw.training])
    assert np.ptp(slopes[:, :2], axis=0).max() < 1e-6 and slopes[0, :2] == pytest.approx(1, abs=0.06)
    assert np.linalg.matrix_rank(slopes[:, 2:] - slopes[:, 2:].mean(0), tol=0.02) == 3
    assert (moments(draw.training[0].oracle_fit)[-1, :-1] @ data.rotation(KEY))[2:] == pytest.approx(
        0, abs=0.04
    )


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (ShapeTexture, {"population": True}, "only with `task: regression`"),
        (TwoBit, {"population": True, "invariant": 0.123457}, "rounder probabilities"),
        (TwoBit, {"samples": 50, "test_share": 0.001}, "each split some"),
        (Vlcs, {"classes": ["bird", "persn"]}, "did you mean 'person'"),
        (Vlcs, {"classes": ["bird", "Bird"]}, "two classes, each once"),
    ],
)
def test_impossible_options_are_refused(kind, options, message):
    with pytest.raises(ValidationError, match=message):
        kind(**options)


def test_the_tilt_is_torchvisions_affine_transform():
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(20, 2, 28, 28, generator=generator)
    uniform = torch.rand(20, 4, generator=generator)
    for image, found, (a, x, y, s) in zip(
        images, augment.tilted(images, uniform), (2 * uniform - 1).tolist(), strict=True
    ):
        expected = functional.affine(image, 30 * a, [round(2.8 * x), round(2.8 * y)], 1 + 0.2 * s, [0.0, 0.0])
        assert (found != expected).double().mean() < 0.003  # a point may round to either of two pixels
    assert augment.tilted(images.to("meta"), uniform.to("meta")).is_meta


def test_grey_digits_are_the_coloured_ones_added_up(made_up_mnist):
    plain, grey = (ColoredMnist(grey=g, augment=g).draw(made_up_mnist, KEY) for g in (False, True))
    assert torch.equal(grey.training[0].fit.x, plain.training[0].fit.x.amax(1, keepdim=True))
    assert grey.augment is augment.tilted and plain.augment is None


@pytest.mark.parametrize(
    ("kind", "top", "classes"),
    [(Vlcs, "VLCS", ["Person", "bird"]), (TerraIncognita, "terra_incognita", ["opossum", "raccoon"])],
)
def test_two_classes_of_the_photos(root, kind, top, classes):
    write_folders(root / top, kind.known, kind.labels, 3)
    data = kind(test=[kind.known[0]], size=8, classes=classes)
    assert data.prepare(root)["left_out"]["count"] == 0 and data.signature(root).outputs == 1
    draw = data.draw(root, KEY)
    assert draw.class_names == tuple(sorted(name.lower() for name in classes))
    for part in (part for environment in draw.environments for part in environment.parts().values()):
        assert [kind.labels[k] for k in label_of(part.x)] == [draw.class_names[y] for y in part.y]
