"""Choosing domains, and dealing their rows to parts."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from study.data import DATA_SETS
from study.data.dealing import deal
from study.data.sets.imagenet import ImageNetC, ImageNetR
from study.data.sets.own_images import Folders
from study.data.sets.photos import Pacs
from study.data.sets.rotated_mnist import RotatedMnist
from study.errors import InputError

BUILT_IN = [name for name in DATA_SETS.names() if "path" not in DATA_SETS[name].model_fields]
EXTRA = ["speckle_noise", "gaussian_blur", "spatter", "saturate"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_set_can_be_planned_without_its_files(name, root, mirror):
    data_set = DATA_SETS[name](**{"example": 2} if name == "linear_unit_test" else {})
    training, unseen = data_set.environments()
    assert len(training) >= 2 and unseen and not set(training) & set(unseen)
    assert data_set.signature(root).classes >= 2
    assert bool(data_set.missing(root)) != name.startswith(("teacher", "shape_texture", "two_bit", "linear_"))
    assert mirror.requests == [] and not list(root.iterdir())


def test_each_holds_out_every_domain_in_turn():
    assert Pacs(test="Each").variants() == Pacs().variants()
    splits = {name: Pacs(**changes).environments() for name, changes in Pacs().variants().items()}
    assert splits == {name: ([d for d in Pacs.known if d != name], [name]) for name in Pacs.known}
    assert list(Pacs(train=["photo", "cartoon"], test="each").variants()) == ["art_painting", "sketch"]


@pytest.mark.parametrize(
    "data_set, expected",
    [
        (Pacs(test="Art Painting"), (["cartoon", "photo", "sketch"], ["art_painting"])),
        (Pacs(train=["photo", "cartoon"]), (["photo", "cartoon"], ["art_painting", "sketch"])),
        (Pacs(domains=["photo", "sketch"], test=["photo"]), (["sketch"], ["photo"])),
        (RotatedMnist(test=[0, 75.0]), (["15", "30", "45", "60"], ["0", "75"])),
        (ImageNetR(), (EXTRA, ["rendition"])),
        (ImageNetC(train=["clean", "fog"], test="snow"), (["clean", "fog"], ["snow"])),
    ],
)
def test_train_and_test_default_to_the_rest(data_set, expected):
    assert data_set.environments() == expected and data_set.variants() == {}
    assert type(data_set).model_validate(data_set.identity()) == data_set


@pytest.mark.parametrize(
    "kind, options, message",
    [
        (Pacs, {"test": ["skech"]}, "did you mean 'sketch'"),
        (Pacs, {"train": ["photo"], "test": ["Photo"]}, "both train and test"),
        (Pacs, {"train": ["photo", "photo"]}, "each domain once"),
        (Pacs, {"test": list(Pacs.known)}, "at least one domain to train on"),
        (Pacs, {"domains": ["photo"]}, "at least one domain to train on"),
        (Pacs, {"domains": ["photo", "sketch"], "test": ["cartoon"]}, "not in domains"),
        (RotatedMnist, {"test": ["steep"]}, "an angle"),
        (Folders, {"path": "a", "train": ["1"], "test": [1.0]}, "both train and test"),
        (Folders, {"path": "a", "train": ["se"], "test": [False]}, "in quotes"),
    ],
)
def test_a_wrong_choice_is_explained(kind, options, message):
    with pytest.raises(ValidationError, match=message):
        kind.model_validate(options)


def test_an_own_set_must_name_its_domains():
    with pytest.raises(InputError, match="under `domains`"):
        Folders(path="a", test="each").variants()


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(100, 300)), min_size=2, max_size=4), st.booleans())
def test_dealing_uses_each_row_once_and_keeps_a_source_in_one_kind_of_part(spans, capped):
    rng = np.random.default_rng(0)
    sources = {str(i): rng.integers(start, start + n, n) for i, (start, n) in enumerate(spans)}
    dealt = deal(sources, Pacs().split, 80 if capped else None, rng)
    for name, source in sources.items():
        rows = np.concatenate(dealt[name])
        assert len(set(rows)) == len(rows) == (80 if capped else len(source))
    kinds = [{s for name in sources for s in sources[name][dealt[name][kind]]} for kind in range(3)]
    assert sum(map(len, kinds)) == len(set.union(*kinds))
