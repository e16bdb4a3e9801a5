import pytest

from study import plugins
from tests.execution import harness


@pytest.fixture
def orders(tmp_path, monkeypatch):
    """The folder that faults.py obeys. Workers load that plugin."""
    (tmp_path / "orders").mkdir()
    monkeypatch.setenv("GIRM_TEST_FAULTS", str(tmp_path / "orders"))
    monkeypatch.setattr(plugins, "_files", [harness.FAULTS])
    return tmp_path / "orders"
