"""A plugin that uses every name and member that girm 0.1 documents for one."""

import numpy as np
import torch
from torch import nn

from girm.extend import (
    ArrayData,
    InputError,
    Layer,
    Mechanism,
    Method,
    ModuleArchitecture,
    Settings,
    Signature,
    Site,
    Step,
    distance,
    register,
)


@register("shift")
class Shift(Mechanism):
    revision = 2
    on_readout = False
    after_norm = True

    def shapes(self, layer: Layer):
        assert (layer.stride, layer.padding) != (None, None)
        return {"shift": layer.shape[:1]}

    def adapt(self, layer, weights, alpha):
        bias = f"{layer.norm or layer.name}.bias"
        return {bias: weights[bias] + alpha["shift"]}

    def gradient(self, site: Site):
        assert site.input.shape[:2] == site.output.shape[:2]
        return [site.delta.sum(1)]


@register("mean-match")
class MeanMatch(Method):
    search = {"penalty_weight": {"log_uniform": [0.1, 100]}, "warmup_fraction": None, "noise": 0.1}  # noqa: RUF012
    min_environments = 2

    class Options(Settings):
        scale: float = 1

    def parameters(self, key):
        return {"offset": torch.ones(())}

    def state(self):
        return {"seen": torch.zeros(())}

    def risk(self, step: Step):
        assert step.losses.shape == step.labels.shape == step.logits.shape[:3]
        return step.risks.mean(1) + step.own["offset"].square()

    def penalty(self, step):
        step.state["seen"] = step.state["seen"] + 1
        jitter = 1 + step.hyperparameters["noise"] * step.uniform("jitter", 1)[:, 0]
        return self.options.scale * jitter * distance([step.mean(step.features).unsqueeze(2)], centred=True)


@register("normed-mlp")
class NormedMlp(ModuleArchitecture):
    width: int = 64

    def module(self, signature):
        hidden = nn.Linear(signature.shape[0], self.width), nn.LayerNorm(self.width), nn.GELU()
        return nn.Sequential(*hidden, nn.Linear(self.width, signature.outputs))


@register("two-cues")
class TwoCues(ArrayData):
    samples: int = 1000
    agreement: dict[str, float] = {"clinic": 0.9, "ward": 0.8, "home": 0.1}  # noqa: RUF012

    def environments(self):
        return ["clinic", "ward"], ["home"]

    def signature(self, root):
        return Signature(shape=(2,), classes=2)

    def prepare(self, root):
        if self.signature(root).imagenet_classes:
            raise InputError("these are not ImageNet's classes")
        return {"files": {"cues": "generated"}}

    def rows(self, root, environment, rng):
        y = rng.integers(2, size=self.samples)
        cue = np.where(rng.random(self.samples) < self.agreement[environment], y, 1 - y)
        return np.stack([y + rng.normal(0, 0.6, self.samples), cue], 1), y
