"""The oracle that is blind by construction: its trained, stored weights, on inputs of every colour."""

import pytest
import torch

from study.errors import InputError
from study.networks.base import stack
from tests.data.made_up import write_mnist
from tests.tiny_study import search, tiny_protocol

COLOURED = {"name": "colored_mnist", "images": 300}
CONVNET = {"name": "convnet", "channels": 4, "width": 4, "norm": "batch"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("mnist")
    write_mnist(root / "MNIST", 250, 50)
    return root


def trained(folder, **changes):
    """Each arm's model as a function, its record, and some test rows."""
    protocol = tiny_protocol(folder, trials=1, arms=["erm", "oracle", "tied-oracle"], **changes)
    site, replicate, records = search(folder, protocol)
    loaded = site.load(replicate)
    models = {}
    for run in replicate.runs:
        network = loaded.network(run)
        weights = stack([site.read_weights(run)])
        models[run.arm.name] = lambda x, n=network, w=weights: n.forward(w, x[None]).logits
    part = loaded.draw.unseen[0].test
    return models, records[replicate.runs[-1].id], loaded.draw.inputs(part, torch.arange(len(part)))


@pytest.mark.parametrize(("network", "classes"), [({}, 2), (CONVNET, 3)], ids=["mlp", "convnet"])
def test_its_output_cannot_depend_on_colour_as_the_other_oracles_does(folder, network, classes):
    models, _, x = trained(folder, data=COLOURED | {"classes": classes}, network=network)
    mixture = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).softmax(1)
    for repainted in (x.roll(1, 1), mixture * x.sum(1, keepdim=True)):
        change = {arm: (model(repainted) - model(x)).abs().max() for arm, model in models.items()}
        assert change["tied-oracle"] < 1e-5 and min(change["oracle"], change["erm"]) > 1e-3
    assert (models["tied-oracle"](x) - models["tied-oracle"](x.roll(1, 0))).abs().max() > 1e-3


def test_on_two_bits_it_reaches_the_invariant_bits_accuracy_everywhere(tmp_path):
    data = {"name": "two_bit", "population": True}
    settings = {"steps": 40, "lr": 0.05, "batch_size": "full"}
    models, record, x = trained(tmp_path, data=data, search=settings)
    assert torch.equal(models["tied-oracle"](x), models["tied-oracle"](x * torch.tensor([1, -1])))
    assert record.metrics["worst_case_error"] == pytest.approx(25)
    assert tiny_protocol(tmp_path, data=data, arms=["tied-oracle"]).experiments[0].arms[0].role == "oracle"


def test_on_causal_teacher_data_it_reads_the_invariant_block_alone(tmp_path):
    models, _, x = trained(tmp_path, data={"name": "teacher_causal", "samples": 100, "features": 5})
    logits = models["tied-oracle"](x)
    assert [torch.equal(models["tied-oracle"](x + step), logits) for step in torch.eye(5)] == [0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"data": {"name": "background_mnist"}}, "this data set"),
        ({"data": COLOURED, "network": {"name": "resnet18"}}, "first layer"),
    ],
)
def test_it_is_refused_where_it_would_not_be_blind(tmp_path, changes, reason):
    with pytest.raises(InputError, match=rf"arms\[1\]: the method tied-oracle .*{reason}"):
        tiny_protocol(tmp_path, arms=["erm", "tied-oracle"], **changes)
