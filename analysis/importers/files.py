"""A comparison of scores that are in files: which test is asked for, and reading what it needs."""

from dataclasses import dataclass
from pathlib import Path

from analysis.importers import comparisons
from analysis.importers.comparisons import Comparison, Thresholds
from analysis.importers.score_table import check_ignored, open_table, read_counts, read_scores
from analysis.importers.scores import Layout, align
from study.data.io.tables import Format
from study.errors import InputError


@dataclass(frozen=True)
class Question:
    """The fields are options of `girm test`."""

    table: Path
    layout: Layout
    thresholds: Thresholds
    rank: bool = False
    against: Path | None = None
    across_arms: bool = False
    parameters: Path | None = None

    def __post_init__(self) -> None:
        asked = [test for test in (self.layout.baselines, self.rank, self.against) if test]
        if len(asked) != 1:
            raise InputError(
                "give exactly one of --baseline NAME, to test whether another arm beats that one; --rank, to "
                "rank all arms; or --against TABLE, to test whether two tables order the arms alike"
            )
        if self.against and self.layout.lower_is_better:
            raise InputError("--lower-is-better goes with --baseline or --rank")
        if self.across_arms and not self.against:
            raise InputError("--across-arms goes with --against TABLE")
        if self.parameters and not self.across_arms:
            raise InputError("--parameters goes with --across-arms")
        if self.rank and self.thresholds.margin is not None:
            raise InputError("--rank has no --margin")


def compare(question: Question, file_format: Format) -> Comparison:
    layout = question.layout
    tables = [open_table(path, layout, file_format) for path in (question.table, question.against) if path]
    check_ignored(layout, tables)
    scores = read_scores(tables[0], layout)
    if layout.baselines:
        return comparisons.paired(scores, layout, question.thresholds)
    if question.rank:
        return comparisons.ranks(scores, layout, question.thresholds)
    against = read_scores(tables[1], layout)
    comparisons.check_meaning(scores, layout)
    scores, against = align(scores, against)
    if not question.across_arms:
        return comparisons.concordance(scores, against, question.thresholds)
    counts = None
    if question.parameters:
        counts = read_counts(open_table(question.parameters, Layout(), file_format), scores.arms)
    return comparisons.correlation(scores, against, question.thresholds, counts)
