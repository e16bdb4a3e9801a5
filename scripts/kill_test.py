"""Kills `girm run` at random moments, and compares each outcome with an unbroken run's. Linux only.

    python scripts/kill_test.py [PROTOCOL] [--profile smoke] [--kills 50] [--seed 0]

A store is killed again and again until one command outlives its moment; then a new store is begun. A kill
hits all of the command's processes, or the parent alone. After each, no process may remain, and every stored
record must equal the unbroken run's. A finished store must have all of them, once, and the same verdicts
and kept weights.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from study.store.folder import Store
from study.store.shards import Record, read_records

# A short study would otherwise end before its state is first saved.
FREQUENT_SAVES = "from study.trainers import resume\nassert resume.INTERVAL\nresume.INTERVAL = 0.05\n"
ORPHAN_SECONDS = 30  # a process that is importing torch notices its parent's death only afterwards


class Mismatch(Exception):
    pass


def records(runs: Path) -> dict[str, Record]:
    """A store's records by id, without the columns that hold times."""
    stored = [record for path in Store(runs).shard_paths() for record in read_records(path)]
    found = {
        record.id: replace(record, seconds=0.0, details=record.details | {"seconds": None})
        for record in stored
    }
    if len(found) != len(stored):
        raise Mismatch(f"{runs} holds a record twice")
    return found


def survivors(session: int) -> list[int]:
    """The living processes of a session."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, their_session, *_ = path.read_text().rpartition(")")[2].split()
            if int(their_session) == session and state != "Z":
                found.append(int(path.parent.name))
    return found


def await_no_survivors(session: int) -> None:
    limit = time.monotonic() + ORPHAN_SECONDS
    while left := survivors(session):
        if time.monotonic() > limit:
            os.killpg(session, signal.SIGKILL)
            raise Mismatch(f"the processes {left} outlived their command")
        time.sleep(0.02)


@dataclass(frozen=True)
class Ending:
    killed: bool
    seconds: float
    start_up: float | None  # the seconds until its work began, if it did


@dataclass(frozen=True)
class Study:
    """One store and its report."""

    arguments: list[str]
    folder: Path

    def start(self) -> subprocess.Popen[bytes]:
        self.folder.mkdir(exist_ok=True)
        places = ["--runs", str(self.folder / "runs"), "--reports", str(self.folder / "report")]
        with (self.folder / "log").open("wb") as log:
            command = [sys.executable, "-m", "girm", "run", *self.arguments, *places]
            return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def leases(self) -> set[Path]:
        return set(self.folder.glob("runs/scratch/commands/*"))

    def run(self, moment: float | None = None, *, from_work: bool = False, alone: bool = False) -> Ending:
        """Kill it after `moment` seconds, counted from its start or from the start of its work."""
        old = self.leases()
        process = self.start()
        started = time.monotonic()
        working = None
        while process.poll() is None:
            if working is None and self.leases() - old:
                working = time.monotonic()
            since = working if from_work else started
            if moment is not None and since is not None and time.monotonic() - since >= moment:
                kill = os.kill if alone else os.killpg
                kill(process.pid, signal.SIGKILL)
                process.wait()
            time.sleep(0.005)
        seconds = time.monotonic() - started
        await_no_survivors(process.pid)
        if process.returncode not in (0, -signal.SIGKILL):
            raise Mismatch(f"exit status {process.returncode}:\n{(self.folder / 'log').read_text()}")
        return Ending(process.returncode != 0, seconds, working and working - started)

    def outcome(self) -> dict[str, object]:
        runs = self.folder / "runs"
        return {
            "records": records(runs),
            "verdicts": json.loads((self.folder / "report/results.json").read_bytes())["hypotheses"],
            "weights": {path.name: path.read_bytes() for path in runs.glob("weights/*")},
        }


def trial(study: Study, unbroken: Study, pace: Ending, kills: int, rng: random.Random) -> list[str]:
    """Take one store to its end through at most `kills` kills. Returns the stage that each of them hit."""
    expected = records(unbroken.folder / "runs")
    runs = study.folder / "runs"
    start_up = pace.start_up or 0.0
    stages: list[str] = []
    complete = False
    while True:
        # A late moment counts from the start of the work, or a busy machine would only ever hit start-up.
        moment = rng.uniform(0, pace.seconds)
        from_work = moment > start_up and not complete
        if from_work:
            moment -= start_up
        alone = rng.random() < 0.5
        ending = study.run(moment if len(stages) < kills else None, from_work=from_work, alone=alone)
        if not ending.killed:
            break
        stored = records(runs)
        if wrong := [name for name, record in stored.items() if record != expected.get(name)]:
            raise Mismatch(f"after a kill, {len(wrong)} records in {runs} differ, such as {wrong[0]}")
        complete = len(stored) == len(expected)
        if complete:
            stages.append("after the last unit")
        else:
            stages.append("at work" if ending.start_up else "in start-up")
    expected_outcome = unbroken.outcome()
    for part, found in study.outcome().items():
        if found != expected_outcome[part]:
            raise Mismatch(f"the {part} in {study.folder} differ from the unbroken run's")
    return stages


def kill_test(arguments: list[str], kills: int, seed: int, folder: Path) -> Counter[str]:
    unbroken = Study(arguments, folder / "unbroken")
    pace = unbroken.run()
    rng = random.Random(seed)
    stages: Counter[str] = Counter()
    plugin = folder / "frequent_saves.py"
    plugin.write_text(FREQUENT_SAVES)
    stores = 0
    while stages.total() < kills:
        stores += 1
        study = Study([*arguments, "--plugin", str(plugin)], folder / f"killed-{stores}")
        stages.update(trial(study, unbroken, pace, kills - stages.total(), rng))
        print(f"store {stores} equals the unbroken run; kills so far: {dict(stages)}", flush=True)
    return stages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("protocol", nargs="?")
    parser.add_argument("--profile", default="smoke")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the stores")
    given = parser.parse_args()
    arguments = ["--profile", given.profile]
    if given.protocol:
        arguments.append(given.protocol)
    if given.keep:
        given.keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary:
        try:
            stages = kill_test(arguments, given.kills, given.seed, given.keep or Path(temporary))
        except Mismatch as error:
            sys.exit(f"FAILED: {error}")
    print(f"All {given.kills} kills passed:", ", ".join(f"{n} {stage}" for stage, n in stages.items()))


if __name__ == "__main__":
    main()
