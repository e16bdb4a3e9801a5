"""A DomainBed sweep: its three selection rules, and its table with Student's t intervals."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean, pstdev, stdev
from typing import Any
from urllib.parse import quote

import pandas as pd
from scipy.special import stdtrit

from analysis.importers.sweeps import Job, Steps, Sweep
from analysis.inference.results import Interval, Result
from analysis.tables.export import as_csv
from study.errors import InputError
from study.files import outputs

MANIFEST = ".girm-import.json"
ENVIRONMENT_NAMES = {
    "ColoredMNIST": ("+90%", "+80%", "-90%"),
    "RotatedMNIST": ("0", "15", "30", "45", "60", "75"),
    "PACS": ("A", "C", "P", "S"),
    "VLCS": ("C", "L", "S", "V"),
    "TerraIncognita": ("L100", "L38", "L43", "L46"),
}


@dataclass(frozen=True)
class Cell(Result):
    """One entry of DomainBed's table, in points."""

    dataset: str
    selection: str
    algorithm: str
    environment: str
    mean: float
    interval: Interval  # Student's t at 95% over the trial seeds, within [0, 100]. Infinite with one trial
    domainbed_error: float  # what DomainBed prints after ±: the population standard deviation over √n
    trial_seeds: tuple[int, ...]
    scores: tuple[float, ...]


@dataclass(frozen=True)
class Imported:
    """What an import found and wrote. Its fields are the keys of `girm import domainbed --json`."""

    runs: int
    unfinished: tuple[str, ...]
    cells: list[Cell]
    tables: list[str]
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"cells": [cell.to_json() for cell in self.cells]}

    def by_table(self) -> dict[tuple[str, str], list[Cell]]:
        """The cells of each data set and selection rule."""
        found = defaultdict(list)
        for cell in self.cells:
            found[cell.dataset, cell.selection].append(cell)
        return found


Held = frozenset[int]  # the environments that a run holds out
Runs = Mapping[Held, Steps]  # one candidate's, by their held-out environments
Searches = dict[tuple[int, str], dict[tuple, dict[Held, Steps]]]  # by trial seed and algorithm, then by draw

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
# By data set, rule and environment: a row a trial seed, a column an algorithm, and NaN in a gap.
Tables = dict[tuple[str, str, str], pd.DataFrame]


def import_sweep(sweep: Sweep, out: Path, *, allow_gaps: bool) -> Imported:
    # What the user said of unfinished runs also settles the gaps that they leave.
    tables, notes = tabulate(sweep, allow_gaps=allow_gaps or bool(sweep.unfinished))
    fate = "left out" if sweep.skips_unfinished else "counted"
    return Imported(
        runs=len(sweep.runs),
        unfinished=sweep.unfinished,
        cells=list(summarise(tables)),
        tables=[str(path) for path in write_tables(tables, out)],
        warnings=[f"unfinished run {name}: {fate}" for name in sweep.unfinished] + notes,
    )


def tabulate(sweep: Sweep, *, allow_gaps: bool = False) -> tuple[Tables, list[str]]:
    """Select within each trial seed under each rule. Also returns what the tables lack."""
    tables: Tables = {}
    notes: list[str] = []
    missing: list[str] = []
    for dataset, count in sorted(sweep.environments.items()):
        searches: Searches = defaultdict(lambda: defaultdict(dict))
        jobs = [job for job in sweep.runs if job.dataset == dataset]
        for job in jobs:
            draw = job.hparams_seed, job.tuned
            searches[job.trial_seed, job.algorithm][draw][job.test_envs] = sweep.runs[job]
        found = {job.test_envs for job in jobs}
        # DomainBed holds out one environment at a time, and pairs only to validate. Failing that, any count.
        reported = [held for held in found if len(held) == 1]
        if not reported:
            reported = [held for held in found if 0 < len(held) < count]
        used = found & {held | {env} for held in reported for env in range(count)}
        names = ENVIRONMENT_NAMES.get(dataset, ())
        if len(names) != count:
            names = tuple(f"env{index}" for index in range(count))
        held_out = frozenset().union(*reported)
        never = [name for env, name in enumerate(names) if env not in held_out]
        if never:
            notes.append(f"{dataset}: never held out, and so in no average: {', '.join(never)}")
        if unused := sorted(map(sorted, found - used)):
            notes.append(f"{dataset}: no rule uses the runs that hold out {unused}")
        for selection, rule in RULES.items():
            own = _tables(searches, rule, sorted(reported, key=sorted), names)
            if not own:
                notes.append(f"{dataset}: no {selection} result, because the runs that it needs are missing")
            tables |= {(dataset, selection, name): table for name, table in own.items()}
        missing += _missing_runs(dataset, jobs, used)
    if not tables:
        raise InputError("no run gives a result: each needs a test environment and a training environment")
    empty = [f"{', '.join(key)} lacks a score" for key, own in tables.items() if own.isna().any(axis=None)]
    gaps = missing or empty
    if gaps and not allow_gaps:
        raise InputError(
            f"the sweep has gaps ({len(gaps)}): {'; '.join(gaps[:3])}. Complete it, or give "
            "--allow-gaps to select among the runs that exist, and leave a cell empty where none does."
        )
    return tables, [*notes, *gaps]


def _missing_runs(dataset: str, jobs: list[Job], used: set[Held]) -> Iterator[str]:
    """Name each search that has fewer runs than the largest, which a comparison would favour."""
    sizes = Counter((job.test_envs, job.algorithm, job.trial_seed) for job in jobs)
    algorithms = sorted({job.algorithm for job in jobs})
    trials = sorted({job.trial_seed for job in jobs})
    most = {held: max(size for key, size in sizes.items() if key[0] == held) for held in used}
    for held, algorithm, trial in product(sorted(used, key=sorted), algorithms, trials):
        size = sizes[held, algorithm, trial]
        if size < most[held]:
            where = f"{dataset}, trial seed {trial}, test_envs {sorted(held)}"
            yield f"{algorithm} has {size} of {most[held]} runs on {where}"


def _tables(searches: Searches, rule: Rule, reported: list[Held], names: tuple) -> dict[str, pd.DataFrame]:
    """Make a table for each environment that has a score, and one of their average."""
    tables = {}
    tested = set()
    for held in reported:
        together = "+".join(names[env] for env in sorted(held))
        for test in sorted(held):
            scores = pd.Series({key: _select(rule, draws, held, test) for key, draws in searches.items()})
            if scores.notna().any():
                tables[names[test] if len(held) == 1 else f"{names[test]} of {together}"] = scores.unstack()
                tested.add(test)
    if len(tables) > 1:
        over = "+".join(names[env] for env in sorted(tested))
        name = "average" if len(tested) == len(names) else f"average of {over}"
        tables[name] = sum(tables.values()) / len(tables)
    return tables


def _select(rule: Rule, draws: Mapping[tuple, Runs], held: Held, test: int) -> float:
    """Return the chosen checkpoint's test accuracy in points, or NaN if there is none to choose.

    A tie goes to the highest hyperparameter seed, and then to the earliest step.
    """
    candidates = []
    for draw, runs in draws.items():
        if held in runs:
            for step, score in rule(runs, held, test):
                validation = -math.inf if math.isnan(score) else score
                candidates.append((validation, draw, -step, runs[held][step].inside[test]))
    return 100 * max(candidates)[-1] if candidates else math.nan


def summarise(tables: Tables) -> Iterator[Cell]:
    for (dataset, selection, environment), table in tables.items():
        for algorithm, column in table.dropna(axis="columns", how="all").items():
            seeds, scores = zip(*column.dropna().items(), strict=True)
            yield Cell(
                dataset=dataset,
                selection=selection,
                algorithm=str(algorithm),
                environment=environment,
                mean=fmean(scores),
                interval=_t_interval(scores),
                domainbed_error=pstdev(scores) / math.sqrt(len(scores)),
                trial_seeds=seeds,
                scores=scores,
            )


def _t_interval(scores: Sequence[float]) -> tuple[float, float]:
    if len(scores) < 2:
        return -math.inf, math.inf
    reach = float(stdtrit(len(scores) - 1, 0.975)) * stdev(scores) / math.sqrt(len(scores))
    return max(0.0, fmean(scores) - reach), min(100.0, fmean(scores) + reach)


def write_tables(tables: Tables, out: Path) -> list[Path]:
    """Write them for `girm test`, and remove those of an earlier import."""
    files = {}
    for key, table in tables.items():
        name = quote("_".join(key).replace("%", "").replace(" ", "-"), safe="+")
        files[f"{name}.csv"] = as_csv(table.reset_index(names="trial_seed"))
    folder = outputs.Folder(out, "--out", MANIFEST, rf"[\w%+.~-]*_({'|'.join(RULES)})_[\w%+-]+\.csv")
    if not (out / MANIFEST).exists():  # tables that girm does not know would pass for this import's
        folder.check({path.name for rule in RULES for path in out.glob(f"*_{rule}_*.csv")} - set(files))
    folder.write(files)
    return [out / name for name in files]
