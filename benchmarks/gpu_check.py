"""Checks a GPU in under five minutes, from the simplest check up: `python -m benchmarks.gpu_check`.

Each check has a process of its own, so a crash or a hang costs only that check. The file of results is
written again after each. `--device cpu` rehearses those that need no GPU.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ALL_SECONDS = 290
LOG_CHARACTERS = 6000
# Without a GPU the tests would be skipped, which is no pass.
PYTEST = "import pytest, sys, torch; torch.cuda.init(); sys.exit(pytest.main())"


@dataclass(frozen=True)
class Check:
    """It passes if its command ends with status 0. A last line of JSON is kept as its figures."""

    name: str
    seconds: float
    arguments: Sequence[str]  # of Python


def checks(device: str, scratch: Path) -> list[Check]:
    def comparison(name: str) -> Check:
        return Check(name, 35, ["-m", "benchmarks.agreement", name, "--device", device])

    study = ["--runs", str(scratch / "runs"), "--reports", str(scratch / "reports"), "--device", device]
    tests = sorted(str(path) for path in Path("tests").rglob("test_*.py") if "mark.gpu" in path.read_text())
    pytest = ["-c", PYTEST, "-q", "--tb=short", "-m", "gpu", *tests]
    return [
        *map(comparison, ("product", "cpu", "captured", "repeat")),
        Check("study", 60, ["-m", "girm", "run", "--profile", "smoke", *study]),
        Check("replay", 40, ["-m", "girm", "audit", "--replay", "3", *study]),
        Check("throughput", 80, ["-m", "benchmarks.throughput", "mlp-mini", "--json", "--device", device]),
        Check("recovery", 30, [*pytest, "-k", "failed_capture"]),  # breaks a capture on purpose
        Check("tests", ALL_SECONDS, [*pytest, "-k", "not failed_capture"]),
    ]


def attempt(check: Check, seconds: float) -> dict[str, Any]:
    if seconds <= 0:
        return {"outcome": "no time left"}
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        command = [sys.executable, *check.arguments]
        process = subprocess.Popen(command, stdout=out, stderr=err, start_new_session=True)
        try:
            outcome = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
            process.send_signal(signal.SIGINT)  # so that it says where it was, and what had failed
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
        finally:
            with suppress(ProcessLookupError):  # its workers too
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        out.seek(0)
        err.seek(0)
        printed = out.read()
        errors = err.read()
    result: dict[str, Any] = {"outcome": outcome, "seconds": round(time.monotonic() - started, 1)}
    with suppress(ValueError, IndexError):
        result["figures"] = json.loads(printed.splitlines()[-1])
        printed = ""
    return result | {"output": printed[-LOG_CHARACTERS:], "errors": errors[-LOG_CHARACTERS:]}


def run(wanted: Sequence[Check], out: Path, seconds: float = ALL_SECONDS) -> bool:
    deadline = time.monotonic() + seconds
    results = {}
    for check in wanted:
        results[check.name] = attempt(check, min(check.seconds, deadline - time.monotonic()))
        out.write_text(json.dumps(results, indent=1, ensure_ascii=False))
        print(f"{check.name:12}{results[check.name]['outcome']}", flush=True)
    return all(result["outcome"] == "passed" for result in results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CHECK", help="default: all")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--folder", type=Path, default=Path("build"), help="for the file of results")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    out = given.folder / time.strftime("gpu-check-%Y%m%d-%H%M%S.json")
    with tempfile.TemporaryDirectory() as scratch:
        known = {check.name: check for check in checks(given.device, Path(scratch))}
        if unknown := set(given.names) - set(known):
            parser.error(f"no check {', '.join(sorted(unknown))}; expected some of {', '.join(known)}")
        passed = run([known[name] for name in given.names or known], out)
    print(f"Results: {out}")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
