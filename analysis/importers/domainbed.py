"""A DomainBed sweep: its three selection rules, and its table with Student's t intervals."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean, pstdev, stdev
from urllib.parse import quote

import pandas as pd
from scipy.special import stdtrit

from analysis.export import as_csv
from analysis.importers.sweeps import Job, Steps, Sweep
from analysis.inference.results import Interval, Result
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


Held = frozenset[int]
Runs = Mapping[Held, Steps]  # one candidate's, by their held-out environments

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


def tabulate(sweep: Sweep, *, allow_gaps: bool = False) -> tuple[Tables, list[str]]:
    """Select within each trial seed under each rule. Also returns what the tables lack."""
    tables: Tables = {}
    notes, missing = list[str](), list[str]()
    for dataset, count in sorted(sweep.environments.items()):
        searches: dict = defaultdict(lambda: defaultdict(dict))
        jobs = [job for job in sweep.runs if job.dataset == dataset]
        for job in jobs:
            draw = job.hparams_seed, job.tuned
            searches[job.trial_seed, job.algorithm][draw][job.test_envs] = sweep.runs[job]
        found = {job.test_envs for job in jobs}
        # DomainBed holds out one environment at a time, and pairs only to validate. Failing that, any count.
        reported = [held for held in found if len(held) == 1] or [h for h in found if 0 < len(h) < count]
        used = found & {held | {env} for held in reported for env in range(count)}
        names = ENVIRONMENT_NAMES.get(dataset, ())
        names = names if len(names) == count else tuple(f"env{index}" for index in range(count))
        if never := [name for env, name in enumerate(names) if not any(env in held for held in reported)]:
            notes.append(f"{dataset}: never held out, and so in no average: {', '.join(never)}")
        if unused := sorted(map(sorted, found - used)):
            notes.append(f"{dataset}: no rule uses the runs that hold out {unused}")
        for selection, rule in RULES.items():
            if not (own := _tables(searches, rule, sorted(reported, key=sorted), names)):
                notes.append(f"{dataset}: no {selection} result, because the runs that it needs are missing")
            tables |= {(dataset, selection, name): table for name, table in own.items()}
        missing += _missing_runs(dataset, jobs, used)
    if not tables:
        raise InputError("no run gives a result: each needs a test environment and a training environment")
    empty = [f"{', '.join(key)} lacks a score" for key, own in tables.items() if own.isna().any(axis=None)]
    if (gaps := missing or empty) and not allow_gaps:
        raise InputError(
            f"the sweep has gaps ({len(gaps)}): {'; '.join(gaps[:3])}. Complete it, or give "
            "--allow-gaps to select among the runs that exist, and leave a cell empty where none does."
        )
    return tables, [*notes, *gaps]


def _missing_runs(dataset: str, jobs: list[Job], used: set[Held]) -> Iterator[str]:
    """How far each search falls short of the largest, which a comparison would favour."""
    sizes = Counter((job.test_envs, job.algorithm, job.trial_seed) for job in jobs)
    algorithms, trials = sorted({job.algorithm for job in jobs}), sorted({job.trial_seed for job in jobs})
    most = {held: max(size for key, size in sizes.items() if key[0] == held) for held in used}
    for held, algorithm, trial in product(sorted(used, key=sorted), algorithms, trials):
        if (size := sizes[held, algorithm, trial]) < most[held]:
            where = f"{dataset}, trial seed {trial}, test_envs {sorted(held)}"
            yield f"{algorithm} has {size} of {most[held]} runs on {where}"


def _tables(searches: dict, rule: Rule, reported: list[Held], names: tuple) -> dict[str, pd.DataFrame]:
    """One for each environment that has a score, then their average. A name says what it is over."""
    tables, tested = {}, set()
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
    """The chosen checkpoint's test accuracy in points, or NaN. Ties: highest seed, earliest step."""
    candidates = [
        (-math.inf if math.isnan(score) else score, draw, -step, runs[held][step].inside[test])
        for draw, runs in draws.items()
        if held in runs
        for step, score in rule(runs, held, test)
    ]
    return 100 * max(candidates)[-1] if candidates else math.nan


def summarise(tables: Tables) -> Iterator[Cell]:
    for (dataset, selection, environment), table in tables.items():
        for algorithm, column in table.dropna(axis="columns", how="all").items():
            seeds, scores = zip(*column.dropna().items(), strict=True)
            summary = fmean(scores), _t_interval(scores), pstdev(scores) / math.sqrt(len(scores))
            yield Cell(dataset, selection, str(algorithm), environment, *summary, seeds, scores)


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
    if not (out / MANIFEST).exists():  # earlier releases kept none, and their tables would pass for these
        folder.check({path.name for rule in RULES for path in out.glob(f"*_{rule}_*.csv")} - set(files))
    folder.write(files)
    return [out / name for name in files]
