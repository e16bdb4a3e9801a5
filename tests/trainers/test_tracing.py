"""A traced function gives what the function gives, or is not traced at all."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from study.protocol.schema import Training
from study.trainers import tracing
from study.trainers.stacked.optimiser import fused_adam_
from study.trainers.tracing import sparse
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
    program = traced(function, [t.clone() for t in first])
    arguments = [t.clone() for t in later]
    torch.testing.assert_close(program(*arguments), function(*later))
    assert torch.equal(torch.stack(arguments), later)


def test_sparse_products_equal_dense_ones_in_blocks_and_on_new_inputs(monkeypatch):
    monkeypatch.setattr(sparse, "BLOCK_ROWS", 50)
    generator = torch.manual_seed(0)

    def drawn(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=generator)

    def products(x, weight, delta):
        halves = x[0].view(2, 60, -1)
        return [x.bmm(weight), x.mT.bmm(delta), delta.view(2, 60, -1).mT.bmm(halves)]

    first, later = ((drawn(1, 120, 130) - 2.5).relu().expand(2, -1, -1) for _ in range(2))
    assert not later.any(2).all()  # some rows are empty
    assert sparse.mark_if_sparse(first) and sparse.mark_if_sparse(later)
    assert not sparse.mark_if_sparse(drawn(1, 120, 130))
    weight = drawn(2, 130, 3)
    delta = drawn(2, 120, 3)
    program = traced(products, [first, weight, delta])
    torch.testing.assert_close(program(later, weight, delta), products(later, weight, delta))
    assert sparse._compressed[later.untyped_storage()]  # so the program did skip the zeros


def test_the_public_fused_adam_equals_the_private_kernel(monkeypatch):
    results = []
    for known in (tracing.KNOWN_TORCH, ()):
        monkeypatch.setattr(tracing, "KNOWN_TORCH", known)
        start = torch.rand(4, 2, 9, generator=torch.manual_seed(0))
        flat, gradient, *moments = start.clone()
        for name in ("adam", "adamw"):
            fused_adam_(flat, gradient, moments, [[0.1, 1e-8, 0.01]] * 2, Training(optimizer=name))
        assert not torch.equal(flat, start[0])
        results.append(flat)
    assert torch.equal(*results)
