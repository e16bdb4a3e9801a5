"""`girm.Penalty`, against the runner's penalty and against plain double backpropagation."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional
from torchvision.models import mobilenet_v3_small

import girm
from study.data.base import Signature
from study.invariance.mechanisms import MECHANISMS
from study.invariance.mechanisms.adapter import Adapter
from study.invariance.mechanisms.base import Mechanism
from study.invariance.penalty import Girm
from study.methods.base import Setup
from study.methods.step import Step
from study.networks.layers import find_layers
from study.networks.module import ModuleNetwork

BUILT_IN = [name for name in MECHANISMS.names() if MECHANISMS.is_built_in(name)]
CLASSES, ROWS = 4, 10


class Dense(nn.Module):
    """It has what makes a module hard: no bias, work in place, and channels that share a BatchNorm."""

    def __init__(self):
        super().__init__()
        self.stem, self.stem_norm = nn.Conv2d(2, 4, 3, padding="same", bias=False), nn.BatchNorm2d(4)
        self.left, self.right = nn.Conv2d(4, 2, 1), nn.Conv2d(4, 3, 3, padding=1, bias=False)
        self.norm, self.hidden, self.out = nn.BatchNorm2d(5), nn.Linear(5, 6), nn.Linear(6, CLASSES)

    def forward(self, x):
        x = self.stem_norm(self.stem(x)).relu_()
        x = self.norm(torch.cat([self.left(x), self.right(x)], 1)).tanh().mean((2, 3))
        return self.out(functional.elu(self.hidden(x), inplace=True))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.out = nn.Linear(6, 8), nn.Linear(8, CLASSES)
        self.block = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, batch_first=True)

    def forward(self, x):
        return self.out(self.block(self.embedding(x.flatten(1, 2))).mean(1))


def batches(dtype=torch.float64, shape=(2, 6, 6)):
    torch.manual_seed(1)
    return [(torch.randn(ROWS, *shape, dtype=dtype) + e, torch.randint(CLASSES, (ROWS,))) for e in range(3)]


def gradient(value, weights):
    return torch.cat([g.flatten() for g in torch.autograd.grad(value, list(weights), materialize_grads=True)])


def runners(model, mechanism, data):
    """The penalty of the method `girm` in a step of the stacked trainer, and its gradient."""
    structure = find_layers(deepcopy(model).float(), (2, 6, 6), CLASSES)
    network = ModuleNetwork("", Signature((2, 6, 6), CLASSES), "batch", structure, lambda: deepcopy(model))
    trained = {name: p.detach()[None].requires_grad_() for name, p in model.named_parameters()}
    weights = trained | {name: value.double()[None] for name, value in network.buffers().items()}
    x, labels = torch.cat([x for x, _ in data])[None], torch.stack([y for _, y in data])[None]
    step = Step(network, weights, list(trained), {}, {}, {}, x, labels, None, 1, torch.ones(1), torch.ones(1))
    value = Girm(Setup(network, len(data), Adapter(mechanism, network))).penalty(step).sum()
    return value, gradient(value, trained.values())


@pytest.mark.parametrize("kind", [Dense, Tokens])
@pytest.mark.parametrize("mechanism", [*BUILT_IN, "A2(0.5)@last", "A1+lora(2)+norm@first", "A2+A3-in"])
def test_the_penalty_and_its_gradient_are_the_runners(kind, mechanism):
    torch.manual_seed(0)
    model, data = kind().double(), batches()
    value = girm.Penalty(model, mechanism)(data, functional.cross_entropy)
    expected, expected_gradient = runners(model, mechanism, data)
    assert expected > 0
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(gradient(value, model.parameters()), expected_gradient)


def test_any_inputs_outputs_and_loss_give_what_plain_double_backpropagation_does():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 4, batch_first=True)
            self.hidden, self.out = nn.Linear(4, 5), nn.Linear(5, 1)

        def forward(self, x):
            states = self.lstm(self.words(x["ids"]))[0] * x["mask"]
            return {"price": self.out(self.hidden(states[:, -1]).tanh()).squeeze(1).exp()}

    def loss_fn(output, y):
        return functional.huber_loss(output["price"], y)

    torch.manual_seed(0)
    model = Model().double()
    data = [({"ids": torch.randint(9, (7, 3)), "mask": torch.ones(7, 3, 1)}, torch.rand(7).double())] * 2
    alpha = torch.zeros(5, 4, dtype=torch.float64, requires_grad=True)
    output = functional_call(model, {"hidden.weight": model.hidden.weight + alpha}, (data[0][0],))
    expected = torch.autograd.grad(loss_fn(output, data[0][1]), alpha, create_graph=True)[0].square().sum()
    penalty = girm.Penalty(model, "a3-ALL")
    value = penalty(iter(data), loss_fn)
    torch.testing.assert_close(gradient(value, model.parameters()), gradient(expected, model.parameters()))
    assert penalty.layers == ["hidden"]
    assert penalty.unreached == ["words", "lstm.weight_ih_l0", "lstm.weight_hh_l0"]


def test_a_plugins_mechanism_without_a_shortcut_is_taken_through_its_map(monkeypatch):
    class Bias(Mechanism):
        def shapes(self, layer):
            return {"bias": layer.shape[:1]}

        def adapt(self, layer, weights, alpha):
            return {f"{layer.name}.bias": weights[f"{layer.name}.bias"] + alpha["bias"]}

    monkeypatch.setitem(MECHANISMS._entries, "bias", Bias)
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(72, 5, bias=False), nn.Tanh(), nn.Linear(5, CLASSES)
    ).double()
    mine, built_in = (
        girm.Penalty(model, m)(batches(), functional.cross_entropy) for m in ("bias", "A2-shift")
    )
    torch.testing.assert_close(mine, built_in)
    assert model[1].bias is None


def test_the_model_is_left_as_it_was():
    model = Dense().double()
    model.norm.eval()
    model.stem.requires_grad_(False)
    before = deepcopy(model)
    penalty = girm.Penalty(model, "A2+norm")
    value = penalty(batches(), functional.cross_entropy)
    with torch.no_grad():
        measured = penalty(batches(), functional.cross_entropy)
    assert value.requires_grad and not measured.requires_grad and measured == value
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [part.training for part in model.modules()] == [part.training for part in before.modules()]
    assert repr(model) == repr(before) and all(p.grad is None for p in model.parameters())
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())


@pytest.mark.parametrize("mechanism", ["irmv1", "A1", "A2", "A3-all", "lora", "norm"])
def test_under_autocast_it_is_in_float32_and_near_the_exact_one(mechanism):
    torch.manual_seed(0)
    model, data = Dense(), batches(torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        narrow = girm.Penalty(model, mechanism)(data, functional.cross_entropy)
    exact = girm.Penalty(model, mechanism)(data, functional.cross_entropy)
    assert narrow.dtype == torch.float32 and narrow.item() == pytest.approx(exact.item(), rel=0.2)
    both = [gradient(value, model.parameters()) for value in (narrow, exact)]
    assert functional.cosine_similarity(*both, dim=0) > 0.95


def test_a_mobilenet_trains_although_its_hard_sigmoid_has_no_second_derivative():
    model = mobilenet_v3_small(num_classes=CLASSES, width_mult=0.25)
    penalty = girm.Penalty(model, "A2")
    penalty(batches(torch.float32, (3, 32, 32))[:1], functional.cross_entropy).backward()
    assert model.features[0][0].weight.grad.abs().sum() > 0
    assert "features.1.block.0.0" in penalty.unreached  # a convolution in groups


def test_mistakes_are_named():
    model, data = nn.Sequential(nn.Flatten(), nn.Linear(72, CLASSES)).double(), batches()
    with pytest.raises(girm.InputError, match="A9"):
        girm.Penalty(model, "A9")
    with pytest.raises(girm.InputError, match="hidden layers"):
        girm.Penalty(model, "A2")(data, functional.cross_entropy)
    with pytest.raises(girm.InputError, match="batches"):
        girm.Penalty(model, "A1")(data[0], functional.cross_entropy)
    with pytest.raises(girm.InputError, match="loss_fn"):
        girm.Penalty(model, "A1")(data, nn.CrossEntropyLoss(reduction="none"))
