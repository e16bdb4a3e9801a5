"""Runs a peer's own code, unedited, in a process that imports nothing of girm.

`python -m benchmarks.unedited TASK SETTINGS`, where the settings are JSON. It prints its steps' seconds. What
is patched from outside is only what would download, need a GPU or fix a size.
"""

import json
import runpy
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
import torchvision
from torch.optim.optimizer import register_optimizer_step_post_hook


def _domainbed(checkout: str, network: str, size: int, precision: str, frozen: bool = False) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    sys.path.insert(0, checkout)
    for name in ("wilds", "wilds.datasets.camelyon17_dataset", "wilds.datasets.fmow_dataset"):
        sys.modules[name] = MagicMock()  # for two data sets that are not used
    from domainbed import datasets, networks

    build = getattr(torchvision.models, network)
    transforms = torchvision.transforms
    setattr(torchvision.models, network, lambda pretrained: build().requires_grad_(not frozen))
    networks.Featurizer = networks.ResNet  # which it otherwise gives only images of 224 pixels
    datasets.transforms = SimpleNamespace(
        **vars(transforms)
        | {
            "Resize": lambda _: transforms.Resize((size, size)),
            "RandomResizedCrop": lambda _, scale: transforms.RandomResizedCrop(size, scale),
        }
    )
    if not torch.cuda.is_available():
        datasets.MultipleDomainDataset.N_WORKERS = 0  # every core is training already


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def domainbed_steps(hparams: dict[str, Any], steps: int, **setup: Any) -> dict[str, float]:
    """`update` alone, on a batch that is already on the device."""
    _domainbed(**setup)
    from domainbed import algorithms, hparams_registry

    found = {}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    shape = (3, setup["size"], setup["size"])
    rows = hparams["batch_size"]
    batch = [(torch.randn(rows, *shape).to(device), torch.randint(7, (rows,)).to(device)) for _ in range(3)]
    for name in ("ERM", "IRM"):
        settings = hparams_registry.default_hparams(name, "PACS") | hparams
        algorithm = algorithms.get_algorithm_class(name)(shape, 7, 3, settings).to(device)
        ends = []
        for _ in range(steps + 1):
            algorithm.update(batch)
            ends.append(_now())
        found[name] = median(b - a for a, b in pairwise(ends))
        del algorithm
    return found


def domainbed_train(arguments: list[str], **setup: Any) -> float:
    _domainbed(**setup)
    return _script(Path(setup["checkout"]) / "domainbed/scripts/train.py", arguments)


def irm_script(script: str, digits: str, rows: int, arguments: list[str]) -> float:
    """It takes its training rows as `[:50000]`. Here that gives `rows` of them, to match ours."""

    class Split:
        def __init__(self, values: np.ndarray) -> None:
            self.values = torch.from_numpy(values)

        def __getitem__(self, wanted: slice) -> torch.Tensor:
            return self.values[:rows] if wanted.stop else self.values[wanted]

    def mnist(*_: Any, **__: Any) -> SimpleNamespace:
        with np.load(digits) as stored:
            return SimpleNamespace(data=Split(stored["images"]), targets=Split(stored["digits"]))

    torchvision.datasets.MNIST = mnist
    if not torch.cuda.is_available():
        for kind in (torch.Tensor, torch.nn.Module):
            kind.cuda = lambda self: self  # type: ignore[assignment, method-assign]
    return _script(Path(script), arguments)


def _script(path: Path, arguments: list[str]) -> float:
    """The median time from one step of its optimiser to the next."""
    ends: list[float] = []
    register_optimizer_step_post_hook(lambda *_: ends.append(_now()))
    sys.argv = [str(path), *arguments]
    runpy.run_path(str(path), run_name="__main__")
    return median(b - a for a, b in pairwise(ends))


if __name__ == "__main__":
    task: Any = {f.__name__: f for f in (domainbed_steps, domainbed_train, irm_script)}[sys.argv[1]]
    torch.backends.cudnn.allow_tf32 = False  # float32 on both sides, unless the task says otherwise
    print(json.dumps(task(**json.loads(sys.argv[2]))))
