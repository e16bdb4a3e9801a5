"""Whether a device agrees with the CPU, and with itself: `python -m benchmarks.agreement NAME`."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.throughput import matrix_product_flops, stand_in_digits
from girm.folders import data_folder
from study.data.sets.colored_mnist import ColoredMnist
from study.devices import find_device, use
from study.devices.machine import hardware
from study.errors import InputError
from study.execution.runners import choose_stacking
from study.execution.search import run_unit
from study.execution.units import units
from study.execution.workspace import Workspace
from study.protocol import plan
from study.protocol.resolution.resolve import load_protocol
from study.store.folder import Store
from study.trainers.resume import ResumeState

CPU = torch.device("cpu")
TOLERANCE = 2e-5  # of the largest value. float32 rounds at 6e-8, and TF32 at 5e-4

Figures = dict[str, Any]


def product(device: torch.device, data: Path) -> Figures:
    """A matrix product in float32, against the CPU's in float64."""
    use(device, "float32")
    matrix = torch.randn(512, 512, generator=torch.Generator().manual_seed(0))
    difference = _difference(matrix.to(device) @ matrix.to(device), matrix.double() @ matrix.double())
    machine = hardware(device) | {"torch": torch.__version__, "python": sys.version.split()[0]}
    speed = {"tflops": matrix_product_flops(device) / 1e12}
    return {"agrees": difference <= TOLERANCE, "difference": difference, **speed, **machine}


def cpu(device: torch.device, data: Path) -> Figures:
    """Eager steps on the device, against the CPU's."""
    return compare(trained(device, data, captured=False), trained(CPU, data, captured=False), TOLERANCE)


def captured(device: torch.device, data: Path) -> Figures:
    """Captured steps against eager ones."""
    return compare(trained(device, data, captured=True), trained(device, data, captured=False), TOLERANCE)


def repeat(device: torch.device, data: Path) -> Figures:
    """A run against its repeat, to the bit."""
    return compare(trained(device, data, captured=True), trained(device, data, captured=True), 0)


COMPARISONS: dict[str, Callable[[torch.device, Path], Figures]] = {
    each.__name__: each for each in (product, cpu, captured, repeat)
}


def trained(device: torch.device, data: Path, *, captured: bool) -> dict[str, Tensor]:
    """Each run's last weights and its risks, as one vector."""
    protocol = load_protocol(Path(__file__).with_name("gpu_check.yaml"), "check", data)
    found = {}
    execution = choose_stacking(protocol, data, device)
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(data, device, Store(folder))
        for unit in (unit for each in plan.replicates(protocol) for unit in units(each, execution)):
            unit = replace(
                unit, stacking=unit.stacking.model_copy(update={"graph": captured, "fused": False})
            )
            runs = {run.id: run for run in unit.runs}
            for record in run_unit(workspace, unit, runs, ResumeState()):
                name = f"{record.experiment}, {record.arm}, trial {record.trial}"
                if record.status != "done" or record.details["fallbacks"]:
                    raise RuntimeError(f"{name}: {record.status}; fallbacks: {record.details['fallbacks']}")
                weights = (workspace.read_weights(runs[record.id]) or {}).values()
                risks = [value for metric, value in sorted(record.metrics.items()) if "risk" in metric]
                found[name] = torch.cat([torch.tensor(risks), *(each.cpu().flatten() for each in weights)])
    return found


def compare(found: dict[str, Tensor], expected: dict[str, Tensor], tolerance: float) -> Figures:
    differences = {name: _difference(found[name], expected[name]) for name in expected}
    agrees = all(difference <= tolerance for difference in differences.values())
    return {"agrees": agrees, "tolerance": tolerance, "differences": differences}


def _difference(found: Tensor, expected: Tensor) -> float:
    return float((found.cpu() - expected).abs().max() / expected.abs().max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=COMPARISONS)
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    try:
        device = find_device(given.device)
        data = data_folder(None)
    except InputError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as scratch:
        data = stand_in_digits(Path(scratch)) if ColoredMnist().missing(data) else data
        figures = COMPARISONS[given.name](device, data)
    print(json.dumps(figures))
    sys.exit(0 if figures["agrees"] else 1)


if __name__ == "__main__":
    main()
