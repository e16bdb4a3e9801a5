"""No test here reaches a real host or the user's cache: both are replaced for every test."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.data.made_up import write_mnist


class _Handler(SimpleHTTPRequestHandler):
    def log_request(self, code="-", size="-"):
        self.server.requests.append(self.path)

    def log_error(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """A server on loopback that all downloads go to. It serves its `folder`, which starts empty."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.folder = folder
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        monkeypatch.setenv("GIRM_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GIRM_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("GIRM_MEMORY_MB", raising=False)
        yield server
        server.shutdown()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture(scope="session")
def made_up_mnist(tmp_path_factory):
    root = tmp_path_factory.mktemp("mnist")
    write_mnist(root / "MNIST", 20_000, 4_000)
    return root


@pytest.fixture
def real():
    """real("MNIST", ...) is the data folder, if it holds these."""

    def folder(*names):
        root = Path(os.environ.get("GIRM_DATA", "")).absolute()
        if "GIRM_DATA" not in os.environ or not all((root / name).exists() for name in names):
            pytest.skip(f"$GIRM_DATA does not hold {', '.join(names)}")
        return root

    return folder
