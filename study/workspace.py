"""Where units run: a device, the data on it, and the store that takes their weights."""

import uuid
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch

from study import devices
from study.data.backbones.features import extracting_on
from study.data.base import Draw
from study.fallbacks import noting
from study.methods.base import Method, method_of
from study.methods.groups import regrouped
from study.metrics.scores import Observer
from study.networks.base import Network, Weights
from study.plan import Replicate, Run
from study.protocol import resolve
from study.registry import TRAINERS
from study.stages.base import Measurements
from study.store.files import TEMPORARY
from study.store.folder import Store
from study.trainers.base import Trainer
from study.trainers.batches import Pool
from study.trainers.checkpoint import read_tensors, to_bytes

T = TypeVar("T")


def by_trainer(items: Iterable[T], name: Callable[[T], str]) -> dict[type[Trainer], list[T]]:
    groups: dict[type[Trainer], list[T]] = {}
    for item in items:
        groups.setdefault(TRAINERS[name(item)], []).append(item)
    return groups


class Loaded:
    """One replicate's data on the device, and what is derived from it once."""

    def __init__(self, replicate: Replicate, data: Path, device: torch.device) -> None:
        self.replicate, self.experiment, self.device = replicate, replicate.experiment, device
        data_set = resolve.data_set(self.experiment)
        self.signature, self.features = data_set.signature(data), data_set.pretrained()
        self.fallbacks: set[str] = set()  # taken in making the data
        with extracting_on(device), noting(device, self.fallbacks.add):
            self.draw: Draw = resolve.draw(replicate, data).to(device)
        self.activate()
        self.left_out: str | None = None
        self._networks: dict[str, Network] = {}
        self._training: dict[bool, Draw] = {}
        self._pools: dict[tuple[bool, bool], Pool] = {}

    def activate(self) -> None:
        devices.use(self.device, self.experiment.arms[0].training.precision)

    def without(self, environment: str) -> "Loaded":
        """The same, except that nothing trains on this training environment."""
        other = copy(self)
        other.left_out, other._training, other._pools = environment, {}, {}
        return other

    def training(self, by_groups: bool = False) -> Draw:
        """Its training environments are those that batches are drawn from."""
        if by_groups not in self._training:
            draw = replace(self.draw, training=[e for e in self.draw.training if e.name != self.left_out])
            self._training[by_groups] = regrouped(draw) if by_groups else draw
        return self._training[by_groups]

    def pool_of(self, method: Method, by_groups: bool = False) -> Pool:
        if (key := (method.needs_oracle, by_groups)) not in self._pools:
            self._pools[key] = Pool(self.training(by_groups), oracle=method.needs_oracle)
        return self._pools[key]

    @cached_property
    def observer(self) -> Observer:
        settings = self.experiment.evaluation
        return Observer(self.draw, settings.curve_samples, settings.curve_weights)

    @cached_property
    def measure(self) -> Measurements:
        return Measurements(self.experiment, self.draw)

    def network(self, run: Run) -> Network:
        """What turns the run's trained state into logits."""
        return TRAINERS[run.arm.trainer](self).network(run)

    def architecture(self, run: Run) -> Network:
        """The arm's or the experiment's network, with the options that this run drew."""
        architecture = resolve.architecture(self.experiment, run.hyperparameters, run.arm)
        key = repr(architecture)
        if key not in self._networks:
            self._networks[key] = architecture.build(self.signature)
        return self._networks[key]

    def method_of(self, run: Run) -> Method:
        sizes = [len(environment.fit) for environment in self.training(run.arm.by_groups).training]
        return method_of(run.arm, self.architecture(run), sizes)


@dataclass
class Workspace:
    data: Path
    device: torch.device
    store: Store

    def __post_init__(self) -> None:
        self._loaded: Loaded | None = None

    def load(self, replicate: Replicate) -> Loaded:
        """Only the latest replicate is kept, so memory does not grow with the study."""
        if self._loaded is None or self._loaded.replicate != replicate:
            self._loaded = None
            self._loaded = Loaded(replicate, self.data, self.device)
        self._loaded.activate()
        return self._loaded

    def waiting(self, run: Run) -> Path:
        """Where a run's weights lie until its replicate has been selected from."""
        return self.store.scratch / "weights" / f"{run.model_id}.safetensors"

    def kept(self, run: Run) -> Path:
        return self.store.weights_path(run.model_id)

    def read_weights(self, run: Run) -> Weights | None:
        found = read_tensors(self.waiting(run)) or read_tensors(self.kept(run))
        return found and {name: found[name].to(self.device) for name in sorted(found)}

    def write_weights(self, path: Path, weights: Weights) -> None:
        # Not flushed to the disk: weights that a power cut loses are retrained.
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY}")
        try:
            temporary.write_bytes(to_bytes(weights))
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
