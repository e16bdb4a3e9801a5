"""Where units run: a device, the data on it, and the store that takes their weights."""

import ctypes
import os
import platform
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from study.data.base import Draw
from study.invariance.mechanisms.adapter import Adapter
from study.methods.base import Method, Setup
from study.metrics.scores import Observer, reference_scores
from study.networks.base import Network, Weights
from study.plan import Replicate, Run
from study.protocol import resolve
from study.protocol.schema import Arm
from study.registry import METHODS
from study.stages.sample import Sample, paired_sample
from study.store.files import TEMPORARY
from study.store.folder import Store
from study.trainers.checkpoint import read_tensors, to_bytes
from study.trainers.stacked.batches import Pool


def tune_process(threads: int) -> None:
    """Settings of a process that trains. Call it before any work."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # at large λ, gradients get small enough to slow a CPU many times over
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise every large tensor of every step is page-faulted in anew.
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_max, 0)


class Loaded:
    """One replicate's data on the device, and what is derived from it once."""

    def __init__(self, replicate: Replicate, data: Path, device: torch.device) -> None:
        self.replicate, self.experiment = replicate, replicate.experiment
        data_set = resolve.data_set(self.experiment)
        self.signature = data_set.signature(data)
        self.draw: Draw = data_set.draw(data, replicate.key).to(device)
        self._networks: dict[str, Network] = {}

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.draw)

    @cached_property
    def oracle_pool(self) -> Pool:
        return Pool(self.draw, oracle=True)

    @cached_property
    def observer(self) -> Observer:
        settings = self.experiment.evaluation
        return Observer(self.draw, settings.curve_samples, settings.curve_weights)

    @cached_property
    def sample(self) -> Sample | None:
        return paired_sample(self.draw, self.experiment.evaluation.probe_samples)

    @cached_property
    def reference(self) -> dict[str, float]:
        return reference_scores(self.draw, self.experiment.evaluation.max_samples)

    def network(self, run: Run) -> Network:
        architecture = resolve.architecture(self.experiment, run.hyperparameters)
        key = architecture.model_dump_json()
        if key not in self._networks:
            self._networks[key] = architecture.build(self.signature)
        return self._networks[key]

    def setup(self, network: Network, mechanism: str | None) -> Setup:
        return Setup(network, len(self.draw.training), Adapter(mechanism, network) if mechanism else None)

    def method(self, arm: Arm, network: Network) -> Method:
        kind = METHODS[arm.method]
        return kind(self.setup(network, arm.mechanism), kind.Options.model_validate(arm.options))


@dataclass
class Site:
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
        # cuDNN would use TF32 by default; here it is a setting of the protocol.
        tf32 = replicate.experiment.arms[0].training.precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        return self._loaded

    def waiting(self, run: Run) -> Path:
        """Where a run's weights lie until its replicate has been selected from."""
        return self.store.scratch / "weights" / f"{run.id}.safetensors"

    def kept(self, run: Run) -> Path:
        return self.store.weights / f"{run.id}.safetensors"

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
