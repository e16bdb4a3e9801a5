"""The planted tint. A made-up image is grey, so its brightness tells its class and its colour its tint."""

import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import ValidationError
from scipy.stats import binomtest

from study.data.backbones import features
from study.data.sets.own_images import Folders
from study.data.sets.photos import Pacs
from study.data.unseen import with_more_test_rows
from study.errors import InputError
from study.execution.freeze import freeze
from study.store.folder import Store
from tests.data.made_up import KEY, assert_no_leak, everything, parts, write_folders
from tests.data.test_features import RESNET, options, random_weights
from tests.tiny_study import CPU, tiny_protocol, work_through

DOMAINS = ["home", "street", "zoo"]
TINT = {"train": [0.95, 0.7], "test": 0.1, "label_noise": 0.2}


def pets(**tint):
    return Folders(path="pets", train=DOMAINS[:2], test=DOMAINS[2:], size=8, tint=TINT | tint)


def is_cool(part):
    red, _, blue = everything(part).float().mean((2, 3)).T
    return (blue > red).numpy()


def assert_rate(events, probability):
    assert binomtest(int(events.sum()), len(events), probability).pvalue > 1e-4


def test_noise_and_tints_have_their_rates_and_no_image_is_in_two_splits(root):
    write_folders(root / "pets", DOMAINS, ["cat", "dog", "fox"], 150)
    data = pets(warm_classes=["dog"], sweep_points=3)
    draws = [data.draw(root, (1, replicate)) for replicate in range(4)]
    assert draws[0].class_names == ("dog", "cat+fox") and data.signature(root).classes == 2
    for number, agreement in enumerate([0.95, 0.7, 0.1]):
        for split in ("fit", "validation", "test"):
            own = [draw.environments[number].parts()[split] for draw in draws]
            labels = np.concatenate([part.y for part in own])
            classes = np.array(["/dog/" not in file for part in own for file in part.origin])
            assert_rate(labels != classes, 0.2)
            assert_rate(np.concatenate([is_cool(part) for part in own]) == labels, agreement)
    for draw in draws:
        assert_no_leak(with_more_test_rows(draw, 10, KEY))
        for environment in draw.training:
            oracle = environment.oracle_fit
            fit = environment.fit
            assert torch.equal(oracle.y, fit.y) and torch.equal(oracle.source, fit.source)
            assert_rate(is_cool(oracle) == oracle.y.numpy(), 0.5)
        for point in ("0", "1"):
            swept = draw.sweep[point]
            assert (is_cool(swept) == swept.y.numpy()).mean() == int(point)
            assert set(swept.source.tolist()) == set(draw.unseen[0].test.source.tolist())

    def label_by_file(draw):
        return {file: y for part in parts(draw) for file, y in zip(part.origin, part.y.tolist(), strict=True)}

    first, second = label_by_file(draws[0]), label_by_file(draws[1])
    assert_rate(np.array([first[file] != second[file] for file in first]), 2 * 0.2 * 0.8)


def test_rows_that_stream_from_the_disk_get_the_same_tints(root, monkeypatch):
    write_folders(root / "pets", DOMAINS, ["cat", "dog"], 10)
    held = with_more_test_rows(pets().draw(root, KEY), 2, KEY)
    monkeypatch.setenv("GIRM_MEMORY_MB", "0")
    streamed = with_more_test_rows(pets().draw(root, KEY), 2, KEY)
    for a, b in zip(parts(held), parts(streamed), strict=True):
        assert not isinstance(b.x, torch.Tensor) and torch.equal(a.x, everything(b))


def test_features_are_those_of_the_tinted_image_and_are_computed_once_for_each_tint(root, monkeypatch):
    write_folders(root / "pets", DOMAINS, ["cat", "dog"], 5)
    random_weights(RESNET, root / "weights.safetensors")
    read = []
    whole = features.whole_image
    monkeypatch.setattr(features, "whole_image", lambda path, grey: read.append(path) or whole(path, grey))
    Folders(**options(root, tint=TINT)).draw(root, ("another",))
    draw = Folders(**options(root, tint={"train": [1.0, 0.5], "strength": 0.25})).draw(root, KEY)
    assert len(read) == 2 * 30
    fit = draw.training[0].fit
    assert set(fit.y.tolist()) == {0, 1}
    for file, label, found in zip(fit.origin, fit.y, fit.x, strict=True):
        pixels = np.asarray(Image.open(root / "pets" / file))
        colour = np.array([(255, 140, 0), (0, 115, 255)][label])
        Image.fromarray(np.rint(0.75 * pixels + 0.25 * colour).astype(np.uint8)).save(root / "tinted.png")
        torch.testing.assert_close(found, draw.encode(root / "tinted.png")[0], rtol=1e-4, atol=1e-4)


def test_a_study_has_an_oracle_only_with_a_tint(root):
    write_folders(root / "pets", DOMAINS, ["cat", "dog"], 10)
    data = {"name": "folders", "path": "pets", "train": DOMAINS[:2], "test": ["zoo"], "size": 8}
    with pytest.raises(InputError, match="oracle"):
        tiny_protocol(root, data=data, arms=["erm", "oracle"])
    store = Store(root / "runs")
    freeze(store, tiny_protocol(root, data=data | {"tint": TINT}, arms=["erm", "oracle"]), root, CPU)
    assert {record.status for record in work_through(store, root).values()} == {"done"}


@pytest.mark.parametrize(
    ("tint", "message"),
    [
        ({"train": [0.9, 0.8]}, r"tint\.train.* 3 training domains"),
        ({"warm_classes": ["dogs"]}, "did you mean 'dog'"),
        ({"warm_classes": list(Pacs.labels)}, "every class"),
    ],
)
def test_a_tint_that_does_not_fit_the_data_is_refused(root, tint, message):
    with pytest.raises(InputError, match=message):
        Pacs(test=["photo"], tint={"train": [0.9, 0.8, 0.7]} | tint).signature(root)


def test_a_tint_is_never_augmented_away():
    assert not Pacs(tint=TINT).augment
    with pytest.raises(ValidationError, match="augment"):
        Pacs(tint=TINT, augment=True)
