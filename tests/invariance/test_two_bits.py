"""Which penalties accept which model, on the whole population of two-bit data."""

import math
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from study.data.base import Signature
from study.invariance.mechanisms.adapter import Adapter
from study.methods.step import Step
from study.networks.chain import Mlp

NOISE = 0.25
AGREEMENTS = (0.8, 0.9)
LABEL, SHAPE, COLOUR = torch.tensor(list(product((-1.0, 1.0), repeat=3)), dtype=torch.float64).T
INVARIANT = math.log((1 - NOISE) / NOISE)


def probabilities(agreement):
    shape, colour = (0.5 + (p - 0.5) * LABEL * x for p, x in ((1 - NOISE, SHAPE), (agreement, COLOUR)))
    return shape * colour / 2


def gradients(mechanism, *layers, agreements=AGREEMENTS):
    """[environments, numbers of α], for a ReLU network given as (weight, bias) pairs."""
    network = Mlp(depth=len(layers) - 1, width=len(layers[0][1])).build(Signature((2,), 2))
    weights = {
        f"{layer.name}.{kind}": torch.tensor([value], dtype=torch.float64, requires_grad=True)
        for layer, pair in zip(network.layers, layers, strict=True)
        for kind, value in zip(("weight", "bias"), pair, strict=True)
    }
    count = len(agreements)
    one = torch.ones(1, dtype=torch.float64)
    x = torch.stack([SHAPE, COLOUR], 1).repeat(1, count, 1)
    labels = (LABEL > 0).long().repeat(1, count, 1)
    shares = torch.stack([probabilities(p) for p in agreements])
    step = Step(network, weights, list(weights), {}, {}, {}, x, labels, shares, 1, one, one.long())
    found = step.gradients(Adapter(mechanism, network).placements)
    return torch.cat([g.reshape(count, -1) for each in found.values() for g in each], 1).detach()


def penalty(mechanism, *layers):
    return float(gradients(mechanism, *layers).square().sum(1).mean())


def blind(logit):
    """No unit sees the colour."""
    return ([[1, 0], [-2, 0]], [0, 0]), ([[1, 0], [0, 1]], [0, 0]), ([[logit, -logit / 2]], [0])


@pytest.mark.parametrize("mechanism", ["irmv1", "basis", "A1", "A2", "A3-all@last", "lora(1)@last"])
def test_a_mechanism_behind_a_blind_layer_accepts_the_invariant_model_at_its_true_confidence(mechanism):
    assert penalty(mechanism, *blind(INVARIANT)) < 1e-25
    assert penalty(mechanism, *blind(2 * INVARIANT)) > 1e-5


@pytest.mark.parametrize("mechanism", ["A3-in", "A3-all", "lora(1)"])
def test_a_mechanism_that_sees_the_input_rejects_it(mechanism):
    assert penalty(mechanism, *blind(INVARIANT)) > 1e-4


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-2, 2), st.floats(-2, 2), st.lists(st.floats(0, 1), min_size=2, max_size=4))
def test_the_penalty_is_the_pooled_gradient_plus_a_term_in_the_variance_of_the_agreements(a, b, agreements):
    model = ([[a, b], [b, 1]], [0.3, -0.2]), ([[1, -a]], [0.1])
    each = gradients("A1+A3-all", *model, agreements=agreements)
    mean = sum(agreements) / len(agreements)
    pooled, never, always = gradients("A1+A3-all", *model, agreements=(mean, 0, 1))
    variance = sum((p - mean) ** 2 for p in agreements) / len(agreements)
    expected = pooled.square().sum() + variance * (always - never).square().sum()
    assert float(each.square().sum(1).mean()) == pytest.approx(float(expected), abs=1e-12)


def test_a_linear_models_own_weights_penalise_the_invariant_model_34_times_as_much_as_erms():
    def risk(w):
        losses = torch.nn.functional.softplus(-LABEL * (w[0] * SHAPE + w[1] * COLOUR))
        return float(losses @ probabilities(sum(AGREEMENTS) / 2))

    invariant, erm = (penalty("A1", ([list(w)], [0])) for w in ((INVARIANT, 0), minimize(risk, [0, 0]).x))
    squares = sum((2 * p - 1) ** 2 for p in AGREEMENTS) / 2
    assert invariant == pytest.approx((2 * NOISE * (1 - NOISE)) ** 2 * squares)
    assert round(invariant / erm) == 34


def test_shifts_accept_a_model_of_colour_alone_and_scales_do_not():
    logit = math.log(0.85 / 0.15)
    always_on = ([[0, 1]], [2]), ([[logit]], [-2 * logit])
    assert penalty("A2-shift", *always_on) < 1e-25
    assert min(penalty(mechanism, *always_on) for mechanism in ("A2-scale", "irmv1")) > 1e-3


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(-2, 2), min_size=8, max_size=8))
def test_a_layers_scale_gradients_add_up_to_irmv1s(w):
    model = ([w[:2], w[2:4]], w[4:6]), ([w[6:]], [0])
    torch.testing.assert_close(gradients("A2-scale", *model).sum(1), gradients("irmv1", *model).sum(1))
