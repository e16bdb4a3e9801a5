"""How many workers this machine has room for, and on which devices."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import joblib
import torch

GIB = 2**30
MEMINFO = Path("/proc/meminfo")
OWN_CGROUP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: versions 2 and 1


def worker_devices(device: torch.device, workers: int | None) -> list[torch.device]:
    """A device for each worker: by default one a core, or one a GPU. `cuda` means every visible GPU."""
    if device.type == "cpu":
        return [device] * (workers or joblib.cpu_count())
    indices = range(torch.cuda.device_count()) if device.index is None else [device.index]
    return [torch.device("cuda", indices[i % len(indices)]) for i in range(workers or len(indices))]


def workers_in_memory(step_bytes: float) -> int:
    """How many workers fit, but at least one. Each holds as much as this process, and one training step."""
    free = free_memory()
    return sys.maxsize if free is None else max(1, int(free / (_peak_memory() + step_bytes)))


def free_memory() -> int | None:
    """The free bytes, within the limits of a container or a Slurm job, if the system says."""
    if not MEMINFO.exists():
        return None
    sizes = _sizes(MEMINFO)
    available = sizes.get("MemAvailable", sizes["MemTotal"])
    return min([available, *(limit - _peak_memory() for limit in _cgroup_limits())])


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's control group, and of those above it."""
    if not OWN_CGROUP.exists():
        return
    for line in OWN_CGROUP.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller in LIMIT_FILES:
            own = Path(group.lstrip("/"))
            for level in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((CGROUPS / controller / level / LIMIT_FILES[controller]).read_text())


def _peak_memory() -> int:
    return _sizes(Path("/proc/self/status")).get("VmHWM", GIB)


def _sizes(path: Path) -> dict[str, int]:
    """Reads lines such as `MemTotal: 1024 kB` as bytes."""
    return {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", path.read_text())}
