import gc
import json
import shutil
import socket
import sys
from dataclasses import dataclass

import pytest

from girm import cli

# Started first, so that no worker is left with one of them at the end.
LONG = (
    "tests/released/",
    "tests/whole/",
    "tests/execution/",
    "tests/examples/",
    "tests/girm/test_running.py",
)
# Only these draw a report's figures, which take 0.3 s each.
DRAWING = (
    "tests/report/",
    "tests/scripts/",
    "tests/audit/",
    "tests/whole/test_commands.py",
    "tests/whole/test_published_study.py",
)

# With torch imported, the garbage collector has a million objects to look through.
gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONG))
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def offline(tmp_path_factory):
    """No test reaches a data set's host or the user's cache: downloads go to a port of ours that refuses."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("GIRM_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("GIRM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("study.data.io.download.PAUSES", (0, 0, 0))
        yield


@pytest.fixture(autouse=True, scope="module")
def without_pictures(request):
    import analysis.audit.reported  # noqa: F401  # first, so that it keeps the real function

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.nodeid.startswith(DRAWING):
            patch.setattr("analysis.report.folder.pictures", lambda site, formats: {})
        yield


@dataclass
class Answer:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def girm(monkeypatch, capsys):
    """The command line, in this process."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["girm", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return Answer(stop.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def unbroken_store(tmp_path_factory):
    """Read-only: the tiny study, run by one worker with no interruption."""
    from tests.execution.harness import run  # here, so that other tests need not import torch

    return run(tmp_path_factory.mktemp("unbroken") / "runs", workers=1)


@pytest.fixture(scope="session")
def unbroken(unbroken_store):
    from tests.execution.harness import records

    return records(unbroken_store.root)


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def finished(unbroken_store, runs):
    """A copy of the unbroken run's store."""
    return shutil.copytree(unbroken_store.root, runs)


@pytest.fixture
def no_report(monkeypatch):
    """A report takes longer than the tiny study."""
    monkeypatch.setattr(
        "analysis.report.write_report", lambda *_: {"hypotheses": [], "provenance": {"registration": ""}}
    )
    monkeypatch.setattr("analysis.report.summary", lambda _: [])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
