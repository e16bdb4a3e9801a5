"""Networks as functions of their weights, with a leading axis of runs on every tensor."""

from typing import TYPE_CHECKING

from study.registry import Registry

if TYPE_CHECKING:
    from study.networks.base import Architecture

NETWORKS: "Registry[Architecture]" = Registry("network")
NETWORKS.build_in(
    __name__,
    {
        "mlp": "chain:Mlp",
        "convnet": "chain:ConvNet",
        "alexnet": "vision:AlexNet",
        "resnet18": "vision:ResNet18",
        "resnet50": "vision:ResNet50",
        "densenet121": "vision:DenseNet121",
        "timm": "timm:TimmModel",
        "linear": "small:Linear",
        "one_convolution": "small:OneConvolution",
        "lenet": "small:LeNet",
    },
)
