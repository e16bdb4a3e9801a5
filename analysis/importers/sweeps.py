"""The records of a DomainBed sweep, as DomainBed, its forks and tuning by hand leave them."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from study.errors import InputError

MAX_RESULTS_BYTES = 100_000_000
"""Bytes of one results.jsonl in a DomainBed sweep."""

_ACCURACY = re.compile(r"env(\d{1,4})_(in|out)(_acc)?")
# Arguments that say where or when a run was made, and not what was trained. Any other is a setting.
_PLACE = re.compile(
    r"(?!(model|net|network|arch|backbone|encoder|pretrained)_(name|id)|pretrained_)"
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
    tuned: tuple[str, ...] = ()  # the values of the settings that were tuned by hand


Steps = dict[int, Checkpoint]


@dataclass(frozen=True)
class Sweep:
    runs: dict[Job, Steps]
    environments: dict[str, int]  # by data set
    unfinished: tuple[str, ...]  # the folders without a `done` marker or a record, relative to the sweep's
    skips_unfinished: bool


@dataclass(frozen=True)
class _Run:
    job: Job
    seed: str
    settings: dict[str, Any]
    given: set[str]  # the settings that are arguments or come from --hparams, and so were not drawn
    place: Path
    steps: Steps


def read_sweep(
    folder: Path,
    skip_unfinished: bool | None = None,
    trial_key: str = "trial_seed",
    split_by: Collection[str] = (),
    tuned: Collection[str] = (),
) -> Sweep:
    """Read every run under a sweep's output folder. The other arguments are the command's options."""
    runs, unfinished = _read_runs(folder, skip_unfinished, trial_key)
    environments = _count_environments(runs)
    for dataset in environments:
        _check_settings(dataset, [run for run in runs if run.job.dataset == dataset], {*split_by, *tuned})
    by_job: dict[Job, _Run] = {}
    for run in runs:
        variant = [f"{name}={_value(run, name)}" for name in split_by if name in run.settings]
        values = tuple(_value(run, name) for name in tuned)
        job = replace(run.job, algorithm=":".join([run.job.algorithm, *variant]), tuned=values)
        other = by_job.setdefault(job, run)
        if other is not run:
            way = "import one sweep at a time"
            if other.seed != run.seed:
                way = "only their `seed` differs: if that numbers your replicates, give --trial-key seed"
            raise InputError(f"{other.place} and {run.place} are the same run of {job.algorithm}; {way}")
    steps = {job: run.steps for job, run in by_job.items()}
    return Sweep(steps, environments, tuple(unfinished), bool(skip_unfinished))


def _read_runs(folder: Path, skip_unfinished: bool | None, trial_key: str) -> tuple[list[_Run], list[str]]:
    """Return the runs that count, and the folders of those that did not finish."""
    runs: list[_Run] = []
    unfinished = []
    places = {path.parent for name in ("results.jsonl", "out.txt") for path in folder.rglob(name)}
    for place in sorted(places):
        done = (place / "done").exists()
        found = _runs_in(place, done, trial_key)
        if not done or not found:
            unfinished.append(place.relative_to(folder).as_posix())
        if done or not skip_unfinished:
            runs += found
    if not runs:
        raise InputError(f"{folder}: expected an unpacked sweep, with a finished run's results.jsonl")
    if unfinished and skip_unfinished is None:
        way = "--skip-unfinished to leave them out"
        if len(unfinished) == len(places):
            way = "--count-unfinished if they did finish, and your code writes no such file"
        raise InputError(
            f"{folder}: {len(unfinished)} of {len(places)} runs are unfinished, such as {unfinished[0]}: "
            f"they lack a `done` file or a record. Finish them, or give {way}."
        )
    return runs, unfinished


def _count_environments(runs: list[_Run]) -> dict[str, int]:
    environments: dict[str, int] = {}
    for run in runs:
        for count in {checkpoint.environments for checkpoint in run.steps.values()}:
            if environments.setdefault(run.job.dataset, count) != count:
                raise InputError(f"{run.place}: {run.job.dataset} has another number of environments here")
    return environments


def _value(run: _Run, name: str) -> str:
    value = run.settings.get(name)
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _check_settings(dataset: str, runs: list[_Run], settled: set[str]) -> None:
    names = {name for run in runs for name in run.settings} - {"algorithm", *settled}
    differences = {name: _difference(runs, name) for name in sorted(names)}
    found = {name: how for name, how in differences.items() if how}
    if found:
        raise InputError(
            f"{dataset}: the runs differ in a fixed setting: {'; '.join(found.values())}. Give "
            f"{' '.join(f'--split-by {name}' for name in found)} for a column for each value, or --tuned in "
            "its place if the values are candidates of each algorithm's search."
        )


def _difference(runs: list[_Run], name: str) -> str:
    """Say how a setting differs among the runs, unless only the search's draws make it differ."""
    given = any(name in run.given for run in runs)
    numeric = any(type(run.settings.get(name)) in (int, float) for run in runs)
    algorithms = sorted({run.job.algorithm for run in runs})
    fixed = {}  # the value of each algorithm that does not draw it
    for algorithm in algorithms:
        own = [run for run in runs if run.job.algorithm == algorithm]
        by_job = defaultdict(set)
        by_search = defaultdict(set)
        for run in own:
            by_job[run.job].add(_value(run, name))
            by_search[run.job.trial_seed, run.job.test_envs].add(_value(run, name))
        # Seed 0 gives the defaults. A switch, unlike a number, counts as drawn only where a search varies it.
        searched = any(run.job.hparams_seed for run in own) and not any(name in run.given for run in own)
        drawn = searched and (numeric or any(len(values) > 1 for values in by_search.values()))
        values = max(by_job.values(), key=len) if drawn else {_value(run, name) for run in own}
        if len(values) > 1:
            return f"{name} is {' or '.join(sorted(values)[:4])} in {algorithm}"
        if any(name in run.settings for run in own) and (given or not drawn):
            fixed[algorithm] = " or ".join(sorted({_value(run, name) for run in own})[:2])
    # Defaults may be an algorithm's own, as ARM's batch size is, unless they are a switch that all have.
    if len(set(fixed.values())) > 1 and (given or (not numeric and len(fixed) == len(algorithms))):
        return f"{name} is {', '.join(f'{value} in {algorithm}' for algorithm, value in fixed.items())}"
    return ""


def _runs_in(place: Path, done: bool, trial_key: str) -> list[_Run]:
    """DomainBed appends, so a file may hold a restart, whose later record counts, or another run."""
    runs: dict[tuple[Job, str], list[_Run]] = defaultdict(list)
    for record in _read_records(place / "results.jsonl", done, trial_key):
        earlier = runs[record.job, record.seed]
        run = next((run for run in earlier if run.settings == record.settings), None)
        if run is None and earlier and max(record.steps) > max(earlier[-1].steps):
            run = earlier[-1]  # a schedule has changed a setting
        if run is None:
            earlier.append(record)
        else:
            run.steps.update(record.steps)
    return [run for found in runs.values() for run in found]


def _read_records(path: Path, done: bool, trial_key: str) -> Iterator[_Run]:
    if not path.is_file():
        return
    if path.stat().st_size > MAX_RESULTS_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_RESULTS_BYTES / 1e6:g} MB")
    lines = path.read_bytes().rstrip().splitlines()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            yield _parse_record(json.loads(line), path.parent, trial_key)
        except json.JSONDecodeError as error:
            if done or number < len(lines):  # a killed run may end in half a line
                raise InputError(f"{path}, line {number}: not JSON ({error.msg})") from None
        except KeyError as error:
            raise InputError(f"{path}, line {number}: not a DomainBed record; it lacks {error}") from None
        except (TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: not a DomainBed record; {error}") from None


def _parse_record(record: dict, place: Path, trial_key: str) -> _Run:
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
    held_out = frozenset(map(int, np.ravel(given)))
    count = checkpoint.environments
    for env in range(count):
        part = "in" if env in held_out else "out"
        if env not in splits[part]:
            raise KeyError(f"env{env}_{part}_acc")
    if not held_out <= set(range(count)):
        raise ValueError(f"test_envs {sorted(held_out)} are not among its {count} environments")
    settings = {name: value for name, value in args.items() if not _PLACE.fullmatch(name)}
    settings.pop(trial_key, None)
    overridden = re.findall(r"\w+", args["hparams"]) if isinstance(args.get("hparams"), str) else []
    job = Job(
        dataset=str(args["dataset"]),
        algorithm=str(args["algorithm"]),
        trial_seed=int(args[trial_key]),
        hparams_seed=int(args.get("hparams_seed", 0)),
        test_envs=held_out,
    )
    return _Run(
        job=job,
        seed=str(args.get("seed")),
        settings=settings | (record.get("hparams") or {}),
        given={*settings, *overridden},
        place=place,
        steps={int(record["step"]): checkpoint},
    )
