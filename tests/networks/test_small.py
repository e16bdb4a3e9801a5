"""The MRI paper's networks, against torch's own layers."""

import pytest
import torch
from torch import nn

from study.data.base import Signature
from study.errors import InputError
from study.invariance.mechanisms import MECHANISMS
from study.invariance.mechanisms.adapter import Adapter
from study.invariance.mechanisms.gradients import Rows
from study.networks.base import stack
from study.networks.small import LeNet, OneConvolution


def lenet():
    return nn.Sequential(
        *(nn.Conv2d(2, 6, 5), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2)),
        *(
            nn.Conv2d(16, 120, 4),
            nn.Tanh(),
            nn.Flatten(),
            nn.Linear(120, 120),
            nn.ReLU(),
            nn.Linear(120, 1, False),
        ),
    )


def one_convolution():
    return nn.Sequential(
        nn.Conv2d(2, 12, 5), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 1, False)
    )


@pytest.mark.parametrize(("architecture", "reference"), [(LeNet, lenet), (OneConvolution, one_convolution)])
def test_it_equals_torchs_layers_and_takes_every_mechanism(architecture, reference):
    network = architecture().build(Signature((2, 28, 28), 2))
    models = [{name: w.double() for name, w in network.initialise((seed,)).items()} for seed in (1, 2)]
    weights = stack([model | network.buffers() for model in models])
    weights = {name: w.requires_grad_() for name, w in weights.items()}
    x = torch.rand(2, 4, 2, 28, 28, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    output = network.forward(weights, x, 2)
    for model, rows, found in zip(models, x, output.logits, strict=True):
        module = reference().double()
        nn.utils.vector_to_parameters(torch.cat([w.flatten() for w in model.values()]), module.parameters())
        assert sum(map(torch.numel, module.parameters())) == sum(map(torch.numel, model.values()))
        torch.testing.assert_close(found, module(rows))
    rows = Rows(network, weights, x, torch.tensor([[0, 1, 1, 0]] * 2), 0.5, 2, output, True)
    placements = [
        p for name in MECHANISMS.names() if name != "norm" for p in Adapter(name, network).placements
    ]
    torch.testing.assert_close(
        *(list(way(placements).values()) for way in (rows.from_activations, rows.by_definition))
    )


def test_lenet_takes_larger_images_and_refuses_smaller():
    assert LeNet().build(Signature((3, 64, 64), 2)).size.activations > 0
    with pytest.raises(InputError, match="at least 28×28"):
        LeNet().build(Signature((2, 14, 14), 2))
