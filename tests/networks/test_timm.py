"""timm's models and other transformers, against the modules themselves and finite differences."""

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

from study.data import augment
from study.data.base import Signature
from study.data.sets.photos import Pacs
from study.errors import InputError
from study.invariance.mechanisms.adapter import Adapter
from study.invariance.mechanisms.gradients import Rows
from study.networks import loss
from study.networks.second_order import attend, unfused
from study.networks.timm import TimmModel
from tests.data.test_features import RESNET, VIT, random_weights
from tests.networks.test_module import wrap
from tests.tiny_study import Pictures

SIGNATURE = Signature((3, 32, 32), 3)
EFFICIENTNET = "test_efficientnet.r160_in1k"
CONVNEXT = "test_convnext.r160_in1k"


@timm.models.register_model
def tiny_swin(pretrained=False, **options):
    """Four windows an image, a learned bias in their attention, and as many channels as lines."""
    module = timm.models.SwinTransformer(
        32, drop_path_rate=0, embed_dim=8, depths=(2,), num_heads=(2,), window_size=4, num_classes=0
    )
    module.pretrained_cfg = {}
    return module


class SequenceFirst(nn.Module):
    """Torch's own transformer, with as many tokens as the watched pass has rows."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(1024, 4)
        self.head = nn.Linear(4, 3)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, activation=nn.Hardsigmoid(inplace=True))

    def forward(self, x):
        return self.head(self.block(self.embed(x.flatten(2)).transpose(0, 1)).mean(0))


def built(name):
    if name == "torch":
        return wrap(SequenceFirst, SIGNATURE)
    return TimmModel(model=name, pretrained=False, size=32, batch_norm="frozen").build(SIGNATURE)


def model(network):
    """Weights [1, ...] in float64, with no vector left at a first value that could hide a mistake."""
    generator = torch.Generator().manual_seed(1)
    trained = network.initialise((1,))
    weights = {
        n: w.double() if w.is_floating_point() else w for n, w in (trained | network.buffers()).items()
    }
    for name, w in weights.items():
        if w.ndim == 1 and name not in network.structure.stand_ins:
            w += 0.3 * torch.rand(w.shape, generator=generator)
    return {name: w[None].requires_grad_(name in trained) for name, w in weights.items()}


def batch():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, 4, 3, 32, 32, generator=generator).double(), torch.tensor([[0, 1, 2, 1]])


@pytest.mark.parametrize("name", [VIT, RESNET])
def test_it_is_timms_model_with_its_own_preprocessing(tmp_path, name):
    state = random_weights(name, path := tmp_path / "weights.safetensors")
    (module := timm.create_model(name).eval()).load_state_dict(state)
    pixels = torch.rand(2, 3, 160, 160)
    config = module.pretrained_cfg
    mean, deviation = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = module((pixels - mean) / deviation)[:, [7, 3, 900]]
    for data, x in ((Pictures(), pixels), (Pacs(), augment.normalised(pixels))):
        written = TimmModel(model=f"timm/{name}", pretrained=str(path))
        architecture = written.model_copy(update=written.implied(data))
        assert architecture.size == 160 and architecture.prepare()["source"] == "file weights.safetensors"
        network = architecture.build(Signature((3, 160, 160), 3, imagenet_classes=(7, 3, 900)))
        weights = {key: w[None] for key, w in (network.initialise((1,)) | network.buffers()).items()}
        with torch.no_grad():
            torch.testing.assert_close(
                network.forward(weights, x[None]).logits[0], expected, rtol=1e-4, atol=1e-4
            )
            assert network.forward(weights, x[None, :, :1, :20, :20]).logits.shape == (1, 2, 3)
    assert written.implied(Pacs(size=64))["size"] == 64


def test_every_linear_layer_of_a_transformer_is_reached():
    network = built(VIT)
    block = [f"backbone.blocks.0.{name}" for name in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")]
    assert [layer.name for layer in network.layers[1:5]] == block and len(network.layers) == 2 + 4 * 6
    assert network.unreached == ["backbone.cls_token", "backbone.pos_embed"] and len(network.norms) == 13
    assert network.revision == 1 and built(RESNET).revision == 0


@pytest.mark.parametrize(
    "name", [VIT, "tiny_swin", "torch", EFFICIENTNET, pytest.param(CONVNEXT, marks=pytest.mark.slow)]
)
def test_gradients_in_alpha_and_the_penaltys_own_match_finite_differences(name):
    whole = built(name)
    (x, y) = batch()
    adapter = Adapter("A2+lora(2)+norm", whole)
    generator = torch.Generator().manual_seed(0)
    network = whole.tapping(p.layer.name for p in adapter.placements)
    weights = model(network)
    trained = [key for key, w in weights.items() if w.requires_grad]

    def gradients(weights):
        rows = Rows(network, weights, x, y, 0.5, 2, network.forward(weights, x, 2), True)
        found = rows.gradients(adapter.placements)
        return {key: g for p in adapter.placements for key, g in zip(p.shapes(), found[p], strict=True)}

    def slope(function, at, keys, gradient):
        """Along a random direction: by differences, and from the gradient."""
        step = {key: torch.randn(at[key].shape, generator=generator).double() for key in keys}
        ends = [function(at | {key: at[key] + h * step[key] for key in keys}).item() for h in (1e-7, -1e-7)]
        return (ends[0] - ends[1]) / 2e-7, sum((gradient[key] * step[key]).sum() for key in keys).item()

    @torch.no_grad()
    def second_risk(alpha):
        logits = whole.forward(adapter.adapt(weights, alpha), x[:, 2:]).logits
        return loss.losses(logits, y[:, 2:]).mean()

    def penalty(weights):
        return sum(g.square().sum() for g in gradients(weights).values())

    start, second = (
        {k: v[None] for k, v in adapter.initial(x).items()},
        {k: g[:, 1] for k, g in gradients(weights).items()},
    )
    for kind in ("A2", "lora", "norm"):
        expected, found = slope(second_risk, start, [key for key in start if key.startswith(kind)], second)
        assert found == pytest.approx(expected, rel=1e-4) and abs(found) > 1e-6, kind
    own = torch.autograd.grad(penalty(weights), [weights[key] for key in trained], materialize_grads=True)
    expected, found = slope(penalty, weights, trained, dict(zip(trained, own, strict=True)))
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": 0.3}, {"attn_mask": torch.eye(5)}])
def test_fused_attention_has_the_unfused_ones_first_and_second_derivatives(options):
    x = torch.randn(2, 2, 5, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)

    def derivatives(output):
        (plain,) = torch.autograd.grad(output.sin().sum(), x, retain_graph=True)
        (first,) = torch.autograd.grad(output.sin().sum(), x, create_graph=True)
        return output, plain, first, *torch.autograd.grad(first.square().sum() + output.sum(), x)

    expected = derivatives(unfused(functional.scaled_dot_product_attention, x, x, 2 * x, **options))
    torch.testing.assert_close(derivatives(attend(x, x, 2 * x, **options)), expected, rtol=1e-4, atol=1e-4)


def test_folding_and_leaving_out_taps_change_no_gradient(monkeypatch):
    whole = built(EFFICIENTNET)
    (x, _) = batch()
    weights = model(whole)
    normalised = []
    batch_norm = torch.batch_norm
    assert len(whole.structure.folds) == len(whole.batch_norms)
    monkeypatch.setattr(torch, "batch_norm", lambda *args: normalised.append(1) or batch_norm(*args))

    def passed(network):
        normalised.clear()
        output = network.forward(weights, x, 2)
        trained = [w for w in weights.values() if w.requires_grad]
        return torch.autograd.grad(output.logits.sin().sum(), trained), set(output.taps), len(normalised)

    (expected, _, every) = passed(whole)
    (found, taps, left) = passed(whole.tapping([]))
    torch.testing.assert_close(found, expected)
    assert taps == {"readout"} and left < every == len(whole.batch_norms)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "vit_tiny"}, "timm has no 'vit_tiny'"),
        ({"model": VIT, "pretrained": "in21k"}, "A tag belongs to `model`"),
        ({"model": VIT, "size": 8}, "its own size is 160"),
    ],
)
def test_what_cannot_be_built_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        TimmModel(**options).build(SIGNATURE)


def test_another_models_weights_are_refused_before_training(tmp_path):
    random_weights(RESNET, path := tmp_path / "weights.safetensors")
    with pytest.raises(InputError, match="is not timm's test_vit"):
        TimmModel(model=VIT, pretrained=str(path)).prepare()
