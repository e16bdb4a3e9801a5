"""The order of the report's sections."""

from analysis.evidence.results import Evidence
from analysis.report.document import Document, Figure, Section, Table, words
from analysis.report.explaining import Explainer
from analysis.report.sections import glossary, record
from analysis.report.sections.best import best
from analysis.report.sections.breakdowns import breakdowns
from analysis.report.sections.context import Context
from analysis.report.sections.design import design
from analysis.report.sections.experiments import experiments
from analysis.report.sections.hypotheses import hypothesis, tests
from analysis.report.sections.opening import opening
from analysis.report.sections.overview import overview
from analysis.report.sections.representations import representations
from analysis.report.sections.trail import trail
from analysis.report.wording import STAND_IN, STAND_IN_NOTE


def compose(evidence: Evidence) -> Document:
    context, results = Context(evidence), evidence.results
    # Folded figures and tables follow all the open ones, and the trail's, which some formats leave out, come
    # last. So the numbers that a reader sees have no gaps.
    sections = [
        design(context),
        *best(context),
        *(hypothesis(context, question) for question in results.questions),
        *(section for extension in context.extensions for section in extension.sections(context)),
        *representations(context),
        record.protocol(context),
        *breakdowns(results),
        *tests(context),
        experiments(context),
        Section(
            "Runs, data and software", "record", [record.completeness(context), record.provenance(context)]
        ),
        trail(context),
    ]
    terms, known = glossary.glossary(context), set[str]()
    explainer = Explainer(terms)
    first = explainer.explained(opening(context, overview(results)), known)
    explained = [block for block in explainer.explained(sections, known) if isinstance(block, Section)]
    subtitle = f"Profile {results.profile} · protocol {results.protocol_hash[:12]}"
    document = Document(results.title, subtitle, first, [*explained, glossary.section(terms)])
    # A table or panel may be copied out alone, so each says that it is provisional.
    mark, lost = "Provisional. " * results.provisional, any(arm.all_diverged for arm in results.arms)
    for number, table in enumerate(document.find(Table), 1):
        table.number, table.caption = number, mark + table.caption
        if lost and any(STAND_IN in words(cell) for row in table.rows for cell in row):
            table.caption += f" {STAND_IN_NOTE}"
    for number, figure in enumerate(document.find(Figure), 1):
        figure.number = number
        for panel in figure.panels:
            panel.title = mark + panel.title
    return document
