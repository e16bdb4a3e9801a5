"""A traced function gives what the function gives, or is not traced at all."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from study.trainers import tracing
from study.trainers.tracing.program import traced


@pytest.mark.parametrize(("version", "known"), [("2.11.0+cu128", True), ("2.1.0", False), ("3.0.0a0", False)])
def test_only_a_known_torch_is_traced(monkeypatch, version, known):
    monkeypatch.setattr(torch, "__version__", version)
    assert tracing.knows_torch() == known
    assert (traced(lambda x: [x + 1], [torch.ones(2)]) is not None) == known


@pytest.mark.parametrize(
    "function",
    [lambda x: [x * x.sum().item()], lambda x: [x[x > 0]], lambda x: [torch.rand(2)], lambda x: [x.add_(1)]],
    ids=["reads a value", "has a shape that varies", "draws", "changes its argument"],
)
def test_what_cannot_be_repeated_is_not_traced(function):
    assert traced(function, [torch.ones(2)]) is None


OPERATIONS = [
    torch.add,
    torch.mul,
    torch.bmm,
    lambda a, b: a * b + a,
    lambda a, b: a.mT,
    lambda a, b: a.relu(),
    lambda a, b: a * 1 + b**1,
    lambda a, b: a[:, :1].expand_as(b),
    lambda a, b: a.flip(1).mul_(0.5).add_(b),
    lambda a, b: (own := a + 1) * b + own.mul_(b.mT),
]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 9), st.integers(0, 9)), max_size=8))
def test_any_program_of_views_and_overwrites_keeps_its_results_and_its_arguments(steps):
    def function(*values):
        for operation, i, j in steps:
            values += (operation(values[-1 - i % len(values)], values[-1 - j % len(values)]),)
        return [values[-1], values[len(values) // 2]]

    first, later = torch.randn(2, 2, 2, 3, 3, dtype=torch.float64, generator=torch.manual_seed(0))
    program, arguments = traced(function, [t.clone() for t in first]), [t.clone() for t in later]
    torch.testing.assert_close(program(*arguments), function(*later))
    assert torch.equal(torch.stack(arguments), later)
