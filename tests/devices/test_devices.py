"""Which device a command gets, and what it says of one that torch cannot use."""

from unittest.mock import Mock

import pytest
import torch

from study.devices import find_device
from study.errors import InputError


@pytest.fixture
def machine(monkeypatch):
    def have(*capabilities, built=("sm_80", "sm_90"), error=None):
        monkeypatch.setattr(torch.cuda, "init", Mock(side_effect=error))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda i: f"card {i}")
        monkeypatch.setattr("shutil.which", lambda name: None)

    return have


@pytest.mark.parametrize(
    ("capability", "built"),
    [((8, 6), ["sm_80"]), ((9, 0), ["sm_90a"]), ((12, 0), ["sm_90", "compute_90"]), ((9, 4), ["gfx942"])],
)
def test_a_usable_gpu_is_taken(machine, capsys, capability, built):
    machine(capability, built=built)
    assert (find_device("auto"), capsys.readouterr().err) == (torch.device("cuda"), "")


@pytest.mark.parametrize(
    ("capability", "error", "cause"),
    [
        ((9, 0), RuntimeError("The NVIDIA driver on your system is too old"), "too old"),
        ((9, 0), AssertionError("Torch not compiled with CUDA enabled"), "not compiled"),
        ((6, 1), None, "sm_61"),
        ((12, 0), None, "sm_120"),
    ],
)
def test_an_unusable_gpu_is_refused_or_passed_over_with_the_cause(machine, capsys, capability, error, cause):
    machine(capability, error=error)
    with pytest.raises(InputError, match=cause):
        find_device("cuda")
    assert find_device("auto") == torch.device("cpu") and cause in capsys.readouterr().err


def test_only_the_asked_gpu_must_be_usable(machine):
    machine((6, 1), (9, 0))
    assert find_device("CUDA:1") == torch.device("cuda", 1)


def test_a_machine_without_a_gpu_is_not_told_of_one(machine, capsys):
    machine()
    assert (find_device("auto"), capsys.readouterr().err) == (torch.device("cpu"), "")


@pytest.mark.parametrize(
    ("asked", "cause"), [("mps", "float64"), ("cuda:1", "finds 1"), ("cuda:01", "cuda:N")]
)
def test_refusals(machine, asked, cause):
    machine((9, 0))
    with pytest.raises(InputError, match=cause):
        find_device(asked)
