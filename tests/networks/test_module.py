"""A wrapped torch module, against the module itself."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from study.data.base import Signature
from study.errors import InputError
from study.invariance.mechanisms import MECHANISMS
from study.invariance.mechanisms.adapter import Adapter
from study.invariance.mechanisms.gradients import Rows
from study.methods import METHODS
from study.methods.base import Setup
from study.methods.step import Step
from study.networks import loss
from study.networks.base import stack
from study.networks.module import ModuleArchitecture

SIGNATURE = Signature((2, 6, 6), 3)


class Awkward(nn.Module):
    """Everything that gets in a tap's way."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, 3, padding="same", bias=False)  # no bias, no norm, then in place
        self.residual = nn.Conv2d(4, 4, 3, padding=1, bias=False)
        self.residual_norm = nn.BatchNorm2d(4)
        self.left = nn.Conv2d(4, 2, 1)
        self.right = nn.Conv2d(4, 3, 3, padding=1, bias=False)
        self.shared_norm = nn.BatchNorm2d(9, momentum=0.3)  # sees both, after a concatenation
        self.depthwise = nn.Conv2d(9, 9, 3, groups=9)
        self.late = nn.Conv2d(9, 4, 2, stride=2)
        self.late_norm = nn.GroupNorm(2, 4, affine=False)
        self.dense = nn.Linear(16, 5)
        self.dense_norm = nn.LayerNorm(5)
        self.twice = nn.Linear(5, 5)
        self.slope = nn.PReLU()
        self.out = nn.Linear(5, 3, bias=False)
        self.register_buffer("offset", torch.tensor(0.25))

    def forward(self, x):
        x = self.stem(x - self.offset)
        x.relu_()
        out = self.residual_norm(self.residual(x))
        out += x
        x = functional.relu(out, inplace=True)
        x = self.shared_norm(torch.cat([self.left(x), x, self.right(x)], 1)).relu_()
        x = self.late_norm(self.late(self.depthwise(x)).tanh())
        x = self.dense_norm(self.dense(x.view(len(x), -1)))
        return self.out(self.twice(self.slope(self.twice(x))))


def wrap(make, signature=SIGNATURE, **options):
    class Own(ModuleArchitecture):
        def module(self, signature):
            return make()

    return Own(**options).build(signature)


def model(network, key=1):
    """Weights [1, ...] in float64, with nothing left at its first value that could hide a mistake."""
    generator = torch.Generator().manual_seed(key)
    buffers = network.buffers()
    weights = {n: w.double() for n, w in (network.initialise((key,)) | buffers).items()}
    for name, w in weights.items():
        if name not in network.structure.stand_ins:
            w += 0.2 * torch.rand(w.shape, generator=generator)
    return {name: w[None].requires_grad_(name not in buffers) for name, w in weights.items()}


def plain(weights):
    module = Awkward().double()
    missing, _ = module.load_state_dict({name: w[0] for name, w in weights.items()}, strict=False)
    assert all(name.endswith("num_batches_tracked") for name in missing)
    return module


def batch(rows=8):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1, rows, *SIGNATURE.shape, generator=generator, dtype=torch.float64)
    return x, torch.randint(3, (1, rows), generator=generator)


def test_finds_the_layers_and_where_each_is_normalised():
    assert [(layer.name, layer.norm) for layer in wrap(Awkward).layers] == [
        ("stem", None),
        ("residual", "residual_norm"),
        ("left", "left.after"),
        ("right", "right.after"),
        ("late", "late.after"),
        ("dense", "dense_norm"),
        ("out", None),
    ]


@pytest.mark.parametrize(("mode", "groups"), [("batch", None), ("frozen", None), ("frozen", 2)])
def test_with_running_statistics_it_is_the_module_in_evaluation(mode, groups):
    network = wrap(Awkward, batch_norm=mode)
    (x, _) = batch()
    weights = model(network)
    output = network.forward(weights, x, groups)
    torch.testing.assert_close(output.logits[0], plain(weights).eval()(x[0]))
    assert not output.buffers


def test_with_batch_statistics_it_is_the_module_in_training_on_each_group():
    network = wrap(Awkward)
    (x, _) = batch()
    weights = model(network)
    before = copy.deepcopy({name: w.detach() for name, w in weights.items()})
    output = network.forward(weights, x, 2)
    modules = [plain(weights), plain(weights)]
    expected = torch.cat([module(rows) for module, rows in zip(modules, x[0].chunk(2), strict=True)])
    torch.testing.assert_close(output.logits[0], expected)
    output.logits.square().sum().backward()
    expected.square().sum().backward()
    for name, _ in modules[0].named_parameters():
        torch.testing.assert_close(weights[name].grad[0], sum(m.get_parameter(name).grad for m in modules))
    assert len(output.buffers) == 4
    for name, value in output.buffers.items():
        torch.testing.assert_close(value[0], sum(module.get_buffer(name) for module in modules) / 2)
    assert all(torch.equal(weights[name], before[name]) for name in before)


def test_statistics_never_leak_between_groups_runs_or_passes():
    network = wrap(Awkward)
    (x, _) = batch()
    first, second = model(network, 1), model(network, 2)
    trained = network.forward(first, x, 2)
    evaluated = network.forward(first, x).logits
    other = torch.cat([x[:, :4], 9 * x[:, 4:] + 5], 1)
    assert torch.equal(network.forward(first, other, 2).logits[:, :4], trained.logits[:, :4])
    both = network.forward({n: torch.cat([first[n], second[n]]) for n in first}, torch.cat([x, other]), 2)
    torch.testing.assert_close(both.logits[:1], trained.logits)
    torch.testing.assert_close({name: value[:1] for name, value in both.buffers.items()}, trained.buffers)
    torch.testing.assert_close(both.logits[1:], network.forward(second, other, 2).logits)
    torch.testing.assert_close(network.forward(first, x[:, :1]).logits, evaluated[:, :1])
    assert not network.buffers()["shared_norm.running_mean"].any()


@pytest.mark.parametrize("mode", ["batch", "frozen"])
@pytest.mark.parametrize("name", MECHANISMS.names())
def test_shortcut_equals_the_definition_and_so_does_its_gradient(name, mode):
    network = wrap(Awkward, batch_norm=mode)
    (x, y) = batch()
    weights = model(network)
    placements = Adapter(name, network).placements
    rows = Rows(network, weights, x, y, 0.25, 2, network.forward(weights, x, 2), True)
    both = [
        [g for p in placements for g in way(placements)[p]]
        for way in (rows.from_activations, rows.by_definition)
    ]
    torch.testing.assert_close(*both)
    trained = [w for w in weights.values() if w.requires_grad]
    penalties = [sum(g.square().sum() for g in gradients) for gradients in both]
    torch.testing.assert_close(*(torch.autograd.grad(p, trained, materialize_grads=True) for p in penalties))


def test_a2_matches_finite_differences_and_no_normalisation_cancels_it():
    network = wrap(Awkward)
    (x, y) = batch()
    weights = model(network)
    adapter = Adapter("A2", network)
    rows = Rows(network, weights, x, y, 1 / 8, 1, network.forward(weights, x, 1), True)

    def risk(key, size):
        alpha = {name: zero[None].double() for name, zero in adapter.zeros().items()}
        alpha[key][0, 1] = size
        with torch.no_grad():
            return loss.losses(network.forward(adapter.adapt(weights, alpha), x, 1).logits, y).mean().item()

    for placement, gradients in rows.gradients(adapter.placements).items():
        for key, gradient in zip(placement.shapes(), gradients, strict=True):
            assert gradient.abs().max() > 1e-6, key
            assert gradient[0, 0, 1].item() == pytest.approx(
                (risk(key, 1e-6) - risk(key, -1e-6)) / 2e-6, abs=1e-8
            )


@pytest.mark.parametrize("name", [name for name in METHODS.names() if not METHODS[name].is_oracle])
def test_every_method_trains_a_module(name):
    network = wrap(Awkward)
    (x, y) = batch()
    kind = METHODS[name]
    method = kind(Setup(network, 2, Adapter("A2", network)))
    weights = model(network)
    trained = [key for key, w in weights.items() if w.requires_grad]
    own, state = (
        {k: v[None].double() for k, v in d.items()} for d in (method.parameters((1,)), method.state())
    )
    drawn = {key: x.new_full((1, 2) if key in kind.per_environment else (1,), 0.5) for key in kind.search}
    step = Step(
        network, weights, trained, own, state, drawn, x, y.view(1, 2, 4), None, 1, x.new_ones(1), y[:, 0]
    )
    terms = [term for term in (method.risk(step), method.penalty(step)) if term is not None]
    gradients = torch.autograd.grad(sum(terms), [weights[key] for key in trained])
    assert all(g.isfinite().all() for g in gradients) and gradients[0].any()
    assert {value.shape for value in step.buffers.values()} == {(1, 4), (1, 9)}


def test_first_weights_follow_the_key_and_leave_torchs_generator_alone():
    state = torch.get_rng_state()
    network = wrap(Awkward)
    first, again, other = (network.initialise(key)["stem.weight"] for key in [(1, "a"), (1, "a"), (1, "b")])
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_dropout_acts_in_training_only_and_frozen_weights_are_not_trained():
    def make():
        frozen = nn.Linear(72, 8).requires_grad_(False)
        return nn.Sequential(nn.Flatten(), frozen, nn.Dropout(inplace=True), nn.Linear(8, 3))

    network = wrap(make)
    (x, y) = batch()
    weights = model(network)
    assert set(network.initialise((1,))) == {"3.weight", "3.bias"}
    assert torch.equal(network.forward(weights, x).logits, network.forward(weights, x).logits)
    output = network.forward(weights, x, 1)
    assert not torch.equal(output.logits, network.forward(weights, x, 1).logits)
    found = Rows(network, weights, x, y, 1.0, 1, output, True).gradients(Adapter("A2", network).placements)
    assert all(g.any() for gradients in found.values() for g in gradients)


def test_a_modules_own_running_buffers_are_returned_not_written():
    def make():
        norm = nn.InstanceNorm2d(2, track_running_stats=True)
        return nn.Sequential(norm, nn.Flatten(), nn.Linear(72, 3))

    network = wrap(make)
    (x, _) = batch()
    weights = stack([network.initialise((1,)) | network.buffers()])
    output = network.forward(weights, x.float() + 1, 1)
    torch.testing.assert_close(output.buffers["0.running_mean"], 0.1 * (x.float() + 1).mean((1, 3, 4)))
    assert not weights["0.running_mean"].any()


@pytest.mark.parametrize(
    ("parts", "classes", "message"),
    [
        (lambda: [nn.Linear(72, 2)], 2, "expected 1 outputs .*two classes share one logit"),
        (lambda: [nn.Linear(72, 3), nn.Softmax(1)], 3, "last nn.Linear"),
        (lambda: [nn.Linear(72, 3), nn.ReLU(inplace=True)], 3, "last nn.Linear"),
        (lambda: [], 3, "last nn.Linear"),
        (lambda: [nn.Linear(70, 3)], 3, r"rows of the shape \(2, 6, 6\).*cannot be multiplied"),
        (
            lambda: [nn.BatchNorm1d(72, track_running_stats=False), nn.Linear(72, 3)],
            3,
            "no running statistics",
        ),
        (lambda: [nn.Linear(72)], 3, r"test_module.py, line \d+: .*out_features"),
    ],
)
def test_an_unfit_module_is_refused_with_the_cause(parts, classes, message):
    with pytest.raises(InputError, match=message):
        wrap(lambda: nn.Sequential(nn.Flatten(), *parts()), Signature((2, 6, 6), classes))
