"""Time `girm report` on a synthetic store, and measure its memory.

python -m benchmarks.report_scale FOLDER                   # 20 experiments, 100,800 runs
python -m benchmarks.report_scale FOLDER --experiments 5

The store is made in FOLDER once, and reused. Memory is read from /proc, so this needs Linux.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.whole_study import resident_bytes
from study.protocol.plan import count_runs
from study.store.folder import Store
from tests import synthetic_store

MECHANISMS = (*synthetic_store.MECHANISMS, "A3-kernel", "A1+A3-all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--experiments", type=int, default=20)
    parser.add_argument(
        "--replicates", type=int, default=20, help="20 is the costliest: 2^20 exact sign flips"
    )
    parser.add_argument("--trials", type=int, default=21)
    parser.add_argument("--store-only", action="store_true", help="make the store, and time nothing")
    given = parser.parse_args()

    arms = synthetic_store.arms(MECHANISMS)
    experiments = [
        synthetic_store.experiment(f"experiment-{n + 1}", given.replicates, given.trials, arms=arms)
        for n in range(given.experiments)
    ]
    folder = given.folder / f"{given.experiments}x{given.replicates}x{given.trials}"
    if not Store(folder / "runs").exists():
        synthetic_store.write_store(folder / "runs", synthetic_store.protocol(*experiments), noise=4.0)
    if given.store_only:
        return

    command = [
        sys.executable,
        "-m",
        "girm",
        "report",
        "--runs",
        folder / "runs",
        "--reports",
        folder / "report",
    ]
    start = time.perf_counter()
    peak = 0
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.1)
    seconds = time.perf_counter() - start
    if process.returncode or json.loads((folder / "report" / "results.json").read_bytes())["provisional"]:
        sys.exit(f"no finished report was made; delete {folder} and try again")
    figures = {
        "runs": sum(map(count_runs, experiments)),
        "seconds": round(seconds, 1),
        "peak_gib": round(peak / 2**30, 2),
        "report_mb": round(sum(path.stat().st_size for path in (folder / "report").rglob("*.*")) / 1e6, 1),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
