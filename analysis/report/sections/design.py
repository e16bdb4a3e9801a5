"""What was run."""

import re

from analysis.report.document import Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, anchor
from analysis.report.wording import listed, number

SETTING = re.compile(r"train\d+ \(")  # how girm's own data sets name an environment


def design(context: Context) -> Section:
    results = context.results
    rows: list[list[Text]] = [
        [
            Span(one.name, link=anchor("experiment", one.name)),
            one.role,
            one.data.name,
            one.network.name,
            listed(one.training_environments),
            listed(one.unseen_environments) or "none",
            *(number(count, ",") for count in (len(one.replicates), one.trials, len(one.arms))),
        ]
        for one in results.experiments
    ]
    header = ["Experiment", "Role", "Data", "Network", "Trained on", "Unseen", "Replicates", "Trials", "Arms"]
    caption = "The experiments."
    if any(len(one.replicates) < one.planned_replicates for one in results.experiments):
        caption += " Only the replicates that were used are counted."
    if any(SETTING.match(name) for one in results.experiments for name in one.training_environments):
        caption += " A number in brackets sets how the spurious feature goes with the label there."
    opening = (
        "Every arm is trained with the same data and the same trials. In each replicate a selection strategy "
        "picks one run of each arm, without seeing a test split, and that run's test score is the outcome. "
        "Conclusions hold for these data sets, networks, methods and search ranges."
    )
    return Section(
        "What was run", "design", [Paragraph(opening), Table("experiments", caption, header, rows)]
    )
