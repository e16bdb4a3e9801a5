import gzip
import hashlib
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler

import pytest

from study.data.io.sources import Published, fetch
from study.data.sets import mnist
from study.data.sets.colored_mnist import ColoredMnist
from study.data.sets.photos import Pacs
from study.errors import InputError
from tests.data.made_up import KEY, write_mnist

LABELS = "t10k-labels-idx1-ubyte.gz"


@pytest.fixture
def served(mirror, monkeypatch):
    """A small MNIST on the mirror, with its checksums taken for the published ones."""
    folder = mirror.folder / "MNIST"
    write_mnist(folder, 200, 100)
    for name, source in mnist.SOURCES.items():
        checksum = hashlib.md5((folder / source.name).read_bytes()).hexdigest()
        monkeypatch.setitem(mnist.SOURCES, name, replace(source, checksum=f"md5:{checksum}"))
    return folder


def test_missing_files_are_downloaded_once_by_concurrent_callers(served, mirror, root):
    assert len(ColoredMnist().missing(root)) == 4 and mirror.requests == []
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(ColoredMnist().prepare, [root] * 3))
    assert len(mirror.requests) == 4
    assert {f.name: f.read_bytes() for f in (root / "MNIST").iterdir()} == {
        f.name: f.read_bytes() for f in served.iterdir()
    }


def test_the_official_files_pass_their_checksums(real, mirror, root):
    shutil.copytree(real("MNIST/" + LABELS) / "MNIST", mirror.folder / "MNIST")
    record = ColoredMnist().prepare(root)
    assert len(mirror.requests) == 4 and record["unofficial"] == []
    digits = mnist.load(root)[1]
    assert len(digits) == 70_000 and digits[:5].tolist() == [5, 0, 4, 1, 9]


@pytest.mark.parametrize("fault, cause", [("corrupt", "its checksum is"), ("absent", "404")])
def test_a_failed_download_leaves_nothing_and_says_what_to_put_where(served, root, fault, cause):
    (served / LABELS).write_bytes(b"<html>quota</html>") if fault == "corrupt" else (served / LABELS).unlink()
    with pytest.raises(InputError, match=cause) as error:
        ColoredMnist().prepare(root)
    assert f"{root / 'MNIST' / LABELS}  from {mnist.URL}{LABELS}" in str(error.value)
    assert "train-images" not in str(error.value)
    assert len(list((root / "MNIST").iterdir())) == 3


def test_downloads_go_to_the_cache_when_the_data_folder_cannot_be_written(served, root, tmp_path):
    (root / "MNIST").touch()  # stops root too, which no permission does
    ColoredMnist().prepare(root)
    assert len(list((tmp_path / "cache/downloads/MNIST").iterdir())) == 4
    assert ColoredMnist().missing(root) == [] and len(ColoredMnist().draw(root, KEY).unseen[0].test) == 20


def test_a_file_without_a_published_checksum_is_asked_for(mirror, root):
    with pytest.raises(InputError, match=r"PACS/PACS\.zip  from https://"):
        Pacs().prepare(root)
    assert mirror.requests == []


def test_a_local_copy_is_disclosed_and_unpacking_it_changes_no_checksum(mirror, root):
    write_mnist(root / "mnist/raw", 200, 100)
    packed = ColoredMnist().prepare(root)
    for file in list((root / "mnist/raw").iterdir()):
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()
    assert ColoredMnist().prepare(root) == packed
    assert packed["unofficial"] == sorted(mnist.FILES) and mirror.requests == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda raw: raw[:-20],
        lambda raw: b"<html>",
        lambda raw: b"",
        lambda raw: gzip.compress(gzip.decompress(raw)[:-1]),
    ],
)
def test_a_damaged_local_file_is_named(root, damage):
    write_mnist(root / "MNIST", 200, 100)
    file = root / "MNIST" / LABELS
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=f"{LABELS} is truncated or corrupt"):
        ColoredMnist().prepare(root)


CONTENT = random.Random(0).randbytes(1 << 20)
SOURCE = Published("set", "file.tar", "unused", f"md5:{hashlib.md5(CONTENT).hexdigest()}")
PIECE = 1 << 17


class Unreliable(BaseHTTPRequestHandler):
    """Answers as its server's script says: with a status, by breaking off, or from the start whatever is
    asked. After the script it behaves."""

    def do_GET(self):
        script = self.server.script
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append(start)
        order = script.pop(0) if script else None
        if "python-requests" in self.headers["User-Agent"]:
            return self.send_error(403)
        if isinstance(order, int) or start >= len(CONTENT):
            return self.send_error(order or 416)
        start *= order != "no ranges"
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.end_headers()
        return self.wfile.write(CONTENT[start : start + PIECE if order == "break" else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def unreliable(mirror):
    mirror.RequestHandlerClass = Unreliable
    return mirror


def held(root):
    return {path.name: path.read_bytes() for path in (root / "set").iterdir()}


@pytest.mark.parametrize(
    ("script", "pieces"),
    [
        ([], [0]),
        ([503, 429, 502], [0, 0, 0, 0]),
        (["break"] * 6, [0, 1, 2, 3, 4, 5, 6]),  # more breaks than retries
        (["break", 503, "no ranges"], [0, 1, 1]),
    ],
)
def test_a_download_goes_on_where_it_stopped(unreliable, root, script, pieces):
    unreliable.script = list(script)
    fetch([SOURCE], root)
    assert held(root) == {"file.tar": CONTENT}
    assert unreliable.requests == [PIECE * count for count in pieces]


@pytest.mark.parametrize("refusals", [[503] * 3, [404]])
def test_a_later_command_resumes_a_download_that_was_given_up(unreliable, root, refusals):
    unreliable.script = ["break", *refusals]
    with pytest.raises(InputError, match=str(refusals[0])):
        fetch([SOURCE], root)
    assert len(unreliable.requests) == 1 + len(refusals) and SOURCE.find(root) is None
    fetch([SOURCE], root)
    assert held(root) == {"file.tar": CONTENT} and unreliable.requests[-1] == PIECE


@pytest.mark.parametrize("left", [CONTENT, b"of another file", CONTENT + b"!"], ids=len)
def test_what_a_killed_download_left_is_checked_like_the_rest(unreliable, root, left):
    unreliable.script = []
    (root / "set").mkdir()
    (root / "set/.file.tar.partial").write_bytes(left)
    fetch([SOURCE], root)
    assert held(root) == {"file.tar": CONTENT}
    assert unreliable.requests == ([len(left)] if left == CONTENT else [len(left), 0])
