"""The first screen: the answer, what was compared, and whatever a reader must know before both."""

import re
from itertools import pairwise

from analysis.evidence.models import ORACLE, Entry, Json, Question, Results, total
from analysis.hooks import kind_of
from analysis.report.document import Block, Figure, Paragraph, Span
from analysis.report.sections.context import Context
from analysis.report.verdicts import Answer, Parts, answer, divergence, qualified
from analysis.report.wording import counted, display, listed, sentence

SPELT_OUT_UP_TO = 3  # questions, and experiments that a clause names
SUBJECT = re.compile(r".+?(?= (beat|lost to|was not shown to beat) )")
# By an answer's word. Any other is not shown.
TALLIES = {
    "Yes": "yes to",
    "In part": "yes in part to",
    "Mixed": "mixed for",
    "No": "no to",
    "No in part": "no in part to",
}


def opening(context: Context, figure: list[Figure]) -> list[Block]:
    results = context.results
    summaries = [
        Paragraph([Span("The author's summary, written after the results:", "strong"), f" {note.text}"])
        for note in results.notes
        if note.headline
    ]
    about = [part for each in context.extensions for part in each.introduction(results)]
    return [
        Paragraph(headline(results), lead=True),
        *summaries,
        *notices(results),
        Paragraph([*about, *_limits(results)]),
        *figure,
    ]


def question_text(question: Question) -> str:
    return question.question or kind_of(question).question(question)


def headline(results: Results) -> Parts:
    answers = [(q, answer(q, results)) for q in results.questions if results.entries(q, confirmatory=True)]
    if results.provisional and all(found.word == "No verdict yet" for _, found in answers):
        return [Span("No verdict yet: the study is unfinished.", "strong")]
    if not answers:
        return [Span("The study is exploratory: it has no confirmatory test.", "strong")]
    if all(found.word == "No verdict" for _, found in answers):
        return [Span("No verdict: the registered study is too small for one, or was not finished.", "strong")]
    yes = [found for _, found in answers if found.word == "Yes"]
    caveats = ", with caveats" * any(a.qualified or ORACLE in a.counting[0].labels for a in yes)
    if len(answers) == 1:
        gist = f"{answers[0][1].brief}."
    elif yes:
        share = "all" if len(yes) == len(answers) else f"{len(yes)} of the"
        gist = f"Yes to {share} {len(answers)} questions{caveats}."
    else:
        gist = f"None of the {len(answers)} questions gets a clear yes."
    if len(answers) <= SPELT_OUT_UP_TO:
        clauses = [_clause(question, found, results) for question, found in answers]
        subjects = [SUBJECT.match(clause) for clause in clauses]
        for place, (last, own) in enumerate(pairwise(subjects), 1):
            if last and own and last[0] == own[0]:
                clauses[place] = f"it{clauses[place][own.end() :]}"
        rest = sentence("; ".join(clauses))
    else:
        names: dict[str, list[str]] = {phrase: [] for phrase in (*TALLIES.values(), "not shown for")}
        for question, found in answers:
            word = "No" if found.word == "No effect that matters" else found.word
            word = "No in part" if word == "Not shown" and found.counting else word
            names[TALLIES.get(word, "not shown for")].append(display(question.name))
        rest = "The answer is " + "; ".join(
            f"{key} {listed(own, len(own))}" for key, own in names.items() if own
        )
    return [Span(gist, "strong"), f" {rest}."]


def _clause(question: Question, found: Answer, results: Results) -> str:
    holds, fails, unshown = kind_of(question).claims(question, results)
    family = results.entries(question, confirmatory=True)

    def on(entries: list[Entry]) -> str:
        few = len(entries) <= SPELT_OUT_UP_TO
        names = (
            listed([e.experiment for e in entries]) if few else f"{len(entries)} of {len(family)} data sets"
        )
        return f" on {names}" if entries else ""

    yes, no = ([e for e in found.counting if e.verdict == side] for side in ("supported", "contradicted"))
    rest = on([e for e in family if not any(e is other for other in found.counting)])
    holds += on(yes) + " (with caveats)" * (
        not found.word.startswith("Yes") and any(qualified(e, results) for e in yes)
    )
    if yes and ORACLE in yes[0].labels and not holds.endswith(")"):
        holds += f" (with {ORACLE})"
    if yes and no:
        return f"{holds}, but the reverse held{on(no)}"
    if yes:
        return holds + f", which was not shown{rest}" * bool(rest)
    if no:
        return fails + on(no) + f", with no useful gain shown{rest}" * bool(rest and question.baseline)
    return unshown + ", and any difference is too small to matter" * bool(found.counting)


def _limits(results: Results) -> Parts:
    runs = total(results.arms)
    lists = [
        Span(counted(len(items), noun), link=link)
        for items, noun, link in (
            (results.deviations, "declared deviation", "deviations"),
            (results.notes, "later note", "notes"),
        )
        if items
    ]
    size = f"{counted(runs.done + runs.diverged, 'run')} in {counted(len(results.experiments), 'experiment')}"
    secondary = sum(one.role == "secondary" for one in results.experiments)
    joined = [part for span in lists for part in (" and ", span)][1:]
    return [
        f"{results.description} " * bool(results.description),
        "The results hold for ",
        Span(size, link="design"),
        f" ({secondary} of them exploratory)" * (0 < secondary < len(results.experiments)),
        *([", with ", *joined] if lists else []),
        ".",
    ]


def notices(results: Results) -> list[Paragraph]:
    """What a reader must know before any answer."""
    provenance, runs, found = results.provenance, total(results.arms), []

    def notice(head: str, text: str, link: str) -> None:
        found.append(Paragraph([Span(head, "strong", link), f" {text}"], warning=True))

    if results.provisional:
        made = runs.done + runs.diverged + runs.failed
        rest = "" if runs.pending else ", but the stages after selection are unfinished"
        notice(
            "Provisional.",
            f"{made:,} of {made + runs.pending:,} runs are in{rest}. Figures describe the complete "
            "replicates. Nothing new is tested until the study is finished, because unplanned looks raise "
            "the error rate.",
            "completeness",
        )
    if dropped := sum(len(one.dropped_replicates) for one in results.experiments):
        text = f"Dropped from every arm after a failure: {counted(dropped, 'replicate')}."
        notice("Incomplete.", text, "completeness")
    if diverged := divergence(results):
        notice("Diverged.", diverged, "completeness")
    if amendments := provenance.amendments:
        late = sum(amendment.after_runs for amendment in amendments)
        text = f"The protocol has {counted(len(amendments), 'amendment')}, {late} made after runs."
        if late:
            text += (
                " Verdicts are those of the registered protocol; what was amended or added is exploratory."
            )
        notice("Amended.", text, "protocol")
    for remark in dict.fromkeys(remark for data in provenance.data.values() for remark in _warnings(data)):
        notice("Data.", remark, "provenance")
    sources = [*provenance.data.items(), *provenance.networks.items()]
    if altered := list(dict.fromkeys(name for name, files in sources if files.get("unofficial"))):
        notice("Unofficial data.", f"Files of {listed(altered)} differ from the official ones.", "provenance")
    return found


def _warnings(data: Json) -> list[str]:
    """Only the locks of girm 0.2 hold warnings. The others count what was left out."""
    left_out = data.get("left_out")
    count = left_out.get("count") if isinstance(left_out, dict) else None
    return data.get("warnings") or (
        [f"Files, domains or splits that were left out: {count:,}."] if count else []
    )
