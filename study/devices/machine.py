"""The software and hardware at hand, and how they depart from those that a store was frozen with."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from study.store.lock import Lock

PACKAGES = ("girm-study", "torch", "torchvision", "numpy", "scipy", "scikit-learn", "pyarrow")


def software() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # girm itself, when run from a bare checkout
            versions[name] = metadata.version(name)
    return versions


def hardware(device: torch.device) -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    found = {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": names[0] if names else platform.processor(),
        "cpu_instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": str(os.cpu_count()),
    }
    # A cluster's login node freezes for GPUs that it does not have.
    if device.type == "cuda" and torch.cuda.is_available():
        found["gpu"] = torch.cuda.get_device_name(device)
    return found


def departures(lock: Lock, device: torch.device) -> list[str]:
    """What here can change a metric's last bits. Each record that is made here lists them."""
    processor = "gpu" if device.type == "cuda" else "cpu_instructions"
    pairs = [("torch ", software().get("torch"), lock.software.get("torch"))]
    if device.type == lock.execution.device:
        pairs.append(("", hardware(device).get(processor), lock.hardware.get(processor)))
    else:
        pairs.append(("", device.type, lock.execution.device))
    return [
        f"ran on {label}{now}, though the store was frozen for {label}{then}"
        for label, now, then in pairs
        if now and then and now != then
    ]
