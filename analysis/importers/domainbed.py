"""A DomainBed sweep: its three selection rules, and its table with Student's t intervals."""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev, stdev
from urllib.parse import quote

from scipy.special import stdtrit

from analysis.importers.sweeps import Steps, Sweep
from analysis.inference.results import Interval, Result
from study.errors import InputError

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
class Cell(Result):
    """One entry of DomainBed's table, in points."""

    dataset: str
    selection: str
    algorithm: str
    environment: str
    mean: float
    interval: Interval
    """Student's t at 95% over the trial seeds, within [0, 100]. Infinite with one trial."""
    domainbed_error: float
    """What DomainBed prints after ±: the population standard deviation over √n."""
    trial_seeds: tuple[int, ...]
    scores: tuple[float, ...]


Held = frozenset[int]
Runs = Mapping[Held, Steps]
"""One candidate's runs, by their held-out environments."""

# A rule gets a candidate's runs, the held-out environments, and the one of them that is reported. It yields
# the steps that it may choose, each with its validation score.
Rule = Callable[[Runs, Held, int], Iterator[tuple[int, float]]]


def _training_domain(runs: Runs, held: Held, test: int) -> Iterator[tuple[int, float]]:
    for step, checkpoint in runs[held].items():
        yield step, fmean(accuracy for env, accuracy in checkpoint.outside.items() if env not in held)


def _leave_one_out(runs: Runs, held: Held, test: int) -> Iterator[tuple[int, float]]:
    for step, checkpoint in runs[held].items():
        wider = {env: runs.get(held | {env}, {}) for env in checkpoint.outside if env not in held}
        if all(step in steps for steps in wider.values()):
            yield step, fmean(steps[step].inside[env] for env, steps in wider.items())


def _oracle(runs: Runs, held: Held, test: int) -> Iterator[tuple[int, float]]:
    last = max(runs[held])
    if test in runs[held][last].outside:
        yield last, runs[held][last].outside[test]


RULES: dict[str, Rule] = {
    "training-domain": _training_domain,
    "leave-one-out": _leave_one_out,
    "oracle": _oracle,
}


def _reported(sweep: Sweep, dataset: str) -> list[Held]:
    """DomainBed holds out one environment at a time, and pairs only to validate. Failing that, any count."""
    count = sweep.environments[dataset]
    found = {job.test_envs for job in sweep.runs if job.dataset == dataset and 0 < len(job.test_envs) < count}
    if any(len(held) == 1 for held in found):
        return [frozenset({env}) for env in range(count)]
    return sorted(found, key=sorted)


def _columns(sweep: Sweep, dataset: str) -> dict[str, tuple[Held, int]]:
    names = _environment_names(dataset, sweep.environments[dataset])
    columns = [(held, test) for held in _reported(sweep, dataset) for test in sorted(held)]
    ambiguous = len({test for _, test in columns}) < len(columns)
    return {
        names[test] + f" of {'+'.join(names[env] for env in sorted(held))}" * ambiguous: (held, test)
        for held, test in columns
    }


def tabulate(sweep: Sweep) -> list[Cell]:
    """Select within each trial seed under each rule, then summarise. Each row ends with its average."""
    searches: dict = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for job, steps in sweep.runs.items():
        searches[job.dataset, job.algorithm][job.trial_seed][job.hparams_seed, job.tuned][job.test_envs] = (
            steps
        )
    cells = []
    for (dataset, algorithm), trials in sorted(searches.items()):
        wanted = _columns(sweep, dataset)
        for selection, rule in RULES.items() if wanted else ():
            columns = {
                name: {seed: _select(rule, draws, *column) for seed, draws in sorted(trials.items())}
                for name, column in wanted.items()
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
    if not cells:
        raise InputError("no run gives a result: each needs a test environment and a training environment")
    return cells


def _select(rule: Rule, draws: Mapping[tuple, Runs], held: Held, test: int) -> float:
    """The chosen checkpoint's test accuracy in points, or NaN. Ties: highest seed, earliest step."""
    candidates = [
        (-math.inf if math.isnan(score) else score, draw, -step, runs[held][step].inside[test])
        for draw, runs in draws.items()
        if held in runs
        for step, score in rule(runs, held, test)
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
    reported = {dataset: _reported(sweep, dataset) for dataset in sweep.environments}
    draws = Counter(
        (job.dataset, job.algorithm, job.trial_seed, job.test_envs)
        for job in sweep.runs
        if job.test_envs in reported[job.dataset]
    )
    sizes = defaultdict(set)
    for (dataset, *_), count in draws.items():
        sizes[dataset].add(count)
    return [
        f"{dataset}: budgets differ, from {min(counts)} to {max(counts)} hyperparameter draws a search"
        for dataset, counts in sorted(sizes.items())
        if len(counts) > 1
    ]


def reading_warnings(sweep: Sweep) -> list[str]:
    """Where the sweep is not one of DomainBed's own, and how it was read."""
    warnings = [
        f"{dataset}: runs of {algorithm} that differ in {', '.join(names)} are candidates of one search; "
        "if they are different methods, import them separately"
        for (dataset, algorithm), names in sorted(sweep.tuned.items())
    ]
    for dataset in sorted(sweep.environments):
        reported = _reported(sweep, dataset)
        found = {job.test_envs for job in sweep.runs if job.dataset == dataset}
        if any(len(held) > 1 for held in reported):
            warnings.append(
                f"{dataset}: several environments were held out together, so the scores cannot be compared "
                "with published ones that hold out one at a time"
            )
        used = {held | {env} for held in found & {*reported} for env in range(sweep.environments[dataset])}
        if unused := sorted(map(sorted, found - used)):
            warnings.append(
                f"{dataset}: no rule uses the runs that hold out {unused}; import them separately"
            )
    return warnings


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
