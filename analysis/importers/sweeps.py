"""The records of a DomainBed sweep, as DomainBed, its forks and tuning by hand leave them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from study.errors import InputError

MAX_RESULTS_BYTES = 100_000_000
"""Bytes of one results.jsonl in a DomainBed sweep."""

_ACCURACY = re.compile(r"env(\d{1,4})_(in|out)(_acc)?")
# Arguments that say where, when or on what a run was made. Any other may have been tuned.
_PLACE = re.compile(
    r"(.*_)?(dir|path|root|name|timestamp|id|seed|test_envs|device|gpu|workers|show|debug)|hparams|.*save.*"
)


@dataclass(frozen=True)
class Checkpoint:
    """Accuracy in [0, 1] on the `in` and `out` splits that were evaluated, by environment."""

    inside: dict[int, float]
    outside: dict[int, float]

    @property
    def environments(self) -> int:
        return max(2, max({*self.inside, *self.outside}, default=0) + 1)


@dataclass(frozen=True)
class Job:
    """What DomainBed's arguments say that a run is."""

    dataset: str
    algorithm: str
    trial_seed: int
    hparams_seed: int
    test_envs: frozenset[int]
    tuned: tuple[str, ...] = ()
    """The values of the settings that tell apart runs with the same hyperparameter seed."""


Steps = dict[int, Checkpoint]


@dataclass(frozen=True)
class Sweep:
    runs: dict[Job, Steps]
    environments: dict[str, int]
    """By data set."""
    unfinished: tuple[str, ...]
    """The folders without a `done` marker or without a record, relative to the sweep's."""
    tuned: dict[tuple[str, str], list[str]]
    """The names of the settings in `Job.tuned`, by data set and algorithm."""


@dataclass(frozen=True)
class _Run:
    job: Job
    seed: str
    settings: dict[str, Any]
    place: Path
    steps: Steps


def read_sweep(folder: Path, *, skip_unfinished: bool = False, trial_key: str = "trial_seed") -> Sweep:
    """Read every run under a sweep's output folder. As in DomainBed, unfinished runs take part by default."""
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder; expected a DomainBed sweep's output folder, unpacked")
    runs: list[_Run] = []
    unfinished = []
    for place in sorted(
        {path.parent for name in ("results.jsonl", "out.txt") for path in folder.rglob(name)}
    ):
        done = (place / "done").exists()
        found = _runs_in(place, done, trial_key)
        if not done or not found:
            unfinished.append(place.relative_to(folder).as_posix())
        runs += found if done or not skip_unfinished else []
    if not runs:
        raise InputError(
            f"{folder}: no run ({len(unfinished)} unfinished); "
            "expected a folder a run, each with a results.jsonl"
        )
    environments: dict[str, int] = {}
    for run in runs:
        for count in {checkpoint.environments for checkpoint in run.steps.values()}:
            if environments.setdefault(run.job.dataset, count) != count:
                raise InputError(
                    f"{run.place}: other records of {run.job.dataset} have another number of environments"
                )
    tuned = _tuned(runs)
    by_job: dict[Job, _Run] = {}
    for run in runs:
        names = tuned.get((run.job.dataset, run.job.algorithm), [])
        job = replace(run.job, tuned=tuple(repr(run.settings.get(name)) for name in names))
        if (other := by_job.setdefault(job, run)) is not run:
            way = "import one sweep at a time"
            if other.seed != run.seed:
                way = "only their `seed` differs: if that numbers your replicates, give --trial-key seed"
            raise InputError(
                f"{other.place} and {run.place} are the same run of {job.algorithm} on {job.dataset} "
                f"(seeds, settings and test environments); {way}"
            )
    return Sweep({job: run.steps for job, run in by_job.items()}, environments, tuple(unfinished), tuned)


def _tuned(runs: list[_Run]) -> dict[tuple[str, str], list[str]]:
    first: dict[Job, dict[str, Any]] = {}
    names = defaultdict(set)
    for run in runs:
        own, other = run.settings, first.setdefault(run.job, run.settings)
        for name in {*own, *other}:
            if repr(own.get(name)) != repr(other.get(name)):
                names[run.job.dataset, run.job.algorithm].add(name)
    return {key: sorted(found) for key, found in names.items()}


def _runs_in(place: Path, done: bool, trial_key: str) -> list[_Run]:
    """DomainBed appends, so a file may hold a restart, whose later record counts, or another run."""
    runs: dict[tuple[Job, str], list[_Run]] = defaultdict(list)
    for job, seed, settings, step, checkpoint in _read_records(place / "results.jsonl", done, trial_key):
        earlier = runs[job, seed]
        run = next((run for run in earlier if run.settings == settings), None)
        if run is None and earlier and step > max(earlier[-1].steps):
            run = earlier[-1]  # a schedule has changed a setting
        if run is None:
            earlier.append(run := _Run(job, seed, settings, place, {}))
        run.steps[step] = checkpoint
    return [run for found in runs.values() for run in found]


_Record = tuple[Job, str, dict[str, Any], int, Checkpoint]


def _read_records(path: Path, done: bool, trial_key: str) -> Iterator[_Record]:
    if not path.is_file():
        return
    if path.stat().st_size > MAX_RESULTS_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_RESULTS_BYTES / 1e6:g} MB")
    lines = path.read_bytes().rstrip().splitlines()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            yield _parse_record(json.loads(line), trial_key)
        except json.JSONDecodeError as error:
            if done or number < len(lines):  # a killed run may end in half a line
                raise InputError(f"{path}, line {number}: not JSON ({error.msg})") from None
        except KeyError as error:
            raise InputError(f"{path}, line {number}: not a DomainBed record; it lacks {error}") from None
        except (TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: not a DomainBed record; {error}") from None


def _parse_record(record: dict, trial_key: str) -> _Record:
    args = record["args"]
    splits: dict[str, dict[int, float]] = {"in": {}, "out": {}}
    for key in sorted(record):  # so that env0_in_acc outranks env0_in
        if match := _ACCURACY.fullmatch(key):
            splits[match[2]][int(match[1])] = float(record[key])
    if any(accuracy < 0 or accuracy > 1 for split in splits.values() for accuracy in split.values()):
        raise ValueError("an accuracy is outside [0, 1]")
    checkpoint = Checkpoint(splits["in"], splits["out"])
    # SWAD lists a whole job's test environments under `test_envs`, and this run's under `real_test_envs`.
    given = args["real_test_envs"] if "real_test_envs" in args else args["test_envs"]
    if np.ndim(given) > 1 and len(given) > 1:
        raise ValueError(f"test_envs {given} lists several runs")
    held_out, count = frozenset(map(int, np.ravel(given))), checkpoint.environments
    for env in range(count):
        if env not in splits[part := "in" if env in held_out else "out"]:
            raise KeyError(f"env{env}_{part}_acc")
    if not held_out <= set(range(count)):
        raise ValueError(f"test_envs {sorted(held_out)} are not among its {count} environments")
    seeds = int(args[trial_key]), int(args.get("hparams_seed", 0))
    settings = {name: value for name, value in args.items() if not _PLACE.fullmatch(name)}
    settings |= record.get("hparams") or {}
    job = Job(str(args["dataset"]), str(args["algorithm"]), *seeds, held_out)
    return job, str(args.get("seed")), settings, int(record["step"]), checkpoint
