"""Each baseline's value and gradient, against its definition written as a plain loop over one run."""

from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from torch.nn import functional

from study.data.base import Signature
from study.methods import METHODS
from study.methods.base import Setup
from study.methods.mixup import partners, symmetric_beta
from study.methods.step import Step
from study.networks.chain import Mlp

E = 3
N = 8
INPUTS = 4
HYPERPARAMETERS = {
    "penalty_weight": 4.0,
    "bottleneck_weight": 3.0,
    "groupdro_eta": 0.7,
    "mixup_alpha": 1.5,
    "gradient_penalty": 0.6,
    "fishr_decay": 0.9,
    "lr": 0.05,
    "weight_decay": 0.01,
}


class Case:
    """One run of a small MLP in float64. `sizes` are each environment's real rows; the rest is padding."""

    def __init__(self, classes=3, sizes=(N, N, N), seed=0):
        self.classes = classes
        self.sizes = sizes
        self.network = Mlp(width=5, depth=1, activation="elu").build(Signature((INPUTS,), classes))
        self.weights = {n: w.double().requires_grad_() for n, w in self.network.initialise((seed,)).items()}
        generator = torch.Generator().manual_seed(seed)
        self.x = torch.randn(E, N, INPUTS, generator=generator, dtype=torch.float64)
        self.x += torch.arange(E).view(E, 1, 1) / 2
        self.y = torch.randint(classes, (E, N), generator=generator)
        self.own = {}
        self.state = {}

    def method(self, name, **options):
        kind = METHODS[name]
        method = kind(Setup(self.network, E), kind.Options(**options))
        self.own = {n: w.double().requires_grad_() for n, w in method.parameters(("own",)).items()}
        self.state = {n: w.double()[None] for n, w in method.state().items()}
        return method

    def step(self, halves=1, penalised=1.0, seed=11):
        real = torch.tensor([[i < size for i in range(N)] for size in self.sizes], dtype=torch.float64)
        return Step(
            network=self.network,
            weights={n: w[None] for n, w in self.weights.items()},
            trained=list(self.weights),
            own={n: w[None] for n, w in self.own.items()},
            state=self.state,
            hyperparameters={n: torch.tensor([v], dtype=torch.float64) for n, v in HYPERPARAMETERS.items()},
            x=self.x.flatten(0, 1)[None],
            labels=self.y[None],
            row_weights=None if real.all() else real / real.sum(1, keepdim=True),
            halves=halves,
            penalised=torch.tensor([penalised], dtype=torch.float64),
            seed=torch.tensor([seed]),
        )

    def rows(self):
        return [(x[:size], y[:size]) for x, y, size in zip(self.x, self.y, self.sizes, strict=True)]

    def features(self, x, w=None):
        w = w or self.weights
        return functional.elu(functional.linear(x, w["dense1.weight"], w["dense1.bias"]))

    def logits(self, x, w=None):
        w = w or self.weights
        return functional.linear(self.features(x, w), w["readout.weight"], w["readout.bias"])

    def loss(self, logits, y):
        if self.classes == 2:
            return functional.binary_cross_entropy_with_logits(logits[:, 0], y.double())
        return functional.cross_entropy(logits, y)

    def risks(self):
        return torch.stack([self.loss(self.logits(x), y) for x, y in self.rows()])

    def gradient(self, value, of=None):
        of = list((of or self.weights).values())
        found = torch.autograd.grad(value.sum(), of, create_graph=True, materialize_grads=True)
        return torch.cat([g.flatten() for g in found])

    def check(self, found, expected):
        assert expected.abs() > 1e-9
        torch.testing.assert_close(found, expected[None], rtol=1e-9, atol=1e-12)
        torch.testing.assert_close(self.gradient(found), self.gradient(expected), rtol=1e-8, atol=1e-11)


@pytest.fixture(params=[(2, (N, N, N)), (3, (N, N, N)), (3, (5, N, 6))], ids=["binary", "three", "padded"])
def case(request):
    return Case(*request.param)


def over_pairs(case, gap):
    features = [case.features(x) for x, _ in case.rows()]
    return torch.stack([gap(a, b) for a, b in combinations(features, 2)]).mean()


def coral(a, b):
    return (a.mean(0) - b.mean(0)).square().mean() + (torch.cov(a.T) - torch.cov(b.T)).square().mean()


def mmd(a, b):
    def kernel(u, v):
        squared = (u[:, None] - v[None]).square().sum(2)
        return sum(torch.exp(-(10.0**power) * squared) for power in range(-3, 4)).mean()

    return kernel(a, a) + kernel(b, b) - 2 * kernel(a, b)


def bottleneck(case):
    return torch.stack([case.features(x).var(0).mean() for x, _ in case.rows()]).mean()


def scale_slope(case, x, y):
    scale = torch.ones((), dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(case.loss(case.logits(x) * scale, y), scale, create_graph=True)[0]


def risk_gradients(case):
    return torch.stack([case.gradient(risk) for risk in case.risks()])


DEFINITIONS = {
    "vrex": lambda c: c.risks().var(correction=0),
    "mmrex": lambda c: c.risks().max() - c.risks().mean(),
    "coral": lambda c: over_pairs(c, coral),
    "mmd": lambda c: over_pairs(c, mmd),
    "sd": lambda c: torch.stack([c.logits(x).square().mean() for x, _ in c.rows()]).mean(),
    "ib-erm": bottleneck,
    "ib-irm": lambda c: sum(scale_slope(c, x, y) ** 2 for x, y in c.rows()) / E + 3 / 4 * bottleneck(c),
    "iga": lambda c: (risk_gradients(c) - c.gradient(c.risks().mean())).square().sum(),
    "sil": lambda c: risk_gradients(c).norm(dim=1).var(correction=0),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_penalty_and_risk_follow_the_definition(case, name):
    method = case.method(name)
    step = case.step()
    case.check(method.risk(step), case.risks().mean())
    case.check(method.penalty(step), DEFINITIONS[name](case))


def test_ib_irm_multiplies_the_halves_under_that_estimator():
    case = Case()
    products = [scale_slope(case, x[:4], y[:4]) * scale_slope(case, x[4:], y[4:]) for x, y in case.rows()]
    case.check(
        case.method("ib-irm").penalty(case.step(halves=2)), sum(products) / E + 3 / 4 * bottleneck(case)
    )


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.floats(0, 50), st.integers(0, 100))
def test_mmrex_solves_the_papers_linear_programme(weight, seed):
    case = Case(seed=seed)
    method = case.method("mmrex")
    step = case.step()
    risks = case.risks().detach().numpy()
    worst = optimize.linprog(-risks, A_eq=np.ones((1, E)), b_eq=[1], bounds=((1 - weight) / E, None))
    assert (method.risk(step) + weight * method.penalty(step)).item() == pytest.approx(-worst.fun)


def test_groupdro_weights_grow_exponentially_with_the_risks(case):
    method = case.method("groupdro")
    for steps in (1, 2, 3):
        q = torch.exp(steps * 0.7 * case.risks().detach())
        case.check(method.risk(case.step()), (q / q.sum() * case.risks()).sum())


def test_fishr_matches_moving_variances_of_per_row_gradients(case):
    readout = {name: w for name, w in case.weights.items() if name.startswith("readout")}
    method = case.method("fishr")
    average = 0
    method.penalty(case.step(penalised=0.0))  # before the switch: leaves no trace
    for _ in range(3):
        case.x = case.x.flip(2) * 1.1
        variances = []
        for x, y in case.rows():
            losses = [case.loss(case.logits(x[i : i + 1]), y[i : i + 1]) for i in range(len(y))]
            variances.append(
                torch.stack([case.gradient(each, readout) for each in losses]).var(0, correction=0)
            )
        average = 0.9 * average + 0.1 * torch.stack(variances)
        case.check(method.penalty(case.step()), (average / 0.1).var(0, correction=0).mean())
        average = average.detach()


def test_mldg_takes_the_gradient_after_a_real_adam_step(case):
    method = case.method("mldg")
    step = case.step()
    rows = case.rows()
    case.check(method.risk(step), case.risks().mean())
    values = []
    gradients = []
    for held_out, partner in zip(rows, partners(step)[0], strict=True):
        inner = {name: w.detach().clone().requires_grad_() for name, w in case.weights.items()}
        adam = torch.optim.Adam(inner.values(), lr=0.05, weight_decay=0.01)
        case.loss(case.logits(rows[partner][0], inner), rows[partner][1]).backward()
        adam.step()
        values.append(case.loss(case.logits(held_out[0], inner), held_out[1]))
        gradients.append(case.gradient(values[-1], inner))
    penalty = method.penalty(step)
    torch.testing.assert_close(penalty[0], sum(values) / E)
    torch.testing.assert_close(case.gradient(penalty), sum(gradients) / E)


@pytest.mark.parametrize("classes", [2, 3])
def test_mixup_blends_inputs_and_losses_alike(classes):
    case = Case(classes)
    method = case.method("mixup")
    step = case.step()
    rows = case.rows()
    ratios = symmetric_beta(step, step.hyperparameters["mixup_alpha"], E)[0]
    total = 0
    for (x, y), partner, ratio in zip(rows, partners(step)[0], ratios, strict=True):
        logits = case.logits(ratio * x + (1 - ratio) * rows[partner][0])
        total += ratio * case.loss(logits, y) + (1 - ratio) * case.loss(logits, rows[partner][1])
    case.check(method.risk(step), total / E)


@pytest.mark.parametrize("alpha", [0.1, 0.2, 1.0, 10.0])
def test_mixing_ratios_are_beta_distributed(alpha):
    drawn = symmetric_beta(Case().step(), torch.tensor([alpha], dtype=torch.float64), 20_000)[0].numpy()
    # In bins, because at a small α many ratios round to 1.
    edges = stats.beta(alpha, alpha).ppf(np.linspace(0, 1, 11))
    assert stats.chisquare(np.histogram(drawn, edges)[0]).pvalue > 0.001


def test_partners_form_each_cycle_about_equally_often():
    step = Case().step()
    step.seed = torch.arange(1000)
    cycles, counts = partners(step).unique(dim=0, return_counts=True)
    assert cycles.tolist() == [[1, 2, 0], [2, 0, 1]]
    assert stats.binomtest(int(counts[0]), 1000).pvalue > 0.001


@pytest.mark.parametrize("name", ["dann", "cdann"])
def test_the_discriminator_descends_its_loss_and_the_network_ascends_it(case, name):
    penalty = case.method(name, width=6).penalty(case.step())
    own = case.own
    x, y = (torch.cat(column) for column in zip(*case.rows(), strict=True))
    origins = torch.repeat_interleave(torch.tensor(case.sizes))
    plain = 1 / (E * torch.tensor(case.sizes, dtype=torch.float64)[origins])
    inputs = case.features(x)
    weights = plain
    if name == "cdann":
        inputs = inputs + own["embedding"][y]
        weights = plain / (case.classes * torch.bincount(y, plain)[y])
    hidden = functional.linear(inputs, own["weight0"], own["bias0"]).relu()
    hidden = functional.linear(hidden, own["weight1"], own["bias1"]).relu()
    logits = functional.linear(hidden, own["weight2"], own["bias2"])
    losses = functional.cross_entropy(logits, origins, reduction="none")
    (slopes,) = torch.autograd.grad(losses.sum(), inputs, create_graph=True)
    expected = losses @ weights + 0.6 * slopes.square().sum(1) @ plain
    torch.testing.assert_close(penalty[0], expected)
    torch.testing.assert_close(case.gradient(penalty, own), case.gradient(expected, own))
    torch.testing.assert_close(case.gradient(penalty), -case.gradient(expected))
