"""The order of the report's sections."""

from analysis.evidence.plain import Json
from analysis.evidence.search import Cloud
from analysis.invariance.sections.reading import reading
from analysis.report.document import Block, Document, Figure, Paragraph, Section, Table, words
from analysis.report.sections import answers, record
from analysis.report.sections.context import Context, anchor
from analysis.report.sections.experiments import View, experiment_blocks
from analysis.report.sections.hypotheses import hypothesis
from analysis.report.sections.representations import representations
from analysis.report.sections.trail import trail
from analysis.report.wording import STAND_IN, STAND_IN_NOTE, count_runs, counted


def compose(results: Json, clouds: dict[str, Cloud]) -> Document:
    context = Context(results, clouds)
    runs = count_runs(results, "done", "diverged")
    size = f"{counted(len(results['experiments']), 'experiment')} · {counted(runs, 'run')}"
    document = Document(
        title=results["title"],
        subtitle=f"Profile {results['profile']} · {size} · protocol {results['protocol_hash'][:12]}",
        notices=answers.notices(results),
        answers=[answers.answer(question, results) for question in results["questions"]],
        sections=[
            answers.design(context),
            *(hypothesis(context, question) for question in results["questions"]),
            *reading(context),
            _experiments(context),
            record.completeness(context),
            record.protocol(context),
            record.provenance(context),
            trail(context),
        ],
    )
    # The trail's tables come last, so the numbers have no gaps in the formats that leave it out.
    tables = {id(table): table for trail in (False, True) for table in document.find(Table, trail=trail)}
    # A table or panel may be copied out alone, so each says that it is provisional.
    mark = "Provisional. " if results["provisional"] else ""
    lost = any(arm["all_diverged"] for one in results["experiments"] for arm in one["arms"])
    for number, table in enumerate(tables.values(), 1):
        table.number, table.caption = number, mark + table.caption
        if lost and any(STAND_IN in words(cell) for row in table.rows for cell in row):
            table.caption += f" {STAND_IN_NOTE}"
    for number, figure in enumerate(document.find(Figure), 1):
        figure.number = number
        for panel in figure.panels:
            panel.title = mark + panel.title
    return document


def _experiments(context: Context) -> Section:
    blocks: list[Block] = [Paragraph("Everything in this section describes; nothing in it is tested.")]
    for name, experiment in context.experiments.items():
        view = View(context, experiment)
        inner: list[Block] = [Paragraph("No replicate is complete.")]
        if experiment["replicates"]:
            inner = [*experiment_blocks(view), *representations(view)]
        title = name + (" (secondary)" if experiment["role"] == "secondary" else "")
        blocks.append(Section(title, anchor("experiment", name), inner, folded=context.folded(name)))
    return Section("The experiments in detail", "experiments", blocks)
