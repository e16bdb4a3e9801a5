import pytest

from study import plugins
from study.registry import REGISTRIES


def register_for_a_while(patch):
    patch.setattr(plugins, "_files", [])
    patch.setattr(plugins, "_entry_points", set())
    for registry in REGISTRIES:
        patch.setattr(registry, "_entries", dict(registry._entries))


@pytest.fixture(autouse=True)
def nothing_stays_registered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    register_for_a_while(monkeypatch)
