import shutil

import pytest

from study import plugins
from tests.execution import harness


@pytest.fixture
def no_report(monkeypatch):
    """A report takes longer than the tiny study."""
    monkeypatch.setattr(
        "analysis.report.write_report", lambda *_: {"hypotheses": [], "provenance": {"registration": ""}}
    )
    monkeypatch.setattr("analysis.report.summary", lambda _: [])


@pytest.fixture(scope="session")
def unbroken_store(tmp_path_factory):
    return harness.run(tmp_path_factory.mktemp("unbroken") / "runs", workers=1)


@pytest.fixture(scope="session")
def unbroken(unbroken_store):
    return harness.records(unbroken_store.root)


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def finished(unbroken_store, runs):
    """A copy of the unbroken run's store."""
    return shutil.copytree(unbroken_store.root, runs)


@pytest.fixture
def orders(tmp_path, monkeypatch):
    """The folder that faults.py obeys. Workers load that plugin."""
    (tmp_path / "orders").mkdir()
    monkeypatch.setenv("GIRM_TEST_FAULTS", str(tmp_path / "orders"))
    monkeypatch.setattr(plugins, "_files", [harness.FAULTS])
    return tmp_path / "orders"
