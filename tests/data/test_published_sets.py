"""Each published set on made-up files in its official layout, and on the real files where at hand."""

import bz2
import json
import shutil

import numpy as np
import pytest
import torch
from scipy.io import savemat

from study.data.sets import mnist
from study.data.sets.digits import Digits, MnistC
from study.data.sets.imagenet import ImageNetC, ImageNetR
from study.data.sets.imagenet_r_classes import CLASSES
from study.data.sets.photos import Pacs, TerraIncognita, Vlcs
from study.data.survey import counts
from study.errors import InputError
from tests.data.made_up import (
    KEY,
    assert_no_leak,
    assert_sound,
    flat,
    label_of,
    level,
    sizes,
    write_folders,
    write_image,
    write_mnist,
)

DIGITS = np.arange(30) % 10


def pack(folder, archive, kind):
    """An archive of the folder's content, as `archive` plus the kind's ending."""
    shutil.make_archive(str(archive), kind, folder)


def write_digits(root, scratch):
    write_mnist(root / "MNIST", 30, 30)
    for name in ("usps.bz2", "usps.t.bz2"):
        lines = (
            f"{d + 1} " + " ".join(f"{i + 1}:{level(d) / 127.5 - 1:f}" for i in range(256)) for d in DIGITS
        )
        (root / name).write_bytes(bz2.compress(" \n".join(lines).encode()))
    x = flat(DIGITS, 32, 32, 3).transpose(1, 2, 3, 0).copy()
    x[0, 1, 2] = 255  # row 0, column 1, blue
    (scratch / "synth").mkdir(parents=True)
    for split in ("train", "test"):
        savemat(root / f"{split}_32x32.mat", {"X": x, "y": np.where(DIGITS == 0, 10, DIGITS)[:, None]})
        savemat(scratch / f"synth/synth_{split}_32x32.mat", {"X": x, "y": DIGITS[:, None]})
        for i, digit in enumerate(DIGITS):
            write_image(scratch / f"m/mnist_m/mnist_m_{split}/{i:08}.png", digit, 32)
        lines = "".join(f"{i:08}.png {digit}\n" for i, digit in enumerate(DIGITS))
        (scratch / f"m/mnist_m/mnist_m_{split}_labels.txt").write_text(lines)
    pack(scratch / "synth", root / "SynthDigits", "zip")
    pack(scratch / "m", root / "mnist_m", "gztar")


def test_digit_domains(root, tmp_path):
    write_digits(root, tmp_path / "scratch")
    record, draw = assert_sound(Digits(test="svhn"), root)
    assert sizes(draw) == dict.fromkeys(Digits.known, 60)
    assert record["unofficial"] == list(record["files"]) and len(record["files"]) == 11
    assert (draw.unseen[0].fit.x[:, 2, 0, 1] == 255).all()
    sources = {environment.name: environment.fit.source.tolist() for environment in draw.environments}
    assert sources["mnist"] == sources["mnist_m"]
    assert len({source for each in sources.values() for source in each}) == 4 * 36


@pytest.mark.parametrize("name", ["test_32x32.mat", "usps.bz2", "SynthDigits.zip", "mnist_m.tar.gz"])
def test_a_truncated_digit_file_is_named(root, tmp_path, name):
    write_digits(root, tmp_path / "scratch")
    (root / name).write_bytes((root / name).read_bytes()[: (root / name).stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name} is truncated or corrupt"):
        Digits().prepare(root)


def test_mnist_c_pairs_its_corruptions(root, tmp_path):
    for corruption in MnistC.known:
        (folder := tmp_path / "c/mnist_c" / corruption).mkdir(parents=True)
        for split in ("train", "test"):
            np.save(folder / f"{split}_images.npy", flat(DIGITS, 28, 28, 1))
            np.save(folder / f"{split}_labels.npy", DIGITS)
    pack(tmp_path / "c", root / "mnist_c", "zip")
    data_set = MnistC(train=["identity", "fog"], size=14, images=40)
    record, draw = assert_sound(data_set, root)
    assert len(draw.unseen) == 14 and set(sizes(draw).values()) == {40} and record["unofficial"]
    assert all(torch.equal(each.test.source, draw.training[0].test.source) for each in draw.unseen)
    assert data_set.prepare(tmp_path / "c") == record  # the same copy, unpacked


@pytest.mark.parametrize(
    "kind, top, domains, archive, packing",
    [
        (Pacs, "kfold", Pacs.known, "PACS", "zip"),
        (Vlcs, "VLCS", ["Caltech101", "LabelMe", "SUN09", "VOC2007"], "VLCS/VLCS", "gztar"),
    ],
)
def test_pacs_and_vlcs_packed_and_unpacked(root, tmp_path, kind, top, domains, archive, packing):
    write_folders(tmp_path / "copy" / top, domains, kind.labels, 2, ".jpg")
    pack(tmp_path / "copy", root / archive, packing)
    data_set = kind(test=domains[1], size=8)
    record, draw = assert_sound(data_set, root)
    assert sizes(draw) == dict.fromkeys(kind.known, 2 * len(kind.labels)) and len(record["unofficial"]) == 4
    assert data_set.prepare(tmp_path / "copy") == record
    assert draw.augment and not kind(test=domains[1], size=8, augment=False).draw(root, KEY).augment
    shutil.rmtree(tmp_path / "copy" / top / domains[0])
    with pytest.raises(InputError, match=f"has no folder '{kind.known[0]}'"):
        data_set.prepare(tmp_path / "copy")


def test_a_copy_with_the_published_counts_and_size_is_official(root, monkeypatch):
    write_folders(root / "PACS", Pacs.known, Pacs.labels, 1)
    write_image(root / "PACS/photo/dog/pic_0.png", 0, side=13)
    monkeypatch.setattr(Pacs, "counts", (7, 7, 7, 8))
    monkeypatch.setattr(Pacs, "side", 12)
    assert Pacs(size=8).prepare(root)["unofficial"] == ["PACS/photo", "PACS/sketch"]


def test_terra_incognita_from_the_download_equals_domainbeds_folders(root, tmp_path):
    names = [*TerraIncognita.labels, "deer"]
    (labels := tmp_path / "labels/eccv_18_annotation_files").mkdir(parents=True)
    splits = ["train", "cis_val", "cis_test", "trans_val", "trans_test"]
    for split, location in zip(splits, [38, 43, 46, 100, 7], strict=True):
        images = []
        annotations = []
        for label, name in enumerate(names):
            if (location, name) == (43, "bird"):
                continue
            file = tmp_path / f"images/eccv_18_all_images_sm/{location}-{label}.jpg"
            write_image(file, label)
            images.append({"id": file.stem, "file_name": file.name, "location": location})
            annotations += [{"image_id": file.stem, "category_id": 30 - label}] * 2  # two boxes
            if name != "deer" and location != 7:
                (folder := tmp_path / f"sorted/terra_incognita/location_{location}/{name}").mkdir(
                    parents=True
                )
                shutil.copy(file, folder)
        categories = [{"id": 30 - label, "name": name} for label, name in enumerate(names)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (labels / f"{split}_annotations.json").write_text(json.dumps(content))
    pack(tmp_path / "images", root / "terra_incognita/eccv_18_all_images_sm", "gztar")
    pack(tmp_path / "labels", root / "terra_incognita/eccv_18_annotations", "gztar")
    data_set = TerraIncognita(size=8)
    record, draw = assert_sound(data_set, root)
    assert sum(sizes(draw).values()) == 39 and len(record["unofficial"]) == 4
    assert record["missing_classes"] == {"location_43": ["bird"]}
    assert data_set.prepare(tmp_path / "sorted") == record
    shutil.move(labels, tmp_path / "images")
    assert data_set.prepare(tmp_path / "images") == record


@pytest.fixture(scope="module")
def imagenet(tmp_path_factory):
    """One photo of each of 1,000 classes: in fog, spattered (packed) and clean; and renditions (packed)."""
    top = tmp_path_factory.mktemp("imagenet")
    known = {index: wnid for wnid, index in CLASSES.items()}
    wnids = []
    for index in range(1000):  # made-up ids that sort between the real ones
        wnids.append(known.get(index) or f"{wnids[-1][:9] if wnids else 'n00000000'}x{index:03}")
        write_image(top / f"extra/spatter/3/{wnids[-1]}/ILSVRC2012_val_{index:08}.JPEG", index % 10, 8)
    for wnid, index in CLASSES.items():
        write_image(top / f"r/imagenet-r/{wnid}/art_0.jpg", index % 10, 8)
    (top / "r/imagenet-r/README.txt").write_text("about")
    pack(top / "extra", top / "data/ImageNet-C/extra", "tar")
    pack(top / "r", top / "data/imagenet-r", "tar")
    for link in ("ImageNet-C/fog/3", "imagenet/val"):
        (top / "data" / link).parent.mkdir()
        (top / "data" / link).symlink_to(top / "extra/spatter/3")
    return top / "data"


def test_imagenet_c_splits_by_photo(imagenet):
    data_set = ImageNetC(train=["spatter", "clean"], test=["fog"], size=8)
    record, draw = assert_sound(data_set, imagenet, period=10)
    assert set(sizes(draw).values()) == {1000} and len(record["unofficial"]) == 3
    assert all(torch.equal(each.test.source, draw.unseen[0].test.source) for each in draw.training)
    assert data_set.signature(imagenet).imagenet_classes == tuple(range(1000))
    with pytest.raises(InputError, match="no folder fog/5"):
        ImageNetC(train=["fog"], test=["clean"], severity=5).prepare(imagenet)


def test_imagenet_c_unpacks_only_the_severity_in_use(root, tmp_path):
    write_folders(tmp_path / "noise", ["shot_noise/2", "shot_noise/3", "impulse_noise/2"], ["n01"], each=1)
    pack(tmp_path / "noise", root / "ImageNet-C/noise", "tar")
    for severity, files in ((2, 2), (3, 3)):
        data_set = ImageNetC(train=["shot_noise"], test=["fog"], severity=severity)
        assert data_set.folder(root, "shot_noise").parts[-2:] == ("shot_noise", str(severity))
        assert len(list((tmp_path / "cache").rglob("*.png"))) == files
    with pytest.raises(InputError, match="impulse_noise/3"):
        data_set.folder(root, "impulse_noise")


def test_imagenet_c_refuses_a_copy_that_would_shift_the_class_numbers(root):
    write_folders(root / "ImageNet-C", ["fog/3", "snow/3"], ["n01", "n02"])
    with pytest.raises(InputError, match="2 classes; expected 1,000"):
        ImageNetC(train=["fog"], test=["snow"]).prepare(root)


def test_imagenet_r_labels_point_at_the_pretrained_heads_rows(imagenet):
    data_set = ImageNetR(train=["fog", "clean"], test=["rendition"], size=8)
    record = data_set.prepare(imagenet)
    draw = data_set.draw(imagenet, KEY)
    rows = torch.tensor(data_set.signature(imagenet).imagenet_classes)
    assert set(sizes(draw).values()) == {200}
    assert record["left_out"]["first"] == [
        {"file": "imagenet-r/README.txt", "reason": "not in a class folder"}
    ]
    for environment in draw.environments:
        assert torch.equal(label_of(environment.fit.x), rows[environment.fit.y] % 10)
    assert_no_leak(draw)


def test_the_200_classes_agree_with_timms_list_of_imagenet():
    wnids = pytest.importorskip("timm.data").ImageNetInfo().label_names()
    assert len(CLASSES) == 200 and [wnids[index] for index in CLASSES.values()] == sorted(CLASSES)


@pytest.mark.slow
def test_real_usps_and_mnist_m(real):
    root = real("MNIST", "USPS", "mnist_m.tar.gz")
    data_set = Digits(train=["mnist", "usps"], test=["mnist_m"], size=8)
    data_set.prepare(root)
    draw = data_set.draw(root, KEY)
    published = np.add(
        [1194, 1005, 731, 658, 652, 556, 664, 645, 542, 644],
        [359, 264, 198, 166, 200, 160, 170, 147, 166, 177],
    )
    assert list(counts(draw)["usps"]["classes"].values()) == published.tolist()
    fit = draw.unseen[0].fit  # its sources are the MNIST digits whose handwriting it has
    assert mnist.load(root)[1][fit.source].tolist() == fit.y.tolist()
    assert_no_leak(draw)


@pytest.mark.slow
def test_real_pacs64(real):
    root = real("PACS64.tar.gz")
    data_set = Pacs(train=["photo"], test=["art_painting"], size=8)
    assert data_set.prepare(root)["unofficial"] == ["PACS/art_painting", "PACS/photo"]
    found = counts(data_set.draw(root, KEY))
    assert list(found["photo"]["classes"].values()) == [189, 202, 182, 186, 199, 280, 432]
    assert list(found["art_painting"]["classes"].values()) == [379, 255, 285, 184, 201, 295, 449]
