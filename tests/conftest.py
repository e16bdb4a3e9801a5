import socket

import pytest


@pytest.fixture(autouse=True, scope="session")
def offline(tmp_path_factory):
    """No test reaches a data set's host or the user's cache: downloads go to a port of ours that refuses."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("GIRM_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("GIRM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("study.data.io.download.PAUSES", (0, 0, 0))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
