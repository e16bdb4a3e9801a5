"""What the paper said in advance that each combination of verdicts would mean (its section 3)."""

from collections import defaultdict

from analysis.evidence.models import NO_BETTER_THAN_CONSTANT, ORACLE, Entry, Results
from analysis.invariance.concordance import Agreement
from analysis.report.document import Block, Bullets, Paragraph, Section, Span, Text
from analysis.report.sections.context import Context
from analysis.report.wording import display, listed
from study.invariance.selection import IRM
from study.protocol.schema import ERM, Outcome

TITLE = "Generalized Invariant Risk Minimization"
HYPOTHESES = {"H1": ("paired", IRM), "H1p": ("paired", ERM), "H1pp": ("concordance", None)}
WOULD = "The paper would conclude that"
READINGS = {
    ("H1", "supported"): f"{WOULD} the choice of mechanism matters in practice.",
    ("H1", "equivalent"): f"{WOULD} IRM's last-layer formulation is enough.",
    (
        "H1",
        "inconclusive",
    ): f"{WOULD} IRM's formulation is enough, but an inconclusive test does not show that.",
    ("H1", "contradicted"): "Every other mechanism does worse than IRM, which the paper did not foresee.",
    ("H1p", "supported"): f"{WOULD} the penalty yields an invariance of practical use, unlike what "
    "Gulrajani and Lopez-Paz found for IRM.",
    ("H1p", "equivalent"): "G-IRM does no better than ERM, as Gulrajani and Lopez-Paz found for IRM.",
    ("H1p", "inconclusive"): "A practical gain over ERM is neither shown nor ruled out.",
    ("H1p", "contradicted"): "Every mechanism tested does worse than ERM, which the paper did not foresee.",
    ("H1pp", "supported"): f"{WOULD} good adapters can serve as penalties for invariant representations.",
    ("H1pp", "contradicted"): "Better adapters make worse penalties, the reverse of the paper's idea.",
}
NO_SPECIAL_CHOICE = "invariant representations need no special choice of mechanism"
MORE_WORK = "adaptation techniques beyond IRM need further work"
OTHER_FAMILIES = "other families of domain generalisation deserve more work"
HOLLOW = " That reading does not hold here: the models are not shown to beat a constant prediction."
LEAST_HARM = " But no mechanism scores above ERM, so this may only show which penalty does least harm."
NO_USE = " But none of these penalties is shown to beat both ERM and a constant prediction in H1′."


def is_papers(entry: Entry, results: Results) -> bool:
    """A name is not enough: it is the paper's test against the paper's baseline, of G-IRM arms alone."""
    kind = "concordance" if isinstance(entry, Agreement) else entry.test
    # The paper compares worst cases. For H1″ it does not say of which environments.
    outcome = Outcome(over=entry.over) if kind == "concordance" else Outcome()
    first = results.members(entry)[0]
    return (
        results.title == TITLE
        and HYPOTHESES.get(entry.hypothesis) == (kind, entry.baseline)
        and entry.target == outcome
        and all(first.arm(arm).method == "girm" for arm in entry.arms)
    )


def reading(context: Context) -> list[Section]:
    """Experiments with the same verdicts and caveats are read together."""
    results, groups = context.results, dict[tuple[tuple[str, str, str, str], ...], list[str]]()
    tested = [
        e for e in results.hypotheses if e.confirmatory and e.standing == "tested" and is_papers(e, results)
    ]
    for name in dict.fromkeys(entry.experiment for entry in tested):
        entries = [entry for entry in tested if entry.experiment == name]
        key = tuple((e.hypothesis, str(e.verdict), _caveats(e), _limit(e, entries, results)) for e in entries)
        groups.setdefault(key, []).append(name)
    blocks: list[Block] = [
        Paragraph(
            "The paper said in advance how it would read each outcome. A caveat limits the reading beside it."
        )
    ]
    for findings, names in groups.items():
        verdicts = {hypothesis: verdict for hypothesis, verdict, *_ in findings}
        items: list[Text] = [
            [
                f"{display(hypothesis)} ",
                Span(verdict, "verdict"),
                *((Span("; "), Span(caveats, "caveat")) if caveats else ()),
                f". {_meaning(hypothesis, verdicts)}",
                limit,
            ]
            for hypothesis, verdict, caveats, limit in findings
        ]
        blocks += [Paragraph(Span(listed(names, len(names)), "strong")), Bullets(items)]
    return [Section("What the paper would conclude", "reading", blocks)] if groups else []


def _caveats(entry: Entry) -> str:
    return "; ".join(map(display, sorted(entry.labels, key=lambda label: label == ORACLE)))


def _limit(entry: Entry, entries: list[Entry], results: Results) -> str:
    """The sentence, if any, that keeps the paper's reading from saying more than the accuracies do."""
    verdict = entry.verdict
    if entry.inconclusive_because:
        return f" Here {entry.inconclusive_because}."
    if NO_BETTER_THAN_CONSTANT in entry.labels and verdict in ("supported", "equivalent"):
        return HOLLOW
    gain = next((other for other in entries if other.hypothesis == "H1p"), None)
    no_gain = gain is not None and gain.verdict != "supported"
    hollow_gain = gain is not None and not no_gain and NO_BETTER_THAN_CONSTANT in gain.labels
    # Unless H1″ is decisive, the paper reads it through the support for H1′.
    if entry.hypothesis == "H1pp" and verdict in ("inconclusive", "equivalent") and hollow_gain:
        return HOLLOW
    # H1 and H1″ compare penalties with each other, so support for them does not make any penalty good.
    if entry.hypothesis == "H1p" or verdict != "supported":
        return ""
    experiments = results.members(entry)
    totals = defaultdict[str, float](float)
    for arm in (arm for one in experiments for arm in one.arms if entry.strategy in arm.outcome):
        totals[arm.name] += arm.outcome[entry.strategy].mean
    if (
        ERM in totals
        and experiments[0].described_outcome == entry.target
        and all(totals[arm] <= totals[ERM] for arm in entry.arms)
    ):
        return LEAST_HARM
    return NO_USE if no_gain or hollow_gain else ""


def _meaning(hypothesis: str, verdicts: dict[str, str]) -> str:
    verdict = verdicts[hypothesis]
    if verdict == "not testable":
        return "Nothing follows."
    if (hypothesis, verdict) in READINGS:
        return READINGS[hypothesis, verdict]
    # H1″ is not supported, and the paper's reading depends on the other two.
    if "H1p" not in verdicts:
        meaning = "The paper's reading depends on H1′, which this experiment does not test"
    elif verdicts["H1p"] != "supported":
        meaning = f"Without support for H1′ either, the paper would conclude that {OTHER_FAMILIES}"
    elif verdicts.get("H1") == "supported":
        meaning = f"With H1 and H1′ supported, the paper would conclude that {MORE_WORK}"
    else:
        meaning = f"With H1′ supported and H1 not, the paper would conclude that {NO_SPECIAL_CHOICE}"
    return meaning + (
        ", but an inconclusive test does not show that there is no link."
        if verdict == "inconclusive" and "H1p" in verdicts
        else "."
    )
