"""A table with a row for each run, as trackers export it, and the check that its runs are comparable."""

import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.importers import names
from analysis.importers.names import says
from analysis.importers.scores import Layout, Scores, is_among, label_key, read_numbers
from analysis.wording import some
from study.data.io.tables import Table, is_number
from study.errors import InputError

MAX_CELLS = 20_000_000


def read_runs(table: Table, layout: Layout) -> Scores:
    """Gather the runs into a row for each replicate. Their order changes nothing."""
    arm = table.column(str(layout.arm_column))
    score = table.column(str(layout.score_column))
    by = [table.column(name) for name in layout.replicate_columns]
    columns = [arm, score, *by]
    if len(set(columns)) < len(columns):
        raise InputError("--arm-column, --replicate-column and --score-column must name different columns")
    source = str(table.path)
    notes: list[str] = []
    caveats: list[str] = []

    runs = pd.DataFrame({"arm": titles(table, [arm]), "replicate": titles(table, by)})
    runs["score"], percent = read_numbers(table, score, notes)
    runs = runs[runs["replicate"].notna() | runs["score"].notna()]  # and not a note below the table
    offered = runs["arm"].dropna().sort_values().unique().tolist()
    arms = layout.choose(source, offered)
    untested = [name for name in offered if name not in arms]
    if untested:
        notes.append(f"not tested: {some(untested)}")
    runs = runs[~runs["arm"].isin(untested)]
    if layout.replicates:
        runs = runs[[is_among(str(title), layout.replicates) for title in runs["replicate"]]]

    tested = runs.dropna()
    lost = [table.line(row) for row in runs["score"].dropna().index.difference(tested.index)]
    if lost:
        caveats.append(f"a score has no arm or no replicate on {some(lost)}")
        if not layout.drop_incomplete:
            raise InputError(f"{source}: {caveats[0]}. Fill it in, or leave it out by --drop-incomplete")
    count = tested["replicate"].nunique()
    if not 0 < count * len(arms) <= MAX_CELLS:
        raise InputError(f"{source}: {count:,} replicates; is --replicate-column what the arms share?")
    others = [column for column in range(len(table.names)) if column not in columns]
    check_kinds(table.take(tested.index), others, tested[["replicate", "arm"]], layout)

    cells = runs.groupby(["replicate", "arm"], observed=True)["score"]
    counts = cells.count()
    if counts.max() > 1 and not layout.average:
        replicate, name = counts.idxmax()
        lines = some([*map(table.line, cells.groups[replicate, name])])
        raise InputError(
            f"{source}: {name} has {counts.max():,} scores for the replicate {replicate} ({lines}). Keep one "
            "by --where COLUMN=VALUE, tell them apart by another --replicate-column, or give --average. "
            "Of a search, keep the trial that was chosen on validation data"
        )
    fewest = counts[counts > 0].min()
    if counts.max() > fewest:
        caveats.append(f"the scores are means of unequally many runs, from {fewest} to {counts.max()}")
    replaced = (cells.size() - counts)[counts > 0].sum()
    if replaced:
        caveats.append(f"{replaced:,} run(s) without a score are left out, as another run has their place")
    frame = cells.mean().unstack().reindex(columns=arms).rename(str)
    chosen_measures = [value for name, value in layout.where if says(names.MEASURE, name)]
    measure = " ".join([str(layout.score_column), *chosen_measures])
    return Scores(source, frame, layout.replicate_columns, measure, percent, notes, caveats=caveats)


def titles(table: Table, columns: Sequence[int]) -> pd.Categorical:
    """Title each row by its labels as first spelt, or NaN if it lacks one. Whole numbers sort by value."""
    rows = [*zip(*map(table.cells, columns), strict=True)]
    keys = {row: tuple(map(label_key, row)) for row in dict.fromkeys(rows) if all(row)}
    spelling = {key: "/".join(row) for row, key in reversed(keys.items())}
    order = sorted(spelling, key=lambda key: [(len(one) if one.isdecimal() else np.inf, one) for one in key])
    return pd.Categorical([spelling.get(keys.get(row, ())) for row in rows], [*map(spelling.get, order)])


def check_kinds(table: Table, others: Sequence[int], cells: pd.DataFrame, layout: Layout) -> None:
    """Refuse if one of the `others` columns shows that the tested rows are not comparable.

    `cells` has each row's replicate, and also its arm if a row is a run.
    """
    cell = cells.groupby([*cells], observed=True, dropna=False).ngroup().to_numpy()
    for column in others:
        name = table.names[column]
        values = table.frame.iloc[:, column]
        counts = values.value_counts()
        if layout.settles(name) or len(counts) == 1:
            continue
        quoted = shlex.quote(name)
        averaged = len(counts) <= 2 * np.bincount(cell).max() and values.groupby(cell).nunique().max() > 1
        grouping = len(counts) < cells["replicate"].nunique()
        measure = says(names.MEASURE, name) and not is_number(counts.index[0])
        failures = len(counts) <= 20 and any(says(names.FAILURE, value) for value in counts.index)
        if failures or says(names.STATUS, name):
            problem = "and an unfinished run has only the last score that it logged"
        elif measure or (averaged and layout.average and not says(names.REPLICATE, name)):
            problem = "so their scores may not be alike"
        elif grouping and not averaged and (says(names.GROUP, name) or not layout.score_column):
            problem = f"whose values --replicate-column {quoted} --average would make the replicates"
        else:
            continue
        found = some([f"{count:,} {value or 'empty'}" for value, count in counts.items()], 6)
        raise InputError(
            f"{table.path}: the tested rows differ in '{name}' ({found}), {problem}. Keep one kind by "
            f"--where {quoted}=VALUE, or give --ignore {quoted} if it does not matter"
        )


def advice(table: Table, arm: int) -> str:
    """Name the options that would read a table whose arms are in this column."""
    option = f"--arm-column {shlex.quote(table.names[arm])}"
    if len({*table.cells(arm)}) == table.length:
        return f"If each row is an arm, give {option}"
    others = some([name for column, name in enumerate(table.names) if name and column != arm], 30)
    return (
        f"If each row is a run, give {option}, and choose --replicate-column and --score-column from {others}"
    )
