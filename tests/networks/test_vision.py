"""Torchvision's four architectures, against torchvision."""

import pytest
import torch
from torchvision.models import get_model, get_model_weights

from study.data.base import Signature
from study.errors import InputError
from study.invariance.mechanisms import MECHANISMS
from study.invariance.mechanisms.adapter import Adapter
from study.invariance.mechanisms.gradients import Rows
from study.networks import NETWORKS
from study.networks.base import stack

SIDES = {"alexnet": 63, "resnet18": 16, "resnet50": 16, "densenet121": 29}  # the least for two of them


def model(network, dtype=torch.float32):
    trained = {name: w.to(dtype)[None].requires_grad_() for name, w in network.initialise((1,)).items()}
    wide = torch.promote_types(dtype, torch.float32)
    return trained | {name: w.to(wide)[None] for name, w in network.buffers().items()}


def rows(network, weights, groups=2, n=3):
    generator = torch.Generator().manual_seed(0)
    dtype = next(iter(weights.values())).dtype
    x = torch.randn(1, groups * n, *network.signature.shape, generator=generator).to(dtype)
    y = torch.randint(network.signature.classes, (1, groups * n), generator=generator)
    return Rows(network, weights, x, y, 1 / n, groups, network.forward(weights, x, groups), True)


def every_placement(network):
    names = [name for name in MECHANISMS.names() if name != "norm" or network.norms]
    return [p for name in names for p in Adapter(name, network).placements]


@pytest.fixture(scope="module", params=SIDES)
def built(request):
    side = SIDES[request.param]
    network = NETWORKS[request.param]().build(Signature((3, side, side), 5))
    return request.param, network, model(network)


def test_it_is_torchvisions_model(built):
    name, network, weights = built
    with torch.device("meta"):
        module = get_model(name, num_classes=5).eval()
    module.load_state_dict({key: w[0].detach() for key, w in weights.items()}, strict=False, assign=True)
    x = torch.randn(2, *network.signature.shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(
            network.forward(weights, x[None]).logits[0], module(x), rtol=1e-3, atol=1e-4
        )
    kinds = torch.nn.Conv2d | torch.nn.Linear
    assert {layer.name for layer in network.layers} == {
        n for n, m in module.named_modules() if isinstance(m, kinds)
    }
    assert all(layer.norm for layer in network.layers[:-1]) == (name != "alexnet")


def test_no_mechanisms_penalty_is_zero_on_any_layer(built):
    _, network, weights = built
    found = rows(network, weights, groups=1, n=4).gradients(every_placement(network))
    for placement, gradients in found.items():
        assert [g.shape[2:] for g in gradients] == list(placement.shapes().values())
        # Where batch statistics cancel a gradient, rounding leaves about 1e-8.
        moving = gradients[1:] if placement.name == "lora" else gradients  # A's is zero while B is
        assert all(1e-5 < g.norm() < torch.inf for g in moving), placement
    penalty = sum(g.square().sum() for p in Adapter("A2@last", network).placements for g in found[p])
    (gradient,) = torch.autograd.grad(penalty, weights[f"{network.layers[0].name}.weight"])
    assert gradient.isfinite().all() and gradient.any()


@pytest.mark.parametrize(
    ("name", "mode", "mechanisms"),
    [
        ("resnet18", "batch", MECHANISMS.names()),
        ("resnet18", "frozen", ["A1+A2+A3-in"]),
        ("densenet121", "batch", ["A2"]),
    ],
)
def test_shortcut_equals_the_definition_in_float64(name, mode, mechanisms):
    network = NETWORKS[name](batch_norm=mode).build(Signature((3, SIDES[name], SIDES[name]), 2))
    batch = rows(network, model(network, torch.float64))
    placements = [p for mechanism in mechanisms for p in Adapter(mechanism, network).placements]
    quick = batch.from_activations(placements)
    slow = batch.by_definition(placements)
    for placement in placements:
        for found, expected in zip(quick[placement], slow[placement], strict=True):
            assert (found - expected).norm() <= 1e-9 * expected.norm(), placement


@pytest.mark.parametrize("mode", ["batch", "frozen"])
def test_bfloat16_trains_and_keeps_wide_statistics(mode):
    network = NETWORKS["resnet18"](batch_norm=mode).build(Signature((1, 8, 8), 3))
    weights = model(network, torch.bfloat16)
    batch = rows(network, weights, groups=1)
    found = batch.gradients(Adapter("A2@first", network).placements)
    (gradient,) = torch.autograd.grad(
        sum(g.square().sum() for (g, _) in found.values()), weights["fc.weight"]
    )
    assert batch.output.logits.dtype == torch.bfloat16 and gradient.isfinite().all() and gradient.any()
    assert {value.dtype for value in batch.output.buffers.values()} == (
        {torch.float32} if mode == "batch" else set()
    )


def test_grey_and_two_channel_images_become_rgb_and_are_normalised_once():
    def logits(x, **options):
        network = NETWORKS["resnet18"](**options).build(Signature(tuple(x.shape[1:]), 3))
        return network.forward(weights, x[None]).logits

    network = NETWORKS["resnet18"]().build(Signature((3, 8, 8), 3))
    weights = stack([network.initialise((1,)) | network.buffers()])
    x = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    preset = get_model_weights("resnet18").IMAGENET1K_V1.transforms()
    normalised = (x - torch.tensor(preset.mean).view(3, 1, 1)) / torch.tensor(preset.std).view(3, 1, 1)
    torch.testing.assert_close(logits(x, normalise=True), logits(normalised))
    torch.testing.assert_close(logits(x[:, :1]), logits(x[:, :1].repeat(1, 3, 1, 1)))
    torch.testing.assert_close(logits(x[:, :2]), logits(x * torch.tensor([1, 1, 0]).view(3, 1, 1)))


@pytest.mark.parametrize("name", SIDES)
def test_size_is_the_published_one_and_needs_no_weights(name):
    network = NETWORKS[name](pretrained="absent.pt").build(Signature((3, 224, 224), 1000))
    published = get_model_weights(name).IMAGENET1K_V1.meta
    assert network.size.flops / 2e9 == pytest.approx(published["_ops"], abs=1e-3)
    assert network.size.weights == pytest.approx(published["num_params"], rel=0.015)  # with the statistics
    assert len(repr(network)) < 400


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("alexnet", (3, 62, 62), "at least 63×63, not 62×62"),
        ("densenet121", (1, 28, 28), "at least 29×29"),
        ("resnet18", (16,), "expects images"),
        ("resnet50", (10, 28, 28), "1 to 3 channels"),
    ],
)
def test_unfit_data_is_refused(name, shape, message):
    with pytest.raises(InputError, match=message):
        NETWORKS[name]().build(Signature(shape, 2))
