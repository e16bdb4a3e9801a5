"""Signs that a table does not hold what the tests assume: replicates by arms, all in one unit.

Each stops the test, unless the user says `--as-is`. Nothing here changes a score.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from analysis.importers import names
from analysis.importers.names import says
from analysis.importers.scores import Layout, Scores, complete
from analysis.importers.summaries import BY_CHANCE, function_of, resolution, summaries
from analysis.wording import some
from study.data.io.tables import is_number
from study.errors import InputError

MAX_MAGNITUDE = 1e6
"""Magnitude of a score that `girm test` compares with a baseline's."""


def checked(scores: Scores, layout: Layout) -> Scores:
    """Keep the complete replicates of the chosen arms, and refuse a table that looks mistaken."""
    arms = layout.choose(scores.source, scores.arms)
    # These columns are arms only because nothing says otherwise.
    implied = [] if layout.arms or scores.measure else arms[len(layout.baselines) :]
    scores, doubts = _without_summaries(scores, implied)
    frame = scores.frame
    notes = list(scores.notes)
    untested = [name for name in frame if name not in arms]
    if untested:
        notes.append(f"not tested: {some(untested)}")
    scores = replace(scores, frame=frame[layout.choose(scores.source, list(frame))], notes=notes)
    if not scores.measure:
        doubts += _odd_labels(scores)
    scores = _refusing(scores, [*_curves(scores, layout), *doubts], layout)

    scores = complete(scores, layout.drop_incomplete)
    doubts = [*_copies(scores), *_codes(scores), *_odd_columns(scores, implied, layout)]
    if layout.baselines:  # the other tests read only the order of a row's scores
        if np.abs(scores.values).max() > MAX_MAGNITUDE:
            raise InputError(f"{scores.source}: a score is past the limit of {MAX_MAGNITUDE:g}; use --rank")
        doubts += _two_units(scores) or _other_scale(scores, implied, layout)
    return _refusing(scores, doubts, layout)


def _without_summaries(scores: Scores, implied: list[str]) -> tuple[Scores, list[str]]:
    """Leave out each row or column that summarises the others, if its name says so. Doubt it otherwise."""
    frame = scores.frame
    ordinary = frame.loc[[not says(names.SUMMARY, title) for title in frame.index]]
    columns = {title: function for title, function in summaries(ordinary[:1000].T) if title in implied}
    rows = {} if scores.measure else dict(summaries(frame.drop(columns=list(columns))))
    notes = list(scores.notes)
    doubts = []
    for axis, found in (("index", rows), ("columns", columns)):
        for title, function in found.items():
            if says(names.SUMMARY, title):
                notes.append(f"'{title}' is the others' {function}, and is left out")
                frame = frame.drop(title, axis=axis)
            else:
                doubts.append(f"'{title}' is the others' {function}; {_without([title])}")
    return replace(scores, frame=frame, notes=notes), doubts


def _refusing(scores: Scores, doubts: list[str], layout: Layout) -> Scores:
    """A doubt is a sign, a semicolon and advice. With --as-is, the sign becomes a caveat."""
    if doubts and not layout.as_is:
        problems = "\n".join(f"{scores.source}: {doubt}." for doubt in doubts[:8])
        raise InputError(f"{problems} If the table is right as it is, give --as-is")
    return replace(scores, caveats=[*scores.caveats, *(doubt.rpartition(";")[0] for doubt in doubts)])


def _without(titles: Sequence[str]) -> str:
    return "give " + " ".join(f"--ignore {shlex.quote(title)}" for title in titles[:12])


def _curves(scores: Scores, layout: Layout) -> Iterator[str]:
    """Doubt replicates that are named like steps of training, or whose scores drift with their number."""
    first = scores.frame.iloc[:, 0].dropna()
    for name in scores.by:
        if name == "row" or says(names.REPLICATE, name):
            continue
        counting = len(first) > 10 and first.nunique() > 1 and all(map(is_number, first.index))
        drifts = counting and np.corrcoef(first.rank(), range(len(first)))[0, 1] ** 2 * (len(first) - 1) > 10
        repeats = "iter" in name.casefold() and name in layout.replicate_columns  # as a loop over seeds does
        if drifts or (says(names.PROGRESS, name) and not repeats):
            yield f"'{name}' suggests training curves, whose steps are no replicates; keep one step"


def _odd_labels(scores: Scores) -> Iterator[str]:
    """Doubt labels unlike the rest, such as `Mean` among seeds, or `fit_time` beside `split0`."""
    titles = scores.frame.index
    kinds = np.array(["*" if is_number(f"{title}0") else re.sub(r"\d+", "*", title) for title in titles])
    series = {kind: count for kind, count in Counter(kinds.tolist()).items() if "*" in kind and count > 2}
    usual = max(series, key=series.__getitem__, default="")
    own = scores.values[kinds == usual]
    others = scores.values[kinds != usual]
    summarised = any(function_of(row, own, BY_CHANCE) for row in others[:30])
    odd = titles.isin(names.intruders(titles[:1000]))
    if scores.by:
        odd |= np.isin(kinds, ["line *", "row *"])  # such a row has no label
    if usual and (summarised or 2 * sum(series.values()) > len(titles)):
        odd |= kinds != usual
    if odd.any():
        is_series = odd.sum() > 2 and usual not in ("", "*", "*%")
        way = f"give --replicate {shlex.quote(usual)}" if is_series else _without(titles[odd])
        yield f"{some(titles[odd])}: such a label is of another kind than a replicate's; {way}"


def _odd_columns(scores: Scores, implied: list[str], layout: Layout) -> Iterator[str]:
    """Doubt each implied arm whose name or values suggest a setting or a label."""
    frame = scores.frame[:1000]
    intruders = names.intruders(scores.arms)
    finest = frame[frame.nunique().idxmax()].to_numpy()
    for name in implied:
        if name not in frame:  # it was a summary
            continue
        own = frame[name].to_numpy()
        distinct = frame[name].nunique()
        coarse = resolution(own) > resolution(finest) and distinct > 1 and len(own) >= 5
        if name in intruders or (says(names.REPLICATE, name) and not layout.replicate_columns):
            sign = "is named like no arm"
        elif coarse and resolution(own) == 1 and np.mean(finest != finest.round()) > 0.7:
            sign = "holds whole numbers, unlike the scores"
        elif coarse and 2 * distinct <= len(own) <= 1.25 * len({*finest}):
            sign = f"has only {distinct} round values, like a setting"
        elif distinct == 1 and len({*finest}) >= 5 and _is_setting(name, own[0], finest.mean(), layout):
            sign = f"is {own[0]:g} in every row, like a setting"
        else:
            continue
        yield f"'{name}' {sign}; {_without([name])}, or name the arms by --arm"


def _is_setting(name: str, value: float, usual: float, layout: Layout) -> bool:
    """Whether a constant column is a setting: it wins or is far off, and is no score of guessing."""
    classes = (100 if usual > 1 else 1) / (value or np.inf)
    is_guess = says(names.CHANCE, name) or (classes > 1.9 and abs(classes - round(classes)) < 0.02)
    wins = value < usual if layout.lower_is_better else value > usual
    return not (is_guess or layout.against) and (wins or 0 < 10 * value < usual)


def _codes(scores: Scores) -> Iterator[str]:
    """Doubt a lone -1 or -999, which scripts write for a failed run."""
    codes = set(scores.values[scores.values < 0])
    if len(codes) == 1 and re.fullmatch(r"-(1|9+)", f"{min(codes):g}"):
        yield f"{min(codes):g} is the only negative score, as a failed run's code is; empty those cells"


def _two_units(scores: Scores) -> list[str]:
    """Doubt scores under 1, far below the rest, that would lie among them if multiplied by 100."""
    if scores.percent:
        return []
    frame = scores.frame
    if len(frame) >= 3:
        frame = frame.loc[:, frame.nunique() > 1]  # a constant column may be the score of guessing
    for part in [frame, *(frame[[arm]] for arm in frame)]:
        values = part.to_numpy()
        small = (values > 0) & (values <= 1)
        large = values > 1
        if not (small.any() and large.any()):
            continue
        scaled = 100 * values[small]
        low, high = values[large].min(), values[large].max()
        if low / 2 <= scaled.min() and scaled.max() <= min(2 * high, 10 * low):
            odd, kind = (small, "a fraction") if small.sum() <= large.sum() else (large, "in points")
            row, arm = np.argwhere(odd)[0]
            what = f"{scores.label(row)}, '{part.columns[arm]}': {values[row, arm]:g}"
            return [f"{what} seems to be {kind}, unlike most scores; write them all in one unit"]
    return []


def _other_scale(scores: Scores, implied: list[str], layout: Layout) -> list[str]:
    """Doubt columns or rows beyond a tenfold gap in size, or beyond a twofold one that crosses 1 or 100."""
    bounded = not layout.lower_is_better and names.may_be_share(scores.measure)
    frames = [scores.frame.T, scores.frame] if implied else [scores.frame]
    for frame in frames:
        guesses = np.array([says(names.CHANCE, title) for title in frame.index], bool)
        sizes = frame[(frame.max(axis=1) > frame.min(axis=1)) & ~guesses].abs()
        middle = sizes.median(axis=1).sort_values()
        below = sizes.max(axis=1)[middle.index].cummax().shift()  # the largest score of all smaller rows
        apart = middle > 10 * below
        if bounded:
            across = ((below <= 1) & (middle > 1)) | ((below <= 100) & (middle > 100))
            apart |= across & (middle > 2 * below)
        cuts = np.flatnonzero(apart & (below > 0))
        if cuts.size:
            sides = [middle.index[cuts[0] :], middle.index[: cuts[0]]]
            odd = min((side for side in sides if scores.arms[0] not in side), key=len).tolist()
            way = "keep the others by --replicate" if scores.measure else _without(odd)
            return [f"the scores of {some(odd)} are on another scale; {way}"]
    return []


def _copies(scores: Scores) -> Iterator[str]:
    """Doubt equal rows, unless chance explains them, as it does where scores are coarse or arms collapse."""
    frame = scores.frame
    distinct, counts = np.unique(scores.values, axis=0, return_counts=True)
    again = np.flatnonzero(frame.duplicated() & (frame.max(axis=1) > frame.min(axis=1)))
    if not again.size or len(distinct) < 3:
        return
    spreads = np.column_stack([distinct[:, 0], np.diff(distinct)]).std(axis=0) + 1e-12
    step = np.diff(np.unique(distinct)).min()
    expected = len(frame) ** 2 / 2 * np.prod(np.minimum(1, step / (3.5 * spreads)))  # of normal scores
    recurring = np.mean(np.diff(np.sort(distinct, axis=0), axis=0) == 0) >= 0.1
    if counts.min() == counts.max() or (not recurring and min(1, expected) ** len(again) < BY_CHANCE):
        what = f"only {len(distinct):,} of {len(frame):,} rows differ"
        yield f"{scores.label(again[0])} repeats an earlier row, and {what}; delete the copies"
