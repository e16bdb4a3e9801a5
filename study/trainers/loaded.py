"""What a trainer works on: one replicate's data on a device, with its networks and methods."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from study import devices
from study.data.backbones.extraction import extracting_on
from study.data.base import Draw
from study.data.resolved import data_set, draw_data
from study.devices.fallbacks import noting
from study.methods.base import Method
from study.methods.groups import regrouped
from study.methods.resolved import method_of
from study.metrics.scores import Observer
from study.networks.base import Network
from study.networks.resolved import architecture_of
from study.protocol.plan import Replicate, Run
from study.trainers import TRAINERS
from study.trainers.batches import TrainingRows


class Loaded:
    """One replicate's data on the device, and what is derived from it once."""

    def __init__(self, replicate: Replicate, data: Path, device: torch.device) -> None:
        self.replicate = replicate
        self.device = device
        self.experiment = replicate.experiment
        source = data_set(self.experiment)
        self.signature = source.signature(data)
        self.features = source.pretrained()
        self.fallbacks: set[str] = set()  # taken in making the data
        with extracting_on(device), noting(device, self.fallbacks.add):
            self.draw: Draw = draw_data(replicate, data).to(device)
        self.activate()
        self.left_out: str | None = None
        self._networks: dict[str, Network] = {}
        self._training: dict[bool, Draw] = {}
        self._rows: dict[tuple[bool, bool], TrainingRows] = {}

    def activate(self) -> None:
        """Set the process up for this device and this experiment's precision."""
        devices.use(self.device, self.experiment.arms[0].training.precision)

    def without(self, environment: str) -> "Loaded":
        """The same, except that nothing trains on this training environment."""
        other = copy(self)
        other.left_out = environment
        other._training = {}
        other._rows = {}
        return other

    def training(self, by_groups: bool = False) -> Draw:
        """The data, with the environments that batches are drawn from as its training environments."""
        if by_groups not in self._training:
            draw = replace(self.draw, training=[e for e in self.draw.training if e.name != self.left_out])
            self._training[by_groups] = regrouped(draw) if by_groups else draw
        return self._training[by_groups]

    def rows_of(self, method: Method, by_groups: bool = False) -> TrainingRows:
        key = (method.needs_oracle, by_groups)
        if key not in self._rows:
            self._rows[key] = TrainingRows(self.training(by_groups), oracle=method.needs_oracle)
        return self._rows[key]

    @cached_property
    def observer(self) -> Observer:
        settings = self.experiment.evaluation
        return Observer(self.draw, settings.curve_samples, settings.curve_weights)

    def network(self, run: Run) -> Network:
        """What turns the run's trained state into logits."""
        return TRAINERS[run.arm.trainer](self).network(run)

    def architecture(self, run: Run) -> Network:
        """The arm's or the experiment's network, with the options that this run drew."""
        architecture = architecture_of(self.experiment, run.hyperparameters, run.arm)
        key = repr(architecture)
        if key not in self._networks:
            self._networks[key] = architecture.build(self.signature)
        return self._networks[key]

    def method_of(self, run: Run) -> Method:
        sizes = [len(environment.fit) for environment in self.training(run.arm.by_groups).training]
        return method_of(run.arm, self.architecture(run), sizes)
