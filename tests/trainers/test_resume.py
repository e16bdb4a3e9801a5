"""A unit's saved state comes back whole, and saving it takes little memory."""

import tracemalloc

import torch

from study.trainers.resume import ResumeState


def test_a_saved_state_gives_back_tensors_of_any_type_and_layout(tmp_path):
    matrix = torch.arange(12.0).view(3, 4)
    held = {
        "mT": matrix.mT,
        "row": matrix[1],
        "one": matrix[1:2, 2],
        "scalar": torch.tensor(3),
        "é": matrix > 4,
    }
    held |= {"half": matrix.bfloat16(), "wide": matrix.double(), "none": torch.empty(0, 2)}
    saved = ResumeState(tmp_path / "state")
    saved.pieces["piece"] = held
    saved.save()
    torch.testing.assert_close(ResumeState(saved.path).pieces, {"piece": held}, rtol=0, atol=0)


def test_saving_holds_no_copy_of_the_whole_state(tmp_path):
    state = ResumeState(tmp_path / "state")
    state.pieces["piece"] = {str(i): torch.ones(2**18) for i in range(8)}
    tracemalloc.start()
    try:
        state.save()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < state.path.stat().st_size / 4
