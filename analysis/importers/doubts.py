"""Signs that a table does not hold what the tests assume: one unit, and a row an independent replicate.

Nothing here changes a score. A sign is a caveat, or stops the test unless the user says `--as-is`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from analysis.importers.scores import Layout, Scores, complete, listed
from analysis.inference.results import Array
from study.errors import InputError

MAX_MAGNITUDE = 1e6
"""Magnitude of a score for `girm test`."""

PROGRESS = re.compile(r"(global )?(step|epoch|iter|iteration)|(relative|wall) time.*")
_LOWER = re.compile(
    r"\b(err(ors?)?|loss(es)?|risk|regret|r?mse|mae|mape|nll|ece|brier|fid|wer|perplexity|ppl)\b"
)


def words(name: str) -> str:
    """A name's last part, in lower case and plain words: 'params.Random_Seed' is 'random seed'."""
    last = re.sub(r"^(params|config|metrics|tags|summary|user_attrs)[._]|^\w+/(?=\w)", "", name)
    return " ".join(re.sub(r"[_.:-]", " ", last).casefold().split())


def checked(scores: Scores, layout: Layout) -> Scores:
    """The complete replicates, with a caveat for each doubt."""
    scores = _refusing(scores, list(_curves(scores, layout)), layout)
    scores = complete(scores, layout.drop_incomplete)
    for row, arm in np.argwhere(np.abs(scores.values) > MAX_MAGNITUDE)[:1]:
        raise InputError(
            f"{scores.source}, {scores.place(row, arm)}: {scores.values[row, arm]:g} is past the limit of "
            f"±{MAX_MAGNITUDE:,.0f}"
        )
    grave = [*_two_units(scores)]
    slight: list[str] = []
    for copies, doubt in _copies(scores):
        (grave if copies > 1 else slight).append(doubt)  # one may be chance
    # A DataFrame's columns were chosen by hand, and a concordance's are in two files.
    exposed = scores.lines is not None and (layout.baselines or layout.rank)
    (grave if exposed else slight).extend(_settings(scores, layout))
    scores = _refusing(scores, grave, layout)
    return replace(scores, caveats=[*scores.caveats, *slight, *_oddities(scores, layout)])


def direction(scores: Scores) -> list[str]:
    """A caveat if the names speak of errors. For scores that are read as higher being better."""
    names = [scores.measure] if scores.measure else scores.arms
    return [
        f"'{name}' sounds like an error, but higher counts as better without --lower-is-better"
        for name in names
        if _LOWER.search(words(name.replace("/", " ")))
    ][:1]


def _refusing(scores: Scores, doubts: list[str], layout: Layout) -> Scores:
    if doubts and not layout.as_is:
        raise InputError(f"{scores.source}: {doubts[0]}. If the table is right, give --as-is")
    return replace(scores, caveats=[*scores.caveats, *doubts])


def _curves(scores: Scores, layout: Layout) -> Iterator[str]:
    meant = [*layout.baselines, *layout.arms, *(n for n in layout.replicate_columns if "iter" in words(n))]
    for name in (*scores.labels, *(() if scores.measure else scores.arms)):
        if PROGRESS.fullmatch(words(name)) and words(name) not in map(words, meant):
            yield (
                f"'{name}' suggests training curves, and the steps of a run are not replicates; "
                "give one score a run, or --ignore the column if the rows are runs"
            )


def _two_units(scores: Scores) -> Iterator[str]:
    """Scores under 1, far below the rest, that would lie among them if multiplied by 100."""
    values = scores.values
    columns = np.arange(values.shape[1])
    for arms in [] if scores.percent else [columns, *columns[:, None]]:
        part = values[:, arms]
        small, large = (part > 0) & (part <= 1), part > 1
        if not (small.any() and large.any()):
            continue
        scaled, low, high = 100 * part[small], part[large].min(), part[large].max()
        if low / 2 <= scaled.min() and scaled.max() <= min(2 * high, 10 * low):
            odd, kind = (small, "a fraction") if small.sum() <= large.sum() else (large, "in points")
            row, arm = np.argwhere(odd)[0]
            yield (
                f"{scores.place(row, arms[arm])}, '{scores.arms[arms[arm]]}': {part[row, arm]:g} seems to be "
                f"{kind}, unlike most scores; write them all in one unit"
            )
            return


def _copies(scores: Scores) -> Iterator[tuple[int, str]]:
    """Equal rows that chance does not explain, as it does where scores are coarse or arms collapse."""
    _, first, group, counts = np.unique(
        scores.values, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    distinct = scores.values[first]
    again = np.flatnonzero(first[group] != np.arange(len(group)))
    untied = again[np.ptp(scores.values[again], axis=1) > 0]
    if not untied.size:
        return
    all_repeated = len(counts) > 2 and counts.min() == counts.max()
    fine = len(counts) > 3 and _shared(distinct) < 0.1 and (distinct != distinct.round()).any()
    if all_repeated or fine:
        yield (
            len(untied),
            (
                f"{scores.place(untied[0])} repeats the scores of {scores.place(first[group[untied[0]]])}, "
                f"and only {len(counts):,} of {len(group):,} rows differ; a copy is no new replicate"
            ),
        )


def _shared(values: Array) -> float:
    """The share of values that another row has too, in the same column."""
    return float(np.mean(np.diff(np.sort(values, axis=0), axis=0) == 0))


def _unnamed(scores: Scores, layout: Layout) -> Iterator[tuple[str, Array]]:
    """The columns that are arms only because nothing says otherwise."""
    if not (layout.arms or scores.measure) and len(scores.values) > 3:
        yield from [*zip(scores.arms, scores.values.T, strict=True)][len(layout.baselines) :]


def _settings(scores: Scores, layout: Layout) -> Iterator[str]:
    contenders = list(_unnamed(scores, layout))
    constant = [(name, values) for name, values in contenders if np.ptp(values) == 0]
    for name, values in constant if len(constant) < len(contenders) else []:
        yield (
            f"'{name}' is {values[0]:g} in every row, like a setting; "
            "leave it out by --ignore, or name the arms by --arm"
        )


def _oddities(scores: Scores, layout: Layout) -> Iterator[str]:
    values, names = scores.values, np.array([f"'{arm}'" for arm in scores.arms])
    top = np.abs(values).max(axis=0)
    for limit in (1, 100):
        if top.max() > limit and 0 < 2 * top[top <= limit].max(initial=0) < top.max() and not scores.percent:
            yield f"the scores of {listed(names[top > limit].tolist())} exceed {limit}, unlike the others"
    decimals = (values != values.round()).any()
    for name, column in _unnamed(scores, layout):
        if decimals and (column == column.round()).all() and len(set(column)) == len(column):
            yield f"'{name}' is read as an arm; if it numbers the rows, give it as --replicate-column"
    above = values[:-1]
    if 2 < len(above) < 1000 and not scores.measure:
        unit = 0.01 if scores.fractions else 1
        step = unit * (0.1 if np.allclose(values[-1] / unit, (values[-1] / unit).round(1)) else 0.01)
        spread = above.std(axis=0).min() > max(0.2 * unit, 5 * step)
        if spread and np.allclose(values[-1], above.mean(0), 0, 0.51 * step):
            yield f"{scores.place(len(above))} equals the mean of the rows above; delete it if it is one"
