"""The field's table: methods by held-out domain or group, with the average."""

from analysis.evidence.models import Breakdown, Results
from analysis.report.document import Block, Section, Table, Text
from analysis.report.sections.context import anchor
from analysis.report.wording import counted, marked, strategy_name, with_error


def table(found: Breakdown) -> Table:
    form, average = ".1f" if found.metric == "accuracy" else ".3f", ["Average"] * (len(found.columns) > 1)
    rows: list[list[Text]] = [
        [
            name,
            *(marked(with_error(c, form), row.stand_in) for c in [*row.cells, *[row.average] * len(average)]),
        ]
        for name, row in (*found.arms.items(), ("constant prediction", found.constant))
    ]
    caption = (
        f"Test {found.metric} in {found.name} by {found.by}, selecting by "
        f"{strategy_name(found.strategy)}: "
        f"mean ± standard error over {counted(found.replicates, 'replicate')}."
    )
    name = f"{found.name} by {found.by} {found.strategy} {found.metric}"
    return Table(name, caption, ["Method", *found.columns, *average], rows)


def leading(results: Results) -> list[Breakdown]:
    """Those that break a confirmatory verdict down, or all if the study has one data set."""
    if len({found.name for found in results.breakdowns}) == 1:
        return results.breakdowns
    tested = {
        (entry.experiment, entry.strategy, entry.outcome)
        for entry in results.hypotheses
        if entry.confirmatory and (entry.pooled or entry.over == "groups")
    }
    return [found for found in results.breakdowns if (found.name, found.strategy, found.metric) in tested]


def breakdowns(results: Results) -> list[Section]:
    """The others, folded."""
    shown, tables = leading(results), dict[str, list[Block]]()
    for found in results.breakdowns:
        if not any(found is other for other in shown):
            tables.setdefault(found.name, []).append(table(found))
    blocks: list[Block] = [
        Section(name, anchor("breakdown", name), own, True) for name, own in tables.items()
    ]
    return [Section("Scores by held-out domain or group", "breakdowns", blocks)] if blocks else []
