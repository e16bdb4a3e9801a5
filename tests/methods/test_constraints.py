"""MRI, relaxed IRM and the augmented Lagrangian, against the paper's formulas as a plain loop."""

import numpy as np
import pytest
import torch
from scipy.linalg import helmert
from torch.nn import functional

from study.data.base import Signature
from study.data.resolved import data_set
from study.errors import InputError
from study.invariance.mechanisms.adapter import Adapter
from study.invariance.mechanisms.gradients import Rows
from study.methods import METHODS
from study.methods.base import Setup
from study.methods.step import Step
from study.networks import loss
from study.networks.chain import Mlp
from study.networks.small import Linear
from study.protocol.plan import Replicate
from study.trainers.batches import TrainingRows
from study.trainers.stacked.stack import Segment, Stack
from tests.tiny_study import tiny_protocol

DATA = {
    "binary": {"name": "teacher_anticausal", "train": [0.9, 0.8, 0.6], "samples": 50, "features": 4},
    "three classes": {"name": "teacher_anticausal", "classes": 3, "samples": 50, "features": 4},
    "real": {"name": "linear_model", "samples": 50},
    "complex": {"name": "shape_texture", "task": "regression", "samples": 50},
}
STEPS = 5
LR = 0.01
DECAY = 0.003
WEIGHT = 7.0
RATE = 10.0
CLIP = 2.0


def soft_labels(y, outputs):
    """The labels as points that can be perturbed, and the neutral one."""
    if y.is_complex():
        return torch.stack([y.real, y.imag], 1).double(), 0
    if y.is_floating_point():
        return y[:, None].double(), 0
    return (
        (y[:, None].double(), 0.5) if outputs == 1 else (functional.one_hot(y, outputs).double(), 1 / outputs)
    )


def risk(o, soft, regression):
    if regression:
        return ((o - soft) ** 2).sum(1).mean()
    return (functional.binary_cross_entropy_with_logits if o.shape[1] == 1 else functional.cross_entropy)(
        o, soft
    )


def perturbed_risk(o, y, on_labels, turn=1):
    """Equation 6 or 12: the derivative of the risk along a linear perturbation of outputs or of labels."""
    (soft, neutral) = soft_labels(y, o.shape[1])
    regression = y.dtype != torch.int64
    size = torch.zeros((), dtype=torch.float64, requires_grad=True)
    if on_labels:
        moved = soft + size * (soft_labels(turn * y, o.shape[1])[0] - neutral)
        value = risk(o, moved, regression) - risk(0 * o, moved, regression)
    else:
        value = risk(o * (1 + size), soft, regression)
    return torch.autograd.grad(value, size, create_graph=True)[0]


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("method", ["girm", "girm-alm", "girm-centred", "girm-centred-alm", "mri", "mri-alm"])
def test_training_equals_the_papers_algorithm(tmp_path, data, method):
    lagrangian = method.endswith("alm")
    mri = method.startswith("mri")
    search = {"penalty_weight": WEIGHT, "warmup_fraction": 0} | (
        {"multiplier_rate": RATE} if lagrangian else {}
    )
    arm = {"method": method, "search": search} | ({} if mri else {"mechanism": "irmv1"})
    protocol = tiny_protocol(
        tmp_path,
        trials=1,
        data=DATA[data],
        network={"name": "linear", "start": 0.1},
        training={"precision": "float64", "rescale": False, "clip_norm": CLIP},
        search={"lr": LR, "weight_decay": DECAY, "batch_size": "full", "steps": STEPS},
        arms=["erm", arm],
    )
    experiment = protocol.experiments[0]
    replicate = Replicate(protocol, experiment, 0)
    source = data_set(experiment)
    draw = source.draw(tmp_path, replicate.key)
    run = replicate.runs[1]
    network = Linear(start=0.1).build(source.signature(tmp_path))
    count = len(draw.training)
    setup = Setup(network, count, None if mri else Adapter("irmv1", network))
    stack = Stack(METHODS[method](setup), TrainingRows(draw), [Segment(run, (STEPS,))])
    for _ in range(STEPS):
        stack.step_()

    w = network.initialise(run.key)["readout.weight"].double().requires_grad_()
    optimiser = torch.optim.Adam([w], LR, weight_decay=DECAY)
    # The paper's Q: orthonormal contrasts.
    q = torch.from_numpy(helmert(count) if mri or "centred" in method else np.eye(count))
    turns = (1, 1j) if mri and data == "complex" else (1,)  # a complex label can be perturbed in two ways
    multiplier = torch.zeros(len(q) * len(turns), dtype=torch.float64)
    for _ in range(STEPS):
        rows = [(draw.decode(e.fit.x).flatten(1).double() @ w.T, e.fit.y) for e in draw.training]
        mean = sum(risk(o, soft_labels(y, len(w))[0], y.dtype != torch.int64) for o, y in rows) / count
        c = torch.cat([q @ torch.stack([perturbed_risk(o, y, mri, turn) for o, y in rows]) for turn in turns])
        optimiser.zero_grad()
        (mean + WEIGHT / count * c @ c + multiplier @ c).backward()  # equation 17
        torch.nn.utils.clip_grad_norm_([w], CLIP)
        optimiser.step()
        multiplier = multiplier + lagrangian * 2 * WEIGHT / count * RATE * LR * c.detach()
    torch.testing.assert_close(stack.weights()["readout.weight"][0], w.detach(), rtol=1e-8, atol=1e-10)


def step_at(network, weights, x, y, halves=1, row_weights=None):
    return Step(network, weights, [], {}, {}, {}, x, y, row_weights, halves, x.new_ones(1), y[:, 0, 0])


@pytest.mark.parametrize(
    ("method", "weights", "holds"),
    [
        *(("girm", root, True) for root in [(0, 0), (0.75, 0), (2 / 3, 2**0.5 / 6), (2 / 3, -(2**0.5) / 6)]),
        ("girm", (2 / 3, 0.45), False),
        *(("girm-centred", root, True) for root in [(2 / 3, 0.45), (2 / 3, -3), (5, 0)]),
        ("girm-centred", (0.375, 0.45), False),  # where the misprinted equation 24 would vanish
        ("mri", (5, 0), True),
        ("mri", (2 / 3, 0.45), False),
    ],
)
def test_the_constraints_vanish_where_appendix_a_says(tmp_path, method, weights, holds):
    from study.data.sets.latent import ShapeTexture

    data = ShapeTexture(task="regression", inputs="linear", population=True)
    parts = [environment.fit for environment in data.draw(tmp_path, (1,)).training]
    network = Linear().build(data.signature(tmp_path))
    x, y = torch.cat([p.x for p in parts]).double()[None], torch.stack([p.y for p in parts])[None]
    model = {"readout.weight": x.new_tensor([[weights]]), "readout.bias": x.new_zeros(1, 1)}
    penalty = METHODS[method](Setup(network, 2, Adapter("irmv1", network))).penalty(
        step_at(network, model, x, y)
    )
    assert (penalty.item() < 1e-20) if holds else (penalty.item() > 1e-3)


def test_mris_halves_multiply_and_padding_has_no_weight():
    network = Linear().build(Signature((1,), 2))
    model = {"readout.weight": torch.ones(1, 1, 1), "readout.bias": torch.zeros(1, 1)}
    x, y = torch.tensor([2.0, 6, 8, 8, 4, 99, -4, 99]).view(1, 8, 1), torch.ones(1, 2, 4, dtype=torch.int64)
    shares = torch.tensor([[0.25] * 4, [0.5, 0, 0.5, 0]])
    # E[o·(y − ½)] is (2, 4) on the first environment's halves and (2, −2) on the second's.
    method = METHODS["mri"](Setup(network, 2))
    assert method.penalty(step_at(network, model, x, y, 2, shares)).item() == 0
    assert method.penalty(step_at(network, model, x, y, 1, shares)).item() == 1.5**2


@pytest.mark.parametrize(("data", "revision"), [("binary", 1), ("real", 1), ("complex", 2)])
def test_mris_revision_is_raised_only_where_its_constraint_changed(tmp_path, data, revision):
    experiment = tiny_protocol(tmp_path, data=DATA[data], arms=["mri", "mri-alm"]).experiments[0]
    assert [arm.revision for arm in experiment.arms] == [revision] * 2


def test_mri_on_several_classes_is_the_papers_at_two():
    o = torch.linspace(-2, 3, 6)[:, None]
    y = torch.tensor([0, 1, 1, 0, 1, 0])
    torch.testing.assert_close(loss.alignments(torch.cat([0 * o, o], 1) + 5, y), loss.alignments(o, y))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_basis_mechanism_gives_equation_27(classes):
    network = Mlp(width=5).build(Signature((3,), classes))
    weights = {name: w[None].double() for name, w in network.initialise((1,)).items()}
    x = torch.randn(1, 12, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    y = torch.arange(12)[None] % classes
    adapter = Adapter("basis", network)
    rows = Rows(network, weights, x, y, 1 / 12, 1, network.forward(weights, x, 1), True)
    o = rows.output.logits[0]
    soft = soft_labels(y[0], network.signature.outputs)[0]
    expected = [
        (risk(o + 1e-6 * phi, soft, False) - risk(o - 1e-6 * phi, soft, False)) / 2e-6
        for phi in (o, o.tanh(), o.tanh() ** 2, o.tanh() ** 3)
    ]
    for way in (rows.from_activations, rows.by_definition):
        ((found,),) = way(adapter.placements).values()
        torch.testing.assert_close(found[0], torch.stack(expected), rtol=1e-6, atol=1e-9)


def test_relaxations_are_secondary_and_stay_out_of_the_hypotheses(tmp_path):
    relaxed = [{"method": f"girm-{kind}", "mechanism": "A2"} for kind in ("centred", "alm", "centred-alm")]
    experiment = tiny_protocol(tmp_path, arms=["erm", "A2", *relaxed]).experiments[0]
    assert [arm.role for arm in experiment.arms] == ["baseline", "mechanism", *["secondary"] * 3]


def test_a_method_that_needs_classes_is_refused_on_a_regression(tmp_path):
    with pytest.raises(InputError, match="cdann needs classes"):
        tiny_protocol(tmp_path, data=DATA["real"], arms=["erm", "cdann"])


@pytest.mark.parametrize("data", ["real", "complex"])
def test_every_other_method_trains_on_a_regression(tmp_path, data):
    arms = [
        {"method": name, "name": name} | ({"mechanism": "A2+basis"} if METHODS[name].needs_mechanism else {})
        for name in METHODS.names()
        if not (METHODS[name].needs_classes or METHODS[name].is_oracle)
    ]
    protocol = tiny_protocol(tmp_path, trials=1, data=DATA[data], arms=arms)
    replicate, source = (
        Replicate(protocol, protocol.experiments[0], 0),
        data_set(protocol.experiments[0]),
    )
    draw = source.draw(tmp_path, (1,))
    network = Mlp(width=8).build(source.signature(tmp_path))
    for run in replicate.runs:
        setup = Setup(network, len(draw.training), Adapter("A2+basis", network))
        stack = Stack(
            METHODS[run.arm.method](setup), TrainingRows(draw), [Segment(run, (run.steps,), run.steps - 1)]
        )
        before = stack.flat.clone()
        stack.step_()
        assert stack.flat.isfinite().all() and not torch.equal(stack.flat, before), run.arm.name
