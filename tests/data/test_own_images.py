import io
import shutil
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from study.data.io import images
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
    pool = images.image_pool(images.Listing("one", [images.ImageFile(path, path.name, 0)]), 8)
    return np.array(pool.x[0]).astype(int), pool.notes


def test_stray_files_are_listed_and_change_nothing(pets, root):
    clean, before = assert_sound(OWN, root)
    (pets / "zoo/cat/pic_1.png").rename(pets / "zoo/cat/pic_1.PNG")
    (pets / "zoo/dog").rename(pets / "zoo/Dog")
    cut = (pets / "home/cat/pic_0.png").read_bytes()[:100]
    strays = {"notes.txt": b"", "cat/.DS_Store": b"", "cat/Thumbs.db": b"", "cat/empty.jpg": b""}
    for name, content in (strays | {"cat/page.jpg": b"<html>", "cat/cut.png": cut}).items():
        (pets / "home" / name).write_bytes(content)
    record, after = assert_sound(OWN, root)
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
    calls, decode = [], images._decode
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


def test_lost_images_are_said_and_many_are_refused_but_companion_files_are_not(pets, root, capsys):
    for number in range(40):
        (pets / f"zoo/cat/{number}.json").write_text("{}")
    assert "warnings" not in OWN.prepare(root)
    (pets / "zoo/cat/0.HEIC").write_bytes(b"ftypheic")
    (said,) = OWN.prepare(root)["warnings"]
    assert "1 of 11 files" in said and said in capsys.readouterr().err
    for number in range(1, 40):
        (pets / f"zoo/cat/{number}.HEIC").write_bytes(b"ftypheic")
    with pytest.raises(InputError, match=r"40 of 50 files.*HEIC.*`unreadable_files: allow`"):
        OWN.prepare(root)
    assert "40 of 50" in OWN.model_copy(update={"unreadable_files": "allow"}).prepare(root)["warnings"][0]
    for path in (pets / "zoo").rglob("*.png"):
        path.unlink()
    with pytest.raises(InputError, match="40 of 40 files"):
        OWN.prepare(root)


def test_a_small_draw_decodes_its_own_images_only_and_gets_the_same_ones(root, monkeypatch, capsys):
    write_folders(root / "pets", ["home", "street", "zoo"], ["cat", "dog"], 12)
    (root / "pets/zoo/cat/cut.png").write_bytes((root / "pets/zoo/cat/pic_0.png").read_bytes()[:100])
    whole = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(whole, "JPEG")
    (root / "pets/zoo/dog/cut.jpg").write_bytes(whole.getvalue()[: whole.tell() * 2 // 3])
    few = OWN.model_copy(update={"images": 10})
    monkeypatch.setattr(images, "_PROGRESS_SECONDS", 0)
    record, expected = few.prepare(root), few.draw(root, KEY)
    size, progress = capsys.readouterr().err.splitlines()[:2]
    assert "MB" in size and "0 of 24" in progress
    calls, rgb = [], images._rgb
    monkeypatch.setattr(images, "_rgb", lambda image: calls.append(1) or rgb(image))
    monkeypatch.setattr(images, "_SPARSE", 2)
    checked = few.prepare(root)
    assert all(checked[key] == record[key] for key in ("files", "truncated", "warnings")) and not calls
    draw = few.draw(root, KEY)
    assert same(draw, expected) and same(few.draw(root, KEY), expected)
    assert len(calls) == 30
    for path in (root / "pets/home").rglob("*.png"):
        shutil.copy(root / "pets" / draw.unseen[0].test.origin[0], path)
    with pytest.raises(InputError, match="has changed"):
        few.draw(root, ("other",))
