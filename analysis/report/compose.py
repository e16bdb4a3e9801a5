"""The order of the report's sections."""

from analysis.evidence.models import total
from analysis.evidence.results import Evidence
from analysis.report.document import Document, Figure, Table, words
from analysis.report.sections import answers, record
from analysis.report.sections.context import Context
from analysis.report.sections.experiments import breakdowns, experiments
from analysis.report.sections.hypotheses import hypothesis
from analysis.report.sections.trail import trail
from analysis.report.wording import STAND_IN, STAND_IN_NOTE, counted


def compose(evidence: Evidence) -> Document:
    context, results, runs = Context(evidence), evidence.results, total(evidence.results.arms)
    size = f"{counted(len(results.experiments), 'experiment')} · {counted(runs.done + runs.diverged, 'run')}"
    document = Document(
        title=results.title,
        subtitle=f"Profile {results.profile} · {size} · protocol {results.protocol_hash[:12]}",
        notices=answers.notices(results),
        answers=[answers.answer(question, results) for question in results.questions],
        note=answers.units(results),
        sections=[
            answers.design(context),
            *(hypothesis(context, question) for question in results.questions),
            *(section for extension in context.extensions for section in extension.sections(context)),
            *breakdowns(context),
            experiments(context),
            record.completeness(context),
            record.protocol(context),
            record.provenance(context),
            trail(context),
        ],
    )
    # The trail's tables come last, so the numbers have no gaps in the formats that leave it out.
    tables = {id(table): table for trail in (False, True) for table in document.find(Table, trail=trail)}
    # A table or panel may be copied out alone, so each says that it is provisional.
    mark, lost = "Provisional. " * results.provisional, any(arm.all_diverged for arm in results.arms)
    for number, table in enumerate(tables.values(), 1):
        table.number, table.caption = number, mark + table.caption
        if lost and any(STAND_IN in words(cell) for row in table.rows for cell in row):
            table.caption += f" {STAND_IN_NOTE}"
    for number, figure in enumerate(document.find(Figure), 1):
        figure.number = number
        for panel in figure.panels:
            panel.title = mark + panel.title
    return document
