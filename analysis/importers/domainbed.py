"""A DomainBed sweep: its records, its three selection rules, and its table with Student's t intervals."""

import csv
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev, stdev
from urllib.parse import quote

from scipy.special import stdtrit

from analysis.inference.results import Result
from study.errors import InputError

MAX_RESULTS_BYTES = 100_000_000
AVERAGE = "average"
ENVIRONMENT_NAMES = {
    "ColoredMNIST": ("+90%", "+80%", "-90%"),
    "RotatedMNIST": ("0", "15", "30", "45", "60", "75"),
    "PACS": ("A", "C", "P", "S"),
    "VLCS": ("C", "L", "S", "V"),
    "TerraIncognita": ("L100", "L38", "L43", "L46"),
}
PAIRING_WARNING = (
    "DomainBed's algorithms share only their splits within a trial seed: initial weights, batches and "
    "Colored MNIST's noise differ, so pairing removes little noise and the paired test has less power"
)


@dataclass(frozen=True)
class Checkpoint:
    """Accuracy in [0, 1] on each environment's `in` and `out` split."""

    inside: tuple[float, ...]
    outside: tuple[float, ...]


@dataclass(frozen=True)
class Job:
    """What DomainBed's arguments say that a run is."""

    dataset: str
    algorithm: str
    trial_seed: int
    hparams_seed: int
    test_envs: frozenset[int]


Steps = dict[int, Checkpoint]


@dataclass(frozen=True)
class Sweep:
    runs: dict[Job, Steps]
    unfinished: tuple[str, ...]
    """The folders without a `done` marker or without a record, relative to the sweep's."""


@dataclass(frozen=True)
class Cell(Result):
    """One entry of DomainBed's table, in points."""

    dataset: str
    selection: str
    algorithm: str
    environment: str
    mean: float
    interval: tuple[float, float]
    """Student's t at 95% over the trial seeds, within [0, 100]. Infinite with one trial."""
    domainbed_error: float
    """What DomainBed prints after ±: the population standard deviation over √n."""
    trial_seeds: tuple[int, ...]
    scores: tuple[float, ...]


# A rule gets one hyperparameter draw's runs, by held-out environments, and the test environment. It yields
# the steps that it may choose, earliest first, each with its validation score.
Rule = Callable[[Mapping[frozenset[int], Steps], int], Iterator[tuple[int, float]]]


def _training_domain(runs: Mapping[frozenset[int], Steps], test: int) -> Iterator[tuple[int, float]]:
    for step, checkpoint in sorted(runs[frozenset({test})].items()):
        yield step, fmean(accuracy for env, accuracy in enumerate(checkpoint.outside) if env != test)


def _leave_one_out(runs: Mapping[frozenset[int], Steps], test: int) -> Iterator[tuple[int, float]]:
    for step, checkpoint in sorted(runs[frozenset({test})].items()):
        pairs = {
            env: runs.get(frozenset({test, env}), {}) for env in range(len(checkpoint.inside)) if env != test
        }
        if all(step in steps for steps in pairs.values()):
            yield step, fmean(steps[step].inside[env] for env, steps in pairs.items())


def _oracle(runs: Mapping[frozenset[int], Steps], test: int) -> Iterator[tuple[int, float]]:
    steps = runs[frozenset({test})]
    yield max(steps), steps[max(steps)].outside[test]


RULES: dict[str, Rule] = {
    "training-domain": _training_domain,
    "leave-one-out": _leave_one_out,
    "oracle": _oracle,
}


def read_sweep(folder: Path, *, skip_unfinished: bool = False) -> Sweep:
    """Read every run under a sweep's output folder. As in DomainBed, unfinished runs take part by default."""
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder; expected a DomainBed sweep's output folder, unpacked")
    runs: dict[Job, Steps] = {}
    places: dict[Job, Path] = {}
    environments: dict[str, int] = {}
    unfinished = []
    for place in sorted(
        {path.parent for name in ("results.jsonl", "out.txt") for path in folder.rglob(name)}
    ):
        done = (place / "done").exists()
        records = list(_read_records(place / "results.jsonl", done))
        if not done or not records:
            unfinished.append(place.relative_to(folder).as_posix())
        for job, step, checkpoint in records if done or not skip_unfinished else ():
            if places.setdefault(job, place) != place:
                raise InputError(
                    f"{places[job]} and {place} are the same run of {job.algorithm} on {job.dataset} "
                    "(seeds and test environments); import one sweep at a time"
                )
            if environments.setdefault(job.dataset, len(checkpoint.inside)) != len(checkpoint.inside):
                raise InputError(
                    f"{place}: other records of {job.dataset} have another number of environments"
                )
            runs.setdefault(job, {})[step] = checkpoint  # a restarted run appends, so the later record counts
    if not any(len(job.test_envs) == 1 for job in runs):
        raise InputError(
            f"{folder}: no run with one test environment ({len(unfinished)} unfinished); "
            "expected a folder a run, each with a results.jsonl"
        )
    return Sweep(runs, tuple(unfinished))


def _read_records(path: Path, done: bool) -> Iterator[tuple[Job, int, Checkpoint]]:
    if not path.is_file():
        return
    if path.stat().st_size > MAX_RESULTS_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_RESULTS_BYTES / 1e6:g} MB")
    lines = path.read_bytes().rstrip().splitlines()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            yield _parse_record(json.loads(line))
        except json.JSONDecodeError as error:
            if done or number < len(lines):  # a killed run may end in half a line
                raise InputError(f"{path}, line {number}: not JSON ({error.msg})") from None
        except KeyError as error:
            raise InputError(f"{path}, line {number}: not a DomainBed record; it lacks {error}") from None
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: not a DomainBed record; {error}") from None


def _parse_record(record: dict) -> tuple[Job, int, Checkpoint]:
    args = record["args"]
    count = max(2, sum(bool(re.fullmatch(r"env\d+_out_acc", key)) for key in record))
    inside, outside = (
        tuple(float(record[f"env{i}_{part}_acc"]) for i in range(count)) for part in ("in", "out")
    )
    if any(accuracy < 0 or accuracy > 1 for accuracy in inside + outside):
        raise ValueError("an accuracy is outside [0, 1]")
    held_out = frozenset(map(int, args["test_envs"]))
    if not held_out <= set(range(count)):
        raise ValueError(f"test_envs {sorted(held_out)} are not among its {count} environments")
    job = Job(
        str(args["dataset"]),
        str(args["algorithm"]),
        int(args["trial_seed"]),
        int(args["hparams_seed"]),
        held_out,
    )
    return job, int(record["step"]), Checkpoint(inside, outside)


def tabulate(sweep: Sweep) -> list[Cell]:
    """Select within each trial seed under each rule, then summarise. Each row ends with its average."""
    searches: dict = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    names = {}
    for job, steps in sweep.runs.items():
        searches[job.dataset, job.algorithm][job.trial_seed][job.hparams_seed][job.test_envs] = steps
        names[job.dataset] = _environment_names(job.dataset, len(next(iter(steps.values())).inside))
    cells = []
    for (dataset, algorithm), trials in sorted(searches.items()):
        for selection, rule in RULES.items():
            columns = {
                name: {seed: _select(rule, draws, test) for seed, draws in sorted(trials.items())}
                for test, name in enumerate(names[dataset])
            }
            columns[AVERAGE] = {
                seed: fmean(column[seed] for column in columns.values()) for seed in sorted(trials)
            }
            for name, column in columns.items():
                if found := {seed: score for seed, score in column.items() if not math.isnan(score)}:
                    scores = tuple(found.values())
                    error = pstdev(scores) / math.sqrt(len(scores))
                    summary = (fmean(scores), _t_interval(scores), error, tuple(found), scores)
                    cells.append(Cell(dataset, selection, algorithm, name, *summary))
    return cells


def _select(rule: Rule, draws: Mapping[int, Mapping[frozenset[int], Steps]], test: int) -> float:
    """The chosen checkpoint's test accuracy in points, or NaN. Ties: highest seed, earliest step."""
    candidates = [
        (-math.inf if math.isnan(score) else score, seed, -step, runs[frozenset({test})][step].inside[test])
        for seed, runs in draws.items()
        if frozenset({test}) in runs
        for step, score in rule(runs, test)
    ]
    return 100 * max(candidates)[-1] if candidates else math.nan


def _environment_names(dataset: str, count: int) -> tuple[str, ...]:
    known = ENVIRONMENT_NAMES.get(dataset, ())
    return known if len(known) == count else tuple(f"env{index}" for index in range(count))


def _t_interval(scores: Sequence[float]) -> tuple[float, float]:
    if len(scores) < 2:
        return -math.inf, math.inf
    reach = float(stdtrit(len(scores) - 1, 0.975)) * stdev(scores) / math.sqrt(len(scores))
    return max(0.0, fmean(scores) - reach), min(100.0, fmean(scores) + reach)


def budget_warnings(sweep: Sweep) -> list[str]:
    """The data sets on which the searches differ in size, which favours the larger ones."""
    draws: dict[tuple[str, str, int, frozenset[int]], int] = defaultdict(int)
    for job in sweep.runs:
        if len(job.test_envs) == 1:
            draws[job.dataset, job.algorithm, job.trial_seed, job.test_envs] += 1
    sizes = defaultdict(set)
    for (dataset, *_), count in draws.items():
        sizes[dataset].add(count)
    return [
        f"{dataset}: budgets differ, from {min(counts)} to {max(counts)} hyperparameter draws a search"
        for dataset, counts in sorted(sizes.items())
        if len(counts) > 1
    ]


def write_tables(cells: Sequence[Cell], folder: Path) -> tuple[list[Path], list[str]]:
    """Write a table for `girm test` per data set, rule and environment. Returns the files and warnings."""
    tables = defaultdict(list)
    for cell in cells:
        tables[cell.dataset, cell.selection, cell.environment].append(cell)
    folder.mkdir(parents=True, exist_ok=True)
    written, warnings = [], []
    for key, arms in tables.items():
        path = folder / (quote("_".join(key).replace("%", ""), safe="+") + ".csv")
        columns = [dict(zip(arm.trial_seeds, arm.scores, strict=True)) for arm in arms]
        seeds = sorted({seed for column in columns for seed in column})
        complete = [seed for seed in seeds if all(seed in column for column in columns)]
        if dropped := [str(seed) for seed in seeds if seed not in complete]:
            warnings.append(f"{path.name} leaves out trial seeds with a gap: {', '.join(dropped)}")
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            # The apostrophe keeps a spreadsheet from running a name as a formula.
            names = (re.sub(r"^(?=\s*[=+@-])", "'", arm.algorithm) for arm in arms)
            writer.writerow(["trial_seed", *names])
            writer.writerows([seed, *(column[seed] for column in columns)] for seed in complete)
        written.append(path)
    return written, warnings
