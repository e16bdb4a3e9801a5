import pytest

from study import plugins
from study.registry import REGISTRIES


@pytest.fixture(autouse=True)
def nothing_stays_registered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins, "_files", [])
    monkeypatch.setattr(plugins, "_entry_points", set())
    for registry in REGISTRIES:
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
