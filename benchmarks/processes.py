"""Times commands as a user would meet them, from their start to their end. Linux only."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
POLL_SECONDS = 0.25

Command = Sequence[object]  # Python's arguments


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float  # the most that any one of its processes held
    outputs: list[str]

    def printed(self) -> list[Any]:
        """The JSON on each command's last line."""
        return [json.loads(text.splitlines()[-1]) for text in self.outputs]


def timed(
    commands: Sequence[Command],
    at_once: int = 1,
    threads: int = 1,
    environment: Mapping[str, str] | None = None,
    checkout: Path = ROOT,
) -> Timing:
    variables = os.environ | {
        "OMP_NUM_THREADS": str(threads),
        "PYTHONPATH": str(checkout),
        **(environment or {}),
    }
    started = time.perf_counter()
    with ThreadPoolExecutor(at_once) as waiters:
        peaks, outputs = zip(*waiters.map(partial(_run, variables, checkout), commands), strict=True)
    return Timing(time.perf_counter() - started, max(peaks), list(outputs))


def _run(variables: dict[str, str], folder: Path, command: Command) -> tuple[float, str]:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        words = [sys.executable, *map(str, command)]
        peak = 0.0
        process = subprocess.Popen(words, cwd=folder, env=variables, stdout=output, stderr=errors)
        while process.returncode is None:
            peak = max(peak, _peak_mib(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
        for file in (output, errors):
            file.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(words)} failed:\n{errors.read()[-3000:]}")
        return peak, output.read()


def _peak_mib(pid: int) -> float:
    """The peak memory of the process, or of the largest below it."""
    with suppress(OSError):
        own = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return max([0, *(int(kib) / 1024 for kib in own), *map(_peak_mib, map(int, children.split()))])
    return 0
