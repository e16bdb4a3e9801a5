import io
import shutil
import struct
import zlib
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from study.data.io import images
from study.data.io.grey import to_bytes
from study.data.sets.own_images import Folders, Manifest
from study.errors import InputError
from tests.data.made_up import KEY, assert_sound, everything, parts, sizes, write_folders

OWN = Folders(path="pets", train=["home", "Street"], test=["zoo"], size=8)


@pytest.fixture
def pets(root):
    write_folders(root / "pets", ["home", "street", "zoo"], ["cat", "dog"], 5)
    return root / "pets"


def same(first, second):
    pairs = zip(parts(first), parts(second), strict=True)
    return all(torch.equal(everything(a), everything(b)) and torch.equal(a.y, b.y) for a, b in pairs)


def decoded(path):
    decoded = images.decode_images(images.Listing("one", [images.ImageFile(path, path.name, 0)]), 8)
    return np.array(decoded.x[0]).astype(int), decoded.notes


def test_stray_files_are_listed_and_change_nothing(pets, root):
    clean, before = assert_sound(OWN, root)
    (pets / "zoo/cat/pic_1.png").rename(pets / "zoo/cat/pic_1.PNG")
    (pets / "zoo/dog").rename(pets / "zoo/Dog")
    cut = (pets / "home/cat/pic_0.png").read_bytes()[:100]
    strays = {"notes.txt": b"", "cat/.DS_Store": b"", "cat/Thumbs.db": b"", "cat/empty.jpg": b""}
    for name, content in (strays | {"cat/page.jpg": b"<html>", "cat/cut.png": cut}).items():
        (pets / "home" / name).write_bytes(content)
    record, after = assert_sound(OWN.model_copy(update={"unreadable_files": "allow"}), root)
    reasons = {each["file"]: each["reason"].split(":")[0] for each in record["left_out"]["first"]}
    assert reasons == {
        "home/notes.txt": "not in a class folder",
        "home/cat/.DS_Store": "hidden",
        "home/cat/Thumbs.db": "not an image by its ending",
        "home/cat/empty.jpg": "an empty file",
        "home/cat/page.jpg": "not an image by its content",
        "home/cat/cut.png": "cannot be decoded",
    }
    assert record["left_out"]["count"] == 6 and record["files"] == clean["files"] and same(before, after)


@pytest.mark.parametrize(
    "mode, colour, ending, expected",
    [
        ("L", 70, "png", [70, 70, 70]),
        ("I;16", 70 * 257, "png", [70, 70, 70]),
        ("RGBA", (9, 9, 9, 0), "png", [255, 255, 255]),
        ("RGBA", (255, 0, 0, 255), "png", [255, 0, 0]),
        ("LA", (0, 128), "png", [127, 127, 127]),
        ("P", (10, 20, 30), "gif", [10, 20, 30]),
        ("CMYK", (0, 255, 255, 0), "jpg", [255, 0, 0]),
    ],
)
def test_every_colour_mode_becomes_rgb(root, mode, colour, ending, expected):
    Image.new(mode, (20, 11), colour).save(root / f"a.{ending}")
    np.testing.assert_allclose(decoded(root / f"a.{ending}")[0][:, 4, 4], expected, atol=1)


def test_a_truncated_jpeg_is_kept_and_listed(root):
    whole = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(200, 256, (128, 128, 3), np.uint8)).save(whole, "JPEG")
    (root / "a.jpg").write_bytes(whole.getvalue()[: whole.tell() * 2 // 3])
    x, notes = decoded(root / "a.jpg")
    assert notes.truncated == ["a.jpg"] and x[:, 0].min() > 200 and (x[:, -1] == 128).all()


def test_a_photo_is_turned_upright(root):
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.linear_gradient("L").save(root / "a.jpg", exif=exif)
    assert (np.diff(decoded(root / "a.jpg")[0][0, :, 0]) < 0).all()


@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(pets, root, side):
    raw = (pets / "zoo/cat/pic_0.png").read_bytes()
    header = b"IHDR" + struct.pack(">2I", side, side) + raw[24:29]
    (pets / "zoo/cat/big.png").write_bytes(
        raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:]
    )
    with pytest.raises(InputError, match=r"big\.png: more than the limit of 80 megapixels"):
        OWN.prepare(root)


def test_images_are_decoded_once_and_again_after_a_change(pets, root, monkeypatch):
    calls = []
    decode = images._decode
    monkeypatch.setattr(images, "_decode", lambda *arguments: calls.append(1) or decode(*arguments))
    first = OWN.prepare(root)
    assert OWN.prepare(root) == first and OWN.draw(root, KEY) and len(calls) == 30
    shutil.copy(pets / "zoo/cat/pic_0.png", pets / "zoo/cat/pic_1.png")
    second = OWN.prepare(root)
    assert [name for name in first["files"] if first["files"][name] != second["files"][name]] == ["zoo"]
    assert len(calls) == 40


def test_streamed_rows_equal_those_in_memory_and_an_emptied_cache_is_refilled(
    pets, root, tmp_path, monkeypatch
):
    held = OWN.draw(root, KEY)
    shutil.rmtree(tmp_path / "cache/decoded")
    monkeypatch.setenv("GIRM_MEMORY_MB", "0")
    streamed = OWN.draw(root, KEY).to(torch.device("cpu"))
    assert isinstance(held.unseen[0].fit.x, torch.Tensor) and not isinstance(
        streamed.unseen[0].fit.x, torch.Tensor
    )
    assert same(held, streamed)


def test_copies_of_one_file_stay_in_one_kind_of_part(pets, root):
    for domain in ("street", "zoo"):
        shutil.copytree(pets / "home/cat", pets / domain / "cat/copies")
    _, draw = assert_sound(OWN, root)
    assert sizes(draw) == {"home": 10, "Street": 15, "zoo": 15}
    assert len(torch.cat([part.source for part in parts(draw)]).unique()) == 30


def test_an_archive_in_the_current_folder_gives_the_same_draw(pets, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("mine", "zip", root)
    assert same(OWN.model_copy(update={"path": "mine.zip"}).draw(root, KEY), OWN.draw(root, KEY))
    assert OWN.model_copy(update={"path": "other"}).missing(root) == ["other"]


def test_a_misspelt_domain_or_class_stops_before_training(pets, root):
    with pytest.raises(InputError, match="no domain 'stret': did you mean 'street'"):
        Folders(path="pets", train=["stret"], test=["zoo"]).signature(root)
    (pets / "zoo/dog").rename(pets / "zoo/dgo")
    with pytest.raises(InputError, match="domain 'zoo' has no class 'dog'"):
        OWN.prepare(root)
    record = OWN.model_copy(update={"missing_classes": "allow"}).prepare(root)
    assert record["missing_classes"] == {"home": ["dgo"], "Street": ["dgo"], "zoo": ["dog"]}


def test_folders_of_splits_are_not_taken_for_classes(root):
    for split in ("train", "Test"):
        write_folders(root / "pets", [f"{name}/{split}" for name in OWN.in_use()], ["cat", "dog"], 3)
    with pytest.raises(InputError, match="Street/Test is a split, not a class"):
        OWN.prepare(root)


@pytest.mark.parametrize(
    "header, separator, slash", [("path,label,environment", ",", "/"), ("File;Class;Domain", ";", "\\")]
)
def test_a_manifest_gives_the_draw_of_its_folders(pets, root, header, separator, slash):
    files = sorted(path.relative_to(pets).parts for path in pets.rglob("*.png"))
    rows = [separator.join([slash.join(file), file[1], file[0].title()]) for file in files]
    (pets / "list.csv").write_text("\r\n".join(["Our pets", "", header, *rows, ""]), "utf-8-sig")
    manifest = Manifest(path="pets/list.csv", train=OWN.train, test=OWN.test, size=8)
    assert same(assert_sound(manifest, root)[1], OWN.draw(root, KEY))
    (pets / "home/cat/pic_1.png").unlink()
    with pytest.raises(InputError, match=r"line 5, column '\w+': there is no file"):
        manifest.prepare(root)


@pytest.mark.parametrize(
    "name, text",
    [
        ("files.json", '{\n "home": {\n  "cat": [\n   "home/cat/pic_0.png",\n   "home/cat/pic_1.png"\n]}}'),
        ("patches.csv", ",patient,node,tumor,center,split\n0,001,1,1,0,0\n1,020,2,0,1,1\n"),
        ("bare.csv", "home/cat/pic_0.png,cat,home\nhome/dog/pic_0.png,dog,home\n"),
    ],
)
def test_another_kind_of_file_list_is_told_what_a_manifest_is(root, name, text):
    (root / name).write_text(text)
    with pytest.raises(InputError, match="`path,label,environment`") as error:
        Manifest(path=name, train=["home"], test=["zoo"]).prepare(root)
    assert "{" not in str(error.value)


@pytest.mark.parametrize("name", ["cat/0.HEIC", "cat/pointer.jpg", "cat/no-ending", "loose.png"])
def test_a_lost_image_is_counted_and_refused_but_companion_files_are_not(pets, root, name):
    for companion in ("0.json", "README"):
        (pets / "zoo/cat" / companion).write_text("{}")
    clean = OWN.prepare(root)
    shutil.copy(
        pets / ("zoo/cat/0.json" if name.endswith("jpg") else "zoo/cat/pic_0.png"), pets / "zoo" / name
    )
    with pytest.raises(InputError, match=rf"(?s)1 of 11 files.*{name}.*`unreadable_files: allow`"):
        OWN.prepare(root)
    assert OWN.model_copy(update={"unreadable_files": "allow"}).prepare(root)["files"] == clean["files"]


def write_ramps(root, kind, ending, offset, step):
    """In each image the values rise from left to right. Those of the second class are brighter."""
    for number, (domain, label) in enumerate(product(OWN.in_use(), ["dark", "light"] * 5)):
        ramp = offset + step * (
            10 * np.arange(8) + 100 * (label == "light") + np.eye(1, 64, 8 + number).reshape(8, 8)
        )
        (root / "pets" / domain / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(ramp.astype(kind)).save(root / "pets" / domain / label / f"{number}.{ending}")


@pytest.mark.parametrize(
    "kind, ending, offset, step",
    [("u2", "png", 0, 1), ("u2", "tif", 30_000, 20), ("i4", "tif", -(10**6), 10**5), ("f4", "tif", 0, 0.001)],
)
def test_deep_grey_images_keep_their_contrast_and_their_brightness(root, kind, ending, offset, step):
    write_ramps(root, kind, ending, offset, step)
    draw = OWN.draw(root, KEY)
    for part in parts(draw):
        expected = (10 * np.arange(8) + 100 * part.y.numpy()[:, None]) / 171 * 255
        np.testing.assert_allclose(everything(part)[:, 0, 0], expected, atol=3)
    assert torch.equal(draw.encode([root / "pets" / name for name in part.origin]), everything(part))


def test_an_image_that_a_shared_range_would_flatten_is_refused(root):
    write_ramps(root, "u2", "png", 0, 1)
    Image.fromarray(np.eye(8, dtype="u2") * 60_000).save(root / "pets/zoo/dark/hot.png")
    with pytest.raises(InputError, match=r"30 of 31 would lose their contrast.*`grey_range: each`"):
        OWN.prepare(root)
    for part in parts(OWN.model_copy(update={"grey_range": "each"}).draw(root, KEY)):
        assert everything(part).flatten(1).amax(1).tolist() == [255] * len(part)


def test_the_former_range_divides_every_value_by_257():
    values = np.arange(2**16, dtype="u2").reshape(256, 256)
    found = to_bytes(Image.fromarray(values), Folders.former_defaults["grey_range"])
    assert np.array_equal(found, (values / 257).round())


@pytest.mark.parametrize("ending", ["jpg", "png", "webp"])
def test_an_image_is_read_however_its_exif_is_damaged(root, ending):
    exif = Image.Exif()
    rng = np.random.default_rng(0)
    exif.update({0x0112: 3, 0x010F: "maker", 0x011A: 72.0})
    exif.get_ifd(0x8769)[0x9003] = "2020:01:01 00:00:00"
    for number in range(60):
        raw = bytearray(exif.tobytes())
        for place in rng.integers(6, len(raw), 3):
            raw[place] = rng.choice([0, 2, 5, 7, 11, 255])
        Image.new("L", (9, 9), 70).save(root / f"{number}.{ending}", exif=bytes(raw))
        assert abs(decoded(root / f"{number}.{ending}")[0] - 70).max() <= 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(root, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(np.arange(64, dtype="u1").reshape(8, 8)).save(root / "a.png", exif=exif)
    with Image.open(root / "a.png") as image:
        assert np.array_equal(decoded(root / "a.png")[0][0], ImageOps.exif_transpose(image))


def test_a_small_draw_decodes_its_own_images_only_and_gets_the_same_ones(root, monkeypatch, capsys):
    write_folders(root / "pets", ["home", "street", "zoo"], ["cat", "dog"], 12)
    (root / "pets/zoo/cat/cut.png").write_bytes((root / "pets/zoo/cat/pic_0.png").read_bytes()[:100])
    whole = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(whole, "JPEG")
    (root / "pets/zoo/dog/cut.jpg").write_bytes(whole.getvalue()[: whole.tell() * 2 // 3])
    few = OWN.model_copy(update={"images": 10, "unreadable_files": "allow"})
    monkeypatch.setattr("study.data.io.progress.SECONDS", 0)
    record = few.prepare(root)
    expected = few.draw(root, KEY)
    size, progress = capsys.readouterr().err.splitlines()[:2]
    assert "MB" in size and "0 of 24" in progress
    calls = []
    rgb = images._rgb
    monkeypatch.setattr(images, "_rgb", lambda *args: calls.append(1) or rgb(*args))
    monkeypatch.setattr(images, "_SPARSE", 2)
    checked = few.prepare(root)
    assert all(checked[key] == record[key] for key in ("files", "truncated")) and not calls
    assert checked["left_out"]["count"] == record["left_out"]["count"] == 1
    draw = few.draw(root, KEY)
    assert same(draw, expected) and same(few.draw(root, KEY), expected)
    assert len(calls) == 30
    for path in (root / "pets/home").rglob("*.png"):
        shutil.copy(root / "pets" / draw.unseen[0].test.origin[0], path)
    with pytest.raises(InputError, match="has changed"):
        few.draw(root, ("other",))
