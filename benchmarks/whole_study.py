"""A whole `girm run`: its time, peak memory, and the share that measuring takes. Linux only.

python -m benchmarks.whole_study pilot          one profile of protocol.yaml
python -m benchmarks.whole_study smoke --times 10 100    the same with so many times the replicates
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from girm.folders import packaged_protocol
from study.store.contents import Contents
from study.store.folder import Store


def resident_bytes(pid: int) -> int:
    """The memory of a process and all below it. It is an upper bound: shared pages count for each."""
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        return own + sum(resident_bytes(int(child)) for text in lists for child in text.split())
    return 0


def measuring_share(contents: Contents) -> float:
    """Evaluation, probes and equation 2, over all the workers' time. Equation 3 is mostly training."""
    measuring = total = 0.0
    for experiment in contents.protocol.experiments:
        runs = contents.frame("run", experiment.name)
        after = sum(
            contents.frame(kind, experiment.name)["seconds"].sum()
            for kind in ("sda", "readaptation", "probe")
        )
        measuring += after + sum(json.loads(details)["seconds"]["evaluate"] for details in runs["details"])
        total += after + runs["seconds"].sum() + contents.frame("joint", experiment.name)["seconds"].sum()
    return measuring / total


def run(profile: str, times: int, folder: Path) -> dict[str, Any]:
    yaml = YAML()
    protocol = folder / "protocol.yaml"
    store = Store(folder / "runs")
    document = yaml.load(packaged_protocol())
    defaults = document["profiles"][profile].setdefault("defaults", {})
    defaults["replicates"] = times * defaults.get("replicates", document["defaults"]["replicates"])
    folder.mkdir(parents=True)
    yaml.dump(document, protocol)
    places = ["--runs", str(store.root), "--reports", str(folder / "report")]
    started = time.perf_counter()
    peak = 0
    process = subprocess.Popen(
        [sys.executable, "-m", "girm", "run", str(protocol), "--profile", profile, *places], stdout=sys.stderr
    )
    while process.poll() is None:
        peak = max(peak, resident_bytes(process.pid))
        time.sleep(0.25)
    seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(process.returncode)
    contents = Contents(store)
    return {
        "profile": profile,
        "runs": sum(len(replicate.runs) for replicate in contents.replicates),
        "seconds": round(seconds, 1),
        "peak_memory_mib": round(peak / 2**20),
        "measuring_share": round(measuring_share(contents), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("profile")
    parser.add_argument("--times", type=int, nargs="+", default=[1])
    parser.add_argument("--keep", type=Path, help="a new folder for the stores and reports")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for times in given.times:
            print(
                json.dumps(run(given.profile, times, (given.keep or Path(scratch)) / str(times))), flush=True
            )


if __name__ == "__main__":
    main()
