import pytest

from study import plugins
from study.methods import METHODS
from study.trainers import TRAINERS


@pytest.fixture(scope="module")
def load_plugin():
    """For this module's tests alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugins, "_files", [])
        for registry in (METHODS, TRAINERS):
            patch.setattr(registry, "_entries", dict(registry._entries))
        yield lambda path: plugins.load([path])
