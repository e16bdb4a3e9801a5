"""The runner against the usual loop: `python -m benchmarks.throughput [--json] [WORKLOAD ...]`."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import ours, usual
from girm.folders import data_folder
from study.data.sets import mnist
from study.data.sets.colored_mnist import ColoredMnist
from study.devices import find_device, use
from study.devices.machine import hardware
from study.devices.timing import seconds_a_call
from study.errors import InputError
from study.execution.capacity import worker_devices
from study.protocol import plan
from study.protocol.resolution.resolve import load_protocol
from study.protocol.schema import Protocol
from study.store.folder import Store
from study.trainers.loaded import Loaded

# Steady-state speed-ups that we aim for, on 2 CPU cores and on an H100.
TARGETS: dict[str, dict[str, float]] = {
    "mlp-mini": {"cpu": 7, "cuda": 100},
    "mlp-full": {"cpu": 2.6, "cuda": 5},
    "conv": {"cpu": 2.8, "cuda": 8},
    "teacher": {"cpu": 30, "cuda": 300},
    "sda": {"cpu": 8, "cuda": 30},
}


def stand_in_digits(folder: Path) -> Path:
    """Noise in MNIST's format and size, for a machine without the files. The benchmark downloads nothing."""
    rng = np.random.default_rng(0)
    (folder / "MNIST").mkdir(parents=True)
    for name in mnist.FILES:
        shape = (60_000 if name.startswith("train") else 10_000, *((28, 28) if "images" in name else ()))
        header = np.array([0x800 + len(shape), *shape], ">u4").tobytes()
        values = rng.integers(256 if "images" in name else 10, size=shape, dtype=np.uint8)
        (folder / "MNIST" / name).write_bytes(header + values.tobytes())
    return folder


def workers(device: torch.device) -> int:
    """The baseline has every core, or one GPU. So has the runner."""
    return len(worker_devices(device, None)) if device.type == "cpu" else 1


def matrix_product_flops(device: torch.device) -> float:
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=device)
    return 2 * size**3 / min(seconds_a_call(lambda: matrix @ matrix, device) for _ in range(5))


def compare(
    protocol: Protocol, data: Path, device: torch.device, store: Store, peak: float
) -> dict[str, Any]:
    (experiment,) = protocol.experiments
    replicates = plan.replicates(protocol)
    mine = ours.measure(protocol, store, data, device, workers(device))
    loaded = Loaded(replicates[0], data, device)
    theirs = (usual.sda if experiment.name == "sda" else usual.search)(loaded, replicates)
    achieved = ours.flops(replicates, data) / mine.steady
    return {
        "speedup": theirs.steady / mine.steady,
        "target": TARGETS[experiment.name][device.type],
        "whole_job_speedup": theirs.whole / mine.whole,
        "seconds": {"steady": mine.steady, "whole_job": mine.whole},
        "baseline_seconds": {"steady": theirs.steady, "whole_job": theirs.whole},
        "baseline_sample": theirs.sample,
        "peak_memory_mib": mine.peak_bytes / 2**20,
        "gflops": achieved / 1e9,
        "share_of_matrix_product": achieved / peak,
        "tactics": store.lock().execution.model_dump()["tactics"][experiment.name],
        "fallbacks": mine.fallbacks,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(TARGETS))
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--data", type=Path, help="default: $GIRM_DATA, else your cache")
    given = parser.parse_args()
    if unknown := set(given.workloads) - set(TARGETS):
        parser.error(f"no workload {', '.join(sorted(unknown))}; expected some of {', '.join(TARGETS)}")
    try:
        device = find_device(given.device)
        data = data_folder(given.data)
    except InputError as error:
        parser.error(str(error))
    # The baseline runs in this process: on all cores, in true float32, and spared denormal numbers too.
    torch.set_flush_denormal(True)
    use(device, "float32")
    lacks_mnist = bool(ColoredMnist().missing(data))
    machine = hardware(device)
    peak = matrix_product_flops(device)
    results: dict[str, Any] = {
        "device": machine.get("gpu") or f"{machine['cpu']}, {workers(device)} cores",
        "torch": torch.__version__,
        "digits": "noise in place of MNIST" if lacks_mnist else "MNIST",
        "matrix_product_gflops": peak / 1e9,
        "workloads": {},
    }
    with tempfile.TemporaryDirectory() as scratch:
        data = stand_in_digits(Path(scratch) / "data") if lacks_mnist else data
        protocol = load_protocol(Path(__file__).with_name("workloads.yaml"), device.type, data)
        for name in dict.fromkeys(given.workloads or TARGETS):
            print(f"timing {name}", file=sys.stderr)
            one = protocol.model_copy(update={"experiments": [protocol.experiment(name)]})
            results["workloads"][name] = compare(one, data, device, Store(Path(scratch) / name), peak)
    print(json.dumps(results) if given.json else table(results))


def table(results: dict[str, Any]) -> str:
    lines = [
        f"{results['device']}; torch {results['torch']}; float32; {results['digits']}; "
        f"matrix product {results['matrix_product_gflops']:,.0f} GFLOP/s",
        f"{'workload':10}{'steady':>8}{'target':>8}{'whole job':>11}{'ours, s':>9}"
        f"{'usual, s':>10}{'MiB':>7}{'GFLOP/s':>16}",
    ]
    for name, row in results["workloads"].items():
        lines.append(
            f"{name:10}{row['speedup']:7.1f}×{row['target']:7}×{row['whole_job_speedup']:10.1f}×"
            f"{row['seconds']['steady']:9.1f}{row['baseline_seconds']['steady']:10.1f}{row['peak_memory_mib']:7.0f}"
            f"{row['gflops']:10,.0f} ({row['share_of_matrix_product']:3.0%})"
        )
    for name, row in results["workloads"].items():
        lines.append(
            "; ".join([f"{name}: the usual loop was timed on {row['baseline_sample']}", *row["fallbacks"]])
        )
    return "\n".join(lines)


if __name__ == "__main__":
    main()
