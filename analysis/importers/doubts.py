"""Signs that a table does not hold what the tests assume: one unit, a row a replicate and a column an arm.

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
from analysis.importers.scores import Layout, Scores, complete, listed
from analysis.importers.summaries import BY_CHANCE, function_of, resolution, summaries
from study.data.io.tables import is_number
from study.errors import InputError

MAX_MAGNITUDE = 1e6
"""Magnitude of a score that `girm test` compares with a baseline's."""


def checked(scores: Scores, layout: Layout) -> Scores:
    """The complete replicates of the chosen arms. A summary is left out if its name says so too."""
    frame, notes, doubts = scores.frame, [*scores.notes], []
    arms = layout.choose(scores.source, scores.arms)
    implied = [] if layout.arms or scores.measure else arms[len(layout.baselines) :]
    inner = frame.loc[[not says(names.SUMMARY, title) for title in frame.index]]
    columns = [(title, function) for title, function in summaries(inner[:1000].T) if title in implied]
    rows = [] if scores.measure else [*summaries(frame.drop(columns=[*dict(columns)]))]
    for axis, found in enumerate((rows, columns)):
        for title, function in found:
            if says(names.SUMMARY, title):
                notes.append(f"'{title}' is the others' {function}, and is left out")
                frame = frame.drop(title, axis=axis)
            else:
                doubts.append(f"'{title}' is the others' {function}; {_without([title])}")
    if untested := [name for name in frame if name not in arms]:
        notes.append(f"not tested: {listed(untested)}")
    scores = replace(scores, frame=frame[layout.choose(scores.source, [*frame])], notes=notes)
    doubts += [] if scores.measure else _odd_labels(scores)
    scores = complete(_refusing(scores, [*_curves(scores, layout), *doubts], layout), layout.drop_incomplete)
    doubts = [*_copies(scores), *_codes(scores), *_odd_columns(scores, implied, layout)]
    if layout.baselines:  # the other tests read only the order of a row's scores
        if np.abs(scores.values).max() > MAX_MAGNITUDE:
            raise InputError(f"{scores.source}: a score is past the limit of {MAX_MAGNITUDE:g}; use --rank")
        doubts += [*_two_units(scores)][:1] or _other_scale(scores, implied, layout)
    return _refusing(scores, doubts, layout)


def _refusing(scores: Scores, doubts: list[str], layout: Layout) -> Scores:
    if doubts and not layout.as_is:
        problems = "\n".join(f"{scores.source}: {doubt}." for doubt in doubts[:8])
        raise InputError(f"{problems} If the table is right as it is, give --as-is")
    return replace(scores, caveats=[*scores.caveats, *(doubt.rpartition(";")[0] for doubt in doubts)])


def _without(titles: Sequence[str]) -> str:
    return "give " + " ".join(f"--ignore {shlex.quote(title)}" for title in titles[:12])


def _curves(scores: Scores, layout: Layout) -> Iterator[str]:
    first = scores.frame.iloc[:, 0].dropna()
    for name in (name for name in scores.by if name != "row" and not says(names.REPLICATE, name)):
        counting = len(first) > 10 and first.nunique() > 1 and all(map(is_number, first.index))
        drifts = counting and np.corrcoef(first.rank(), range(len(first)))[0, 1] ** 2 * (len(first) - 1) > 10
        repeats = "iter" in name.casefold() and name in layout.replicate_columns  # as a loop over seeds does
        if drifts or (says(names.PROGRESS, name) and not repeats):
            yield f"'{name}' suggests training curves, whose steps are no replicates; give one score a run"


def _odd_labels(scores: Scores) -> Iterator[str]:
    """Labels of another kind than the rest, as `Mean` is among seeds, or `fit_time` beside `split0`."""
    titles, values = scores.frame.index, scores.values
    kinds = np.array(["*" if is_number(f"{title}0") else re.sub(r"\d+", "*", title) for title in titles])
    series = {kind: count for kind, count in Counter(kinds.tolist()).items() if "*" in kind and count > 2}
    usual = max(series, key=series.__getitem__, default="")
    own, others = values[kinds == usual], values[kinds != usual]
    summarised = any(function_of(row, own, BY_CHANCE) for row in others[:30])
    odd = titles.isin(names.intruders(titles[:1000]))
    odd |= np.isin(kinds, ["line *", "row *"]) & bool(scores.by)  # it has no label
    if usual and (summarised or 2 * sum(series.values()) > len(titles)):
        odd |= kinds != usual
    if odd.any():
        is_series = odd.sum() > 2 and usual not in ("", "*", "*%")
        way = f"give --replicate {shlex.quote(usual)}" if is_series else _without(titles[odd])
        yield f"{listed(titles[odd])}: such a label is of another kind than a replicate's; {way}"


def _odd_columns(scores: Scores, implied: list[str], layout: Layout) -> Iterator[str]:
    """Of the columns that are arms only because nothing says otherwise."""
    frame, intruders = scores.frame[:1000], names.intruders(scores.arms)
    finest = frame[frame.nunique().idxmax()].to_numpy()
    for name in (name for name in implied if name in frame):
        own, distinct = frame[name].to_numpy(), frame[name].nunique()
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
    """A constant may be an arm's score. Unless it is a guess's, it must neither win nor be far off."""
    classes = (100 if usual > 1 else 1) / (value or np.inf)
    is_guess = says(names.CHANCE, name) or (classes > 1.9 and abs(classes - round(classes)) < 0.02)
    wins = value < usual if layout.lower_is_better else value > usual
    return not (is_guess or layout.against) and (wins or 0 < 10 * value < usual)


def _codes(scores: Scores) -> Iterator[str]:
    """Scripts write -1 or -999 for a failed run."""
    if len(codes := {*scores.values[scores.values < 0]}) == 1 and re.fullmatch(r"-(1|9+)", f"{min(codes):g}"):
        yield f"{min(codes):g} is the only negative score, as a failed run's code is; empty those cells"


def _two_units(scores: Scores) -> Iterator[str]:
    """Scores under 1, far below the rest, that would lie among them if multiplied by 100."""
    frame = scores.frame.loc[:, (scores.frame.nunique() > 1) | (len(scores.frame) < 3)]  # but for chance
    for part in () if scores.percent else (frame, *(frame[[arm]] for arm in frame)):
        values = part.to_numpy()
        small, large = (values > 0) & (values <= 1), values > 1
        if small.any() and large.any():
            scaled, low, high = 100 * values[small], values[large].min(), values[large].max()
            if low / 2 <= scaled.min() and scaled.max() <= min(2 * high, 10 * low):
                odd, kind = (small, "a fraction") if small.sum() <= large.sum() else (large, "in points")
                row, arm = np.argwhere(odd)[0]
                what = f"{scores.label(row)}, '{part.columns[arm]}': {values[row, arm]:g}"
                yield f"{what} seems to be {kind}, unlike most scores; write them all in one unit"


def _other_scale(scores: Scores, implied: list[str], layout: Layout) -> list[str]:
    """Columns or rows beyond a tenfold gap in size, or a twofold one across 1 or 100, but for ties."""
    bounded = not layout.lower_is_better and names.may_be_share(scores.measure)
    for frame in (scores.frame.T if implied else scores.frame[:0], scores.frame):
        guesses = np.array([says(names.CHANCE, title) for title in frame.index], bool)
        sizes = frame[(frame.max(axis=1) > frame.min(axis=1)) & ~guesses].abs()
        middle = sizes.median(axis=1).sort_values()
        below = sizes.max(axis=1)[middle.index].cummax().shift()
        across = ((below <= 1) & (middle > 1)) | ((below <= 100) & (middle > 100))
        apart = (middle > 10 * below) | (bounded & across & (middle > 2 * below))
        for cut in np.flatnonzero(apart & (below > 0)):
            sides = [side for side in (middle.index[cut:], middle.index[:cut]) if scores.arms[0] not in side]
            odd = min(sides, key=len).tolist()
            way = "keep the others by --replicate" if scores.measure else _without(odd)
            return [f"the scores of {listed(odd)} are on another scale; {way}"]
    return []


def _copies(scores: Scores) -> Iterator[str]:
    """Equal rows that chance does not explain, as it does where scores are coarse or arms collapse."""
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
