"""Every mechanism on a transformer with fused attention, against finite differences, in float64."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from study.data.base import Signature
from study.invariance.mechanisms import MECHANISMS
from study.methods.resolved import method_of
from study.methods.step import Step
from study.networks import loss
from study.protocol.schema import Arm
from tests.networks.test_module import model, wrap

H = 1e-6


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(2, 4)
        self.norm = nn.LayerNorm(4)
        self.qkv = nn.Linear(4, 12, bias=False)
        self.project = nn.Linear(4, 4)
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        x = self.embed(x)
        heads = self.qkv(self.norm(x)).unflatten(2, (3, 2, 2)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return self.head((x + self.project(mixed)).tanh().mean(1))


@pytest.mark.parametrize("mechanism", [*MECHANISMS.names(), "A2(0.5)@2", "A1+lora(1)@first+norm"])
def test_the_penalty_and_its_gradient_match_finite_differences(mechanism):
    generator = torch.Generator().manual_seed(0)
    x, y = (
        torch.randn(1, 8, 5, 2, generator=generator).double(),
        torch.randint(3, (1, 2, 4), generator=generator),
    )
    arm = Arm(name="arm", method="girm", role="mechanism", mechanism=mechanism, search={})
    method = method_of(arm, wrap(Transformer, Signature((5, 2), 3)), [4, 4])
    network = method.setup.network
    adapter = method.setup.adapter
    ones = torch.ones(1).double()
    weights = model(network)
    trained = [name for name, w in weights.items() if w.requires_grad]
    if mechanism in MECHANISMS.names() and not MECHANISMS[mechanism].on_readout:
        reached = [p.layer.name for p in adapter.placements]
        assert reached == (["norm"] if mechanism == "norm" else ["embed", "qkv", "project"])

    def step(weights):
        return Step(network, weights, trained, {}, {}, {}, x, y, None, 1, ones, ones.long())

    def moved(at, direction):
        return (at | {name: at[name] + h * each for name, each in direction.items()} for h in (H, -H))

    def random(like):
        return torch.randn(like.shape, generator=generator).double()

    start, gradients = (
        {k: v[None] for k, v in adapter.initial(x).items()},
        step(weights).gradients(adapter.placements),
    )
    for placement, own in gradients.items():
        direction = {key: random(start[key]) for key in placement.shapes()}
        with torch.no_grad():
            up, down = (network.forward(adapter.adapt(weights, a), x).logits for a in moved(start, direction))
        slopes = (loss.losses(up, y.flatten(1)) - loss.losses(down, y.flatten(1))).view(2, 4).mean(1) / (
            2 * H
        )
        found = sum((g[0, :, 0] * d).flatten(1).sum(1) for g, d in zip(own, direction.values(), strict=True))
        torch.testing.assert_close(found, slopes, rtol=1e-5, atol=1e-8)

    direction = {name: random(weights[name]) for name in trained}
    up, down = (method.penalty(step(each)).item() for each in moved(weights, direction))
    found = torch.autograd.grad(
        method.penalty(step(weights)), [weights[name] for name in trained], materialize_grads=True
    )
    slope = sum((g * d).sum() for g, d in zip(found, direction.values(), strict=True)).item()
    assert slope == pytest.approx((up - down) / (2 * H), rel=1e-5) and abs(slope) > 1e-6
