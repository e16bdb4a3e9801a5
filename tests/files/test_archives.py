import errno
import gzip
import io
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from study.errors import InputError
from study.files import archives, cache


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """A folder for archives. Every test also gets an empty cache."""
    monkeypatch.setenv("GIRM_CACHE", str(tmp_path / "cache"))
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def write(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def kept(tmp_path):
    return [path for path in (tmp_path / "cache/unpacked").iterdir() if path.suffix != ".lock"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_an_archive_is_unpacked_again_only_when_it_changes(root, name):
    first = archives.unpacked(write(root / name, {"./a/b": b"1"}))
    assert (first / "a/b").read_bytes() == b"1" and archives.unpacked(root / name) == first
    assert (archives.unpacked(write(root / name, {"a/b": b"2" * 20_000})) / "a/b").stat().st_size == 20_000


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize("member", ["../../../out", "a/../../../../out", "..\\..\\..\\out", "{}/out"])
def test_an_archive_cannot_write_outside_its_folder(root, tmp_path, name, member):
    with pytest.raises(InputError, match="outside"):
        archives.unpacked(write(root / name, {"fine": b"", member.format(tmp_path): b"x"}))
    assert not list(tmp_path.rglob("out")) and not kept(tmp_path)


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_and_devices_are_refused(root, tmp_path, kind):
    member = tarfile.TarInfo("link")
    member.type = kind
    member.linkname = str(tmp_path)
    with tarfile.open(root / "a.tar", "w") as tar:
        tar.addfile(member)
    with pytest.raises(InputError, match="link or a device"):
        archives.unpacked(root / "a.tar")


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize("files", [{"big": bytes(5_000_000)}, dict.fromkeys(map(str, range(300)), b"")])
def test_expansion_is_limited_in_bytes_and_in_files(root, tmp_path, monkeypatch, name, files):
    monkeypatch.setattr(archives, "ALLOWANCE", 100_000)
    monkeypatch.setattr(archives, "EXPANSION", 20)
    with pytest.raises(InputError, match="more than its limit"):
        archives.unpacked(write(root / name, files))
    assert not kept(tmp_path)


def test_a_huge_member_is_refused_from_its_header(root):
    member = tarfile.TarInfo("big")
    member.size = 10**12
    (root / "a.tar.gz").write_bytes(gzip.compress(member.tobuf()))
    with pytest.raises(InputError, match="limit of 100 MB"):
        archives.unpacked(root / "a.tar.gz")


def test_a_compressed_file_has_the_same_limit(root, monkeypatch):
    monkeypatch.setattr(archives, "ALLOWANCE", 0)
    (root / "a.gz").write_bytes(gzip.compress(bytes(5_000_000)))
    with pytest.raises(InputError, match="more than its limit"):
        archives.content(root / "a.gz")


@pytest.mark.parametrize(
    "name, length",
    [("a.zip", -30), ("a.tar.gz", -4), ("a.tar.gz", 40), ("a.tar", 700), ("a.tar", 1536), ("a.tar", 1600)],
)
def test_a_truncated_archive_is_named_and_leaves_nothing(root, tmp_path, name, length):
    path = write(root / name, {"a": b"1" * 1000, "b": b"2" * 1000})
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=f"{name} is truncated or corrupt"):
        archives.unpacked(path)
    assert not kept(tmp_path)


def test_a_cache_entry_is_built_once_and_replaces_a_killed_build():
    built = []

    def build(folder):
        built.append(folder)
        (folder / "file").write_text("whole")

    folder = cache.entry("kind", "key", build)
    killed = folder.rename(built.pop())
    with ThreadPoolExecutor(4) as threads:
        found = set(threads.map(lambda _: (cache.entry("kind", "key", build) / "file").read_text(), range(8)))
    assert found == {"whole"} and len(built) == 1 and not killed.exists()


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOTSUP])
def test_without_file_locks_two_builders_each_get_a_whole_entry(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "no locks here")

    def build(folder):
        (folder / "first").touch()
        both.wait(10)
        (folder / "second").touch()

    monkeypatch.setattr("fcntl.flock", refuse)
    both = threading.Barrier(2)
    with ThreadPoolExecutor(2) as threads:
        (folder,) = set(threads.map(lambda _: cache.entry("kind", "key", build), range(2)))
    assert {path.name for path in folder.iterdir()} == {"first", "second"}
    assert not list(tmp_path.rglob("*.partial"))
