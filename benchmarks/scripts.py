"""What girm adds to each of 1,000 runs of a script that does nothing.

Run it with `python -m benchmarks.scripts`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 1000
SCRIPT = """echo '{"validation": 0.'$1$3', "test": 0.'$3$1'}'"""
PROTOCOL = """
version: 1
title: Overhead
hypotheses:
  Main: {arms: [b], baseline: a}
profiles:
  main:
    seed: 1
    experiments:
      idle:
        script:
          command: sh idle.sh {seed} {arm} {trial}
          sources: [idle.sh]
          select: {maximise: validation}
          outcome: {maximise: test}
        arms: [a, b]
        replicates: 20
        trials: 25
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "idle.sh").write_text(SCRIPT)
        Path(folder, "protocol.yaml").write_text(PROTOCOL)
        started = time.perf_counter()
        for _ in range(RUNS):
            subprocess.run(["sh", "idle.sh", "1", "a", "1"], cwd=folder, check=True, capture_output=True)
        alone = time.perf_counter() - started
        started = time.perf_counter()
        command = [sys.executable, "-m", "girm", "run", "--workers", "1"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        with_girm = time.perf_counter() - started
    print(f"{RUNS:,} runs take {alone:.1f} s in a loop, and {with_girm:.1f} s through girm with one worker.")
    print(f"girm adds {1000 * (with_girm - alone) / RUNS:.0f} ms a run, with its start and its report.")


if __name__ == "__main__":
    main()
