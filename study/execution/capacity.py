"""How many workers this machine has room for, and on which devices."""

import re
import sys
from contextlib import suppress
from pathlib import Path

import joblib
import torch

GIB = 2**30
MEMINFO, OWN_CGROUP, CGROUPS = Path("/proc/meminfo"), Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def worker_devices(device: torch.device, workers: int | None) -> list[torch.device]:
    """A device for each worker: by default one a core, or one a GPU. `cuda` means every visible GPU."""
    if device.type == "cpu":
        return [device] * (workers or joblib.cpu_count())
    indices = range(torch.cuda.device_count()) if device.index is None else [device.index]
    return [torch.device("cuda", indices[i % len(indices)]) for i in range(workers or len(indices))]


def workers_in_memory(step_bytes: float) -> int:
    """At least one. A worker holds what this process has, torch and a replicate's data, and one step."""
    free = free_memory()
    return sys.maxsize if free is None else max(1, int(free / (_peak_memory() + step_bytes)))


def free_memory() -> int | None:
    """Bytes, within the limits of a container or a Slurm job. None where the system does not say."""
    if not MEMINFO.exists():
        return None
    sizes = _sizes(MEMINFO)
    bounds = [sizes.get("MemAvailable", sizes["MemTotal"])]
    for line in OWN_CGROUP.read_text().splitlines() if OWN_CGROUP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):  # versions 2 and 1
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for level in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    bounds.append(int((CGROUPS / controllers / level / name).read_text()) - _peak_memory())
    return min(bounds)


def _peak_memory() -> int:
    return _sizes(Path("/proc/self/status")).get("VmHWM", GIB)


def _sizes(path: Path) -> dict[str, int]:
    """In bytes, from lines such as `MemTotal: 1024 kB`."""
    return {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", path.read_text())}
