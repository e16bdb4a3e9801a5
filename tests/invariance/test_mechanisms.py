"""Each mechanism against an explicit adapter layer and against finite differences, in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from study.data.base import Signature
from study.errors import InputError
from study.invariance.mechanisms.adapter import Adapter, spell
from study.invariance.mechanisms.gradients import Rows
from study.invariance.mechanisms.residual import Full
from study.invariance.penalty import Girm
from study.methods.base import Setup
from study.methods.step import Step
from study.networks.base import Network, stack
from study.networks.chain import ConvNet, Mlp
from tests.plain_loop import PlainNet

MECHANISMS = [
    "irmv1",
    "A1",
    "A2",
    "A3-in",
    "A3-out",
    "A3-kernel",
    "A3-all",
    "A3-1x1",
    "A1+A2",
    "A2@last",
    "A1+A3-in@1,2",
    "A2-scale(0.5)+A2-shift@last",
    "lora(2)",
]
NETWORKS = {
    "mlp-relu": (Mlp(width=5, depth=2), 2),
    "mlp-elu-3-classes": (Mlp(width=5, depth=3, activation="elu"), 3),
    "conv": (ConvNet(channels=3, width=4, activation="elu"), 2),
    "conv-batch-norm": (ConvNet(channels=3, width=4, norm="batch", kernel=5), 3),
    "conv-group-norm": (ConvNet(channels=16, width=4, norm="group", activation="elu"), 2),
}
CASES = [(n, m) for n in NETWORKS for m in [*MECHANISMS, "norm", "norm@2"] if "norm" in n or "norm" not in m]
RUNS = 2
ENVIRONMENTS = 2
ROWS = 6


def case(name):
    architecture, classes = NETWORKS[name]
    network = architecture.build(Signature((2, 7, 7), classes))
    generator = torch.Generator().manual_seed(0)
    models = [
        {
            k: w.double() + 0.1 * torch.randn(w.shape, generator=generator)
            for k, w in network.initialise((i,)).items()
        }
        for i in range(RUNS)
    ]
    x = torch.randn(RUNS, ENVIRONMENTS * ROWS, 2, 7, 7, generator=generator, dtype=torch.float64)
    return network, stack(models), x, torch.randint(classes, (RUNS, ENVIRONMENTS, ROWS), generator=generator)


def step_of(network, weights, x, y, halves, state=None):
    buffers = stack([{k: b.double() for k, b in network.buffers().items()}] * RUNS)
    ones = torch.ones(RUNS, dtype=torch.float64)
    return Step(
        network, weights | buffers, list(weights), {}, state or {}, {}, x, y, None, halves, ones, ones.long()
    )


def penalty(network, mechanism, weights, x, y, halves):
    weights = {k: w if w.requires_grad else w.clone().requires_grad_() for k, w in weights.items()}
    return Girm(Setup(network, ENVIRONMENTS, Adapter(mechanism, network))).penalty(
        step_of(network, weights, x, y, halves)
    )


@pytest.mark.parametrize(("name", "mechanism"), CASES)
def test_penalty_equals_an_explicit_adapter_layers(name, mechanism):
    network, weights, x, y = case(name)
    for halves in (1, 2):
        found = penalty(network, mechanism, weights, x, y, halves)
        for run in range(RUNS):
            plain = PlainNet(network, {k: w[run] for k, w in weights.items()}, mechanism)
            terms = [
                plain.terms(*rows, halves == 2)[1] for rows in zip(x[run].split(ROWS), y[run], strict=True)
            ]
            assert found[run].item() == pytest.approx(sum(terms).item() / ENVIRONMENTS, rel=1e-9)
            assert abs(found[run]) > 1e-9


@pytest.mark.parametrize(("name", "mechanism"), CASES)
def test_the_penalty_has_the_gradient_of_finite_differences(name, mechanism):
    network, weights, x, y = case(name)
    halves = 1 + len(mechanism) % 2
    leaves = {k: w.clone().requires_grad_() for k, w in weights.items()}
    gradients = torch.autograd.grad(
        penalty(network, mechanism, leaves, x, y, halves).sum(), list(leaves.values())
    )
    generator = torch.Generator().manual_seed(1)
    h = 1e-7
    direction = {k: torch.randn(w.shape, generator=generator, dtype=w.dtype) for k, w in weights.items()}
    up, down = (
        penalty(
            network, mechanism, {k: w + sign * h * direction[k] for k, w in weights.items()}, x, y, halves
        )
        for sign in (1, -1)
    )
    slope = sum((g * d).flatten(1).sum(1) for g, d in zip(gradients, direction.values(), strict=True))
    torch.testing.assert_close(slope, (up - down).detach() / (2 * h), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "mechanism"), [c for c in CASES if c[0] in ("mlp-elu-3-classes", "conv-batch-norm")]
)
def test_the_map_on_weights_is_the_adapter_layer_and_has_the_shortcuts_gradient(name, mechanism):
    network, weights, x, y = case(name)
    adapter = Adapter(mechanism, network)
    step = step_of(network, {k: w.requires_grad_() for k, w in weights.items()}, x, y, 1)
    rows = Rows(network, step.weights, x, y.flatten(1), 1 / ROWS, ENVIRONMENTS, step.output, True)
    quick = rows.from_activations(adapter.placements)
    slow = rows.by_definition(adapter.placements)
    torch.testing.assert_close(list(quick.values()), list(slow.values()))

    zeros = stack([adapter.initial(x)] * RUNS)
    assert all(torch.equal(w, step.weights[k]) for k, w in adapter.adapt(step.weights, zeros).items())
    plain, generator = (
        PlainNet(network, {k: w[0] for k, w in weights.items()}, mechanism).eval(),
        torch.Generator(),
    )
    for ours, theirs in zip(zeros.values(), plain.alphas(), strict=True):
        ours[0] = theirs.data.normal_(0, 0.2, generator=generator).view_as(ours[0])
    torch.testing.assert_close(network.forward(adapter.adapt(step.weights, zeros), x).logits[0], plain(x[0]))


def test_loras_penalty_is_on_average_a_known_share_of_the_full_adapters():
    """A's entries are independent, with variance 1/(3·fan-in)."""
    network, weights, x, y = case("mlp-relu")
    low, full = (penalty(network, m, weights, x, y, 1) for m in ("lora(1024)@first", "A3-all@first"))
    assert (low / full).tolist() == pytest.approx([1024 / (3 * 98)] * RUNS, rel=0.15)


def test_a_mechanism_has_one_spelling():
    assert spell(" LoRA( 08 )@Last + a2-SCALE(0.50)") == "lora(8)@last+A2-scale(0.5)"


def test_a_balanced_combination_starts_with_each_part_at_one_and_keeps_its_scales():
    network, weights, x, y = case("mlp-relu")
    weights = {k: w.requires_grad_() for k, w in weights.items()}
    method = Girm(Setup(network, ENVIRONMENTS, Adapter("A1+A3-all", network)), Girm.Options(balanced=True))
    first = step_of(network, weights, x, y, 1, {"scales": torch.zeros(RUNS, 2, dtype=torch.float64)})
    assert method.penalty(first).tolist() == pytest.approx([2, 2])
    later = method.penalty(step_of(network, weights, 2 * x, y, 1, first.state))
    parts = [
        penalty(network, m, weights, 2 * x, y, 1) / penalty(network, m, weights, x, y, 1)
        for m in ("A1", "A3-all")
    ]
    torch.testing.assert_close(later, sum(parts))


def test_a_subclass_that_changes_the_map_does_not_inherit_its_shortcuts():
    class Doubled(Full):
        def adapt(self, layer, weights, alpha):
            return super().adapt(layer, weights, {"weight": 2 * alpha["weight"]})

    assert Full().has_shortcut and Full().can_apply
    assert not Doubled().has_shortcut and not Doubled().can_apply


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.sets(st.integers(1, 6), min_size=1))
def test_a_layer_subset_places_the_mechanism_on_those_layers(chosen):
    network = Mlp(width=2, depth=6).build(Signature((3,), 2))
    adapter = Adapter(" a2 @ " + ", ".join(map(str, chosen)), network)
    assert [p.layer.name for p in adapter.placements] == [f"dense{i}" for i in sorted(chosen)]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("A2@3", "from 1 to 2"),
        ("A2@", "from 1 to 2"),
        ("A1@1", "read-out"),
        ("A2+A2@last", "twice"),
        ("lora(0)", "rank"),
        ("lora(2.5)", "rank"),
        ("lora(99999)", "rank"),
        ("lora(four)", "NUMBER"),
        ("lora@last(4)", "first, last"),
        ("A2-scale(25)", "share"),
        ("A3-in(2)", "no number"),
        ("lora+lora(4)@1", "twice"),
        ("norm", "normalisations, and this network has none"),
        ("A3-inn", "'A3-in'"),
    ],
)
def test_a_wrong_mechanism_is_explained(written, message):
    with pytest.raises(InputError, match=message):
        Adapter(spell(written), Mlp(width=2).build(Signature((3,), 2)))


@pytest.mark.parametrize("depth", [4, 6, 8])
def test_convolutional_networks_equal_torchs_modules_in_both_modes(depth):
    network = ConvNet(depth=depth, channels=4, width=6, norm="batch").build(Signature((3, 28, 28), 10))
    weights = {k: w.double() for k, w in (network.initialise((0,)) | network.buffers()).items()}
    plain = PlainNet(network, weights)
    x = torch.rand(5, 3, 28, 28, dtype=torch.float64)
    trained = network.forward(stack([weights]), x[None], groups=1)
    torch.testing.assert_close(trained.logits[0], plain(x))
    torch.testing.assert_close(
        network.forward(stack([weights]) | trained.buffers, x[None]).logits[0], plain.eval()(x)
    )
    assert sum(bool(layer.kernel) for layer in network.layers) == depth


@pytest.mark.parametrize("name", NETWORKS)
def test_a_networks_size_from_its_shapes_equals_that_of_a_forward_pass(name):
    network = case(name)[0]
    assert network.size == Network.size.func(network)
